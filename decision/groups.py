"""Question groups: the unit of calibration, comparison, drift and accuracy, within one alias.

Many applications build a question's wording or options on every call, so exact wording cannot identify it. Each
question has a key at up to three levels, from the most specific to the least:

| wording | The type, instructions, criteria, and options or levels |
| name    | The type and the question's name, with each run of digits ignored. An unnamed question has no such key. |
| type    | The type |

A score's level count is part of every key. A question belongs to the first level whose key has enough rows, counting
only the rows that no earlier level took. Fixed questions therefore stay apart, and only varying wording is pooled.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Literal, TypeVar

from msgspec import Struct

from .description import QuestionDescription, compute_wording_digest, describe_questions
from .request import Request, Score

MIN_FIT_ROW_COUNT = 100
"""Estimates an action rate to within about ten percentage points."""
MIN_REPORT_ROW_COUNT = 10

GroupLevel = Literal["wording", "name", "type"]
GROUP_LEVELS: tuple[GroupLevel, ...] = ("wording", "name", "type")

_MAX_NAME_LENGTH = 200
_DIGITS_PATTERN = re.compile(r"\d+")
_Row = TypeVar("_Row")


class GroupKey(Struct, frozen=True, order=True, omit_defaults=True, gc=False):
    """Identifies a group. Calibration files and the journal store it, so its fields and their values are a format."""

    level: GroupLevel
    type: str
    level_count: int = 0
    """The number of levels of a score, and 0 for any other type."""
    value: str = ""
    """The wording's digest, the name with # for each run of digits, or empty at the level `type`."""


GroupKeys = tuple[GroupKey, ...]
"""The keys of one question, from the most specific to the least. The last is always at the level `type`."""


def get_group_keys(question: QuestionDescription) -> GroupKeys:
    kind, level_count = question.type, len(question.options) if question.type == Score.kind else 0
    wording_key = GroupKey("wording", kind, level_count, compute_wording_digest(question))
    return wording_key, *get_pooled_keys(question.name, kind, level_count)


def get_pooled_keys(name: str | None, kind: str, level_count: int) -> GroupKeys:
    """Return the keys that do not depend on a question's wording."""
    type_key = GroupKey("type", kind, level_count)
    return (GroupKey("name", kind, level_count, normalize_name(name)), type_key) if name else (type_key,)


def list_group_keys(request: Request) -> Sequence[GroupKeys]:
    """Return the keys of each question of `request`, in order."""
    return request.derived_cache.get_or_compute(_compute_group_keys, request)


def _compute_group_keys(request: Request) -> list[GroupKeys]:
    return list(map(get_group_keys, describe_questions(request)))


def normalize_name(name: str) -> str:
    return _DIGITS_PATTERN.sub("#", name)[:_MAX_NAME_LENGTH]


def assign_groups(row_counts: Mapping[GroupKeys, int], min_row_count: int) -> Counter[GroupKey]:
    """Return the row count of each group. Only a group at the level `type` can have fewer than `min_row_count`."""
    groups = Counter[GroupKey]()
    for level in GROUP_LEVELS:
        totals = Counter[GroupKey]()
        for keys, row_count in row_counts.items():
            for key in keys:
                if key in groups:
                    break
                if key.level == level:
                    totals[key] += row_count
        groups.update({key: total for key, total in totals.items() if total >= min_row_count or level == "type"})
    return groups


def find_group(keys: GroupKeys, groups: Container[GroupKey]) -> GroupKey:
    """Return the first of `keys` that is in `groups`, or else the key at the level `type`."""
    for key in keys:
        if key in groups:
            return key
    return keys[-1]


def group_rows(
    rows: Iterable[_Row], get_keys: Callable[[_Row], GroupKeys], min_row_count: int
) -> dict[GroupKey, list[_Row]]:
    """Partition `rows` into their groups in memory, preserving their order."""
    keyed_rows = [(get_keys(row), row) for row in rows]
    groups = assign_groups(Counter(keys for keys, _ in keyed_rows), min_row_count)
    rows_by_group = defaultdict(list)
    for keys, row in keyed_rows:
        rows_by_group[find_group(keys, groups)].append(row)
    return dict(rows_by_group)


class GroupCounter:
    """Counts a stream of questions in bounded memory.

    It is exact up to `capacity` distinct questions. Beyond that, the rarest lose their most specific key, so their rows
    count toward a broader group. No row is lost, and a wording stays apart unless it is rarer than about two rows in
    `capacity`.
    """

    def __init__(self, capacity: int = 20_000, row_counts: Mapping[GroupKeys, int] | None = None) -> None:
        """Pass the `row_counts` of an earlier counter to resume it."""
        self._capacity = capacity
        self._row_counts = Counter[GroupKeys](row_counts)

    @property
    def row_counts(self) -> Mapping[GroupKeys, int]:
        return self._row_counts

    def add(self, keys: GroupKeys, row_count: int = 1) -> None:
        self._row_counts[keys] += row_count
        if len(self._row_counts) > self._capacity:
            self._pool_rarest()

    def assign_groups(self, min_row_count: int) -> Counter[GroupKey]:
        return assign_groups(self._row_counts, min_row_count)

    def _pool_rarest(self) -> None:
        """Halve the number of entries. They are ranked by their first key's total, since names can share a wording."""
        for _ in GROUP_LEVELS[1:]:
            totals = Counter[GroupKey]()
            for keys, row_count in self._row_counts.items():
                totals[keys[0]] += row_count
            ranked = sorted(self._row_counts.items(), key=lambda item: (totals[item[0][0]], item[1]), reverse=True)
            retained_count = self._capacity // 2
            self._row_counts = Counter(dict(ranked[:retained_count]))
            for keys, row_count in ranked[retained_count:]:
                self._row_counts[keys[1:] or keys] += row_count
            if len(self._row_counts) <= self._capacity * 3 // 4:
                return
