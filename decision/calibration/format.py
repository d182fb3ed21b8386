"""The calibration file, version 2. It is a stored format: changing a field requires a new `CALIBRATION_VERSION`."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from ..description import QuestionDescription
from ..groups import GroupKey
from .transform import Transform

CALIBRATION_VERSION = 2

FitMethod = Literal["identity", "shares", "labels"]
"""`identity`: the target already matches. `shares`: fitted to the reference. `labels`: and then made stricter."""


class FitSummary(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Cross-validated means over the standard rules, as fractions of the rows."""

    rate_gap_before: float
    rate_gap_after: float
    differing_share_before: float
    differing_share_after: float


class GroupMap(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Maps the answers of `target` to the reference's scale, for the questions of one group."""

    target: str
    model: str
    """The version of `target` that the map was fitted on."""
    reference_model: str
    group: GroupKey
    name: str | None = None
    """The name of one of the group's questions. Informational, like `method`, `row_count` and `summary`."""
    method: FitMethod
    row_count: int
    summary: FitSummary | None = None
    transform: Transform


class Calibration(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = CALIBRATION_VERSION
    reference_target: str
    maps: Sequence[GroupMap]

    def __post_init__(self) -> None:
        if len({(group_map.target, group_map.group) for group_map in self.maps}) < len(self.maps):
            raise ValueError("maps contains two maps for the same group and target")

    def list_lookup_keys(self, question: QuestionDescription, group_keys: Sequence[GroupKey]) -> Sequence[GroupKey]:
        """Return the keys under which `question` may have a map, in order of precedence. `group_keys` are its own."""
        return group_keys

    def encode_for_hashing(self) -> msgspec.Raw:
        """Return the JSON that identifies this calibration in cache keys and in the names of saved-answer files."""
        return msgspec.Raw(msgspec.json.encode(self))
