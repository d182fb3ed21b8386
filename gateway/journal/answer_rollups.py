"""Builds the rollups of kind "answers" for one batch of entries."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ...decision.answers import VALUE_ANSWER_TYPES, Distribution, Refusal
from ...decision.description import QuestionDescription, compute_wording_digest
from ...decision.groups import GroupKey, normalize_name
from ...decision.request import Score
from ..core.interface import RequestRecord
from .answer_statistics import FAILED, AnswerStatistics
from .entry import (
    QuestionSet,
    StoredOutcome,
    decode_uncalibrated_answers,
    get_answer_source,
    list_answer_models,
    sanitize_model_name,
)
from .group_totals import GroupTotal
from .rollups import ALL_QUESTION_SETS, HOUR, Rollup, RollupSeries

_COUNTED_ANSWER_TYPES = Distribution | Refusal
_decode_question_set = msgspec.json.Decoder(QuestionSet).decode


class _Question(Struct, gc=False):
    """A question of a set, with the values that do not depend on its wording."""

    description: QuestionDescription
    level_count: int
    name: str
    """The value of its name key, if it has one."""


class _PendingRollup(NamedTuple):
    rollup: Rollup
    totals: dict[GroupKey, GroupTotal]


class AnswerRollupBuilder:
    def __init__(self) -> None:
        self._pending: dict[tuple[int, str, str, str, str], _PendingRollup] = {}
        self._questions_by_set: dict[int, list[_Question]] = {}
        self._keys_by_digests: dict[tuple[int, str], list[GroupKey]] = {}
        self._normalize_name = cache(normalize_name)

    def add(self, record: RequestRecord, outcome: StoredOutcome, live_outcome: StoredOutcome | None) -> None:
        """Count the answers of `outcome`, unless they are cached copies.

        If `outcome` is a shadow's, `live_outcome` is the outcome that the caller received.
        """
        source = get_answer_source(outcome)
        live_answers = decode_uncalibrated_answers(live_outcome) if live_outcome else ()
        if not live_answers and (source == "cached" or not outcome.answers):
            return
        role = f"shadow {outcome.shadow}" if outcome.shadow else source
        questions, keys = self._read_questions(record)

        set_digest = record.question_set[0]
        if outcome.shadow and outcome.error and live_answers:
            totals = self._increment_rollup(record, role, "")
            for index, (key, live_answer) in enumerate(zip(keys, live_answers, strict=False)):
                if type(live_answer) not in VALUE_ANSWER_TYPES:
                    _get_statistics(totals, key, questions[index], set_digest, index).add_label(FAILED)
        if source == "cached":
            return
        escalated_indexes = () if outcome.shadow else set(outcome.escalated)
        answers = zip(decode_uncalibrated_answers(outcome), list_answer_models(outcome), keys, strict=False)
        previous_origin = None
        for index, (answer, model, key) in enumerate(answers):
            origin = "escalation" if index in escalated_indexes else role, model
            if origin != previous_origin:
                totals, previous_origin = self._increment_rollup(record, *origin), origin
            if isinstance(answer, _COUNTED_ANSWER_TYPES):
                statistics = _get_statistics(totals, key, questions[index], set_digest, index)
                statistics.add_answer(
                    answer, questions[index].description, live_answers[index] if live_answers else None
                )

    def _increment_rollup(self, record: RequestRecord, role: str, model: str) -> dict[GroupKey, GroupTotal]:
        hour = record.timestamp // (HOUR * 10**6)
        dimensions = hour, record.key_name, record.alias, role, sanitize_model_name(model)
        pending = self._pending.get(dimensions) or self._pending.setdefault(dimensions, _PendingRollup(Rollup(), {}))
        pending.rollup.add(record.timestamp)
        return pending.totals

    def _read_questions(self, record: RequestRecord) -> tuple[list[_Question], list[GroupKey]]:
        """Return the questions of the record's set, and the wording key of each in this record."""
        set_digest, text = record.question_set
        if (questions := self._questions_by_set.get(set_digest)) is None:
            descriptions = _decode_question_set(text).descriptions
            questions = self._questions_by_set[set_digest] = list(map(self._prepare_question, descriptions))
        if (keys := self._keys_by_digests.get((set_digest, record.wording_digests))) is None:
            digests = record.wording_digests.split() or [
                compute_wording_digest(question.description) for question in questions
            ]
            keys = self._keys_by_digests[set_digest, record.wording_digests] = [
                GroupKey("wording", question.description.type, question.level_count, digest)
                for question, digest in zip(questions, digests, strict=True)
            ]
        return questions, keys

    def _prepare_question(self, question: QuestionDescription) -> _Question:
        level_count = len(question.options) if question.type == Score.kind else 0
        return _Question(question, level_count, self._normalize_name(question.name or ""))

    def build(self) -> dict[RollupSeries, Rollup]:
        rollups = {}
        for (hour, key, alias, role, model), (rollup, totals) in self._pending.items():
            for total in totals.values():
                total.statistics.limit_labels()
            rollup.groups = list(reversed(totals.values()))
            rollups[RollupSeries("answers", HOUR, hour * HOUR, key, alias, ALL_QUESTION_SETS, role, model)] = rollup
        return rollups


def _get_statistics(
    totals: dict[GroupKey, GroupTotal], key: GroupKey, question: _Question, set_digest: int, index: int
) -> AnswerStatistics:
    if (total := totals.get(key)) is None:
        total = totals[key] = GroupTotal(key, AnswerStatistics(), question.name, set_digest, index)
    return total.statistics


def iter_live_keys(rollups: dict[RollupSeries, Rollup]) -> Iterator[GroupKey]:
    """Yield the wording and name keys in `rollups`. A shadow repeats its live request, so it is no recurrence."""
    for series, rollup in rollups.items():
        if not series.is_shadow:
            for total in rollup.groups:
                yield total.key
                yield total.get_parent_key()
