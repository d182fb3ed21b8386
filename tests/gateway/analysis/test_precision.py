"""The threshold that `probity compare --precision` reports."""

import random
from statistics import fmean

import pytest

from probity.gateway.analysis.precision import find_precision_threshold
from probity.gateway.analysis.ranking import Ranking
from probity.gateway.analysis.serialization import to_json_object

TRIAL_COUNT = 200


@pytest.mark.parametrize(
    ("precision", "row_count", "get_error_rate"),
    [
        pytest.param(0.98, 2000, lambda value: (1 - value) / 8, id="steep"),
        pytest.param(0.9, 400, lambda value: 1 - value, id="calibrated"),
        pytest.param(0.9, 1500, lambda _: 0.101, id="narrowly unreachable"),
        pytest.param(0.95, 1000, lambda value: 0.1 if value > 0.97 else 0.02 + (1 - value) / 8, id="non-monotonic"),
    ],
)
@pytest.mark.parametrize("digits", [2, 9])
def test_true_precision_is_below_the_target_in_at_most_5_percent_of_trials(
    precision, row_count, get_error_rate, digits
):
    rng, violation_count, threshold_count = random.Random(0), 0, 0
    population = [round((index + 0.5) / 5000, digits) for index in range(5000)]
    for _ in range(TRIAL_COUNT):
        values = rng.choices(population, k=row_count)
        ranking = Ranking((value, rng.random() < get_error_rate(value)) for value in values)
        result = find_precision_threshold(ranking, precision)
        if result.verdict == "holds":
            true_error_rate = fmean([get_error_rate(value) for value in population if value >= result.threshold])
            threshold_count += 1
            violation_count += true_error_rate > 1 - precision
    assert violation_count <= 0.05 * TRIAL_COUNT
    assert threshold_count or get_error_rate(0) == get_error_rate(1)


@pytest.mark.parametrize(
    ("predictions", "expected"),
    [
        ([(0.9, False)] * 149, {"verdict": "holds", "threshold": 0.9, "coverage": 1}),
        ([(0.9, False)] * 148, {"verdict": "needs_rows", "threshold": None, "coverage": None, "rows_needed": 200}),
        (
            [(0.9, index % 10 == 0) for index in range(1000)],
            {"verdict": "unreachable", "threshold": None, "coverage": None},
        ),
    ],
)
def test_json_output_for_each_verdict_has_the_expected_fields(predictions, expected):
    assert to_json_object(find_precision_threshold(Ranking(predictions), 0.98)) == {"precision": 0.98} | expected
