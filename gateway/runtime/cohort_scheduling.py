"""Cohort scheduling: a busy worker runs each stage for many requests in a row.

A whole request executes more Python than the CPU's caches hold, and a stage takes two or three times as long from cold
caches. So under load a request yields to the event loop between stages, which lets the other requests reach the same
stage. That saves a busy worker about a fifth of its CPU time. On an idle worker it would only add latency.

Whether a request yields is stored in a context variable, which its child tasks inherit. Other modules only mark their
stage boundaries with `await yield_to_cohort()`.
"""

import types
from collections.abc import Generator
from contextvars import ContextVar

_MIN_BURST_LENGTH = 8
_MAX_BURST_GAP_SECONDS = 0.001
_BUSY_SECONDS = 0.1

_is_enabled = ContextVar("is_cohort_scheduling_enabled", default=False)


@types.coroutine
def yield_to_cohort() -> Generator[None, None, None]:
    """Yield to the event loop once if cohort scheduling is enabled for the current task. Otherwise do nothing."""
    if _is_enabled.get():
        yield


def enable_cohort_scheduling() -> None:
    """Enable cohort scheduling for the current task and its future children, such as the workers of a batch."""
    _is_enabled.set(True)


class BurstDetector:
    """Enables cohort scheduling for requests that arrive within `_BUSY_SECONDS` of a burst."""

    def __init__(self) -> None:
        self._last_arrival = self._busy_until = 0.0
        self._burst_length = 0

    def record_arrival(self, now: float, in_flight_count: int) -> None:
        """Record a new request, and enable or disable cohort scheduling for the current task, which must serve it."""
        is_in_burst = in_flight_count and now - self._last_arrival < _MAX_BURST_GAP_SECONDS
        self._burst_length = self._burst_length + 1 if is_in_burst else 0
        self._last_arrival = now
        if self._burst_length >= _MIN_BURST_LENGTH:
            self._busy_until = now + _BUSY_SECONDS
        if (is_busy := now < self._busy_until) is not _is_enabled.get():
            _is_enabled.set(is_busy)
