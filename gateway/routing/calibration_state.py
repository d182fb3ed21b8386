"""The state of automatic calibration for one alias and reference. The journal stores it, so its fields are a format.

A pair is the answers of the reference and of one other target to the same question. Times are Unix seconds.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from ...decision.calibration.format import Calibration, GroupMap
from ...decision.groups import GroupKey, GroupKeys

FULL_PAIR_COUNT = 500
"""Every request is sampled until its groups have this many pairs."""


class GroupProgress(Struct, frozen=True, gc=False):
    key: GroupKey
    name: str | None
    """The name of one of the group's questions, with # for each run of digits. None at the level `type`."""
    pair_count: int


class VersionProgress(Struct, frozen=True, kw_only=True):
    """The pairs that one version of the reference and one version of a target have answered."""

    reference_model: str
    model: str
    groups: Sequence[GroupProgress] = ()
    recurring: Sequence[GroupProgress] = ()
    """The wordings and names that recur, but are pooled in one of `groups` until they have enough pairs."""
    is_active: bool = True
    """Whether these versions answered one of the last few samples."""
    last_sample_number: int = 0
    """`TargetProgress.sample_count` when they last answered."""
    question_counts: Raw = Raw(b"[]")
    """The input of the group rule. It is the largest part, so it is decoded only on demand."""

    def read_question_counts(self) -> dict[GroupKeys, int]:
        """Damaged counts are read as empty, so sampling restarts."""
        with suppress(ValueError):
            return dict(msgspec.json.decode(self.question_counts, type=list[tuple[GroupKeys, int]]))
        return {}

    def is_source_of(self, group_map: GroupMap) -> bool:
        return (group_map.reference_model, group_map.model) == (self.reference_model, self.model)


class TargetProgress(Struct, frozen=True, kw_only=True):
    target: str
    versions: Sequence[VersionProgress] = ()
    """The first is the current one. Empty for the reference."""
    sample_count: int = 0
    """The requests that gave at least one pair."""
    failure_count: int = 0
    """The samples that have failed since the last success."""
    last_error: str | None = None
    """An error code."""
    last_failure_at: float | None = None
    last_success_at: float | None = None

    @property
    def current(self) -> VersionProgress | None:
        return self.versions[0] if self.versions else None


class FitRecord(Struct, frozen=True, kw_only=True):
    finished_at: float
    error: str | None = None
    failure_count: int = 0
    """The fits that have failed since the last success."""


class CalibrationProgress(Struct, frozen=True, kw_only=True):
    targets: Sequence[TargetProgress] = ()
    """It can include targets that the config no longer has."""
    last_fit: FitRecord | None = None
    counted_sequence: int = 0
    """The sequence number of the last sample that `targets` includes."""
    refitted_sequence: int = 0
    """`counted_sequence` at the last fit of all groups."""
    refitted_at: float | None = None
    erasure_count: int = 0
    """Samples that were read before it changed may have been erased, and must be read again."""

    def get_target(self, label: str) -> TargetProgress:
        return next((target for target in self.targets if target.target == label), TargetProgress(target=label))


class CalibrationState(NamedTuple):
    calibration: Calibration
    progress: CalibrationProgress = CalibrationProgress()
    is_damaged: bool = False
    """The stored maps cannot be read. `calibration` then has the last ones that this process read, if any."""

    def find_map(self, target: str, group: GroupKey) -> GroupMap | None:
        return next((item for item in self.calibration.maps if (item.target, item.group) == (target, group)), None)

    def is_current(self, group_map: GroupMap) -> bool:
        """Return False if either model has had a new version since `group_map` was fitted."""
        current = self.progress.get_target(group_map.target).current
        return current is None or current.is_source_of(group_map)
