"""The monotone function that every calibration step is built from."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, repeat
from typing import Annotated

from msgspec import Meta, Struct

Probability = Annotated[float, Meta(ge=0, le=1)]
_MIN_SEGMENT_WIDTH = 1e-300
"""A narrower segment is treated as a step, since its slope could overflow."""


class Curve(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """A non-decreasing function through the knots (`x[i]`, `y[i]`), linear between them and constant beyond them.

    If two knots share an x, the later one applies.
    """

    x: Sequence[Probability]
    y: Sequence[Probability]

    def __post_init__(self) -> None:
        if not len(self.x) == len(self.y) > 0:
            raise ValueError("a curve's x and y must have the same length, of at least 1")
        if any(value > next_value for values in (self.x, self.y) for value, next_value in pairwise(values)):
            raise ValueError("a curve's x and y must be non-decreasing")

    def interpolate(self, value: float) -> float:
        x, y, slope = self._segments[bisect_right(self.x, value)]
        return y + slope * (value - x)

    def interpolate_all(self, values: Sequence[float]) -> list[float]:
        """Equivalent to `interpolate` for each of `values`, without the cost of a call for each."""
        segments = map(self._segments.__getitem__, map(bisect_right, repeat(self.x), values))
        return [y + slope * (value - x) for value, (x, y, slope) in zip(values, segments, strict=True)]

    @cached_property
    def _segments(self) -> list[tuple[float, float, float]]:
        """The x, y and slope at the start of each segment, including the constant ones at both ends."""
        inner = [
            (x, y, (next_y - y) / (next_x - x) if next_x - x > _MIN_SEGMENT_WIDTH else 0.0)
            for (x, y), (next_x, next_y) in pairwise(zip(self.x, self.y, strict=True))
        ]
        return [(0.0, self.y[0], 0.0), *inner, (self.x[-1], self.y[-1], 0.0)]
