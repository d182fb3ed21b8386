"""A worker's health state for one target: circuit breakers, latency, retry budget and Retry-After pauses.

An open breaker only moves the target to the end of the order. A Retry-After is stricter: the model receives no
calls until it expires.
"""

import math
from typing import NamedTuple

from ...adapters.diagnosis import Fault
from .breaker import ScopedBreakers
from .latency import LatencyTracker

_MAX_PAUSE_SECONDS, _MAX_PAUSED_MODELS = 3600.0, 1024
_MAX_RETRY_RATIO, _RETRY_RESERVE, _DECAY_SECONDS = 0.2, 10, 10.0


class RetryBudget:
    """Limits retries to a fraction of recent first attempts plus a reserve, so an outage cannot multiply load."""

    def __init__(self) -> None:
        self._first_attempt_count = self._retry_count = self._updated_at = 0.0

    def allows_retry(self, now: float) -> bool:
        excess_retry_count = self._retry_count - _MAX_RETRY_RATIO * self._first_attempt_count
        return excess_retry_count * self._compute_decay(now) + 1 <= _RETRY_RESERVE

    def record_attempt(self, now: float, *, is_retry: bool) -> None:
        decay = self._compute_decay(now)
        self._first_attempt_count = self._first_attempt_count * decay + (not is_retry)
        self._retry_count = self._retry_count * decay + is_retry
        self._updated_at = now

    def _compute_decay(self, now: float) -> float:
        return math.exp((self._updated_at - now) / _DECAY_SECONDS)


class Pause(NamedTuple):
    until: float
    fault: Fault


NO_PAUSE = Pause(-math.inf, Fault.RATE_LIMITED)


class TargetHealth:
    def __init__(self) -> None:
        self.breaker = ScopedBreakers()
        self.last_success_at = -math.inf
        self.latency = LatencyTracker()
        self.retry_budget = RetryBudget()
        self.pauses: dict[str, Pause] = {}
        """Keyed by model, since a target whose callers choose the model serves many."""

    def pause_model(self, model: str, fault: Fault, seconds: float, now: float) -> None:
        if len(self.pauses) >= _MAX_PAUSED_MODELS:
            del self.pauses[min(self.pauses, key=self.pauses.__getitem__)]
        self.pauses[model] = max(self.pauses.get(model, NO_PAUSE), Pause(now + min(seconds, _MAX_PAUSE_SECONDS), fault))
