"""Decides whether a command retries a failed row, writes the row's error, or stops.

A row with a transient error is retried with exponential backoff. Its error is written only if the alias answers other
requests in the meantime, which shows that the failure is specific to the row. Otherwise the alias has an outage: every
row in flight keeps retrying, which pauses the run. With no answers, a probe request distinguishes the two cases.

A 429 pauses the whole run, and the rows that received one are retried first. Under a real rate limit they recover.
A row's error is written if it keeps receiving a 429 while later calls are answered and no other row recovers from one.

All times are `time.monotonic()` seconds.
"""

import logging
import math

from ...adapters.diagnosis import Fault
from ...decision.errors import DecisionError
from ..core.interface import Decision
from ..core.randomness import RANDOM

_TRANSIENT_ERROR_CODES = frozenset({"upstream_unavailable", "timeout", "overloaded"})
RETRYABLE_ERROR_CODES = _TRANSIENT_ERROR_CODES | {"upstream_rate_limited", "upstream_misconfigured", "budget_exceeded"}
"""A resumed run retries the rows that have these errors."""

_PERMANENT_FAULTS = {Fault.NO_KEY, Fault.BAD_KEY, Fault.NO_CREDIT, Fault.ACCOUNT, Fault.WRONG_URL, Fault.UNKNOWN_MODEL}

_MIN_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 5.0
_MAX_ROW_FAILURES = 6
_MAX_ROW_RETRY_SECONDS = 15

_OUTAGE_TIMEOUT_SECONDS = 900
_INITIAL_OUTAGE_TIMEOUT_SECONDS = 30
"""Applies until the alias has answered once in this run."""
_OUTAGE_WARNING_DELAY_SECONDS = 2
_INITIAL_PROBE_DELAY_SECONDS = 10
_SHORT_PROBE_DELAY_SECONDS = 0.5
_OUTAGE_PROBE_INTERVAL_SECONDS = 5

_RATE_LIMIT_TIMEOUT_SECONDS = 3600
_RATE_WINDOW_SECONDS = 60
_MAX_ISOLATED_REJECTIONS = 5
_MAX_ISOLATED_REJECTIONS_AFTER_WINDOW = 2
_RATE_PROBE_INTERVAL_SECONDS = 35
"""Two intervals exceed `_RATE_WINDOW_SECONDS`, because a small probe can pass a token limit that delays every row."""


class AliasRetryState:
    """The state that all rows of one alias share during a run."""

    def __init__(self) -> None:
        self.answer_count = 0
        self.recovery_count = 0
        """The number of rows that were answered after a 429."""
        self.paused_until = 0.0
        self.last_answered_start = -math.inf
        """The latest start time of a call that was answered."""
        self.fatal_error: DecisionError | None = None
        self._failing_since: float | None = None
        self._next_outage_probe_at = math.inf
        self._outage_probe_delay: float = _INITIAL_PROBE_DELAY_SECONDS
        self._last_rate_probe_at = -math.inf
        self._has_warned = False

    def record_answer(self, started_at: float, *, is_outage_probe: bool = False) -> None:
        self.answer_count += 1
        self.last_answered_start = max(self.last_answered_start, started_at)
        self._failing_since, self._next_outage_probe_at, self._has_warned = None, math.inf, False
        if is_outage_probe:  # the failures were row-specific, and many more rows may have them
            self._outage_probe_delay = _SHORT_PROBE_DELAY_SECONDS

    def record_failure(self, error: DecisionError, now: float, retry_delay: float) -> None:
        """Stop the run if a retry after `retry_delay` seconds would exceed the outage timeout."""
        if self._failing_since is None:
            self._failing_since, self._next_outage_probe_at = now, now + self._outage_probe_delay
        timeout = _OUTAGE_TIMEOUT_SECONDS if self.answer_count else _INITIAL_OUTAGE_TIMEOUT_SECONDS
        if now + retry_delay > self._failing_since + timeout:
            self.stop(error)
        elif now > self._failing_since + _OUTAGE_WARNING_DELAY_SECONDS:
            self.warn_paused(error, timeout)

    def warn_paused(self, error: DecisionError, timeout: int) -> None:
        """Log a warning, at most once between two answers."""
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("probity").warning("Paused, for up to %d s: %s", timeout, error.message)

    def acquire_outage_probe(self, now: float) -> bool:
        """Return whether the caller must send an outage probe, and if so, schedule the next one."""
        if is_due := now >= self._next_outage_probe_at:
            self._next_outage_probe_at = now + _OUTAGE_PROBE_INTERVAL_SECONDS
        return is_due

    def acquire_rate_probe(self, limited_since: float, now: float) -> bool:
        """Return whether the caller, rate-limited since `limited_since`, must send a probe."""
        last_event_at = max(limited_since, self.last_answered_start, self._last_rate_probe_at)
        if is_due := now >= last_event_at + _RATE_PROBE_INTERVAL_SECONDS:
            self._last_rate_probe_at = now
        return is_due

    def stop(self, error: DecisionError) -> None:
        self.fatal_error = self.fatal_error or error


def is_rate_limited(decision: Decision) -> bool:
    """Return whether a provider sent a 429. A target that was skipped for its Retry-After does not count."""
    return any(attempt.outcome == Fault.RATE_LIMITED for attempt in decision.trail)


class RowRetryState:
    """The failure history of one row, created at its first failure."""

    def __init__(self, alias_state: AliasRetryState, now: float) -> None:
        self.rejection_count = 0
        """The number of tries on which a provider sent this row a 429."""
        self._alias_state = alias_state
        self._first_failed_at = self._limited_since = self._last_rejected_at = now
        self._transient_failure_count = 0
        self._isolated_rejection_count = 0
        """The number of 429s since `_limited_since` that followed an answer to another call."""
        self._last_answer_count: int | None = None
        self._last_recovery_count: int | None = None

    def acquire_rate_probe(self, now: float) -> bool:
        """Allow a probe only before every second try, because it can consume the capacity that the row waited for."""
        is_eligible = self.rejection_count > 0 and self.rejection_count % 2 == 0
        return is_eligible and self._alias_state.acquire_rate_probe(self._limited_since, now)

    def handle_failure(self, decision: Decision, error: DecisionError, now: float) -> float | None:
        """Return the retry delay in seconds, or None if the row must not be retried. May pause or stop the alias."""
        faults = {attempt.outcome for attempt in decision.trail if attempt.skip_reason is None}
        if error.code == "budget_exceeded" or (error.code == "upstream_misconfigured" and faults <= _PERMANENT_FAULTS):
            self._alias_state.stop(error)
        elif Fault.AT_LIMIT in faults and now < self._first_failed_at + _RATE_LIMIT_TIMEOUT_SECONDS:
            return 0
        elif error.code == "upstream_rate_limited" and not error.final:
            return self._handle_rate_limit(decision, error, now)
        elif error.code in _TRANSIENT_ERROR_CODES and not error.final:
            return self._handle_transient_error(error, now)
        return None

    def _handle_rate_limit(self, decision: Decision, error: DecisionError, now: float) -> float | None:
        alias_state = self._alias_state
        if is_rate_limited(decision) and self._record_rejection(now):
            return None
        pause_seconds = max(error.retry_after or 0, _MIN_BACKOFF_SECONDS)
        alias_state.paused_until = max(alias_state.paused_until, now + pause_seconds)
        if alias_state.paused_until > self._first_failed_at + _RATE_LIMIT_TIMEOUT_SECONDS:
            alias_state.stop(error)
            return None
        if alias_state.paused_until > self._first_failed_at + _MAX_BACKOFF_SECONDS:
            alias_state.warn_paused(error, _RATE_LIMIT_TIMEOUT_SECONDS)
        return 0

    def _record_rejection(self, now: float) -> bool:
        """Count a 429, and return whether the 429s are specific to this row."""
        alias_state = self._alias_state
        self.rejection_count += 1
        if self._last_recovery_count != alias_state.recovery_count:
            self._last_recovery_count = alias_state.recovery_count
            self._isolated_rejection_count, self._limited_since = 0, now
        elif alias_state.last_answered_start >= self._last_rejected_at:
            self._isolated_rejection_count += 1
        self._last_rejected_at = now
        has_window_elapsed = now >= self._limited_since + _RATE_WINDOW_SECONDS
        max_rejections = _MAX_ISOLATED_REJECTIONS_AFTER_WINDOW if has_window_elapsed else _MAX_ISOLATED_REJECTIONS
        return self._isolated_rejection_count >= max_rejections

    def _handle_transient_error(self, error: DecisionError, now: float) -> float | None:
        alias_state = self._alias_state
        failure_count = self._transient_failure_count = self._transient_failure_count + 1
        # Count only answers after the second failure. Earlier ones may be to calls that started before an outage.
        is_row_specific = self._last_answer_count not in (None, alias_state.answer_count)
        self._last_answer_count = alias_state.answer_count if failure_count > 1 else None
        is_exhausted = failure_count >= _MAX_ROW_FAILURES or now > self._first_failed_at + _MAX_ROW_RETRY_SECONDS
        if is_row_specific and is_exhausted:
            return None
        backoff = min(_MIN_BACKOFF_SECONDS * 2 ** min(failure_count - 1, 10), _MAX_BACKOFF_SECONDS)
        retry_delay = max(error.retry_after or 0, backoff)
        alias_state.record_failure(error, now, retry_delay)
        return None if alias_state.fatal_error else retry_delay * RANDOM.uniform(1, 1.2)
