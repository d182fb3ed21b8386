"""Partitions a stream of rows into question groups, retaining a bounded, uniform sample of each group."""

import heapq
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from ...decision.groups import MIN_FIT_ROW_COUNT, GroupKey, GroupKeys, group_rows

MAX_SAMPLED_ROW_COUNT = 10_000
"""For each group. Estimates an action rate to within one percentage point."""

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_Value = TypeVar("_Value")


class _Row(NamedTuple, Generic[_Value]):
    number: int
    keys: GroupKeys
    value: _Value


class SampledGroup(NamedTuple, Generic[_Value]):
    key: GroupKey
    row_count: int
    """Includes the rows that are not in the sample."""
    values: list[_Value]
    """In the order of their row numbers."""

    @property
    def is_short(self) -> bool:
        return len(self.values) < MIN_FIT_ROW_COUNT


class GroupSampler(Generic[_Value]):
    """Memory grows with the number of groups, and not with the number of rows or of distinct questions.

    Grouping is exact until a group exceeds `max_row_count`. After that, a wording or name that is rarer than one row in
    `max_row_count / 2` may stay in a broader group.
    """

    def __init__(self, max_row_count: int = MAX_SAMPLED_ROW_COUNT) -> None:
        self._max_row_count = max_row_count
        self._rows: list[_Row[_Value]] = []
        self._capacity, self._added_count = 2 * max_row_count, 0
        self._discarded_counts = Counter[GroupKey]()

    def add(self, row_number: int, keys: GroupKeys, value: _Value) -> None:
        self._rows.append(_Row(row_number, keys, value))
        self._added_count += 1
        if len(self._rows) >= self._capacity:
            # A frequent key retains its rows before it has enough. Otherwise downsampling could stop it ever doing so.
            self._trim_groups(min(MIN_FIT_ROW_COUNT, 2 * self._added_count // self._max_row_count))

    def iter_values(self) -> Iterator[_Value]:
        return (row.value for row in self._rows)

    def list_groups(self) -> list[SampledGroup[_Value]]:
        """Return the groups, largest first. Only one at the level `type` can be short."""
        self._rows.sort(key=attrgetter("number"))
        groups = [
            SampledGroup(key, len(rows) + self._discarded_counts[key], [row.value for row in rows])
            for key, rows in self._trim_groups(MIN_FIT_ROW_COUNT).items()
        ]
        return sorted(groups, key=lambda group: -group.row_count)

    def _trim_groups(self, min_row_count: int) -> dict[GroupKey, list[_Row[_Value]]]:
        rows_by_group = group_rows(self._rows, attrgetter("keys"), min_row_count)
        for key, rows in rows_by_group.items():
            if len(rows) > self._max_row_count:
                self._discarded_counts[key] += len(rows) - self._max_row_count
                rows[:] = sorted(
                    heapq.nsmallest(self._max_row_count, rows, _compute_priority), key=attrgetter("number")
                )
        self._rows = [row for rows in rows_by_group.values() for row in rows]
        self._capacity = len(self._rows) + max(self._max_row_count, len(self._rows) // 2)
        return rows_by_group


def _compute_priority(row: _Row[_Value]) -> float:
    """Return a value of a low-discrepancy sequence, so that the sample is uniform and independent of arrival order."""
    return row.number * _GOLDEN_RATIO % 1
