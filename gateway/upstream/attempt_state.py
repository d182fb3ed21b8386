"""The mutable state of an attempt. Its calls update it, the schedule reads it, and it ends as a frozen `Attempt`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...adapters.diagnosis import Fault
from ...decision.request import Request
from ...decision.verifier import Verified
from ..core.interface import CallTotals, Context
from ..routing.breaker import Breaker
from ..routing.table import Route
from ..runtime.worker_thread import Arguments, T, run_in_worker_thread
from .failures import Failure
from .transport import UpstreamRequest


class AttemptState(CallTotals, kw_only=True):
    route: Route
    started: float
    hedge_delay: float
    """Seconds that it may run before the next candidate starts concurrently."""
    stall_seconds: float = 0.0
    """Seconds since `started` that are not the target's latency: event loop stalls and local waits."""
    stall_baseline: float = 0.0
    """The loop monitor's total at `started`, minus the duration of the finished local waits."""
    local_wait_count: int = 0
    """Calls that are waiting for the worker thread or for a rate limit slot."""
    local_wait_started: float = 0.0
    worker_thread_lock: asyncio.Lock | None = None
    probed_breakers: tuple[Breaker, ...] = ()
    """The half-open breakers for which this attempt is the single probe."""
    is_failback: bool = False
    """It returns to a preferred target while a fallback is still within its hedge delay."""
    was_delayed_locally: bool = False
    """A call waited for the key's budget or for a provider key, so the duration is not a latency sample."""

    calls_awaiting_headers: int = 0
    truncated: bool = False
    parts: dict[int, Verified] | None = None
    """The finished parts of a split request, by index. A retry on the same target inherits them."""
    shared_segments: dict[Any, Any] | None = None
    """The serialized content that the parts of a split request share."""
    registered_calls: list[tuple[UpstreamRequest, Callable[[], None]]] | None = None
    """Each call, with the function that finalizes its cost. None unless the attempt can be detached."""
    is_detached: bool = False
    """It outlives its request so that its latency can be measured. See `detached_attempts.py`."""

    ended: float | None = None
    outcome: str = "cancelled"
    was_too_slow: bool = False
    """It was overtaken, or was still running at the deadline or when the client disconnected."""
    result: Verified | None = None
    failure: Failure | None = None

    def update_stall_seconds(self, total_stall_seconds: float, now: float) -> None:
        local_wait_seconds = now - self.local_wait_started if self.local_wait_count else 0
        self.stall_seconds = total_stall_seconds - self.stall_baseline + local_wait_seconds

    def register_call(self, upstream_request: UpstreamRequest, finalize_cost: Callable[[], None]) -> None:
        """Register a call that is about to be sent. `finalize_cost` charges it, and must be idempotent.

        Raises Failure if the attempt is detached, since a new call could no longer be charged to the request.
        """
        if self.is_detached:
            raise Failure(Fault.TIMEOUT, is_caller_specific=True)
        if self.registered_calls is not None:
            self.registered_calls.append((upstream_request, finalize_cost))

    def has_sent_all_calls(self) -> bool:
        """Return whether every call has been sent in full, so that charging now misses none."""
        calls = self.registered_calls
        return bool(
            calls and not self.local_wait_count and all(upstream_request.is_sent for upstream_request, _ in calls)
        )

    def detach(self) -> None:
        """Charge the calls in flight now, as if they were cancelled."""
        self.is_detached = True
        for _, finalize_cost in self.registered_calls or ():
            finalize_cost()

    @contextmanager
    def exclude_from_latency(self) -> Iterator[None]:
        """Count the `with` block as a local wait. Overlapping blocks are counted once."""
        if not self.local_wait_count:
            self.local_wait_started = time.monotonic()
        self.local_wait_count += 1
        try:
            yield
        finally:
            self.local_wait_count -= 1
            if not self.local_wait_count:
                self.stall_baseline -= time.monotonic() - self.local_wait_started

    async def run_in_worker_thread(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Run `function` in the worker thread. A per-attempt lock limits a split request to one queued job."""
        self.worker_thread_lock = self.worker_thread_lock or asyncio.Lock()
        with self.exclude_from_latency():
            async with self.worker_thread_lock:
                return await run_in_worker_thread(function, *arguments)

    @property
    def is_detachable(self) -> bool:
        return self.registered_calls is not None

    @property
    def hedge_time(self) -> float:
        return self.started + self.stall_seconds + self.hedge_delay

    @property
    def is_responding(self) -> bool:
        """Every call has its 200 header, or a part was refused and so must not be sent to another target."""
        if self.reply_count and not self.calls_awaiting_headers:
            return True
        return any(part.has_refusal for part in self.parts.values()) if self.parts else False


Send = Callable[[Context, AttemptState, Request], Awaitable[Verified]]
"""Sends the request to the attempt's target. Raises Failure."""
