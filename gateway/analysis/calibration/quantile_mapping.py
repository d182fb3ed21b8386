"""Fits the curve after which one sample passes each threshold as often as another."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import floor, log10

from ....decision.calibration.curve import Curve

_TAIL = (0.0001, 0.001, 0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04)
THRESHOLDS = (*_TAIL, *(step / 20 for step in range(1, 20)), *(round(1 - value, 4) for value in reversed(_TAIL)), 1.0)
"""The outputs at which a curve has knots. They are round numbers, since applications' thresholds are."""


def fit_quantile_curve(
    inputs: Iterable[float], outputs: Iterable[float], thresholds: Sequence[float] = THRESHOLDS
) -> Curve:
    """Map the quantiles of `inputs` to those of `outputs`. Both have the same non-zero length.

    Equal inputs pass a threshold together, if that gives the nearer count. Beyond the range of `inputs`, the curve
    leads to (0, 0) and (1, 1).
    """
    x, y = sorted(inputs), sorted(outputs)
    lowest = x[0], y[(bisect_right(x, x[0]) - 1) // 2]
    highest = x[-1], y[(bisect_left(x, x[-1]) + len(x) - 1) // 2]
    knots = [(0.0, 0.0)] * (x[0] > 0) + [lowest]
    for threshold in thresholds:
        if lowest[1] < threshold <= highest[1]:
            rank = bisect_left(y, threshold)
            start, end = bisect_left(x, x[rank]), bisect_right(x, x[rank])
            boundary = start if rank - start < end - rank else end
            if 0 < boundary < len(x):
                knots.append((compute_midpoint(x[boundary - 1], x[boundary]), threshold))
    knots += [highest] + [(1.0, 1.0)] * (x[-1] < 1)
    return build_curve(knots)


def compute_midpoint(lower: float, upper: float) -> float:
    """Return a number with few digits near the middle of `lower` and `upper`."""
    return round((lower + upper) / 2, min(20, 1 - floor(log10(upper - lower))))


def build_curve(knots: Iterable[tuple[float, float]]) -> Curve:
    """Return the curve through ascending `knots`, without those inside a vertical or horizontal segment."""
    x, y = (
        list(accumulate((min(1.0, max(0.0, float(f"{v:.12g}"))) for v in values), max))
        for values in zip(*knots, strict=True)
    )
    distinct = list(dict.fromkeys(zip(x, y, strict=True)))
    retained = [
        knot
        for index, knot in enumerate(distinct)
        if not 0 < index < len(distinct) - 1
        or all(a != b for a, b in zip(distinct[index - 1], distinct[index + 1], strict=True))
    ]
    return Curve(*zip(*retained, strict=True))
