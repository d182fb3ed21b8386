"""Significance tests on a question group's paired answers, so that sampling noise decides no verdict.

A difference needs an observed value over its tolerance and a significant test, corrected for the number of tests. A
match needs a one-sided 95% confidence bound within twice the tolerance. Anything else needs more rows.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from statistics import fmean
from typing import Literal

from msgspec import Struct

from ....decision.answers import get_top_index
from ....decision.rounding import FLOAT_NOISE
from ..actions import MAX_RATE_GAP, AnswerPair, RuleResult
from ..binomial import compute_binomial_cdf, is_significantly_greater
from ..results import PairedAccuracy
from ..rules import Rule

MIN_ROW_COUNT = 30
MAX_DIFFERING_SHARE = 0.1
_MAX_ACCURACY_LOSS = 0.05
_ALPHA = 0.05
_ONE_SIDED_Z_95 = 1.645
_PRIOR_COUNT = 3
"""Added to a variance, so that no differing row in n gives the bound 3/n instead of 0."""
_SCALE_STEP = 1.2
_MAX_SCALE = 10_000

Outcome = Literal["less_accurate", "disagrees", "too_few_labels", "rates_differ", "too_few_rows", "matches"]
_INCONCLUSIVE_OUTCOMES = ("too_few_labels", "too_few_rows")


class DifferingRows(Struct, frozen=True):
    """The rows on which the action of `rule` differs or, if it is None, the top answer."""

    rule: Rule | None
    differing_count: int
    row_count: int

    @property
    def share(self) -> float:
        return self.differing_count / self.row_count


class Evidence(Struct, frozen=True):
    """`scale` multiplies every count, to predict the outcome on a larger sample with the same rates."""

    row_count: int
    results: Sequence[RuleResult]
    differing_rows: Sequence[DifferingRows]
    accuracy: PairedAccuracy | None
    group_count: int
    """The number of groups that are tested at once."""
    is_more_accurate_overall: bool
    max_differing_share: float
    is_calibrated: bool = False
    """No map matches every threshold of a standard rule, so only its mean gap is tested, at twice the tolerance."""

    def classify(self, scale: float = 1) -> Outcome:
        if self.accuracy and is_less_accurate(self.accuracy, self.group_count, scale):
            return "less_accurate"
        is_as_accurate = self.accuracy and (self.is_more_accurate_overall or is_non_inferior(self.accuracy, scale))
        if not is_as_accurate and self.find_disagreement(scale):
            return "too_few_labels" if self.accuracy else "disagrees"
        if self.find_rate_gap(scale):
            return "rates_differ"
        if self.row_count * scale < MIN_ROW_COUNT or not self._are_rate_gaps_bounded(scale):
            return "too_few_rows"
        return "matches" if is_as_accurate or self._are_differing_shares_bounded(scale) else "too_few_rows"

    def find_rate_gap(self, scale: float = 1) -> RuleResult | None:
        """Return the rule with the largest significant rate gap over its tolerance, if any."""
        alpha = _ALPHA / self.group_count / max(1, len(self.results))
        significant = (result for result in self._iter_excessive_gaps() if _is_gap_significant(result, alpha, scale))
        return max(significant, key=lambda result: result.rate_gap, default=None)

    def find_disagreement(self, scale: float = 1) -> DifferingRows | None:
        """Return the largest share of differing rows that is significantly over its tolerance, if any."""
        alpha = _ALPHA / self.group_count / max(1, len(self.differing_rows))
        significant = (rows for rows in self.differing_rows if self._is_share_significant(rows, alpha, scale))
        return max(significant, key=lambda rows: rows.share, default=None)

    def estimate_required_row_count(self) -> int | None:
        """Estimate, in multiples of 10, the rows that would be conclusive at these rates. None if these rows are."""
        if self.classify() not in _INCONCLUSIVE_OUTCOMES:
            return None
        if not (row_count := self.row_count):
            return MIN_ROW_COUNT
        scales = (max(MIN_ROW_COUNT / row_count, _SCALE_STEP) * _SCALE_STEP**exponent for exponent in count())
        for scale in scales:
            if scale > _MAX_SCALE or self.classify(scale + FLOAT_NOISE) not in _INCONCLUSIVE_OUTCOMES:
                break
        return math.ceil(round(row_count * scale) / 10) * 10

    def _group_by_rule(self) -> Iterable[list[RuleResult]]:
        """Return the result of each of the app's rules alone, and those of a standard rule's thresholds together."""
        results = defaultdict[object, list[RuleResult]](list)
        for result in self.results:
            rule = result.rule
            results[rule if rule.question else (rule.measure, rule.option)].append(result)
        return results.values()

    def _iter_excessive_gaps(self) -> Iterator[RuleResult]:
        for results in self._group_by_rule():
            if not self.is_calibrated or results[0].rule.question:
                yield from (result for result in results if result.exceeds_tolerance)
            elif fmean(result.rate_gap for result in results) > 2 * MAX_RATE_GAP:
                yield from results

    def _are_rate_gaps_bounded(self, scale: float) -> bool:
        def compute_bound(result: RuleResult) -> float:
            return result.rate_gap + _compute_margin(result.differing_count, result.row_count, scale)

        max_gap = (4 if self.is_calibrated else 2) * MAX_RATE_GAP
        return all(fmean(map(compute_bound, results)) <= max_gap for results in self._group_by_rule())

    def _is_share_significant(self, rows: DifferingRows, alpha: float, scale: float) -> bool:
        equal_count, row_count = round((rows.row_count - rows.differing_count) * scale), round(rows.row_count * scale)
        return compute_binomial_cdf(equal_count, row_count, 1 - self.max_differing_share) <= alpha

    def _are_differing_shares_bounded(self, scale: float) -> bool:
        return all(
            rows.share + _compute_margin(rows.differing_count, rows.row_count, scale) <= 2 * self.max_differing_share
            for rows in self.differing_rows
        )


def compute_paired_accuracy(pairs: Iterable[AnswerPair]) -> PairedAccuracy | None:
    """Return None if no pair has a label."""
    outcomes = [
        (get_top_index(pair.reference) == pair.label, get_top_index(pair.candidate) == pair.label)
        for pair in pairs
        if pair.label is not None
    ]
    if not outcomes:
        return None
    baseline_accuracy, accuracy = map(fmean, zip(*outcomes, strict=True))
    loss_count, win_count = outcomes.count((True, False)), outcomes.count((False, True))
    return PairedAccuracy(len(outcomes), baseline_accuracy, accuracy, loss_count, win_count)


def is_less_accurate(accuracy: PairedAccuracy, test_count: int = 1, scale: float = 1) -> bool:
    loss_count, win_count = round(accuracy.loss_count * scale), round(accuracy.win_count * scale)
    return is_significantly_greater(loss_count, win_count, _ALPHA / test_count)


def is_non_inferior(accuracy: PairedAccuracy, scale: float = 1) -> bool:
    """Return whether the candidate's accuracy loss is at most `_MAX_ACCURACY_LOSS`, with 95% confidence."""
    loss = (accuracy.loss_count - accuracy.win_count) / accuracy.label_count
    margin = _compute_margin(accuracy.loss_count + accuracy.win_count, accuracy.label_count, scale)
    return loss + margin <= _MAX_ACCURACY_LOSS


def _compute_margin(differing_count: int, row_count: int, scale: float) -> float:
    """Return the one-sided 95% margin of error of a difference between paired rates."""
    return _ONE_SIDED_Z_95 * math.sqrt(differing_count * scale + _PRIOR_COUNT) / (row_count * scale)


def _is_gap_significant(result: RuleResult, alpha: float, scale: float) -> bool:
    """Apply McNemar's exact test: the rows on which only one model acts are evenly split if the rates are equal."""
    minority_count = (result.differing_count - abs(result.reference_count - result.candidate_count)) / 2
    majority_count = result.differing_count - minority_count
    return is_significantly_greater(round(majority_count * scale), round(minority_count * scale), alpha)
