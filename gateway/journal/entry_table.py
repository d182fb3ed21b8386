"""SQL for the entries table. The caller owns the connection and its transaction.

A shadow call's outcome is a separate row with the timestamp, request id and batch index of its live row.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec
import sqlalchemy as sql

from . import rollup_table
from .entry import (
    EntryHeader,
    EntryKey,
    JournalEntry,
    Label,
    QuestionSet,
    StoredOutcome,
    get_result,
    sanitize_model_name,
)
from .entry_filter import EntryFilter, FilterFields
from .entry_row import EntryRow
from .subjects import apply_salt
from .tables import ENTRIES, insert_tuples

_PAGE_ROW_COUNT = 500
_FILTER_COLUMNS = FilterFields(ENTRIES.c.alias, ENTRIES.c.key, ENTRIES.c.result, ENTRIES.c.model)
_IDENTITY_COLUMNS = (ENTRIES.c.at, ENTRIES.c.request_id, ENTRIES.c.state)
_READ_COLUMNS = [column for column in ENTRIES.columns if column is not ENTRIES.c.user_hash]
_IS_LIVE = ENTRIES.c.result.is_not(None)

decode_outcome = msgspec.json.Decoder(StoredOutcome).decode


def insert_rows(
    connection: sql.Connection, rows: Sequence[EntryRow], outcomes: Sequence[StoredOutcome], salt: bytes
) -> None:
    """Insert `rows`. `outcomes` holds the decoded outcome of each, and `salt` is mixed into the hashes."""
    values: list[tuple[object, ...]] = [
        (
            row.record.timestamp,
            row.record.request_id,
            row.record.batch_index,
            row.record.key_name,
            row.record.alias,
            row.record.question_set[0],
            row.cost,
            row.size,
            apply_salt(salt, row.record.content_hash),
            row.outcome,
            row.content,
            None if outcome.shadow else get_result(outcome),
            None if outcome.shadow else outcome.model and sanitize_model_name(outcome.model),
            apply_salt(salt, row.record.user_digest) if row.record.user_digest else None,
        )
        for row, outcome in zip(rows, outcomes, strict=True)
    ]
    insert_tuples(connection, ENTRIES, values)


def read_live_outcomes(
    connection: sql.Connection, rows: Sequence[EntryRow], outcomes: Sequence[StoredOutcome]
) -> list[StoredOutcome | None]:
    """Return, for each shadow row in `rows`, the outcome that the caller received, and None for each other row."""
    timestamps = {row.record.timestamp for row, outcome in zip(rows, outcomes, strict=True) if outcome.shadow}
    if not timestamps:
        return [None] * len(rows)
    query = sql.select(*_IDENTITY_COLUMNS, ENTRIES.c.outcome).where(ENTRIES.c.at.in_(timestamps), _IS_LIVE)
    live_outcomes = {tuple(row[:3]): decode_outcome(row.outcome) for row in connection.execute(query)}
    return [
        live_outcomes.get((row.record.timestamp, row.record.request_id, row.record.batch_index))
        if outcome.shadow
        else None
        for row, outcome in zip(rows, outcomes, strict=True)
    ]


def read_page(
    connection: sql.Connection, entry_filter: EntryFilter, request_id: str | None, after: int, end: int
) -> tuple[Sequence[Any], int]:
    """Return the first matching rows with a timestamp in (`after`, `end`], and the timestamp at which the page ends.

    Rows that share a timestamp are always in the same page.
    """
    conditions = entry_filter.build_conditions(_FILTER_COLUMNS)
    if request_id is not None:
        conditions.append(ENTRIES.c.request_id == request_id)
    # With a request id, "+ 0" stops the query planner from using the timestamp index, which would scan every row.
    timestamp = ENTRIES.c.at + 0 if request_id else ENTRIES.c.at
    timestamps = sql.select(timestamp).where(*conditions, timestamp > after, timestamp <= end).order_by(timestamp)
    page_end = connection.scalar(timestamps.offset(_PAGE_ROW_COUNT).limit(1)) or end
    query = sql.select(*_READ_COLUMNS).where(*conditions, timestamp > after, timestamp <= page_end)
    return connection.execute(query.order_by(timestamp, ENTRIES.c.request_id, ENTRIES.c.state)).all(), page_end


def read_rows_without_content(connection: sql.Connection, alias: str, timestamps: Sequence[int]) -> Sequence[Any]:
    """Return the rows of `alias` that have one of `timestamps`, as a page for `assemble_entries`."""
    columns = [sql.null() if column is ENTRIES.c.content else column for column in _READ_COLUMNS]
    query = sql.select(*columns).where(ENTRIES.c.at.in_(timestamps), ENTRIES.c.alias == alias)
    return connection.execute(query.order_by(*_IDENTITY_COLUMNS)).all()


def assemble_entries(
    page: Sequence[Any],
    read_question_set: Callable[[int], QuestionSet | None],
    labels: Mapping[EntryKey, Sequence[Label]],
) -> Iterator[JournalEntry]:
    """Join each live row in `page` with its shadow rows, question set and labels. Skip partly pruned entries."""
    for _, rows in groupby(page, lambda row: row[:3]):
        # Keyed by shadow alias, which deduplicates a row that was inserted twice after a lost commit acknowledgement.
        rows_by_shadow = {(outcome := decode_outcome(row.outcome)).shadow: (row, outcome) for row in rows}
        if None not in rows_by_shadow:
            continue
        live_row, live_outcome = rows_by_shadow.pop(None)
        if not (questions := read_question_set(live_row.question_set)):
            continue
        timestamp, request_id, batch_index, key, alias, digest, cost_usd, _, content_hash, _, content, *_ = live_row
        yield JournalEntry(
            timestamp=timestamp,
            request_id=request_id,
            batch_index=batch_index,
            key=key,
            alias=alias,
            questions=questions.attach_digests(live_outcome.wording_digests),
            content_hash=content_hash,
            content=content,
            cost_usd=cost_usd,
            outcome=live_outcome,
            # A full queue can omit the questions of only one of the rows, and then their answers cannot be paired.
            shadows=[(row.cost_usd, outcome) for row, outcome in rows_by_shadow.values() if row.question_set == digest],
            labels=labels.get(EntryKey(timestamp, request_id, batch_index, key), ()) if labels else (),
        )


def list_newest_entries(
    connection: sql.Connection, entry_filter: EntryFilter, limit: int
) -> list[tuple[EntryHeader, StoredOutcome]]:
    columns = (*_IDENTITY_COLUMNS, ENTRIES.c.key, ENTRIES.c.alias, ENTRIES.c.cost_usd, ENTRIES.c.outcome)
    query = sql.select(*columns).where(*entry_filter.build_conditions(_FILTER_COLUMNS), _IS_LIVE)
    entries: list[tuple[EntryHeader, StoredOutcome]] = []
    # The rollups give the periods that have matches, so a rare match needs neither its own index nor a full scan.
    for start, end in rollup_table.iter_matching_periods(connection, entry_filter):
        period_query = query.where(ENTRIES.c.at >= start, ENTRIES.c.at <= min(end, entry_filter.before - 1))
        rows = connection.execute(period_query.order_by(ENTRIES.c.at.desc()).limit(limit - len(entries)))
        entries += [(EntryHeader(*row[:-1]), decode_outcome(row[-1])) for row in rows]
        if len(entries) >= limit:
            break
    return entries
