"""Reads answer rollups as statistics by question group."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, structs

from ...decision.description import QuestionDescription
from ...decision.groups import MIN_REPORT_ROW_COUNT, GroupCounter, GroupKey, find_group, get_group_keys
from ...decision.request import Score
from .answer_statistics import AnswerStatistics, get_option_label
from .entry import QuestionSet
from .group_totals import GroupTotal
from .rollups import ALL_QUESTION_SETS, Rollup, RollupSeries

if TYPE_CHECKING:
    from .database import JournalDatabase

_SetReader = Callable[[int], QuestionSet | None]


class QuestionGroup(Struct, frozen=True, eq=False):
    """One instance exists for each group of a query, so it is compared by identity."""

    alias: str
    key: GroupKey
    question: QuestionDescription
    """At the level `wording`, its most recent question. Otherwise only the type, and any name with # for digits."""

    @property
    def title(self) -> str:
        if self.key.level == "type":
            return f"(other {self.key.type} questions)"
        return self.question.name or self.question.instructions or f"(no name, {self.key.value})"

    def format_label(self, label: str) -> str:
        """Return `label` for display: a score's level by its text if that is stored, and otherwise by its index."""
        if self.key.type != Score.kind or not label.isdecimal():
            return label
        has_text = self.question.options and not self.question.wording_digest
        return str(self.question.options[int(label)]) if has_text else f"level {label}"


class QuestionStatistics(NamedTuple):
    series: RollupSeries
    group: QuestionGroup
    statistics: AnswerStatistics
    timestamp: float
    """The midpoint of the first and last answer's Unix time, in seconds."""


def iter_question_statistics(
    database: "JournalDatabase", read_rollups: Callable[[], Iterable[tuple[RollupSeries, Rollup]]]
) -> Iterator[QuestionStatistics]:
    """Yield the statistics in rollups of kind "answers", with their groups. Raises StoreUnavailableError.

    `read_rollups` is called twice, first to assign the groups, so the rollups need not fit in memory. A question for
    which no level has enough answers is reported by itself.
    """
    read_set = lru_cache(maxsize=1024)(database.read_question_set)
    keys_by_alias = _assign_group_keys(count_rollup_questions(database, read_rollups()))
    groups: dict[tuple[str, GroupKey], QuestionGroup] = {}
    for series, rollup in read_rollups():
        midpoint, group_keys = (rollup.first_timestamp + rollup.last_timestamp) / 2e6, keys_by_alias[series.alias]
        statistics_by_group = defaultdict[QuestionGroup, AnswerStatistics](AnswerStatistics)
        for total in _iter_totals(series, rollup, read_set):
            if (key := find_group(total.get_keys(), group_keys)) not in group_keys:
                key = total.key
            if (series.alias, key) not in groups:
                groups[series.alias, key] = QuestionGroup(series.alias, key, _describe_group(key, total, read_set))
            statistics_by_group[groups[series.alias, key]].merge(total.statistics)
        for group, statistics in statistics_by_group.items():
            yield QuestionStatistics(series, group, statistics, midpoint)


def count_rollup_questions(
    database: "JournalDatabase", rollups: Iterable[tuple[RollupSeries, Rollup]]
) -> defaultdict[str, GroupCounter]:
    """Count the live answers in `rollups`, by alias."""
    counters, read_set = defaultdict[str, GroupCounter](GroupCounter), lru_cache(1024)(database.read_question_set)
    for series, rollup in rollups:
        for total in () if series.is_shadow else _iter_totals(series, rollup, read_set):
            counters[series.alias].add(total.get_keys(), total.statistics.count)
    return counters


def _assign_group_keys(counters: Mapping[str, GroupCounter]) -> defaultdict[str, set[GroupKey]]:
    """Return, by alias, the keys that have enough answers."""
    keys_by_alias = defaultdict[str, set[GroupKey]](set)
    for alias, counter in counters.items():
        row_counts = counter.assign_groups(MIN_REPORT_ROW_COUNT)
        keys_by_alias[alias] = {key for key, row_count in row_counts.items() if row_count >= MIN_REPORT_ROW_COUNT}
    return keys_by_alias


def _iter_totals(series: RollupSeries, rollup: Rollup, read_set: _SetReader) -> Iterator[GroupTotal]:
    if series.subject == ALL_QUESTION_SETS:
        yield from rollup.groups
    elif question_set := read_set(set_digest := int(series.subject)):  # a rollup of release 0.2.0
        for index, statistics in rollup.answers.items():
            question = question_set.descriptions[index]
            wording_key, parent_key, *_ = get_group_keys(question)
            top_counts = defaultdict[str, int](int)
            for top, count in statistics.top_counts.items():
                top_counts[get_option_label(question, int(top)) if top.isdecimal() else f"({top})"] += count
            labelled_statistics = structs.replace(statistics, top_counts=top_counts)
            yield GroupTotal(wording_key, labelled_statistics, parent_key.value, set_digest, index)


def _describe_group(key: GroupKey, total: GroupTotal, read_set: _SetReader) -> QuestionDescription:
    if key.level != "wording":
        return QuestionDescription(key.value or None, key.type, None)
    if not (question_set := read_set(total.question_set)):  # it was pruned before the rollup
        return QuestionDescription(total.name or None, key.type, None, wording_digest=key.value)
    question = question_set.descriptions[total.question_index]
    return structs.replace(question, wording_digest=key.value) if question_set.is_wording_omitted else question
