"""Changes a distribution as little as possible to give it a top probability or a mean level."""

from collections.abc import Sequence
from itertools import repeat
from math import exp, floor, log, pow
from operator import mul

_SCALE = 1e9
"""Results have nine decimals, so that replies stay short and 255 rounding errors stay within the verifier's bound."""
_TIE_RATIO = 1 - 1e-6
"""An option that ties with the top one counts as this fraction of it, since no temperature separates equal values."""
_MAX_TEMPERATURE_ERROR = 0.05
"""The relative error in the other options' sum that is removed by scaling instead."""
_MIN_LEVEL_WEIGHT = 1e-9
"""A level with no probability gets this weight, so that every mean is reachable."""
_MAX_ITERATION_COUNT = 100


def reweight_to_top(probabilities: Sequence[float], chosen: int, top: float) -> list[float]:
    """Give `chosen`, a likeliest option, the probability `top`, by a temperature. `top` exceeds 1 / option count.

    The options keep their order. Zeros stay zero, unless the other options cannot hold 1 - `top` without exceeding it.
    """
    others = list(probabilities)
    old_top = others.pop(chosen)
    tie = old_top * _TIE_RATIO
    ratios = [value / old_top if value < tie else _TIE_RATIO for value in others if value]
    remainder, zero_count = 1 - top, len(others) - len(ratios)
    if (excess := remainder - top * len(ratios)) > -1e-9:
        zero_share = _round_probability(max(0, excess) / max(1, zero_count))
        result = [top if value else zero_share for value in others]
    elif remainder:
        weights = _apply_temperature(ratios, remainder / top)
        scale = remainder / sum(weights) * _SCALE
        result = [floor(weight * scale + 1e-3) / _SCALE for weight in weights]
        if zero_count:
            get_next = iter(result).__next__
            result = [get_next() if value else 0.0 for value in others]
    else:
        result = [0.0] * len(others)
    result.insert(chosen, top)
    return result


def _apply_temperature(ratios: Sequence[float], total: float) -> list[float]:
    """Raise `ratios` to the power at which they sum to about `total`, and none exceeds 1 when scaled to that sum.

    Each ratio is between 0 and 1, and `total` is below their count. The logarithm of the sum is convex in the power, so
    Newton's method converges from any start.
    """
    logarithms = list(map(log, ratios))
    power = min(1, -20 / max(logarithms))  # avoids underflow
    for _ in range(_MAX_ITERATION_COUNT):
        weights = list(map(pow, ratios, repeat(power)))
        weight_sum = sum(weights)
        error = log(weight_sum / total)
        if abs(error) < _MAX_TEMPERATURE_ERROR and max(weights) * total <= weight_sum:
            break
        power = max(0, power - error * weight_sum / sum(map(mul, weights, logarithms)))
    return weights


def _round_probability(value: float) -> float:
    return round(value * _SCALE) / _SCALE


def reweight_to_mean(probabilities: Sequence[float], mean: float) -> list[float]:
    """Give a distribution over levels the mean level `mean`, by exponential tilting."""
    levels = range(len(probabilities))
    if mean in (0, levels[-1]):
        return [float(level == mean) for level in levels]
    log_weights = [log(max(probability, _MIN_LEVEL_WEIGHT)) for probability in probabilities]
    offsets = [level - mean for level in levels]
    slope, lower, upper = 0.0, -40.0, 40.0
    for _ in range(_MAX_ITERATION_COUNT):  # Newton's method, with bisection if it leaves the bracket
        exponents = [log_weight + slope * offset for log_weight, offset in zip(log_weights, offsets, strict=True)]
        max_exponent = max(exponents)
        weights = [exp(exponent - max_exponent) for exponent in exponents]
        total, moments = sum(weights), list(map(mul, weights, offsets))
        error = sum(moments) / total
        if abs(error) < 1e-6:
            break
        lower, upper = (lower, slope) if error > 0 else (slope, upper)
        variance = sum(map(mul, moments, offsets)) / total - error * error
        slope -= error / max(variance, 1e-12)
        if not lower < slope < upper:
            slope = (lower + upper) / 2
    return [_round_probability(weight / total) for weight in weights]
