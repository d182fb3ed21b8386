"""Finds the lowest threshold whose precision reaches a target, with 95% confidence.

Selecting the best of many thresholds would overestimate precision, so this uses fixed-sequence testing: thresholds are
tested in descending order, which is independent of the labels, with an exact binomial test until one fails. A sequence
needs no correction for its length. One early error can end a sequence, so there are several starting points, which
share `_ALPHA` by Bonferroni correction.
"""

import math
from bisect import bisect_left
from itertools import count, takewhile

from .binomial import compute_binomial_cdf
from .ranking import OperatingPoint, Ranking
from .results import PrecisionThreshold

_ALPHA = 0.05
_MAX_SEQUENCE_COUNT = 6
_START_SIZE_RATIO = 3
_STEP_SIZE_RATIO = 1.02
_ESTIMATE_START_SIZE = 10
_MAX_ESTIMATED_ROW_COUNT = 10**6


def find_precision_threshold(ranking: Ranking, precision: float) -> PrecisionThreshold:
    start_sizes = _compute_start_sizes(ranking.label_count, precision)
    end_indexes = (_run_test_sequence(ranking, size, precision, _ALPHA / len(start_sizes)) for size in start_sizes)
    if index := max(end_indexes, default=0):
        coverage = ranking.points[index].passed_count / ranking.total_count
        return PrecisionThreshold(precision, ranking.compute_threshold(index), coverage, "holds")
    if required_row_count := _estimate_required_row_count(ranking, precision):
        return PrecisionThreshold(precision, None, None, "needs_rows", required_row_count)
    return PrecisionThreshold(precision, None, None, "unreachable")


def count_required_audits(precision: float, alpha: float = _ALPHA) -> int:
    """Return the fewest labelled answers that must pass a threshold, with no error, to certify `precision`."""
    return math.ceil(math.log(alpha) / math.log(precision))


def _compute_start_sizes(label_count: int, precision: float) -> list[int]:
    """Return each sequence's initial sample size. The first is the minimum that is significant with no errors."""
    for sequence_count in range(_MAX_SEQUENCE_COUNT, 0, -1):
        min_size = count_required_audits(precision, _ALPHA / sequence_count)
        if min_size * _START_SIZE_RATIO ** (sequence_count - 1) <= label_count:
            return [min_size * _START_SIZE_RATIO**exponent for exponent in range(sequence_count)]
    return []


def _list_sequence_indexes(ranking: Ranking, start_size: int) -> list[int]:
    """Return the indexes of points whose label counts grow geometrically from `start_size` to all labels."""
    all_sizes = (start_size * _STEP_SIZE_RATIO**exponent for exponent in count())
    sizes = takewhile(lambda size: size < ranking.label_count, all_sizes)
    indexes = [bisect_left(ranking.points, size, key=lambda point: point.label_count) for size in sizes]
    return list(dict.fromkeys([*indexes, len(ranking.points) - 1]))


def _run_test_sequence(ranking: Ranking, start_size: int, precision: float, alpha: float) -> int:
    """Return the index of the last significant point before the first failure, or 0."""
    indexes = _list_sequence_indexes(ranking, start_size)
    return max(takewhile(lambda index: _is_significant(ranking.points[index], precision, alpha), indexes), default=0)


def _is_significant(point: OperatingPoint, precision: float, alpha: float, scale: float = 1) -> bool:
    error_count, label_count = round(point.error_count * scale), round(point.label_count * scale)
    return compute_binomial_cdf(error_count, label_count, 1 - precision) <= alpha


def _estimate_required_row_count(ranking: Ranking, precision: float) -> int | None:
    """Estimate, in multiples of 50, the labelled rows that would be significant at the observed error rates."""
    row_count = ranking.label_count
    start_size = min(_ESTIMATE_START_SIZE, max(1, row_count // 4))
    points = [ranking.points[index] for index in _list_sequence_indexes(ranking, start_size)]
    candidates = [point for point in points if point.error_count < point.label_count * (1 - precision)]
    scales = (1.2**exponent for exponent in count(1))
    for scale in takewhile(lambda scale: candidates and scale * row_count <= _MAX_ESTIMATED_ROW_COUNT, scales):
        alpha = _ALPHA / max(1, len(_compute_start_sizes(round(scale * row_count), precision)))
        if any(_is_significant(point, precision, alpha, scale) for point in candidates):
            return math.ceil(scale * row_count / 50) * 50
    return None
