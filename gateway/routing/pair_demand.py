"""Determines which questions of a request still need pairs, from a snapshot of the pair counts. It does no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from ...decision.description import is_calibratable
from ...decision.groups import GroupKey, GroupKeys, find_group, get_pooled_keys, list_group_keys
from ...decision.request import Question, Request, Score
from .calibration_state import FULL_PAIR_COUNT, CalibrationProgress, VersionProgress


class ShortGroup(NamedTuple):
    """A group with fewer than `FULL_PAIR_COUNT` pairs."""

    question_index: int
    key: GroupKey
    pair_count: int


class _VersionDemand:
    def __init__(self, version: VersionProgress) -> None:
        # A recurring key is sampled by itself. Otherwise ten fixed questions would fill their type's group first.
        self._pair_counts = {group.key: group.pair_count for group in (*version.groups, *version.recurring)}
        self._wording_states = {
            (key.type, pair_count < FULL_PAIR_COUNT)
            for key, pair_count in self._pair_counts.items()
            if key.level == "wording"
        }
        self.complete_names = {
            (key.type, key.level_count, key.value)
            for key, pair_count in self._pair_counts.items()
            if key.level != "wording" and pair_count >= FULL_PAIR_COUNT and (key.type, True) not in self._wording_states
        }
        """The type, level count and name of questions that are complete with any wording. Unnamed ones have ""."""

    def find_short_group(self, request: Request, index: int) -> ShortGroup | None:
        question = request.questions[index]
        key = find_group(list_pooled_keys(question), self._pair_counts)
        is_short = self._pair_counts.get(key, 0) < FULL_PAIR_COUNT
        # The wording is hashed only if a group at that level could be short, or could make this question complete.
        if (key.type, True) in self._wording_states or (is_short and (key.type, False) in self._wording_states):
            key = find_group(list_group_keys(request)[index], self._pair_counts)
        pair_count = self._pair_counts.get(key, 0)
        return ShortGroup(index, key, pair_count) if pair_count < FULL_PAIR_COUNT else None


class PairDemand:
    """Compared by identity, so an instance identifies a snapshot in a cache key."""

    def __init__(self, progress: CalibrationProgress, reference_target: str) -> None:
        self._demands = {
            target.target: [_VersionDemand(version) for version in target.versions if version.is_active]
            for target in progress.targets
        }
        self._models = {target.target: {version.model for version in target.versions} for target in progress.targets}
        self._models[reference_target] = {
            version.reference_model for target in progress.targets for version in target.versions
        }

    def list_short_groups(self, request: Request, target: str) -> Sequence[ShortGroup]:
        """Return the questions of `request` whose group needs pairs with `target`, for any of its active versions."""
        demands = self._demands.get(target) or [_NO_PAIRS]
        names = {  # for wording that changes on every call, this takes a fraction of the time of building the keys
            (question.kind, len(question.levels) if type(question) is Score else 0, question.name or "")
            for question in request.questions
        }
        for demand in demands:
            if not names <= demand.complete_names:
                break
        else:
            return []
        return [
            group
            for index, question in enumerate(request.questions)
            if is_calibratable(question)
            if (group := next(filter(None, (demand.find_short_group(request, index) for demand in demands)), None))
        ]

    def is_new_version(self, target: str, model: str) -> bool:
        """Return whether `target`, which may be the reference, has pairs, but none that its version `model` gave."""
        models = self._models.get(target)
        return models is not None and bool(models) and model not in models


def list_pooled_keys(question: Question) -> GroupKeys:
    return get_pooled_keys(question.name, question.kind, len(question.levels) if type(question) is Score else 0)


_NO_PAIRS = _VersionDemand(VersionProgress(reference_model="", model=""))
