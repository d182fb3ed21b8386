"""Ranks predictions by probability, to compute the coverage and error rate at any threshold."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

Prediction = tuple[float, bool | None]
"""An option's probability, and whether that option contradicts the label (None without a label)."""


class OperatingPoint(Struct, frozen=True, gc=False):
    """Cumulative counts of the predictions whose probability is at least `value`."""

    value: float
    passed_count: int = 0
    label_count: int = 0
    error_count: int = 0

    @property
    def error_rate(self) -> float | None:
        return self.error_count / self.label_count if self.label_count else None


class Ranking:
    def __init__(self, predictions: Iterable[Prediction] | Mapping[Prediction, int]) -> None:
        """`predictions` may map each distinct prediction to its count."""
        self.points = [OperatingPoint(math.inf)]
        """A point that passes nothing, then one for each distinct probability in descending order."""
        passed_count = label_count = error_count = 0
        counts = Counter(predictions)
        for value, ties in groupby(sorted(counts, key=itemgetter(0), reverse=True), itemgetter(0)):
            for prediction in ties:
                count, is_incorrect = counts[prediction], prediction[1]
                passed_count += count
                label_count += count * (is_incorrect is not None)
                error_count += count * bool(is_incorrect)
            self.points.append(OperatingPoint(value, passed_count, label_count, error_count))
        self.total_count, self.label_count = passed_count, label_count

    def find_index(self, threshold: float) -> int:
        return bisect_right(self.points, -threshold, key=lambda point: -point.value) - 1

    def find_point(self, threshold: float) -> OperatingPoint:
        return self.points[self.find_index(threshold)]

    def compute_coverage(self, threshold: float) -> float:
        """Return the share of predictions whose probability is at least `threshold`."""
        return self.find_point(threshold).passed_count / self.total_count

    def find_nearest_index(self, passed_count: int) -> int:
        """Return the index of the point whose count is nearest to `passed_count`, or the lower index on a tie."""
        upper = min(bisect_left(self.points, passed_count, key=lambda point: point.passed_count), len(self.points) - 1)
        return min(max(upper - 1, 0), upper, key=lambda index: abs(self.points[index].passed_count - passed_count))

    def compute_threshold(self, index: int) -> float:
        """Return a threshold with few decimal digits that selects exactly `points[index]`."""
        value = self.points[index].value
        next_value = self.points[index + 1].value if index + 1 < len(self.points) else -1
        for digits in range(2, 16):
            for rounded in (round(value, digits), round(round(value, digits) - 10**-digits, digits)):
                if next_value < rounded <= value:
                    return float(rounded)
        return value
