"""Queues, sends and records the calibration samples of one target."""

import asyncio
import time
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

from msgspec import Struct

from ...adapters.diagnosis import Fault
from ...decision.answers import Distribution
from ...decision.errors import DecisionError
from ...decision.verifier import Verified
from ..core.admission import Reservation
from ..core.caller import CALIBRATION_CALLER
from ..core.interface import Decide, Decision
from ..journal.entry import SAMPLE_PREFIX, build_stored_outcome
from ..routing.candidates import find_excluded_routes
from ..routing.table import Alias
from .sample_cap import BATCH_INTERVAL_SECONDS, Consumer, SampleBudget, SampleCap
from .sample_pacing import GroupQuota, GroupQuotas, SampleBackoff
from .services import Services
from .shadow import LiveCall, ShadowSender

# A burst waits instead of being dropped, so that its requests still fill their groups.
MAX_QUEUED_COUNT = 512
_LOCAL_OUTCOMES = {Fault.AT_LIMIT, Fault.OVER_BUDGET, Fault.NOT_ALLOWED, Fault.OVERLOADED, "cancelled"}
"""The attempt outcomes that the gateway causes, and that therefore say nothing about the target."""


class Sample(Struct, frozen=True):
    live: LiveCall
    quotas: Mapping[int, GroupQuota] = {}
    """By the index of each question whose group needs the pair. Empty for a sample at the rate `sample`."""
    cohort_seconds: float = 0.0
    """If set, it starts at the next multiple of this interval, so that it shares its transactions with others."""

    @property
    def consumer(self) -> Consumer:
        return Consumer(self.live.context.caller.name, is_collecting=bool(self.quotas))

    @property
    def backoff_scope(self) -> Hashable:
        return self.live.context.caller.name, frozenset(quota.group for quota in self.quotas.values())


class SampleSender:
    """`alias` has only the target, and `decide` calls it with no calibration and no other policy."""

    def __init__(self, alias: Alias, decide: Decide, cap: SampleCap, quotas: GroupQuotas, services: Services) -> None:
        assert services.journal
        assert services.shadow_tasks
        self._alias, (self._route,), self._cap, self._quotas = alias, alias.routes, cap, quotas
        self._journal, self._tasks = services.journal, services.shadow_tasks
        self._ledger, self._metrics = services.ledger, services.metrics
        timeout = alias.config.timeout + BATCH_INTERVAL_SECONDS
        self._sender = ShadowSender(decide, CALIBRATION_CALLER, timeout, services.metrics)
        self._backoff, self._concurrency = SampleBackoff(), asyncio.Semaphore(self._tasks.max_count)

    def select_sample(self, candidates: Sequence[Sample]) -> Sample | None:
        """Return the first of `candidates`, which copy one request, that the target and the daily cap can take."""
        ready_samples = list(filter(self._is_target_ready, candidates))
        if not ready_samples or not self._can_serve(ready_samples[0].live):
            return None
        sample = next((sample for sample in ready_samples if not self._cap.is_capped(sample.consumer)), None)
        if sample is None:
            self._metrics.calibration_capped(self._alias.name).inc()
        return sample

    def start(self, sample: Sample) -> None:
        pool = self._alias.name, self._route.label
        if self._tasks.start(partial(self._run, sample), sample.live, pool, MAX_QUEUED_COUNT):
            for quota in set(sample.quotas.values()):
                quota.consume(time.monotonic())
        else:
            self.count_outcome("dropped")

    def _is_target_ready(self, sample: Sample) -> bool:
        """Return False during a backoff, or while live traffic avoids the target. It is never a breaker's probe."""
        route, now = self._route, time.monotonic()
        return (
            self._backoff.is_ready(sample.backoff_scope, now)
            and route.pause.until <= now
            and route.health.breaker.allows_request(route.model, sample.live.context.caller.name, now)
        )

    def _can_serve(self, live: LiveCall) -> bool:
        """Return False if the request cannot or may not go to the target, or if it did and got no answer in time."""
        if any(attempt.target == self._route.label and not attempt.skip_reason for attempt in live.own_decision.trail):
            return False
        return not find_excluded_routes(self._alias, live.request, live.context.key_holder.allowed_upstreams)

    async def _run(self, sample: Sample, reservation: Reservation) -> None:
        if sample.cohort_seconds:
            await asyncio.sleep(-time.monotonic() % sample.cohort_seconds)
        async with self._concurrency:
            outcome = await self._send(sample, reservation)
        filled_quotas = set()
        if isinstance(outcome, Verified):
            answers = outcome.answers
            filled_quotas = {
                quota for index, quota in sample.quotas.items() if isinstance(answers[index], Distribution)
            }
            is_useful = bool(filled_quotas) or not sample.quotas
            self._backoff.record_answer(sample.backoff_scope, time.monotonic(), is_useful=is_useful)
            self._quotas.record_model(self._route.label, outcome.model)
            self.count_outcome("ok")
        elif isinstance(outcome, DecisionError):
            self._backoff.record_error(sample.backoff_scope, time.monotonic(), outcome.retry_after)
            self.count_outcome(outcome.code)
        elif self._cap.is_capped(sample.consumer):
            self._metrics.calibration_capped(self._alias.name).inc()
        else:
            self.count_outcome("dropped")
        for quota in set(sample.quotas.values()) - filled_quotas:
            quota.refund()

    async def _send(self, sample: Sample, reservation: Reservation) -> Verified | DecisionError | None:
        """Send `sample`, and write it to the ledger and the journal. Return None if the gateway itself stopped it."""
        if not self._is_target_ready(sample) or self._cap.is_capped(sample.consumer) or self._cap.is_store_down():
            return None
        self._backoff.record_start(sample.backoff_scope, time.monotonic())
        live, budget = sample.live, SampleBudget(self._cap, sample.consumer)
        decision = await self._sender.send(live, reservation, budget)
        if budget.call_count:
            self._ledger.record(CALIBRATION_CALLER, self._alias.name, decision)
        if _is_local_error(decision, budget.call_count):
            return None
        assert live.context.request_record
        outcome = build_stored_outcome(decision, shadow=SAMPLE_PREFIX + self._route.label, paired=live.decision.initial)
        self._journal.add(live.context.request_record, decision.cost, outcome)
        return decision.outcome

    def count_outcome(self, outcome: str) -> None:
        self._metrics.calibration_samples(self._alias.name, self._route.label, outcome).inc()


def _is_local_error(decision: Decision, call_count: int) -> bool:
    outcomes = {attempt.outcome for attempt in decision.trail}
    return not outcomes.isdisjoint(_LOCAL_OUTCOMES) or not (call_count or Fault.NO_KEY in outcomes)
