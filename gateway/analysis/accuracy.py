"""Accuracy, reliability and the error-coverage curve of one question group, for `compare` and `journal accuracy`."""

from collections import Counter
from collections.abc import Mapping

from ...decision.answers import get_top_index
from .binomial import compute_wilson_interval
from .observations import ObservedGroup, get_prediction
from .precision import find_precision_threshold
from .ranking import Prediction, Ranking
from .results import CoveragePoint, QuestionAccuracy, ReliabilityBin

_BIN_COUNT = 10
_CURVE_POINT_COUNT = 50


def compute_accuracy(group: ObservedGroup, alias_index: int, precision: float | None) -> QuestionAccuracy | None:
    """Return None if the alias answered no labelled row."""
    answers = [(item.label, answer) for item in group.observations if (answer := item.get_distribution(alias_index))]
    predictions = Counter(get_prediction(answer, label) for label, answer in answers)
    if not (ranking := Ranking(predictions)).label_count:
        return None
    correct_count = sum(get_top_index(answer) == label for label, answer in answers)
    return QuestionAccuracy(
        group=group.identity,
        measure=group.measure,
        label_count=ranking.label_count,
        accuracy=correct_count / ranking.label_count,
        interval=compute_wilson_interval(correct_count, ranking.label_count),
        precision_threshold=find_precision_threshold(ranking, precision) if precision else None,
        reliability=compute_reliability(predictions),
        error_by_coverage=compute_error_by_coverage(ranking),
    )


def compute_reliability(predictions: Mapping[Prediction, int]) -> list[ReliabilityBin]:
    """Group the labelled ones of `predictions` into equal-width probability bins, omitting empty bins."""
    answer_counts, true_counts, probability_sums = [0] * _BIN_COUNT, [0] * _BIN_COUNT, [0.0] * _BIN_COUNT
    for (probability, is_incorrect), count in predictions.items():
        if is_incorrect is not None:
            index = min(int(probability * _BIN_COUNT), _BIN_COUNT - 1)
            answer_counts[index] += count
            true_counts[index] += count * (not is_incorrect)
            probability_sums[index] += count * probability
    return [
        ReliabilityBin(probability_sum / answer_count, true_count / answer_count, answer_count)
        for answer_count, true_count, probability_sum in zip(answer_counts, true_counts, probability_sums, strict=True)
        if answer_count
    ]


def compute_error_by_coverage(ranking: Ranking) -> list[CoveragePoint]:
    passed_counts = (ranking.total_count * step // _CURVE_POINT_COUNT for step in range(1, _CURVE_POINT_COUNT + 1))
    return [
        CoveragePoint(ranking.compute_threshold(index), point.passed_count / ranking.total_count, point.error_rate)
        for index in dict.fromkeys(map(ranking.find_nearest_index, passed_counts))
        if (point := ranking.points[index]).error_rate is not None
    ]
