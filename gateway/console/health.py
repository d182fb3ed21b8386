"""Classifies a target's health from its attempt rollups, giving the most weight to its latest calls.

A rollup has a count and the first and last timestamp, but not the order of its calls, so streaks are estimates.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import structs

from ...adapters.diagnosis import Fault
from ..journal.rollups import Rollup, RollupSeries, merge_rollups

HEALTH_WINDOW_SECONDS = 300

TargetHealth = Literal["idle", "healthy", "recovering", "unsteady", "failing"]
RollupRows = Sequence[tuple[RollupSeries, Rollup]]

_FAILING_FRACTION, _UNSTEADY_FRACTION = 0.5, 0.05
_FAILING_STREAK_LENGTH = 3
_MIN_INTERMITTENT_CALL_COUNT = 20
"""With fewer calls, intermittent failures cannot be distinguished from an outage that has ended."""
_RECOVERY_INTERVAL_COUNT = 3
_MIN_TIMEOUT_MS, _MAX_TIMEOUT_MS = 200, 4000
_REQUEST_FAULTS = frozenset(
    (Fault.BAD_REQUEST, Fault.OVERFLOW, Fault.CALLERS_MODEL, Fault.BLOCKED, Fault.REFUSED, Fault.OVER_BUDGET)
)
"""One caller can cause a streak of these at a working target."""


def is_failure(outcome: str) -> bool:
    return outcome not in ("ok", "cancelled")


def merge_successes(rows: RollupRows) -> Rollup:
    return merge_rollups(rollup for series, rollup in rows if series.outcome == "ok")


def classify_client_timeouts(rows: RollupRows, p95_ms: float | None) -> RollupRows:
    """Count a cancelled attempt as a timeout if it had run longer than `p95_ms` when the client disconnected.

    An SDK's timeout is usually shorter than the alias's, so most calls to a hung target end in a disconnect.
    """
    threshold_ms = min(max(p95_ms or 0, _MIN_TIMEOUT_MS), _MAX_TIMEOUT_MS)
    classified_rows = []
    for series, rollup in rows:
        if series.outcome == "cancelled" and (timeout_count := rollup.count_durations_above(threshold_ms)):
            timeouts = structs.replace(rollup, count=timeout_count)
            classified_rows.append((series._replace(outcome=Fault.TIMEOUT.value), timeouts))
        else:
            classified_rows.append((series, rollup))
    return classified_rows


def classify_health(rows: RollupRows, *, is_breaker_open: bool) -> TargetHealth:
    """`rows` are one target's rollups in the health window. Unlike in a circuit breaker, every failure counts."""
    successes = merge_successes(rows)
    failures = merge_rollups(rollup for series, rollup in rows if is_failure(series.outcome))
    if not (call_count := successes.count + failures.count):
        return "idle"
    failure_fraction = failures.count / call_count
    if failures.last_timestamp > successes.last_timestamp:
        target_failures = (
            rollup for series, rollup in rows if is_failure(series.outcome) and series.outcome not in _REQUEST_FAULTS
        )
        has_streak = _estimate_count_after(target_failures, successes.last_timestamp) >= _FAILING_STREAK_LENGTH
        # An open breaker prevents further calls, so neither the streak nor the fraction would grow.
        return "failing" if has_streak or is_breaker_open or failure_fraction >= _FAILING_FRACTION else "unsteady"
    if failure_fraction < _UNSTEADY_FRACTION:
        return "healthy"
    mean_failure_interval = (failures.last_timestamp - failures.first_timestamp) / max(1, failures.count - 1)
    is_intermittent = (
        call_count >= _MIN_INTERMITTENT_CALL_COUNT
        and failure_fraction < _FAILING_FRACTION
        and successes.last_timestamp - failures.last_timestamp < _RECOVERY_INTERVAL_COUNT * mean_failure_interval
    )
    return "unsteady" if is_intermittent else "recovering"


def _estimate_count_after(rollups: Iterable[Rollup], timestamp: int) -> float:
    """Count the calls after `timestamp`, assuming that a rollup's calls are evenly spaced."""
    count = 0.0
    for rollup in rollups:
        if rollup.first_timestamp > timestamp:
            count += rollup.count
        elif rollup.last_timestamp > timestamp:
            fraction = (rollup.last_timestamp - timestamp) / (rollup.last_timestamp - rollup.first_timestamp)
            count += 1 + (rollup.count - 1) * fraction
    return count
