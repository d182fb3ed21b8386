"""Lowers what a transform passes, where labels show that it passes more errors than the reference."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct, structs

from ....decision.answers import Distribution, get_top_index, get_top_probability
from ....decision.calibration.transform import STEP_COUNT, Transform
from ..actions import AnswerPair
from ..binomial import compute_binomial_cdf
from .quantile_mapping import THRESHOLDS, fit_quantile_curve
from .transform_fitting import list_top_inputs

_MAP_SIGNIFICANCE = 0.005
"""Some threshold must show more errors at this one-sided level. It is strict because many thresholds are tested."""
_THRESHOLD_SIGNIFICANCE = 0.05
"""Then each threshold is limited if it shows more errors at this level."""
_TOLERATED_ERROR_COUNT = 2
"""Without this allowance, one confident error could stop a threshold from passing anything."""


class _Prediction(Struct, frozen=True, gc=False):
    top: float
    is_wrong: bool

    @classmethod
    def from_answer(cls, answer: Distribution, label: int) -> "_Prediction":
        return cls(round(get_top_probability(answer), 12), get_top_index(answer) != label)

    def is_passing_error(self, threshold: float) -> bool:
        return self.is_wrong and self.top >= threshold


_PredictionPair = tuple[_Prediction, _Prediction]
"""The reference's prediction and the candidate's."""
_Limits = list[tuple[float, float]]
"""Ascending thresholds, each with the lowest calibrated top probability that may still pass it."""


def count_exclusive_errors(first: Sequence[AnswerPair], second: Sequence[AnswerPair]) -> tuple[int, int]:
    """Count the labelled rows where only the candidate in `first` is wrong, and likewise for `second`."""
    errors = [
        (get_top_index(one.candidate) != one.label, get_top_index(other.candidate) != one.label)
        for one, other in zip(first, second, strict=True)
        if one.label is not None
    ]
    return errors.count((True, False)), errors.count((False, True))


def limit_transform(transform: Transform, pairs: Sequence[AnswerPair], calibrated: Sequence[Distribution]) -> Transform:
    """Return `transform`, or a stricter one. `calibrated` is its result for each of `pairs`, which are not scores."""
    limits = _find_limits(
        [
            (_Prediction.from_answer(pair.reference, pair.label), _Prediction.from_answer(answer, pair.label))
            for pair, answer in zip(pairs, calibrated, strict=True)
            if pair.label is not None
        ],
        1 / max(len(answer.probabilities) for answer in calibrated),
    )
    if not limits:
        return transform
    unlimited_tops = [round(get_top_probability(answer), 12) for answer in calibrated]
    tops = [_apply_limits(top, limits) for top in unlimited_tops]
    if pairs[0].question.options:
        curve = fit_quantile_curve(list_top_inputs(transform, pairs), tops)
        # If even the most confident answers are lowered, so must be those that give every other option zero.
        return structs.replace(transform, top=curve, fills_zeros=max(tops) < max(unlimited_tops))
    outputs = (
        max(top, 0.5) if get_top_index(answer) else min(1 - top, 0.5 - 1 / STEP_COUNT)
        for top, answer in zip(tops, calibrated, strict=True)
    )
    return Transform(yes=fit_quantile_curve((pair.candidate.probabilities[1] for pair in pairs), outputs))


def _find_limits(predictions: Sequence[_PredictionPair], min_threshold: float) -> _Limits:
    """`min_threshold` is the lowest possible top probability, so every answer passes it."""
    errors = [pair for pair in predictions if pair[0].is_wrong or pair[1].is_wrong]
    p_values = {threshold: _compute_p_value(errors, threshold) for threshold in THRESHOLDS}
    if min(p_values.values()) > _MAP_SIGNIFICANCE:
        return []
    references, candidates = zip(*predictions, strict=True)
    ranked = sorted(candidates, key=lambda prediction: prediction.top)
    limits = [
        (threshold, _find_cutoff(references, ranked, threshold))
        for threshold, p_value in p_values.items()
        if p_value <= _THRESHOLD_SIGNIFICANCE and threshold > min_threshold
    ]
    return [(threshold, cutoff) for threshold, cutoff in limits if cutoff > threshold]


def _compute_p_value(predictions: Sequence[_PredictionPair], threshold: float) -> float:
    """Test, by a one-sided sign test, whether more of the candidate's errors pass `threshold`."""
    errors = [(first.is_passing_error(threshold), second.is_passing_error(threshold)) for first, second in predictions]
    reference_count = errors.count((True, False))
    return compute_binomial_cdf(reference_count, reference_count + errors.count((False, True)), 0.5)


def _find_cutoff(references: Sequence[_Prediction], ranked: Sequence[_Prediction], threshold: float) -> float:
    """Return the lowest cutoff at which the error rate of `ranked`, which ascends, is within the reference's."""
    reference_errors = [prediction.is_wrong for prediction in references if prediction.top >= threshold]
    max_error_rate = sum(reference_errors) / max(1, len(reference_errors))
    passing = [prediction for prediction in ranked if prediction.top >= threshold]
    error_count = sum(prediction.is_wrong for prediction in passing)
    for index, prediction in enumerate(passing):
        is_distinct = index == 0 or prediction.top > passing[index - 1].top
        if is_distinct and error_count <= max_error_rate * (len(passing) - index) + _TOLERATED_ERROR_COUNT:
            return prediction.top if index else threshold
        error_count -= prediction.is_wrong
    return inf


def _apply_limits(top: float, limits: _Limits) -> float:
    """Lower `top` to just below the first threshold that it may not pass."""
    return next((min(top, threshold - 1 / STEP_COUNT) for threshold, cutoff in limits if top < cutoff), top)
