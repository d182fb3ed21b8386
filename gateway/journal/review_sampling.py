"""Yields an alias's decisions in random order, in a time that does not depend on how the traffic is distributed.

A partial index puts each entry that has content into a stratum, by its timestamp in microseconds modulo a prime. That
is independent of the content and of bursts, so the entries of randomly chosen strata are a random sample.
"""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sql

from ...decision.answers import Distribution
from ...decision.groups import GroupKey, get_group_keys
from .entry import EntryKey, QuestionSet, decode_answer
from .entry_table import decode_outcome
from .tables import ENTRIES, QUESTION_SETS, REVIEW_STRATUM, REVIEW_STRATUM_COUNT

_MIN_POOL_ENTRY_COUNT = 1000
_PAGE_ENTRY_COUNT = 100


class ReviewScope(NamedTuple):
    alias: str
    group: GroupKey | None = None
    """None for every question."""


class Candidate(NamedTuple):
    """One decision: the answer to one question of an entry."""

    entry: EntryKey
    question_index: int
    question_set: int
    answer: Distribution


def iter_candidate_pages(
    connection: sql.Connection, scope: ReviewScope, key: str | None, rng: random.Random
) -> Iterator[list[Candidate]]:
    """Yield each decision of `scope` once: those of `key`, or of every key if it is None.

    A page has all the decisions of its entries, shuffled, and can be empty.
    """
    conditions = [ENTRIES.c.alias == scope.alias, ENTRIES.c.content.is_not(None)]
    if key is not None:
        conditions.append(ENTRIES.c.key == key)
    for timestamps in _iter_timestamp_pools(connection, conditions, rng):
        for start in range(0, len(timestamps), _PAGE_ENTRY_COUNT):
            page = list(_read_candidates(connection, scope.alias, key, timestamps[start : start + _PAGE_ENTRY_COUNT]))
            if scope.group:
                page = _select_group(connection, page, scope.group)
            rng.shuffle(page)
            yield page


def _iter_timestamp_pools(
    connection: sql.Connection, conditions: Sequence[sql.ColumnElement[bool]], rng: random.Random
) -> Iterator[list[int]]:
    """Yield the shuffled timestamps of enough strata that the differences in their sizes are negligible."""
    strata = rng.sample(range(REVIEW_STRATUM_COUNT), REVIEW_STRATUM_COUNT)
    step = 1
    while strata:
        pool = set[int]()
        while strata and len(pool) < _MIN_POOL_ENTRY_COUNT:
            pool.update(
                connection.scalars(sql.select(ENTRIES.c.at).where(*conditions, REVIEW_STRATUM.in_(strata[:step])))
            )
            del strata[:step]
            step *= 2 if len(pool) < _MIN_POOL_ENTRY_COUNT else 1
        yield rng.sample(sorted(pool), len(pool))


def _read_candidates(
    connection: sql.Connection, alias: str, key: str | None, timestamps: Sequence[int]
) -> Iterator[Candidate]:
    """The query has no condition on the alias, since the planner could then scan the alias's part of the index."""
    columns = ENTRIES.c
    query = sql.select(columns.at, columns.request_id, columns.state, columns.key, columns.alias, columns.question_set)
    query = query.add_columns(columns.outcome, columns.content.is_not(None).label("has_content"))
    for row in connection.execute(query.where(columns.at.in_(timestamps))).all():
        if row.has_content and row.alias == alias and key in (None, row.key):
            outcome, entry = decode_outcome(row.outcome), EntryKey(*row[:4])
            for index, answer in enumerate(map(decode_answer, () if outcome.error else outcome.answers)):
                if isinstance(answer, Distribution) and len(answer.probabilities) > 1:
                    yield Candidate(entry, index, row.question_set, answer)


def _select_group(connection: sql.Connection, page: Sequence[Candidate], group: GroupKey) -> list[Candidate]:
    query = sql.select(QUESTION_SETS.c.digest, QUESTION_SETS.c.questions)
    rows = connection.execute(query.where(QUESTION_SETS.c.digest.in_({candidate.question_set for candidate in page})))
    members = {
        (digest, index)
        for digest, text in rows
        for index, question in enumerate(msgspec.json.decode(text, type=QuestionSet).descriptions)
        if question.type == group.type and group in get_group_keys(question)
    }
    return [candidate for candidate in page if (candidate.question_set, candidate.question_index) in members]
