"""Chooses the attempt loop's next step, as a pure function of the request's attempts and the current time.

Fallback must never be worse than calling the first target directly. So a slow attempt is hedged, never cancelled: the
next candidate starts concurrently. The rules are:

- The first verified answer wins.
- A new attempt starts when every running one has exceeded its hedge delay, or none is running. None starts while an
  attempt has a 200 header, since that answer is already billed and is arriving.
- A refusal or a failed verification ends the request if no earlier attempt is running. Otherwise the earlier one may
  still answer, so it only prevents new attempts.
- Every candidate is tried once before any is retried, and only a transient failure is retried. The exception is an
  attempt on a stale connection: the target never received it, so it is retried first, with no backoff.
- A request does not wait for a slow fallback while a preferred target may have recovered. After about a second, that
  target starts concurrently (a failback), provided that an attempt is left for each untried candidate.
"""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from ...adapters.diagnosis import Fault
from ..routing.table import Route
from .attempt_state import AttemptState
from .timeouts import AttemptTimeouts

TIMER_TOLERANCE = 0.002
"""Seconds. Timers have a resolution of a millisecond, and may fire that much early."""

_INITIAL_BACKOFF, _MAX_BACKOFF = 0.1, 2.0
_RECOVERY_POLL_INTERVAL = 0.25


class AttemptPlan(Struct, frozen=True, kw_only=True):
    candidates: Sequence[Route]
    caller_name: str
    """The key's name, which scopes the breakers."""
    failback_timeouts: AttemptTimeouts | None
    """None if the request makes no failback."""
    deadline: float
    max_attempts: int
    falls_back_on_invalid: bool
    falls_back_at_limit: bool
    max_retry_delay: float | None
    """The maximum Retry-After, in seconds, to wait for before a retry. None disables retries."""
    jitter: float
    """A random number from 0 to 1 that scales the backoff."""


class Start(Struct, frozen=True):
    route: Route
    is_failback: bool = False


class Wait(Struct, frozen=True):
    until: float
    """A monotonic time. The wait also ends when an attempt ends."""


class Finish(Struct, frozen=True):
    deciding_attempt: AttemptState | None
    """The attempt whose outcome is the request's. None if targets or time ran out."""


def choose_next_step(plan: AttemptPlan, attempts: Sequence[AttemptState], now: float) -> Start | Wait | Finish:
    running_attempts: list[AttemptState] = []
    terminal_attempt = None
    for attempt in attempts:
        if attempt.ended is None:
            running_attempts.append(attempt)
        elif attempt.result or _is_terminal(plan, attempt):
            if not running_attempts or (attempt.result and not attempt.result.has_refusal):
                return Finish(attempt)
            terminal_attempt = terminal_attempt or attempt
    if now >= plan.deadline - TIMER_TOLERANCE:
        return Finish(terminal_attempt)
    is_start_blocked = (
        terminal_attempt
        or len(attempts) >= plan.max_attempts
        or (running_attempts and any(attempt.is_responding for attempt in running_attempts))
    )
    next_start = None if is_start_blocked else _select_next_route(plan, attempts, now, can_wait=bool(running_attempts))
    if next_start is None and not running_attempts:
        return Finish(None)
    ready_at, route = next_start or (math.inf, None)
    for attempt in running_attempts:
        ready_at = max(ready_at, attempt.hedge_time)
    if route and ready_at <= now + TIMER_TOLERANCE:
        return Start(route)
    if running_attempts and not is_start_blocked:
        for failback_at, route in _list_failbacks(plan, attempts, running_attempts, now):
            if failback_at <= now + TIMER_TOLERANCE:
                return Start(route, is_failback=True)
            ready_at = min(ready_at, failback_at)
    return Wait(min(ready_at, plan.deadline))


def _is_terminal(plan: AttemptPlan, attempt: AttemptState) -> bool:
    failure = attempt.failure
    if failure is None or (failure.fault is Fault.INVALID and plan.falls_back_on_invalid):
        return False
    if attempt.is_failback and failure.policy.is_healthy is False:  # an optional call must not end the request
        return False
    return failure.policy.action == "stop" or (failure.fault is Fault.AT_LIMIT and not plan.falls_back_at_limit)


def _select_next_route(
    plan: AttemptPlan, attempts: Sequence[AttemptState], now: float, *, can_wait: bool
) -> tuple[float, Route] | None:
    """Return the start time and route of the next attempt. An untried paused route qualifies only if `can_wait`."""
    latest_attempts = {attempt.route: attempt for attempt in attempts} if attempts else {}
    last_resort = None
    for route, attempt in latest_attempts.items():
        if attempt.outcome == Fault.STALE_CONNECTION and route.pause.until <= now:
            return now, route
    for route in plan.candidates:
        if route not in latest_attempts and route.pause.until <= now:
            if route.health.breaker.allows_request(route.model, plan.caller_name, now):
                return now, route
            last_resort = last_resort or route
    if last_resort:
        return now, last_resort
    backoff = min(_INITIAL_BACKOFF * 2 ** (len(attempts) - 1), _MAX_BACKOFF) * (1 + plan.jitter) / 2
    options = [
        (route.pause.until + backoff / 4, route)
        for route in plan.candidates
        if can_wait and route not in latest_attempts
    ]
    for route, attempt in latest_attempts.items():
        if retry_time := _compute_retry_time(plan, attempt, backoff, now):
            options.append((retry_time, route))
    return min((option for option in options if option[0] < plan.deadline), key=lambda option: option[0], default=None)


def _list_failbacks(
    plan: AttemptPlan, attempts: Sequence[AttemptState], running: Sequence[AttemptState], now: float
) -> Iterator[tuple[float, Route]]:
    """Yield each idle target that ranks above a running one, with the time at which to start it or to check again."""
    if plan.failback_timeouts is None:
        return
    latest_attempts = {attempt.route: attempt for attempt in attempts}
    spare_attempt_count = plan.max_attempts - len(attempts) - (len(plan.candidates) - len(latest_attempts))
    if spare_attempt_count < 0:
        return
    for route in plan.candidates[: max(plan.candidates.index(attempt.route) for attempt in running)]:
        ready_at: float | None = route.pause.until
        if previous := latest_attempts.get(route):
            if previous.ended is None or not spare_attempt_count or previous.outcome == Fault.AT_LIMIT:
                continue
            ready_at = _compute_retry_time(plan, previous, _INITIAL_BACKOFF, now)
            if ready_at and previous.is_failback and route.health.last_success_at <= previous.ended:
                ready_at = max(ready_at, now + _RECOVERY_POLL_INTERVAL)
        if ready_at is not None:
            delay = plan.failback_timeouts.get_failback_delay(route)
            hedge_time = max(
                attempt.started + attempt.stall_seconds + min(attempt.hedge_delay, delay) for attempt in running
            )
            yield (
                max(
                    ready_at, hedge_time, route.health.breaker.get_early_probe_time(route.model, plan.caller_name, now)
                ),
                route,
            )


def _compute_retry_time(plan: AttemptPlan, attempt: AttemptState, backoff: float, now: float) -> float | None:
    """Return when the target of `attempt` may be retried, or None if it may not."""
    failure, ended, route = attempt.failure, attempt.ended, attempt.route
    if ended is None or plan.max_retry_delay is None or not (failure and failure.is_transient):
        return None
    delay = max(failure.retry_delay or 0, route.pause.until - ended)
    if delay > plan.max_retry_delay or not route.health.retry_budget.allows_retry(now):
        return None
    return ended + (delay + backoff / 4 if delay else backoff)
