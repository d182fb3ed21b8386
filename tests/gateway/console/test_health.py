"""A target's health, from the rollups of a sequence of attempts."""

import pytest

from probity.gateway.console.health import classify_client_timeouts, classify_health
from probity.gateway.journal.entry import StoredAttempt, StoredOutcome
from probity.gateway.journal.rollups import MINUTE, RollupBuilder


def build_rows(outcomes, *, duration_ms=10, error_code=None):
    """Return the rollups of one attempt for each of `outcomes`, 0.1 s apart."""
    builder, error = RollupBuilder(), error_code and {"code": error_code}
    for index, outcome in enumerate(outcomes):
        trail = [StoredAttempt("target", outcome, 0, duration_ms)]
        builder.add((index + 1) * 100_000, "app", "m", None, StoredOutcome(trail=trail, error=error))
    return [row for row in builder.build().items() if row[0].kind == "attempts" and row[0].span == MINUTE]


@pytest.mark.parametrize(
    ("outcomes", "expected_health"),
    [
        ([], "idle"),
        (["cancelled"] * 5, "idle"),
        (["ok"] * 50 + ["unavailable", "ok"], "healthy"),
        (["ok"] * 2000 + ["unavailable"], "unsteady"),
        (["ok"] * 2000 + ["unavailable"] * 3, "failing"),
        (["ok"] * 2000 + ["unavailable", "timeout", "unreachable"], "failing"),
        (["unavailable"] + ["ok"] * 400 + ["unavailable"] * 30, "failing"),
        (["ok"] * 2000 + ["overflow"] * 10, "unsteady"),
        ((["unavailable"] + ["ok"] * 4) * 100, "unsteady"),
        (["unavailable"] * 40 + ["ok"], "recovering"),
        (["ok"] * 5 + ["unavailable"] * 4 + ["ok"], "recovering"),
        (["ok"] * 500 + ["unavailable"] * 100 + ["ok"] * 5, "recovering"),
    ],
)
def test_health_follows_the_latest_calls(outcomes, expected_health):
    assert classify_health(build_rows(outcomes), is_breaker_open=False) == expected_health


def test_a_failure_with_an_open_breaker_is_failing():
    assert classify_health(build_rows(["ok"] * 100 + ["rate_limited"]), is_breaker_open=True) == "failing"


@pytest.mark.parametrize(
    ("duration_ms", "p95_ms", "error_code", "expected_outcome"),
    [
        (1000, None, "cancelled", "timeout"),
        (1000, 300, "cancelled", "timeout"),
        (5000, 20_000, "cancelled", "timeout"),
        (1000, 3000, "cancelled", "cancelled"),
        (50, 10, "cancelled", "cancelled"),
        (5000, 300, None, "cancelled"),  # a hedged attempt that lost to an earlier one
    ],
)
def test_a_disconnect_is_a_timeout_only_if_the_target_was_slow(duration_ms, p95_ms, error_code, expected_outcome):
    rows = build_rows(["cancelled"], duration_ms=duration_ms, error_code=error_code)
    assert [series.outcome for series, _ in classify_client_timeouts(rows, p95_ms)] == [expected_outcome]
