"""Tests whether the rate gaps of a group exceed sampling noise."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from ..actions import RuleResult
from ..rules import Measure

_MIN_MEAN_CHI_SQUARE = 3
"""For the rules of one measure. It finds a bias that affects many thresholds."""
_MIN_TOTAL_CHI_SQUARE = 14
"""Also required of them, since the mean of few rules is noisy.

One rule that reaches it suffices, which finds a bias in one option of many.
"""


def compute_chi_square(result: RuleResult) -> float:
    """Return McNemar's statistic for the rate gap. Its mean is at most 1 if the true action rates are equal."""
    return (result.reference_count - result.candidate_count) ** 2 / max(1, result.differing_count)


def find_differing_measures(results: Iterable[RuleResult]) -> set[Measure]:
    """Return the measures whose rules have a significant rate gap."""
    statistics_by_measure: defaultdict[Measure, list[float]] = defaultdict(list)
    for result in results:
        statistics_by_measure[result.rule.measure].append(compute_chi_square(result))
    return {
        measure
        for measure, statistics in statistics_by_measure.items()
        if max(statistics) > _MIN_TOTAL_CHI_SQUARE
        or (fmean(statistics) > _MIN_MEAN_CHI_SQUARE and sum(statistics) > _MIN_TOTAL_CHI_SQUARE)
    }
