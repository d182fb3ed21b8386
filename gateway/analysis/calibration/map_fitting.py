"""Fits and cross-validates the calibration map of one question group. It prints nothing, and is deterministic."""

import random
from collections.abc import Iterator, Sequence
from statistics import fmean

from msgspec import Struct, structs

from ....decision.answers import get_top_probability
from ....decision.calibration.format import FitMethod, FitSummary, GroupMap
from ....decision.calibration.transform import Transform
from ....decision.confidence import ConfidenceFormula, compute_normalized_confidence, compute_top_probability_confidence
from ....decision.groups import GroupKey
from ....decision.request import Score
from ..actions import AnswerPair, measure_rules, select_rules, summarize_results
from ..binomial import is_significantly_greater
from ..rules import Measure, Rule
from .gap_significance import find_differing_measures
from .label_limits import count_exclusive_errors, limit_transform
from .transform_fitting import fit_transform

_FOLD_COUNT = 5
_MAX_ROW_COUNT = 10_000
_MAX_PROBABILITY_COUNT = 180_000
"""With `_MAX_ROW_COUNT`, bounds the work for a group: 3,000 rows of 60 options estimate a rate within two points."""
_TAIL_THRESHOLDS: dict[tuple[Measure, float], tuple[float, ...]] = {
    ("yes", 0.1): (0.02, 0.05),
    ("yes", 0.9): (0.95, 0.99),
    ("option", 0.05): (0.02,),
    ("top", 0.95): (0.99,),
}
"""The thresholds that extend the outermost standard rules, since two models may differ only near 0 or 1."""
_TIE_WARNING_SHARE = 0.1


class GroupFit(Struct, frozen=True, kw_only=True):
    transform: Transform
    method: FitMethod
    row_count: int
    summary: FitSummary
    uncalibrated_pairs: Sequence[AnswerPair]
    """The rows that were fitted on: all of the group's in order, or a random sample of a large group."""
    held_out_pairs: Sequence[AnswerPair]
    """The same rows, each with its candidate calibrated by a fit that excluded it."""
    confidence_formula: ConfidenceFormula
    """The formula that gave the held-out answers their `confidence`."""
    warnings: Sequence[str]

    def build_map(
        self, *, target: str, model: str, reference_model: str, group: GroupKey, name: str | None
    ) -> GroupMap:
        return GroupMap(
            target=target,
            model=model,
            reference_model=reference_model,
            group=group,
            name=name,
            method=self.method,
            row_count=self.row_count,
            summary=self.summary,
            transform=self.transform,
        )


class _Fitter(Struct, frozen=True):
    """One way to fit a transform, so that the folds and the final fit use the same."""

    formula: ConfidenceFormula
    matches_shares: bool = True
    keeps_top_answer: bool = False
    limits_errors: bool = False

    def fit(self, pairs: Sequence[AnswerPair]) -> Transform:
        # No transform changes an answer that has a single option.
        pairs = [pair for pair in pairs if len(pair.candidate.probabilities) > 1]
        if not pairs:
            return Transform()
        transform = fit_transform(pairs, keeps_top_answer=self.keeps_top_answer) if self.matches_shares else Transform()
        if not self.limits_errors:
            return transform
        return limit_transform(transform, pairs, [self._apply(transform, pair).candidate for pair in pairs])

    def cross_validate(self, pairs: Sequence[AnswerPair]) -> list[AnswerPair]:
        # Shuffled, because a pooled group's questions recur with a period that may equal the fold count.
        folds = [index % _FOLD_COUNT for index in range(len(pairs))]
        random.Random(0).shuffle(folds)
        transforms = [
            self.fit([pair for pair, fold in zip(pairs, folds, strict=True) if fold != held_out_fold])
            for held_out_fold in range(_FOLD_COUNT)
        ]
        return [self._apply(transforms[fold], pair) for pair, fold in zip(pairs, folds, strict=True)]

    def _apply(self, transform: Transform, pair: AnswerPair) -> AnswerPair:
        return structs.replace(pair, candidate=transform.apply(pair.candidate, pair.question.options, self.formula))


def fit_group(pairs: Sequence[AnswerPair], *, use_labels: bool = True) -> GroupFit:
    """Fit a map to the non-empty `pairs` of one group. With `use_labels`, their labels can make it stricter."""
    sample = _draw_sample(pairs)
    fitter, held_out = _select_fitter(sample, _infer_confidence_formula(sample))
    transform = fitter.fit(sample)
    method: FitMethod = "identity" if transform.is_identity else "shares"
    if use_labels and sample[0].question.type != Score.kind and any(pair.label is not None for pair in sample):
        adds_errors = is_significantly_greater(*count_exclusive_errors(held_out, sample))
        fitter = structs.replace(fitter, keeps_top_answer=fitter.keeps_top_answer or adds_errors, limits_errors=True)
        if (stricter := fitter.fit(sample)) != transform:
            transform, method, held_out = stricter, "labels", fitter.cross_validate(sample)
    return GroupFit(
        transform=transform,
        method=method,
        row_count=len(pairs),
        summary=_build_summary(sample, held_out),
        uncalibrated_pairs=sample,
        held_out_pairs=held_out,
        confidence_formula=fitter.formula,
        warnings=list(_describe_limitations(sample, method)),
    )


def _select_fitter(pairs: Sequence[AnswerPair], formula: ConfidenceFormula) -> tuple[_Fitter, Sequence[AnswerPair]]:
    """Return a fitter that maps only what differs significantly and reduces the rate gap, and its held-out pairs.

    A smaller cross-validated gap does not show a gain by itself, since a map also fits the noise that its folds share.
    """
    rules = list(_iter_selection_rules(pairs))
    results = measure_rules(rules, pairs)
    if measures := find_differing_measures(results):
        fitter = _Fitter(formula, keeps_top_answer=measures == {"top"})
        held_out = fitter.cross_validate(pairs)
        if summarize_results(measure_rules(rules, held_out)).rate_gap < summarize_results(results).rate_gap:
            return fitter, held_out
    return _Fitter(formula, matches_shares=False), pairs


def _iter_selection_rules(pairs: Sequence[AnswerPair]) -> Iterator[Rule]:
    """Yield the standard rules, and the more extreme thresholds that moderation and auto-approval rules use."""
    for rule in select_rules((), pairs):
        yield rule
        for threshold in _TAIL_THRESHOLDS.get((rule.measure, rule.threshold), ()):
            yield structs.replace(rule, threshold=threshold)


def _draw_sample(pairs: Sequence[AnswerPair]) -> Sequence[AnswerPair]:
    option_count = fmean(len(pair.candidate.probabilities) for pair in pairs)
    row_count = min(_MAX_ROW_COUNT, int(_MAX_PROBABILITY_COUNT / option_count))
    return pairs if len(pairs) <= row_count else random.Random(0).sample(pairs, row_count)


def _infer_confidence_formula(pairs: Sequence[AnswerPair]) -> ConfidenceFormula:
    """Return the formula that best reproduces the reference's `confidence`, which is the one that serving uses."""

    def compute_error(formula: ConfidenceFormula) -> float:
        return sum(abs((formula(pair.reference) or 0) - (pair.reference.confidence or 0)) for pair in pairs[:100])

    return min(compute_normalized_confidence, compute_top_probability_confidence, key=compute_error)


def _build_summary(before: Sequence[AnswerPair], after: Sequence[AnswerPair]) -> FitSummary:
    if not (rules := select_rules((), before)):  # a score with one level
        return FitSummary(rate_gap_before=0, rate_gap_after=0, differing_share_before=0, differing_share_after=0)
    old, new = (summarize_results(measure_rules(rules, pairs)) for pairs in (before, after))
    return FitSummary(
        rate_gap_before=round(old.rate_gap, 4),
        rate_gap_after=round(new.rate_gap, 4),
        differing_share_before=round(old.differing_share, 4),
        differing_share_after=round(new.differing_share, 4),
    )


def _describe_limitations(pairs: Sequence[AnswerPair], method: FitMethod) -> Iterator[str]:
    references = [structs.replace(pair, candidate=pair.reference) for pair in pairs]
    if method != "labels" and is_significantly_greater(*count_exclusive_errors(pairs, references)):
        yield "The target is less accurate than the reference, so at the same action rate it makes more errors."
    if method == "identity":
        return
    if (share := fmean(get_top_probability(pair.candidate) == 1 for pair in pairs)) >= _TIE_WARNING_SHARE:
        values = "1.00" if pairs[0].question.options else "0.00 or 1.00"
        yield (
            f"The target gives a probability of exactly {values} on {share:.0%} of rows."
            " Equal answers cannot be told apart, so a threshold passes all of them or none."
        )
