"""A target's circuit breakers, scoped by model and by caller.

A breaker opens after five consecutive failures, or ten in the last twenty attempts. While it is open, the target moves
to the end of the order. It is still tried when nothing else is left, so a breaker never turns a partial outage into a
total one. After a cooldown, one request probes the target (half open). An answer closes the breaker, and a failure
doubles the cooldown.

Each attempt belongs to four scopes: its model with its caller, its model, its caller, and the whole target. A request
skips the target if any of the four breakers is open. A breaker that spans callers counts one failure for each caller,
and one that spans models counts one for each model. So one caller or one model affects only itself, while an outage
that many of them see is detected after five failures.
"""

import math
from collections.abc import Callable
from typing import Literal

BreakerState = Literal["closed", "half_open", "open"]
_STATES_BY_SEVERITY: tuple[BreakerState, ...] = ("closed", "half_open", "open")

_Scope = tuple[str | None, str | None]
"""A model and a caller's name. None matches all."""
_Source = tuple[str | None, str | None]
"""The model and the caller of a failure, each only if the breaker's scope spans it."""

MAX_BREAKERS_PER_TARGET = 1024

_WINDOW_SIZE, _FAILURES_IN_WINDOW, _CONSECUTIVE_FAILURES = 20, 10, 5
_MIN_COOLDOWN, _MAX_COOLDOWN, _MAX_RATE_LIMIT_SECONDS = 5.0, 60.0, 300.0
_EARLY_PROBES_PER_COOLDOWN = 5
_MIN_POLL_INTERVAL, _BLOCKED_POLL_INTERVAL = 0.1, 1.0


class Breaker:
    def __init__(self) -> None:
        self._window: list[_Source | None] = []
        """The latest outcomes: the source of each failure. None is a success."""
        self._consecutive_failures = 0
        self._rate_limited_sources: list[_Source | None] = []
        """The sources of the rate limit errors since the last success."""
        self._failed_probe_sources: list[_Source | None] = []
        self._opened_at: float | None = None
        self._cooldown = _MIN_COOLDOWN
        self._rate_limited_at = self._rate_limited_until = -math.inf
        self.is_probe_in_flight = False
        self.early_probe_at = -math.inf
        self.target_success_count = 0
        """The target's success count when this breaker was last updated."""

    def get_state(self, now: float) -> BreakerState:
        if now < self._rate_limited_until:
            return "open"
        if self._opened_at is None:
            return "closed"
        return "open" if now < self._opened_at + self._cooldown else "half_open"

    def allows_request(self, now: float) -> bool:
        state = self.get_state(now)
        return state == "closed" or (state == "half_open" and not self.is_probe_in_flight)

    def is_clean(self, now: float) -> bool:
        """Return whether it is equivalent to a new breaker, and so can be deleted."""
        return self.get_state(now) == "closed" and not any(self._window)

    def get_early_probe_time(self, now: float) -> float:
        """Return when the next early probe is due, or an earlier time to poll, since the last probe may succeed."""
        due_at = self.early_probe_at + self._cooldown / _EARLY_PROBES_PER_COOLDOWN
        return min(due_at, now + max(_MIN_POLL_INTERVAL, now - self.early_probe_at))

    def record_success(self, started: float) -> None:
        self._rate_limited_sources.clear()
        if started > self._rate_limited_at:
            self._rate_limited_until = -math.inf
        if self._opened_at is None:
            self._append_outcome(None)
        elif started >= self._opened_at:
            self._opened_at, self._consecutive_failures, self._cooldown = None, 0, _MIN_COOLDOWN
            self._window.clear()
            self._failed_probe_sources = []

    def record_failure(self, source: _Source, now: float, *, was_probe: bool) -> None:
        if _is_counted(source, self._window):
            # One source that still fails must not keep the breaker open for the others, but two are an outage.
            if was_probe and not _is_counted(source, self._failed_probe_sources):
                self._failed_probe_sources = [*self._failed_probe_sources[-1:], source]
            if not was_probe or len(self._failed_probe_sources) < 2:
                return
        if self._opened_at is None:
            self._append_outcome(source)
            failure_count = len(self._window) - self._window.count(None)
            if self._consecutive_failures >= _CONSECUTIVE_FAILURES or failure_count >= _FAILURES_IN_WINDOW:
                self._opened_at = now
        elif was_probe:
            self._append_outcome(source)
            self._opened_at, self._cooldown = now, min(2 * self._cooldown, _MAX_COOLDOWN)

    def record_rate_limit(self, source: _Source, seconds: float, now: float) -> None:
        sources = self._rate_limited_sources
        if len(sources) < _CONSECUTIVE_FAILURES and not _is_counted(source, sources):
            sources.append(source)
        if source == (None, None) or len(sources) == _CONSECUTIVE_FAILURES:
            self._rate_limited_at, self._rate_limited_until = (
                now,
                max(self._rate_limited_until, now + min(seconds, _MAX_RATE_LIMIT_SECONDS)),
            )

    def _append_outcome(self, source: _Source | None) -> None:
        self._window.append(source)
        del self._window[:-_WINDOW_SIZE]
        self._consecutive_failures = self._consecutive_failures + 1 if source else 0


class ScopedBreakers:
    """The breakers of one target. A scope has one only while it has recent failures."""

    def __init__(self) -> None:
        self._breakers: dict[_Scope, Breaker] = {}
        self._success_count = 0
        self.is_blocked: Callable[[float], bool] | None = None
        """Given the current time, whether an external condition, such as an overdue key command, opens every scope."""

    def get_state(self, now: float) -> BreakerState:
        """Return the worst state for monitoring. Skip a breaker if a call outside its scope has since succeeded."""
        if self.is_blocked and self.is_blocked(now):
            return "open"
        states = (
            breaker.get_state(now)
            for breaker in self._breakers.values()
            if breaker.target_success_count == self._success_count
        )
        return max(states, key=_STATES_BY_SEVERITY.index, default="closed")

    def allows_request(self, model: str, caller: str, now: float) -> bool:
        """Return whether the target keeps its position in the order."""
        if self.is_blocked and self.is_blocked(now):
            return False
        return not self._breakers or all(breaker.allows_request(now) for breaker in self._find_breakers(model, caller))

    def acquire_probes(self, model: str, caller: str, now: float) -> tuple[Breaker, ...]:
        """Register an attempt that starts now. Returns the half-open breakers for which it is the single probe."""
        if not self._breakers:
            return ()
        breakers = self._find_breakers(model, caller)
        if open_breakers := [breaker for breaker in breakers if not breaker.allows_request(now)]:
            for breaker in open_breakers:
                breaker.early_probe_at = now
            return ()
        probed = tuple(breaker for breaker in breakers if breaker.get_state(now) == "half_open")
        for breaker in probed:
            breaker.is_probe_in_flight = True
        return probed

    def get_early_probe_time(self, model: str, caller: str, now: float) -> float:
        """Return when a failback may call the target. For a time after `now`, the caller must query again then."""
        if self.is_blocked and self.is_blocked(now):
            return now + _BLOCKED_POLL_INTERVAL
        breakers = self._find_breakers(model, caller)
        return max(
            (breaker.get_early_probe_time(now) for breaker in breakers if not breaker.allows_request(now)), default=now
        )

    def record_success(self, model: str, caller: str, started: float, now: float) -> None:
        self._success_count += 1
        for scope in _list_scopes(model, caller) if self._breakers else ():
            if breaker := self._breakers.get(scope):
                breaker.record_success(started)
                breaker.target_success_count = self._success_count
                if breaker.is_clean(now):
                    del self._breakers[scope]

    def record_failure(self, model: str, caller: str, now: float, probed: tuple[Breaker, ...]) -> None:
        for breaker, source in self._ensure_breakers(model, caller):
            breaker.record_failure(source, now, was_probe=breaker in probed)

    def record_rate_limit(self, model: str, caller: str, seconds: float, now: float) -> None:
        """Open this model's breaker for this caller for `seconds`, and a wider one after five consecutive sources."""
        for breaker, source in self._ensure_breakers(model, caller):
            breaker.record_rate_limit(source, seconds, now)

    def _find_breakers(self, model: str, caller: str) -> list[Breaker]:
        return [breaker for scope in _list_scopes(model, caller) if (breaker := self._breakers.get(scope))]

    def _ensure_breakers(self, model: str, caller: str) -> list[tuple[Breaker, _Source]]:
        """Create the missing breakers of the four scopes. At the limit, evict those whose last failure is oldest."""
        breakers = []
        for scope in _list_scopes(model, caller):
            breaker = self._breakers.pop(scope) if scope in self._breakers else Breaker()
            self._breakers[scope] = breaker
            breaker.target_success_count = self._success_count
            breakers.append((breaker, (model if scope[0] is None else None, caller if scope[1] is None else None)))
        while len(self._breakers) > MAX_BREAKERS_PER_TARGET:
            del self._breakers[next(iter(self._breakers))]
        return breakers


def _list_scopes(model: str, caller: str) -> tuple[_Scope, ...]:
    return (model, caller), (model, None), (None, caller), (None, None)


def _is_counted(source: _Source, outcomes: list[_Source | None]) -> bool:
    """Return whether `outcomes` has a failure of the same model or the same caller."""
    model, caller = source
    return any(
        (model is not None and model == outcome[0]) or (caller is not None and caller == outcome[1])
        for outcome in outcomes
        if outcome
    )
