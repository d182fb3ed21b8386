"""The effects of finished attempts: updates to the target's health, and the caller's error if none answered."""

from collections.abc import Sequence

from ...adapters.diagnosis import Fault
from ...decision.errors import DecisionError
from ..core.interface import Context
from .attempt_state import AttemptState
from .failures import FAULT_POLICIES, Failure
from .schedule import TIMER_TOLERANCE, AttemptPlan, Finish
from .timeouts import AttemptTimeouts

_DEFAULT_RATE_LIMIT_DELAY = 1.0
"""Seconds, for a 429 that specifies no delay."""


def is_overtaken(attempt: AttemptState, finish: Finish | None) -> bool:
    """Return whether an attempt that started after `attempt` answered the request."""
    deciding_attempt = finish.deciding_attempt if finish else None
    return bool(
        deciding_attempt
        and deciding_attempt.started > attempt.started
        and deciding_attempt.result
        and not deciding_attempt.result.has_refusal
    )


def classify_unfinished_attempt(attempt: AttemptState, finish: Finish | None, plan: AttemptPlan, now: float) -> None:
    """Mark a still running `attempt` as overtaken, timed out or cancelled. `finish` is None after a disconnect."""
    deciding_attempt = finish.deciding_attempt if finish else None
    if deciding_attempt and deciding_attempt.started <= attempt.started:
        return
    if is_overtaken(attempt, finish):
        attempt.outcome = "overtaken"
    elif finish and now >= plan.deadline - TIMER_TOLERANCE:
        attempt.failure = Failure(Fault.STALLED if attempt.is_responding else Fault.TIMEOUT)
        attempt.outcome = attempt.failure.fault.value
    attempt.was_too_slow = attempt.outcome != "cancelled" or finish is None


def update_health(attempt: AttemptState, timeouts: AttemptTimeouts, context: Context, now: float) -> None:
    """Record the ended `attempt` in its target's breakers, latency samples and Retry-After pauses."""
    route, failure, caller_name, is_healthy = attempt.route, attempt.failure, context.caller.name, None
    health, latency = route.health, now - attempt.started - attempt.stall_seconds
    for breaker in attempt.probed_breakers:
        breaker.is_probe_in_flight = False
    if attempt.result:
        is_healthy = True
        if attempt.reply_count and not attempt.was_delayed_locally:  # a block is faster than an answer
            health.latency.record_answer(route.model, timeouts.size_class, latency)
            if latency > context.client_timeout:
                health.latency.record_client_timeout_exceeded(route.model, timeouts.size_class)
    elif attempt.was_too_slow:
        compute_threshold = (
            timeouts.compute_slow_threshold_on_hedge
            if attempt.outcome == "overtaken"
            else timeouts.compute_slow_threshold_on_timeout
        )
        if latency + TIMER_TOLERANCE >= compute_threshold(route) and not attempt.was_delayed_locally:
            is_healthy = False
            health.latency.record_overtaken(route.model, timeouts.size_class, now)
    elif failure and not failure.is_caller_specific:
        is_healthy = failure.policy.is_healthy
        if failure.retry_after and failure.policy.action == "repeat":
            health.pause_model(route.model, failure.fault, failure.retry_after, now)
        if failure.fault is Fault.RATE_LIMITED:
            delay = _DEFAULT_RATE_LIMIT_DELAY if failure.retry_delay is None else failure.retry_delay
            health.breaker.record_rate_limit(route.model, caller_name, delay, now)
    if is_healthy:
        health.last_success_at = now
        health.breaker.record_success(route.model, caller_name, attempt.started, now)
    elif is_healthy is False:
        health.breaker.record_failure(route.model, caller_name, now, attempt.probed_breakers)


def record_detached_answer(attempt: AttemptState, timeouts: AttemptTimeouts, caller_name: str, now: float) -> None:
    """Record the latency of a detached answer. It counts as a success if it is within the updated hedge delay."""
    route, latency = attempt.route, now - attempt.started - attempt.stall_seconds
    if attempt.reply_count:
        route.health.latency.record_answer(route.model, timeouts.size_class, latency, is_detached=True)
        if latency < timeouts.compute_slow_threshold_on_hedge(route):
            route.health.last_success_at = now
            route.health.breaker.record_success(route.model, caller_name, now, now)


def build_final_error(
    attempts: Sequence[AttemptState],
    deciding_attempt: AttemptState | None,
    plan: AttemptPlan,
    timeout: float,
    now: float,
    skip_descriptions: Sequence[str],
) -> DecisionError:
    """Build an error that describes every attempt. Its code is that of the transient failure that clears first."""
    failed_attempts = [(attempt, attempt.failure) for attempt in attempts if attempt.failure]
    tried_routes = {attempt.route for attempt in attempts}
    untried_routes = [] if deciding_attempt else [route for route in plan.candidates if route not in tried_routes]
    paused_routes = [route for route in untried_routes if route.pause.until > now]
    descriptions = [f"{attempt.route.label} {failure.describe()}" for attempt, failure in failed_attempts]
    for route in paused_routes:
        description = FAULT_POLICIES[route.pause.fault].description
        descriptions.append(f"{route.label} {description}, and its Retry-After is pending")
    if descriptions and not deciding_attempt:  # they explain why there was no further fallback
        descriptions += skip_descriptions
    summary = "; ".join(descriptions)
    was_billed = any(attempt.reply_count for attempt in attempts)
    if deciding_attempt and deciding_attempt.failure:
        return _build_permanent_error(deciding_attempt.failure, summary)
    if now >= plan.deadline - TIMER_TOLERANCE or not summary:
        message = f"No answer within {timeout:g} s: {summary or 'no time was left'}."
        return DecisionError("timeout", message, final=was_billed)

    latest_failures = {attempt.route: (attempt, failure) for attempt, failure in failed_attempts}
    retry_options = [
        (_compute_retry_delay(attempt, failure, now), failure.fault)
        for attempt, failure in latest_failures.values()
        if failure.is_transient
    ]
    retry_options += [(route.pause.until - now, route.pause.fault) for route in paused_routes]
    if not retry_options:
        return _build_permanent_error(failed_attempts[-1][1], summary)
    delay, fault = min(reversed(retry_options), key=lambda option: option[0])
    return DecisionError(FAULT_POLICIES[fault].code, f"{summary}.", retry_after=delay or None, final=was_billed)


def _build_permanent_error(failure: Failure, message: str) -> DecisionError:
    return DecisionError(failure.policy.code, f"{message}.", final=True, causes=failure.upstream_codes)


def _compute_retry_delay(attempt: AttemptState, failure: Failure, now: float) -> float:
    elapsed_seconds = now - (attempt.ended or now)
    delay = max(0.0, (failure.retry_delay or 0) - elapsed_seconds, attempt.route.pause.until - now)
    return max(delay, _DEFAULT_RATE_LIMIT_DELAY) if failure.fault is Fault.RATE_LIMITED else delay
