"""Finds the question names, option names and wording digests that only erased entries used. This needs no lock."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec
import sqlalchemy as sql
from msgspec import Struct

from ...decision.description import QuestionDescription, compute_wording_digest
from ...decision.groups import GroupKey, normalize_name
from ...decision.request import Score
from .answer_statistics import get_option_label
from .entry import QuestionSet, StoredOutcome, get_answer_source
from .orphaned_sets import IS_ORPHANED
from .rollups import ALL_QUESTION_SETS, HOUR, Rollup
from .tables import QUESTION_SETS, ROLLUPS

_BATCH_ROW_COUNT = 500
_decode_question_set = msgspec.json.Decoder(QuestionSet).decode
_decode_rollup = msgspec.json.Decoder(Rollup).decode


class PrivateTerms(NamedTuple):
    names: set[str]
    """With # for each run of digits, as in a group's key."""
    options: set[str]
    """Each in full, and as its label in a rollup."""
    wording_digests: set[str]

    def contains_key(self, key: GroupKey) -> bool:
        return key.value in (self.wording_digests if key.level == "wording" else self.names)


class ErasedAnswers(Struct):
    """Counts the erased entries that the rollups counted, by the start of their hour."""

    by_set: Counter[tuple[int, int]] = msgspec.field(default_factory=Counter)
    by_wording: Counter[tuple[str, int]] = msgspec.field(default_factory=Counter)

    def add(self, timestamp: int, set_digest: int, outcome: StoredOutcome) -> None:
        if outcome.answers and not outcome.shadow and get_answer_source(outcome) != "cached":
            hour = timestamp // 10**6 // HOUR * HOUR
            self.by_wording.update((digest, hour) for digest in outcome.wording_digests.split())
            if not outcome.wording_digests:
                self.by_set[set_digest, hour] += 1


def read_orphaned_sets(connection: sql.Connection) -> dict[int, QuestionSet]:
    query = sql.select(QUESTION_SETS.c.digest, QUESTION_SETS.c.questions).where(IS_ORPHANED)
    return {digest: _decode_question_set(text) for digest, text in connection.execute(query)}


def find_private_terms(
    connection: sql.Connection, orphaned_sets: Mapping[int, QuestionSet], answers: ErasedAnswers
) -> PrivateTerms:
    questions = [question for question_set in orphaned_sets.values() for question in question_set.descriptions]
    names = {normalize_name(question.name) for question in questions if question.name}
    options = {option for question in questions for option in _iter_options(question)}
    _discard_shared_names(connection, names, options)
    counts = answers.by_wording.copy()
    for (set_digest, hour), entry_count in answers.by_set.items():
        for question in orphaned_sets[set_digest].descriptions if set_digest in orphaned_sets else ():
            counts[compute_wording_digest(question), hour] += entry_count
    return PrivateTerms(names, options, _find_private_digests(connection, counts))


def iter_answer_rollups(connection: sql.Connection) -> Iterator[tuple[int, int, str, Rollup]]:
    """Yield the digest, start and role of each rollup that has question groups, and the rollup itself."""
    query = sql.select(ROLLUPS.c.digest, ROLLUPS.c.start, ROLLUPS.c.outcome, ROLLUPS.c.tally)
    query = query.where(ROLLUPS.c.kind == "answers", ROLLUPS.c.subject == ALL_QUESTION_SETS)
    with connection.execute(query.execution_options(yield_per=_BATCH_ROW_COUNT)) as rows:
        for digest, start, role, text in rows:
            yield digest, start, role, _decode_rollup(text)


def _iter_options(question: QuestionDescription) -> Iterator[str]:
    for index, option in enumerate(() if question.type == Score.kind else question.options):
        if isinstance(option, str) and option not in ("yes", "no"):  # a yes/no question has these labels too
            yield option
            yield get_option_label(question, index)


def _discard_shared_names(connection: sql.Connection, names: set[str], options: set[str]) -> None:
    """Read the remaining sets until each of `names` and `options` has occurred, and discard those that did."""
    if not (names or options):
        return
    normalize = lru_cache(maxsize=4096)(normalize_name)
    query = sql.select(QUESTION_SETS.c.questions).where(~IS_ORPHANED)
    with connection.execute(query.execution_options(yield_per=_BATCH_ROW_COUNT)) as rows:
        for (text,) in rows:
            for question in _decode_question_set(text).descriptions:
                if names and question.name:
                    names.discard(normalize(question.name))
                if not options.isdisjoint(question.options):
                    options.difference_update(_iter_options(question))
            if not (names or options):
                return


def _find_private_digests(connection: sql.Connection, erased_counts: Counter[tuple[str, int]]) -> set[str]:
    """Return the digests whose live answers in the rollups are all in `erased_counts`, which this consumes."""
    digests = {digest for digest, _ in erased_counts}
    for _, hour, role, rollup in iter_answer_rollups(connection) if digests else ():
        for total in () if role.startswith("shadow") else rollup.groups:
            if total.key.level == "wording" and (digest := total.key.value) in digests:
                erased_counts[digest, hour] -= total.statistics.count
                if erased_counts[digest, hour] < 0:
                    digests.discard(digest)
        if not digests:
            break
    return digests
