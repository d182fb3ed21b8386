"""The two formulas that providers use to derive `confidence` from a distribution."""

from collections.abc import Callable

from .answers import ChoiceAnswer, Distribution, YesNoAnswer, get_top_index, get_top_probability

ConfidenceFormula = Callable[[Distribution], float | None]


def compute_top_probability_confidence(answer: Distribution) -> float:
    """Return the top probability."""
    return get_top_probability(answer)


def compute_normalized_confidence(answer: Distribution) -> float | None:
    """Return 0 for a uniform distribution and 1 for a one-hot distribution. Return None for a yes/no answer."""
    if type(answer) is YesNoAnswer:
        return None
    option_count = len(answer.probabilities)
    if option_count == 1:
        return 1.0
    if type(answer) is ChoiceAnswer:
        return max(0.0, (get_top_probability(answer) - 1 / option_count) / (1 - 1 / option_count))
    mode = get_top_index(answer)
    deviation = sum(p * abs(level - mode) for level, p in enumerate(answer.probabilities))
    uniform_deviation = sum(abs(level - (option_count - 1) / 2) for level in range(option_count)) / option_count
    return max(0.0, 1 - deviation / uniform_deviation)
