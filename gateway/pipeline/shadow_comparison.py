"""The policy `shadow`: copies a share of the requests to another alias, and measures how the answers differ."""

import time
from functools import partial

from ...decision.answers import Distribution, Refusal, compute_total_variation, get_top_index
from ...decision.errors import DecisionError
from ...decision.verifier import Verified
from ..core.admission import Reservation
from ..core.caller import SHADOW_CALLER
from ..core.interface import Decide
from ..core.randomness import RANDOM
from ..routing.candidates import NOT_ALLOWED
from ..routing.table import Alias
from ..telemetry.metrics import Metrics
from .shadow import LiveCall, ShadowSender, ShadowTasks


class ShadowComparison:
    def __init__(
        self, alias: Alias, shadow_alias: Alias, decide_shadow: Decide, tasks: ShadowTasks, metrics: Metrics
    ) -> None:
        assert alias.config.shadow
        self._labels, self._sample_rate = (alias.name, shadow_alias.name), alias.config.shadow.sample
        self._routes, self._tasks, self._metrics = shadow_alias.routes, tasks, metrics
        self._sender = ShadowSender(decide_shadow, SHADOW_CALLER, shadow_alias.config.timeout, metrics)

    def start_copy(self, live: LiveCall) -> None:
        if RANDOM.random() >= self._sample_rate:
            return
        if not live.context.key_holder.select_routes(self._routes):
            self._metrics.shadow_calls(*self._labels, NOT_ALLOWED).inc()
        elif not self._tasks.start(partial(self._compare_answers, live), live):
            self._metrics.shadow_calls(*self._labels, "dropped").inc()

    async def _compare_answers(self, live: LiveCall, reservation: Reservation) -> None:
        metrics, labels, started = self._metrics, self._labels, time.monotonic()
        shadow = await self._sender.send(live, reservation)
        outcome = NOT_ALLOWED if shadow.error_code == "forbidden" else shadow.error_code or "ok"
        metrics.shadow_calls(*labels, outcome).inc()
        if isinstance(shadow.outcome, DecisionError):
            return
        for side, duration, cost in (
            ("live", live.seconds, live.decision.cost),
            ("shadow", time.monotonic() - started, shadow.cost),
        ):
            metrics.shadow_latency(*labels, side).observe(duration)
            metrics.shadow_cost(*labels, side).inc(cost or 0)
        self._record_agreement(live.result, shadow.outcome)

    def _record_agreement(self, live: Verified, shadow: Verified) -> None:
        metrics, labels = self._metrics, self._labels
        for live_answer, shadow_answer in zip(live.answers, shadow.answers, strict=True):
            if isinstance(live_answer, Distribution) and isinstance(shadow_answer, Distribution):
                is_agreement = get_top_index(live_answer) == get_top_index(shadow_answer)
                metrics.shadow_answers(*labels, "agree" if is_agreement else "disagree").inc()
                metrics.shadow_distance(*labels).observe(compute_total_variation(live_answer, shadow_answer))
            elif isinstance(live_answer, Refusal) != isinstance(shadow_answer, Refusal):
                metrics.shadow_answers(*labels, "one_refused").inc()
