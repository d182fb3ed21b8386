"""The false positive rate and the power of drift detection, on simulated answers."""

import random

import pytest

from probity.decision.description import QuestionDescription
from probity.decision.groups import get_group_keys
from probity.gateway.analysis import drift
from probity.gateway.journal.answer_statistics import AnswerStatistics
from probity.gateway.journal.question_statistics import QuestionGroup

pytestmark = pytest.mark.slow

YES_RATES = [0.5, 0.01, 0.03, 0.97, *(index / 17 for index in range(1, 17))]


def sample_statistics(rng, count, yes_rate):
    """Every yes has a probability of 0.9, and every no a probability of 0.1."""
    yes_count = sum(rng.random() < yes_rate for _ in range(count))
    no_count = count - yes_count
    return AnswerStatistics(
        count=count,
        top_counts={"yes": yes_count, "no": no_count},
        probability_count=count,
        probability_sum=0.9 * yes_count + 0.1 * no_count,
        probability_square_sum=0.81 * yes_count + 0.01 * no_count,
    )


def count_days_with_shift(rng, trial_count, week_count, day_count, shift=0.0):
    """Count the simulated days on which any of 20 questions is reported. Only the first one's rate moves by `shift`."""
    report_count = 0
    for _ in range(trial_count):
        periods = {}
        for index, yes_rate in enumerate(YES_RATES):
            week = sample_statistics(rng, week_count, yes_rate)
            day = sample_statistics(rng, day_count, yes_rate + shift * (index == 0))
            question = QuestionDescription(f"q{index}", "yes/no", f"Question {index}?")
            periods[QuestionGroup("m", get_group_keys(question)[0], question)] = {
                drift.ALL_MODELS: (week, day),
                " v1": (week, day),
            }
        report_count += any(result.verdict == "shift" for result in drift.detect_drift(periods))
    return report_count


@pytest.mark.parametrize(
    ("trial_count", "week_count", "day_count"), [(1000, 100, 100), (500, 700, 100), (100, 7000, 1000)]
)
def test_false_positive_rate_is_below_2_percent(trial_count, week_count, day_count):
    assert count_days_with_shift(random.Random(2), trial_count, week_count, day_count) < 0.02 * trial_count


def test_shift_of_ten_points_is_detected_from_1000_decisions():
    assert count_days_with_shift(random.Random(3), 100, 7000, 1000, shift=0.1) >= 95
