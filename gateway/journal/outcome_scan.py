"""Reads every answered entry for scoring, in pages of bounded size, without content. Raises StoreUnavailableError."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sql

from .database import JournalDatabase
from .entry import SUCCESS_RESULTS, QuestionSet
from .entry_identity import list_identity_columns, select_by_timestamp
from .label_table import IS_LABEL_OF_ENTRY, has_labels
from .retention import read_pruned_through
from .scanned_outcome import (
    ENCODED_REFUSAL,
    RowOrigin,
    ScannedLabel,
    ScannedOutcome,
    ScanPage,
    ScanScope,
    decode_outcome_lines,
    decode_scanned_outcome,
)
from .tables import ENTRIES, LABELS, MAX_TIMESTAMP, NO_BATCH_INDEX, QUESTION_SETS

_PAGE_BYTES = 2**21
_MIN_PAGE_ROW_COUNT = 16
_MAX_PAGE_ROW_COUNT = 8192
_REPEATED_COLUMN_NAMES = ("request_id", "key", "alias", "state", "question_set", "content_hash")
_AFTER, _END = (sql.bindparam(name, type_=sql.BigInteger) for name in ("after", "end"))
_RESULT = sql.func.coalesce(ENTRIES.c.result, "")
_LIVE = ENTRIES.alias("live")
_SERVED_OUTCOME = sql.select(_LIVE.c.outcome).where(
    _LIVE.c.at == ENTRIES.c.at,
    _LIVE.c.request_id + "" == ENTRIES.c.request_id,  # not by the index of request ids, which can repeat without limit
    _LIVE.c.state.is_not_distinct_from(ENTRIES.c.state),
    _LIVE.c.question_set == ENTRIES.c.question_set,
    _LIVE.c.result.in_(SUCCESS_RESULTS),
)
_SHADOW_OUTCOME = (
    '{"served":' + _SERVED_OUTCOME.limit(1).scalar_subquery() + "," + sql.func.substr(ENTRIES.c.outcome, 2)
)
_OUTCOME = sql.case((ENTRIES.c.result.is_not(None), ENTRIES.c.outcome), else_=sql.func.coalesce(_SHADOW_OUTCOME, "{}"))
"""A shadow's JSON gains its live outcome, which has the wording digests. It is empty if that was not answered."""

_decode_question_set = msgspec.json.Decoder(QuestionSet).decode


class OutcomeScan:
    """Each entry is in either the labelled or the unlabelled pages, by the labels that existed at construction."""

    def __init__(self, database: JournalDatabase, scope: ScanScope) -> None:
        self._database, self._since, self._unlabelled_since = database, scope.since, scope.since
        self._mature_through = MAX_TIMESTAMP if scope.mature_through is None else scope.mature_through
        self._label_conditions = _build_scope_conditions(LABELS, scope)
        self._entry_conditions = [*_build_scope_conditions(ENTRIES, scope), _RESULT.in_(["", *SUCCESS_RESULTS])]
        with database.open_connection() as connection:
            self._pruned_through = read_pruned_through(connection)
            self.has_labels = has_labels(connection)
            if self.has_labels:
                newest_label_time = connection.scalar(sql.select(sql.func.max(LABELS.c.labelled_at))) or 0
                self._label_conditions.append(LABELS.c.labelled_at + 0 <= newest_label_time)  # "+ 0": not its index
                self._apply_limits(connection, scope)
        self._retried_timestamps = self._read_retried_timestamps()
        self.is_partial = self._since > scope.since
        """Whether `max_label_count` left out older labels."""

    def _apply_limits(self, connection: sql.Connection, scope: ScanScope) -> None:
        def find_start(timestamp: sql.Column[int], row_count: int | None, *conditions: Any) -> int:
            query = sql.select(timestamp + 1).where(*conditions).order_by(timestamp.desc())
            return 0 if row_count is None else connection.scalar(query.offset(row_count).limit(1)) or 0

        self._since = max(self._since, find_start(LABELS.c.at, scope.max_label_count, *self._label_conditions))
        self._unlabelled_since = max(self._since, find_start(ENTRIES.c.at, scope.max_unlabelled_count))

    def iter_labelled_pages(self, through: int = MAX_TIMESTAMP) -> Iterator[ScanPage]:
        """Yield the labelled entries up to the timestamp `through`, with their shadows."""
        if not self.has_labels:
            return
        label_query = self._select_labels(
            *list_identity_columns(LABELS), LABELS.c.question, LABELS.c.option, LABELS.c.source
        )
        identity = ENTRIES.c.at, ENTRIES.c.request_id, sql.func.coalesce(ENTRIES.c.state, NO_BATCH_INDEX), ENTRIES.c.key
        entry_query = sql.select(*identity, ENTRIES.c.alias, ENTRIES.c.question_set, _RESULT, _OUTCOME).where(
            ENTRIES.c.at.in_(self._select_labels(LABELS.c.at)), *self._entry_conditions
        )
        window = _Window(LABELS.c.at, self._since - 1, self._label_conditions)
        while window.end < through:
            with self._database.open_connection() as connection:
                bounds = window.advance(connection, through)
                labels = defaultdict[tuple[Any, ...], dict[int, ScannedLabel]](dict)
                for timestamp, request_id, state, key, question, option, source in connection.execute(
                    label_query, bounds
                ).all():
                    labels[timestamp, request_id, state, key][question] = option, source
                rows = connection.execute(entry_query, bounds).all()
                window.resize(sum([len(row[-1]) for row in rows]))
                page = _build_page(connection, self._join_labels(rows, labels), may_have_refusals=True)
            yield page

    def _join_labels(
        self, rows: Sequence[Any], labels: Mapping[tuple[Any, ...], Mapping[int, ScannedLabel]]
    ) -> dict[RowOrigin, list[ScannedOutcome]]:
        outcomes, seen_rows = defaultdict[tuple[Any, ...], list[ScannedOutcome]](list), set()
        for timestamp, request_id, state, key, alias, digest, result, text in rows:
            outcome, identity = decode_scanned_outcome(text), (timestamp, request_id, state, key)
            if bisect_left(self._retried_timestamps, timestamp) < bisect_right(self._retried_timestamps, timestamp):
                continue
            # A row can be inserted twice, after a lost commit acknowledgement.
            if not outcome.answers or (identity, outcome.shadow) in seen_rows:
                continue
            seen_rows.add((identity, outcome.shadow))
            outcome.labels = labels.get(identity)
            is_censored = timestamp < self._unlabelled_since or timestamp <= self._pruned_through.get(key, -1)
            outcomes[key, alias, digest, result, timestamp > self._mature_through, is_censored].append(outcome)
        return {RowOrigin(*origin): members for origin, members in outcomes.items()}

    def iter_unlabelled_pages(self) -> Iterator[ScanPage]:
        """The database joins each column of a page into lines, since a result row costs more than its decoding.

        Neither a name nor compact JSON contains a line break.
        """
        columns = ENTRIES.c.key, ENTRIES.c.alias, sql.cast(ENTRIES.c.question_set, sql.Text), _RESULT, _OUTCOME
        query = sql.select(*(sql.func.aggregate_strings(column, "\n") for column in columns)).where(
            ENTRIES.c.at > _AFTER, ENTRIES.c.at <= _END, *self._entry_conditions
        )
        if self.has_labels:
            query = query.where(ENTRIES.c.at.not_in(self._select_labels(LABELS.c.at)))
        window, retried_timestamps = _Window(ENTRIES.c.at, self._unlabelled_since - 1), self._retried_timestamps
        for is_recent, through in ((False, self._mature_through), (True, MAX_TIMESTAMP)):
            while window.end < through:
                with self._database.open_connection() as connection:
                    bounds = window.advance(connection, through)
                    start, end = (bisect_right(retried_timestamps, bound) for bound in bounds.values())
                    page_query = (
                        query.where(ENTRIES.c.at.not_in(list(retried_timestamps[start:end]))) if start < end else query
                    )
                    texts = connection.execute(page_query, bounds).one()
                    window.resize(len(outcome_text := texts[-1] or ""))
                    outcomes = _parse_joined_columns(texts, is_recent=is_recent) if outcome_text else {}
                    page = _build_page(connection, outcomes, may_have_refusals=ENCODED_REFUSAL in outcome_text)
                yield page

    def _read_retried_timestamps(self) -> Sequence[int]:
        """Return, in order, the entries that a labelled one repeated. A label by id goes only to the last attempt."""
        if not self.has_labels:
            return ()
        other = ENTRIES.alias("other")
        is_id_repeated = sql.exists().where(other.c.request_id == LABELS.c.request_id, other.c.at != LABELS.c.at)
        repeated_ids = sql.select(LABELS.c.request_id).where(
            LABELS.c.at >= self._unlabelled_since, *self._label_conditions, is_id_repeated
        )
        is_labelled = sql.exists().where(IS_LABEL_OF_ENTRY, *self._label_conditions)
        # A window function, since a self-join would be quadratic in a batch's size.
        labelled_at = sql.func.max(sql.case((is_labelled, ENTRIES.c.at))).over(
            partition_by=[ENTRIES.c[name] for name in _REPEATED_COLUMN_NAMES]
        )
        attempts = (
            sql.select(ENTRIES.c.at, labelled_at.label("labelled_at"))
            .where(ENTRIES.c.request_id.in_(repeated_ids), ENTRIES.c.at + 0 >= self._unlabelled_since)
            .subquery()
        )
        query = sql.select(attempts.c.at).where(attempts.c.at < attempts.c.labelled_at)
        with self._database.open_connection() as connection:
            return array("q", sorted(set(connection.scalars(query))))

    def _select_labels(self, *columns: sql.ColumnElement[Any]) -> sql.Select[*tuple[Any, ...]]:
        return sql.select(*columns).where(LABELS.c.at > _AFTER, LABELS.c.at <= _END, *self._label_conditions)


class _Window:
    """Moves through a table in timestamp order, with a row count that keeps a page near `_PAGE_BYTES`."""

    def __init__(self, timestamp: sql.Column[int], start: int, conditions: Sequence[Any] = ()) -> None:
        self._query = sql.select(timestamp).where(timestamp > _AFTER, *conditions).order_by(timestamp).limit(1)
        self._row_count = _MIN_PAGE_ROW_COUNT
        self.end = start

    def advance(self, connection: sql.Connection, max_end: int) -> dict[str, int]:
        """Return the values of `_AFTER` and `_END` for the next page."""
        after, boundary = self.end, connection.scalar(self._query.offset(self._row_count), {"after": self.end})
        self.end = max_end if boundary is None else min(boundary, max_end)
        return {"after": after, "end": self.end}

    def resize(self, page_bytes: int) -> None:
        row_count = int(self._row_count * min(4, _PAGE_BYTES / (page_bytes + 1)))
        self._row_count = max(_MIN_PAGE_ROW_COUNT, min(_MAX_PAGE_ROW_COUNT, row_count))


def iter_all_question_sets(database: JournalDatabase) -> Iterator[QuestionSet]:
    query = sql.select(QUESTION_SETS.c.questions).execution_options(yield_per=_MIN_PAGE_ROW_COUNT)
    with database.open_connection() as connection:
        yield from map(_decode_question_set, connection.scalars(query))


def _build_scope_conditions(table: sql.Table, scope: ScanScope) -> list[sql.ColumnElement[bool]]:
    values = {"key": scope.key, "alias": scope.alias}
    return [table.c[name] == value for name, value in values.items() if value is not None]


def _parse_joined_columns(texts: Sequence[str], *, is_recent: bool) -> dict[RowOrigin, list[ScannedOutcome]]:
    *origin_texts, outcome_text = texts
    rows, outcomes = decode_outcome_lines(outcome_text), defaultdict[tuple[str, ...], list[ScannedOutcome]](list)
    first_origin = tuple(text.partition("\n")[0] for text in origin_texts)
    if all(f"{text}\n" == f"{value}\n" * len(rows) for text, value in zip(origin_texts, first_origin, strict=True)):
        outcomes[first_origin] = rows  # the usual page of a busy alias needs no splitting
    else:
        origins = zip(*(text.split("\n") for text in origin_texts), strict=True)
        for origin, outcome in zip(origins, rows, strict=True):
            outcomes[origin].append(outcome)
    return {
        RowOrigin(key, alias, int(digest), result, is_recent, is_censored=False): members
        for (key, alias, digest, result), members in outcomes.items()
    }


def _build_page(
    connection: sql.Connection, outcomes: Mapping[RowOrigin, Sequence[ScannedOutcome]], *, may_have_refusals: bool
) -> ScanPage:
    for origin, members in outcomes.items():
        for outcome in () if origin.result else members:
            outcome.wording_digests = outcome.served.wording_digests if outcome.served else ""
    query = sql.select(QUESTION_SETS.c.digest, QUESTION_SETS.c.questions)
    rows = select_by_timestamp(connection, query, QUESTION_SETS.c.digest, {origin.question_set for origin in outcomes})
    return ScanPage(outcomes, {digest: _decode_question_set(text) for digest, text in rows}, may_have_refusals)
