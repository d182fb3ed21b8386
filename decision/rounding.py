"""Tolerances for the rounding error in a provider's probabilities and scores.

A model computes a distribution that sums to 1, and its provider publishes each value in steps of q. The
rules here accept what such a distribution could have been rounded to.

One upstream can serve models that round differently, so q is inferred for each answer: it is the coarsest
decimal step, from 0.01 down, of which all its probabilities are multiples. An answer on no such step has
q = 0, and must add up to within EPSILON. An upstream's `rounding` setting fixes q instead.

At two decimals, providers correct their rounding so that the sum stays near 1. The tolerance on the sum is
therefore capped there: an uncapped n·q/2 would accept any sum at 200 options. Servers with finer steps round
each value independently, so many small values can all round to 0, and the full n·q/2 applies.

A score has its own step, inferred in the same way: some servers round it more coarsely than its probabilities.
"""

from collections.abc import Iterable, Sequence
from math import inf, remainder
from operator import mul

from msgspec import Struct

EPSILON = 1e-4
FLOAT_NOISE = 1e-9
_MAX_FLOAT_ERROR = EPSILON + FLOAT_NOISE
# Past eight decimals, even the rounding errors of 255 levels add up to less than EPSILON.
_DECIMAL_STEPS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
_CORRECTED_SUM_ERROR = 0.02
# Servers that round in single precision publish 0.33 as 0.33000001311302185.
_GRID_NOISE = 1e-7
_LEVELS = tuple(map(float, range(255)))


class Tolerance(Struct, frozen=True):
    rounding: float | None = None
    """The upstream's fixed rounding step, or None to infer the step of each answer."""
    max_sum_error: float | None = None

    def find_step(self, probabilities: Sequence[float], magnitude: float = 1) -> float:
        """Return the coarsest step that divides all `probabilities`, or 0 if none does.

        `magnitude` is an upper bound on the values. Single-precision error is proportional to it.
        """
        for step in _DECIMAL_STEPS if self.rounding is None else (self.rounding,):
            noise = min(_GRID_NOISE * magnitude, step / 10)
            if step and all(abs(remainder(p, step)) <= noise for p in probabilities):
                return step
        return 0.0

    def allows_sum(self, probabilities: Sequence[float]) -> bool:
        error = abs(sum(probabilities) - 1) - EPSILON - FLOAT_NOISE
        if error <= 0:
            return True
        step, cap = self.find_step(probabilities), self.max_sum_error
        if cap is None:
            cap = _CORRECTED_SUM_ERROR if self.rounding or step == _DECIMAL_STEPS[0] else inf
        # Any value may have been rounded down, but a 0 cannot have been rounded up.
        rounded_count = len(probabilities) - (probabilities.count(0) if sum(probabilities) > 1 else 0)
        return error <= min(rounded_count * step / 2, cap)

    def allows_choice(self, probabilities: Sequence[float], chosen: int) -> bool:
        probability_difference = max(probabilities) - probabilities[chosen]
        if probability_difference <= FLOAT_NOISE:
            return True
        step = self.find_step(probabilities)
        return step > 0 and probability_difference <= step + 2 * _GRID_NOISE

    def allows_score(self, probabilities: Sequence[float], score: float) -> bool:
        """Check that `score` is the rounded mean level of some distribution that rounds to `probabilities`."""
        error = abs(score - sum(map(mul, _LEVELS, probabilities)))
        if error <= _MAX_FLOAT_ERROR:
            return True
        step = self.find_step(probabilities)
        score_step = max(step, self.find_step([score], magnitude=max(1, score)))
        margin = score_step / 2 + _MAX_FLOAT_ERROR
        if not step:
            return error <= margin
        # Providers add the rounding remainder to one of the top values, so those have a larger error bound.
        near_top = max(probabilities) - step - _GRID_NOISE
        max_errors = [1.5 * step if p >= near_top else step / 2 for p in probabilities]
        lower_bounds = [max(0.0, p - max_error) for p, max_error in zip(probabilities, max_errors, strict=True)]
        upper_bounds = [min(1.0, p + max_error) for p, max_error in zip(probabilities, max_errors, strict=True)]
        levels = range(len(probabilities))
        return (
            _compute_extreme_mean(lower_bounds, upper_bounds, levels) - margin
            <= score
            <= _compute_extreme_mean(lower_bounds, upper_bounds, reversed(levels)) + margin
        )

    def allows_equal(self, first: float, second: float) -> bool:
        """Check that two values can be the same probability, each rounded to its own step."""
        return abs(first - second) <= max(self.find_step([first]), self.find_step([second])) + _MAX_FLOAT_ERROR


def _compute_extreme_mean(lower_bounds: list[float], upper_bounds: list[float], order: Iterable[int]) -> float:
    """Return the mean level if each level starts at its lower bound and the remaining mass is added in `order`."""
    remaining = max(0.0, 1 - sum(lower_bounds))
    mean = 0.0
    for level in order:
        added = min(remaining, upper_bounds[level] - lower_bounds[level])
        remaining -= added
        mean += level * (lower_bounds[level] + added)
    return mean
