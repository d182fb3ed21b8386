"""The totals by question group that one answer rollup holds, and the pooling that bounds their size.

An answer is counted once, under its wording. When a rollup has too many wordings, the rarest are merged into their
name, and then the rarest names into their type. Pooling runs on the stored row under the write lock, so it sees the
counts of all workers and replicas. It loses no answer, and a reader assigns the groups from what remains.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from ...decision.groups import GroupKey, GroupKeys, GroupLevel
from .answer_statistics import AnswerStatistics
from .recurrence import RecurrenceTracker


class _Capacity(Struct, frozen=True):
    """The limits for one level of one rollup."""

    total_count: int
    unique_count: int
    """The limit for totals with no evidence that their key recurs."""
    label_count: int


# Pooling to well below the maximum gives a new key time to recur before it is ranked.
_MAX_CAPACITY = _Capacity(total_count=1024, unique_count=128, label_count=8192)
_RETAINED_CAPACITY = _Capacity(total_count=768, unique_count=16, label_count=6144)


class GroupTotal(Struct, array_like=True, gc=False):
    """Stored as a JSON array, so the order of the fields is a format."""

    key: GroupKey
    statistics: AnswerStatistics
    name: str = ""
    """At the level `wording`, the value of the question's name key, if it has one."""
    question_set: int = 0
    question_index: int = 0
    """With `question_set`, the most recent question that had this wording. A rollup itself holds no wording."""
    recurrence_count: int = 0
    """The highest value that any worker's `RecurrenceTracker` gave for `key`."""

    def get_parent_key(self) -> GroupKey:
        return GroupKey("name" if self.name else "type", self.key.type, self.key.level_count, self.name)

    def get_keys(self) -> GroupKeys:
        type_key = GroupKey("type", self.key.type, self.key.level_count)
        return tuple(dict.fromkeys((self.key, self.get_parent_key(), type_key)))


def merge_totals(totals: Iterable[GroupTotal], tracker: RecurrenceTracker) -> list[GroupTotal]:
    """Merge the totals that share a key, and pool the rarest if there are too many. `totals` has the newest first."""
    totals_by_key: dict[GroupKey, GroupTotal] = {}
    for total in totals:
        if (newer_total := totals_by_key.setdefault(total.key, total)) is not total:
            newer_total.statistics.merge(total.statistics)
            newer_total.recurrence_count = max(newer_total.recurrence_count, total.recurrence_count)
    for level in ("wording", "name"):
        _merge_rarest(totals_by_key, level, tracker)
    return list(totals_by_key.values())


def _merge_rarest(totals_by_key: dict[GroupKey, GroupTotal], level: GroupLevel, tracker: RecurrenceTracker) -> None:
    totals = [total for key, total in totals_by_key.items() if key.level == level]
    for total in totals:
        if (recurrence_count := tracker.get_recurrence_count(total.key)) > total.recurrence_count:
            total.recurrence_count = recurrence_count
    if _count_within_capacity(totals, _MAX_CAPACITY) == len(totals):
        return
    # Among equal counts, the only wording of its name is more likely to be fixed than one of hundreds.
    sibling_counts = Counter([total.name for total in totals])
    totals.sort(key=lambda total: (-total.statistics.count - total.recurrence_count, sibling_counts[total.name]))
    for total in totals[_count_within_capacity(totals, _RETAINED_CAPACITY) :]:
        del totals_by_key[total.key]
        parent_key = total.get_parent_key()
        if parent := totals_by_key.get(parent_key):
            parent.statistics.merge(total.statistics)
        else:
            totals_by_key[parent_key] = GroupTotal(parent_key, total.statistics)


def _count_within_capacity(totals: list[GroupTotal], capacity: _Capacity) -> int:
    """Return the length of the longest prefix of `totals` that fits in `capacity`."""
    unique_count = label_count = 0
    for index, total in enumerate(totals):
        unique_count += total.statistics.count + total.recurrence_count == 1
        label_count += len(total.statistics.top_counts)
        if index >= capacity.total_count or unique_count > capacity.unique_count or label_count > capacity.label_count:
            return index
    return len(totals)
