"""The policy `calibration: auto`: copies requests to the alias's other targets, which gives pairs of answers to fit.

A request is sampled for a target if one of its question groups lacks pairs with that target, and otherwise at the rate
`sample`. A pair needs the reference's answer, so the reference is sampled too if another target answered live.
"""

import time
from collections.abc import Mapping, Sequence
from functools import partial

from ...decision.answers import Distribution
from ...decision.request import Request
from ..core.admission import Reservation
from ..core.randomness import RANDOM
from ..routing.calibration_state import FULL_PAIR_COUNT, CalibrationProgress
from ..routing.pair_demand import PairDemand, ShortGroup
from ..routing.table import Alias
from ..runtime.worker_thread import run_in_worker_thread
from .sample_pacing import GroupQuotas
from .sample_sender import MAX_QUEUED_COUNT, Sample, SampleSender
from .shadow import LiveCall, ShadowTasks

_MAX_COHORT_SECONDS = 4.0
"""Applies up to a `sample` of 1%. A higher rate has a proportionally shorter interval, to limit its queue."""

_GroupsByTarget = Mapping[str, Sequence[ShortGroup]]


class Sampler:
    """Selects the samples of one alias. `senders` has one for each of its targets, by label."""

    def __init__(
        self, alias: Alias, senders: Mapping[str, SampleSender], quotas: GroupQuotas, tasks: ShadowTasks
    ) -> None:
        assert alias.calibration_index
        assert alias.config.auto_calibration
        self._alias_name, self._index = alias.name, alias.calibration_index
        self._sample_rate = alias.config.auto_calibration.sample
        self._cohort_seconds = _MAX_COHORT_SECONDS / max(1, 100 * self._sample_rate)
        self._senders, self._quotas, self._tasks = senders, quotas, tasks
        self._reference, self._targets = alias.reference_route.label, alias.config.list_calibrated_labels(alias.name)
        self._demand_without_pairs = PairDemand(CalibrationProgress(), self._reference)

    def start_samples(self, live: LiveCall) -> None:
        # An escalated call has no record, so its samples would belong to no journal entry.
        if not (demand := self._index.pair_demand) or not live.context.request_record:
            return
        if live.context.requires_worker_thread:
            job = partial(self._sample_large_request, demand, live)
            if not self._tasks.start(job, live, self._alias_name, MAX_QUEUED_COUNT):
                for target in self._targets:
                    self._senders[target].count_outcome("dropped")
            return
        short_groups, is_drawn = self._get_short_groups(demand, live), RANDOM.random() < self._sample_rate
        if short_groups or is_drawn:
            self._start_due_samples(live, short_groups, is_drawn=is_drawn)

    async def _sample_large_request(self, demand: PairDemand, live: LiveCall, _reservation: Reservation) -> None:
        short_groups = await run_in_worker_thread(self._get_short_groups, demand, live)
        self._start_due_samples(live, short_groups, is_drawn=RANDOM.random() < self._sample_rate)

    def _get_short_groups(self, demand: PairDemand, live: LiveCall) -> _GroupsByTarget:
        target, model = live.decision.target, live.own_result.model
        return live.request.derived_cache.get_or_compute(
            Sampler._find_short_groups, self, demand, live.request, target, model, variant=(self, demand, target, model)
        )

    def _find_short_groups(self, demand: PairDemand, request: Request, live_target: str, model: str) -> _GroupsByTarget:
        is_new_version, short_groups = demand.is_new_version(live_target, model), {}
        for target in self._targets:
            has_no_pairs = is_new_version and live_target in (target, self._reference)
            if groups := (self._demand_without_pairs if has_no_pairs else demand).list_short_groups(request, target):
                short_groups[target] = groups
        return short_groups

    def _start_due_samples(self, live: LiveCall, short_groups: _GroupsByTarget, *, is_drawn: bool) -> None:
        """`is_drawn`: the request is in the share `sample`."""
        live_target, result = live.decision.target, live.own_result
        if not any(isinstance(answer, Distribution) for answer in result.answers):
            return
        self._quotas.record_model(live_target, result.model)
        samples = {}
        for target in self._targets:
            destination = self._reference if target == live_target else target
            candidates = self._list_candidates(live, target, short_groups.get(target, ()), is_drawn=is_drawn)
            if sample := self._senders[destination].select_sample(candidates):
                samples[destination] = sample
        if samples and live_target != self._reference and self._reference not in samples:
            if not (sample := self._senders[self._reference].select_sample([Sample(live)])):
                return
            samples[self._reference] = sample
        for destination, sample in samples.items():
            self._senders[destination].start(sample)

    def _list_candidates(
        self, live: LiveCall, target: str, groups: Sequence[ShortGroup], *, is_drawn: bool
    ) -> list[Sample]:
        """Return a sample that collects pairs for `groups`, if any can use one, and then one for the share `sample`."""
        answers, now = live.own_result.answers, time.monotonic()
        quotas = {
            group.question_index: quota
            for group in groups
            if isinstance(answers[group.question_index], Distribution)
            if (quota := self._quotas.get_quota((target, group.key), FULL_PAIR_COUNT - group.pair_count, now))
            if quota.remaining_count > 0
        }
        return [Sample(live, quotas)] * bool(quotas) + [Sample(live, {}, self._cohort_seconds)] * is_drawn
