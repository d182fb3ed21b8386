"""Calls the pipeline in process for a command, with pacing and retries. It uses no HTTP server."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import anyio.to_thread
from msgspec import structs

from ...decision.errors import DecisionError
from ...decision.request import Request
from ..config.schema import Config
from ..core.caller import Caller, build_command_caller
from ..core.interface import Attempt, Context, Decision
from ..core.randomness import RANDOM
from ..datasets.requests import PROBE_REQUEST, read_request
from ..pipeline.pipeline import Pipeline
from ..pipeline.services import open_services
from ..pipeline.stored_calibration import load_stored_calibrations
from ..routing.table import Alias
from ..runtime.cohort_scheduling import enable_cohort_scheduling
from ..runtime.tasks import resume_cancellation, run_concurrently
from ..telemetry.metrics import Metrics
from .cost_limit import CostLimit
from .retry_policy import RETRYABLE_ERROR_CODES, AliasRetryState, RowRetryState, is_rate_limited

T = TypeVar("T")

_JITTER_SECONDS = 0.05
_NEW_ROW_DELAY_SECONDS = 0.1
"""After a pause, rows that received a 429 start this much earlier than other rows, which prevents starvation."""


class JobSession:
    def __init__(
        self, pipeline: Pipeline, caller: Caller, rpm: float | None = None, max_cost: float | None = None
    ) -> None:
        """`rpm` limits the number of requests that start in a minute, and `max_cost` their total in USD."""
        self.pipeline = pipeline
        self.total_cost: float | None = None
        """In USD. None while no call has a known cost."""
        self.fatal_error: DecisionError | None = None
        """The first error that every further row of its alias would also get."""
        self._caller = caller
        self._cost_limit = None if max_cost is None else CostLimit(max_cost)
        self._alias_states: defaultdict[Alias, AliasRetryState] = defaultdict(AliasRetryState)
        self._start_interval_seconds = 60 / rpm if rpm else 0
        self._next_start_at = 0.0
        self._throttle_lock = asyncio.Lock()

    async def decide(self, alias: Alias, request: Request, *, skip_cache: bool = False) -> Decision:
        return await self.retry(alias, partial(self.decide_once, alias, request, skip_cache=skip_cache))

    async def retry(self, alias: Alias, decide_once: Callable[[], Awaitable[Decision]]) -> Decision:
        """Repeat `decide_once` as `retry_policy.py` specifies. The trail includes earlier tries' billed attempts."""
        alias_state = self._alias_states[alias]
        row_state: RowRetryState | None = None
        billed_attempts: list[Attempt] = []
        while True:
            was_rejected = bool(row_state and row_state.rejection_count)
            while (pause_seconds := alias_state.paused_until - time.monotonic()) > 0 and not alias_state.fatal_error:
                priority_delay = 0 if was_rejected else _NEW_ROW_DELAY_SECONDS
                await asyncio.sleep(pause_seconds + priority_delay + RANDOM.uniform(0, _JITTER_SECONDS))
            if self._start_interval_seconds:
                await self._throttle(alias_state)
            if alias_state.fatal_error:
                return Decision(outcome=alias_state.fatal_error, trail=billed_attempts)
            if row_state and row_state.acquire_rate_probe(time.monotonic()):
                await self._send_probe(alias, is_outage_probe=False)
            started_at = time.monotonic()
            decision = await decide_once()
            retry_delay = None
            if isinstance(error := decision.outcome, DecisionError):
                row_state = row_state or RowRetryState(alias_state, time.monotonic())
                retry_delay = row_state.handle_failure(decision, error, time.monotonic())
                self.fatal_error = self.fatal_error or alias_state.fatal_error
            elif decision.cache != "hit":
                alias_state.record_answer(started_at)
                alias_state.recovery_count += was_rejected or is_rate_limited(decision)
            if retry_delay is None:
                if billed_attempts:
                    return structs.replace(decision, trail=[*billed_attempts, *decision.trail])
                return decision
            billed_attempts += [attempt for attempt in decision.trail if attempt.cost]
            if alias_state.acquire_outage_probe(time.monotonic()):
                await self._send_probe(alias, is_outage_probe=True)
            await asyncio.sleep(retry_delay)

    async def _send_probe(self, alias: Alias, *, is_outage_probe: bool) -> None:
        started_at = time.monotonic()
        decision = await self.decide_once(alias, read_request(PROBE_REQUEST, None), skip_cache=True)
        if decision.error_code not in RETRYABLE_ERROR_CODES:
            self._alias_states[alias].record_answer(started_at, is_outage_probe=is_outage_probe)

    async def _throttle(self, alias_state: AliasRetryState) -> None:
        async with self._throttle_lock:
            if not alias_state.fatal_error:
                # Advance from the scheduled time and not the wake-up time, so that timer latency does not accumulate.
                start_at = max(time.monotonic(), self._next_start_at)
                self._next_start_at = start_at + self._start_interval_seconds
                await asyncio.sleep(start_at - time.monotonic())

    async def decide_once(self, alias: Alias, request: Request, *, skip_cache: bool = False) -> Decision:
        """Run `request` through the pipeline, with no pacing and no retry."""
        enable_cohort_scheduling()
        now = time.monotonic()
        context = Context(
            request_id="offline",
            caller=self._caller,
            started=now,
            deadline=now + alias.config.timeout,
            skip_cache=skip_cache,
        )
        if self._cost_limit:
            decision = await self._cost_limit.decide(self.pipeline, alias, context, request)
        else:
            decision = await self.pipeline.get_decide(alias)(context, request)
        if (cost := decision.cost) is not None:
            self.total_cost = (self.total_cost or 0) + cost
        if decision.error_code == "cancelled":
            resume_cancellation()
        return decision


@asynccontextmanager
async def open_session(
    config: Config,
    command_name: str,
    *,
    is_low_priority: bool = True,
    rpm: float | None = None,
    max_cost: float | None = None,
) -> AsyncIterator[JobSession]:
    """Open the stores, and yield a session whose spend the ledger records under `command_name`."""
    async with open_services(config, Metrics(), is_serving=False) as services:
        caller = build_command_caller(command_name, is_low_priority=is_low_priority)
        pipeline = Pipeline(config, services)
        if pipeline.table.auto_calibration_indexes:
            await anyio.to_thread.run_sync(load_stored_calibrations, config, pipeline.table)
        yield JobSession(pipeline, caller, rpm, max_cost)


async def process_concurrently(
    items: Iterable[T], process_item: Callable[[T], Awaitable[None]], concurrency: int, *, may_block: bool = False
) -> None:
    """Start `process_item` on each item in order. `items` is consumed lazily, so memory use is bounded.

    If `may_block`, as for a pipe, `items` is read in a thread. A blocked event loop would time out the calls in flight.
    """
    iterator, read_lock = iter(items), asyncio.Lock()

    def read_item() -> T | None:
        return next(iterator, None)

    async def read_item_in_thread() -> T | None:
        async with read_lock:
            return await anyio.to_thread.run_sync(read_item, abandon_on_cancel=True)

    async def run_worker(_worker_index: int) -> None:
        while (item := await read_item_in_thread() if may_block else read_item()) is not None:
            await process_item(item)
            await asyncio.sleep(0)  # lets other workers and Ctrl-C run if `process_item` never suspends

    await run_concurrently(run_worker, range(concurrency))
