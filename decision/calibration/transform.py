"""Applies a calibration map to one answer. `gateway/analysis/calibration/map_fitting.py` fits the maps."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from ..answers import ChoiceAnswer, Distribution, ScoreAnswer, YesNoAnswer
from ..confidence import ConfidenceFormula
from ..request import Option, format_option
from ..verifier import LEVEL_KEYS
from .curve import Curve
from .reweighting import reweight_to_mean, reweight_to_top

STEP_COUNT = 10_000
"""P(yes), the top probability and the score are multiples of 1 / STEP_COUNT."""
_STEP_ERROR = 1e-9  # floating-point error, in steps
_MAX_FILLED_ZERO = 0.009


class OptionCurves(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Maps the probability of each option or level to a weight, and normalizes the weights."""

    shared: Curve
    """For each option that is not in `by_name`."""
    by_name: Mapping[str, Curve] = field(default_factory=dict)

    def apply(self, probabilities: Sequence[float], names: Sequence[Option]) -> Sequence[float]:
        weights = self.compute_weights(probabilities, names)
        total = sum(weights)
        return [weight / total for weight in weights] if total else probabilities

    def compute_weights(self, probabilities: Sequence[float], names: Sequence[Option]) -> list[float]:
        if not self.by_name:
            return self.shared.interpolate_all(probabilities)
        get_curve, shared = self.by_name.get, self.shared
        return [
            get_curve(name if type(name) is str else format_option(name), shared).interpolate(probability)
            for name, probability in zip(names, probabilities, strict=True)
        ]


class Transform(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The steps of one map. Each is optional, and a transform with none is the identity."""

    yes: Curve | None = None
    """Maps P(yes)."""
    options: OptionCurves | None = None
    """The first step for a choice or a score. A score's levels are named by their indexes."""
    top: Curve | None = None
    """Maps a choice's top probability after `options`."""
    fills_zeros: bool = False
    """If false, `top` lowers the top probability only as far as leaves each zero below 0.01."""
    score: Curve | None = None
    """Maps the provider's score, as a fraction of the highest level."""

    @property
    def is_identity(self) -> bool:
        return not (self.yes or self.top or self.score)

    def apply(self, answer: Distribution, options: Sequence[Option], formula: ConfidenceFormula) -> Distribution:
        """Return the calibrated `answer`. `options` are its question's, and `formula` gives its new confidence."""
        if type(answer) is YesNoAnswer:
            if self.yes is None:
                return answer
            probability = _round_toward_half(self.yes.interpolate(answer.probability))
            return YesNoAnswer(probability, formula(YesNoAnswer(probability)))
        if len(answer.probabilities) == 1:
            return answer
        if type(answer) is ChoiceAnswer:
            return self._apply_to_choice(answer, options, formula)
        return self._apply_to_score(answer, formula)

    def map_options(self, probabilities: Sequence[float], names: Sequence[Option]) -> Sequence[float]:
        """Apply the step `options`, if there is one."""
        return self.options.apply(probabilities, names) if self.options else probabilities

    def _apply_to_choice(
        self, answer: ChoiceAnswer, options: Sequence[Option], formula: ConfidenceFormula
    ) -> ChoiceAnswer:
        if self.top is None:
            return answer
        probabilities, chosen = answer.probabilities, answer.chosen
        if probabilities[chosen] < (top := max(probabilities)):  # the provider's rounding can cause this
            probabilities = [*probabilities[:chosen], top, *probabilities[chosen + 1 :]]
        probabilities = self.map_options(probabilities, options)
        if probabilities[chosen] < (top := max(probabilities)):
            chosen = probabilities.index(top)
        zero_count = 0 if self.fills_zeros else probabilities.count(0.0)
        min_top = (1 - _MAX_FILLED_ZERO * zero_count) / (len(probabilities) - zero_count) if zero_count else 0
        step_count = max(_count_steps(max(self.top.interpolate(top), min_top)), STEP_COUNT // len(probabilities) + 1)
        probabilities = reweight_to_top(probabilities, chosen, step_count / STEP_COUNT)
        return ChoiceAnswer(chosen, probabilities, formula(ChoiceAnswer(chosen, probabilities)))

    def _apply_to_score(self, answer: ScoreAnswer, formula: ConfidenceFormula) -> ScoreAnswer:
        if self.score is None:
            return answer
        max_level = len(answer.probabilities) - 1
        score = round(self.score.interpolate(answer.score / max_level) * max_level * STEP_COUNT) / STEP_COUNT
        probabilities = reweight_to_mean(self.map_options(answer.probabilities, LEVEL_KEYS[: max_level + 1]), score)
        return ScoreAnswer(score, probabilities, formula(ScoreAnswer(score, probabilities)))


def _count_steps(value: float) -> int:
    """Round down, so that rounding never crosses a threshold upward."""
    return int(value * STEP_COUNT + _STEP_ERROR)


def _round_toward_half(probability: float) -> float:
    """Round down the probability of the likelier side. A probability below 0.5 stays below it."""
    if probability >= 0.5:
        return _count_steps(probability) / STEP_COUNT
    return (STEP_COUNT - max(_count_steps(1 - probability), STEP_COUNT // 2 + 1)) / STEP_COUNT
