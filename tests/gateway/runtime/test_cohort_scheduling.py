"""Requests yield between stages only during a burst, or when that is enabled explicitly."""

from contextvars import Context

import pytest

from probity.gateway.runtime.cohort_scheduling import BurstDetector, enable_cohort_scheduling, yield_to_cohort


def count_yields(context):
    return context.run(lambda: len(list(yield_to_cohort())))


@pytest.mark.parametrize(
    ("interval", "in_flight_count", "expected_count"),
    [(0.0001, 5, 1), (0.01, 5, 0), (0.0001, 0, 0)],
    ids=["burst", "slow arrivals", "sequential requests"],
)
def test_requests_yield_only_in_a_burst(interval, in_flight_count, expected_count):
    detector, context = BurstDetector(), Context()
    for index in range(20):
        context.run(detector.record_arrival, 1 + index * interval, in_flight_count)
    assert count_yields(context) == expected_count


def test_enabling_affects_only_the_current_context():
    (context := Context()).run(enable_cohort_scheduling)
    assert count_yields(context) == 1
    assert count_yields(Context()) == 0


def test_a_request_on_an_idle_worker_resets_an_inherited_flag():
    (context := Context()).run(enable_cohort_scheduling)
    context.run(BurstDetector().record_arrival, 1, 0)
    assert count_yields(context) == 0
