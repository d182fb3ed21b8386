"""Converts a version 1 calibration file to version 2, with the same yes/no and top probabilities.

Version 1 has a curve for each side of a yes/no question, or one for a choice's top probability. It identifies a
question by its instructions and option names, without criteria, so its maps have keys of their own.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ..description import QuestionDescription
from ..groups import GroupKey
from ..request import YesNo, format_option
from .curve import Curve, Probability
from .format import Calibration, GroupMap
from .transform import STEP_COUNT, Transform

_Knot = tuple[Probability, Probability]
_SUBTRACTION_ERROR = 1e-13
"""In version 1, a value this far below a knot counts as that knot, as 1 - 0.07 must for 0.93."""
_MIN_SIDE_PROBABILITY = 0.5 + 1 / STEP_COUNT


class _MapV1(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    target: str
    model: str
    name: str | None
    type: Literal["yes/no", "choice"]
    instructions: str
    options: Sequence[str] = ()
    method: Literal["shares", "labels"]
    rows: int
    curves: dict[Literal["yes", "no", "top"], Annotated[list[_Knot], Meta(min_length=1)]]

    def __post_init__(self) -> None:
        if self.curves.keys() != ({"yes", "no"} if self.type == YesNo.kind else {"top"}):
            raise ValueError("a yes/no question has the curves yes and no, and a choice has top")
        for name, knots in self.curves.items():
            if any(x > next_x or y > next_y for (x, y), (next_x, next_y) in pairwise(knots)):
                raise ValueError(f"curves.{name} must not fall: both coordinates must be non-decreasing")


class _CalibrationV1(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int
    first_target: str
    first_model: str
    maps: Sequence[_MapV1]


class _MigratedCalibration(Calibration, frozen=True, kw_only=True):
    source: _CalibrationV1

    def list_lookup_keys(self, question: QuestionDescription, group_keys: Sequence[GroupKey]) -> Sequence[GroupKey]:
        return (_compute_key(question),)

    def encode_for_hashing(self) -> msgspec.Raw:
        """Encode the version 1 form, so that cached replies and saved answers remain valid after an upgrade."""
        return msgspec.Raw(msgspec.json.encode(self.source))


def migrate_version_1(text: bytes) -> Calibration:
    """Decode and convert a version 1 file. Raises ValueError if `text` is invalid."""
    source = msgspec.json.decode(text, type=_CalibrationV1)
    maps = [
        GroupMap(
            target=old.target,
            model=old.model,
            reference_model=source.first_model,
            group=_compute_key(QuestionDescription(old.name, old.type, old.instructions, old.options)),
            name=old.name,
            method=old.method,
            row_count=old.rows,
            transform=_convert_curves(old),
        )
        for old in source.maps
    ]
    return _MigratedCalibration(reference_target=source.first_target, maps=maps, source=source)


def _compute_key(question: QuestionDescription) -> GroupKey:
    instructions = question.instructions or ""
    if question.type == YesNo.kind and not instructions.strip():
        instructions = " / ".join(criterion or "" for criterion in question.criteria)
    identity = instructions.split(), sorted(set(map(format_option, question.options)))
    return GroupKey("wording", question.type, 0, hashlib.sha256(ascii(identity).encode()).hexdigest())


def _convert_curves(old: _MapV1) -> Transform:
    if old.type != YesNo.kind:
        return Transform(top=_build_curve(_expand_steps(old.curves["top"])), fills_zeros=True)
    no_knots = [(1 - x, 1 - y) for x, y in reversed(_convert_side(old.curves["no"]))]
    return Transform(yes=_build_curve([*no_knots, (0.5, 0.5), *_convert_side(old.curves["yes"])]))


def _convert_side(knots: Sequence[_Knot]) -> list[_Knot]:
    """Restrict one side's curve to inputs above 0.5, and to outputs of at least `_MIN_SIDE_PROBABILITY`."""
    knots = _expand_steps(knots)
    curve = _build_curve(knots)
    start = 0.5 + 2**-53
    inputs = [start, *(x for x, _ in knots if x > start)]
    if 0 < bisect_right(curve.y, _MIN_SIDE_PROBABILITY) < len(knots):
        inputs.append(max(start, Curve(curve.y, curve.x).interpolate(_MIN_SIDE_PROBABILITY)))
    return [(x, max(curve.interpolate(x), _MIN_SIDE_PROBABILITY)) for x in sorted(inputs)]


def _expand_steps(knots: Sequence[_Knot]) -> list[_Knot]:
    """Replace each vertical step with a ramp that ends just before it, so that mirroring keeps the step's value."""
    curve = _build_curve(knots)
    inputs = {max(0, x - offset) for x in curve.x for offset in (0, _SUBTRACTION_ERROR, 2 * _SUBTRACTION_ERROR)}
    snapped = {max(0, x - _SUBTRACTION_ERROR): x for x in curve.x}
    return [(x, curve.interpolate(snapped.get(x, x))) for x in sorted(inputs)]


def _build_curve(knots: Iterable[_Knot]) -> Curve:
    return Curve(*zip(*knots, strict=True))
