"""Fits the transform after which a candidate's answers pass each threshold as often as the reference's."""

from collections.abc import Sequence
from typing import cast

from msgspec import structs

from ....decision.answers import ScoreAnswer, get_top_probability
from ....decision.calibration.curve import Curve
from ....decision.calibration.transform import STEP_COUNT, Transform
from ....decision.request import Choice, YesNo
from ..actions import AnswerPair
from .option_fitting import fit_option_curves
from .quantile_mapping import THRESHOLDS, build_curve, fit_quantile_curve


def fit_transform(pairs: Sequence[AnswerPair], *, keeps_top_answer: bool = False) -> Transform:
    """Fit a transform to the non-empty `pairs` of one group. Labels are ignored.

    With `keeps_top_answer`, P(yes) stays on its side of 0.5, and a choice has only its top probability mapped.
    """
    question_type = pairs[0].question.type
    if question_type == YesNo.kind:
        curve = _fit_yes_curve(pairs)
        return Transform(yes=_clamp_to_input_side(curve) if keeps_top_answer else curve)
    if question_type != Choice.kind:
        return Transform(options=fit_option_curves(pairs), score=_fit_score_curve(pairs))
    transform = Transform(options=None if keeps_top_answer else fit_option_curves(pairs))
    reference_tops = (get_top_probability(pair.reference) for pair in pairs)
    return structs.replace(transform, top=fit_quantile_curve(list_top_inputs(transform, pairs), reference_tops))


def list_top_inputs(transform: Transform, pairs: Sequence[AnswerPair]) -> list[float]:
    """Return the value that `transform.top` is evaluated at for each pair, without floating-point error."""
    return [
        round(max(transform.map_options(pair.candidate.probabilities, pair.question.options)), 12) for pair in pairs
    ]


def _fit_yes_curve(pairs: Sequence[AnswerPair]) -> Curve:
    return fit_quantile_curve(
        (pair.candidate.probabilities[1] for pair in pairs), (pair.reference.probabilities[1] for pair in pairs)
    )


def _clamp_to_input_side(curve: Curve) -> Curve:
    """Return `curve`, limited so that each input stays on its side of 0.5."""
    knots, below_half = list(zip(curve.x, curve.y, strict=True)), 0.5 - 1 / STEP_COUNT
    center = 0.5, curve.interpolate(0.5)
    no_side = [(x, min(y, below_half)) for x, y in (*(knot for knot in knots if knot[0] < 0.5), center)]
    yes_side = [(x, max(y, 0.5)) for x, y in (center, *(knot for knot in knots if knot[0] > 0.5))]
    return build_curve(no_side + yes_side)


def _fit_score_curve(pairs: Sequence[AnswerPair]) -> Curve:
    max_level = len(pairs[0].question.options) - 1
    half_levels = (step / (2 * max_level) for step in range(1, 2 * max_level))
    return fit_quantile_curve(
        (cast(ScoreAnswer, pair.candidate).score / max_level for pair in pairs),
        (cast(ScoreAnswer, pair.reference).score / max_level for pair in pairs),
        sorted({*THRESHOLDS, *half_levels}),
    )
