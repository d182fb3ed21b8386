"""Retains labelled entries where pruning would delete them. Callers of these functions hold the write lock.

A retained entry loses its content, and keeps its other columns, its shadow rows and its question set. Pruning does not
read it again: expiry resumes at `EXPIRY_CURSOR.expired_before`, and eviction at the key's `oldest_at`.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sql

from .entry import EntryKey
from .entry_identity import (
    build_entry_key,
    delete_by_identity,
    encode_entry_key,
    is_same_entry,
    list_identity_columns,
    measure_entries,
)
from .tables import (
    ENTRIES,
    EXPIRY_CURSOR,
    KEY_RETENTION,
    LABELS,
    MAX_TIMESTAMP,
    META,
    RETAINED_ENTRIES,
    SET_REFERENCES,
    insert_tuples,
)
from .usage import adjust_usage

IS_ENTRY_LABELLED = sql.exists().where(is_same_entry(LABELS, ENTRIES))
IS_REFERENCE_LABELLED = sql.exists().where(
    LABELS.c.question_set == SET_REFERENCES.c.question_set, LABELS.c.key == SET_REFERENCES.c.key
)

_START = sql.bindparam("start", type_=sql.BigInteger)
_REWIND_EXPIRY = EXPIRY_CURSOR.update().where(EXPIRY_CURSOR.c.expired_before > _START).values(expired_before=_START)


def retain_entries(connection: sql.Connection, key: str, timestamps: Collection[int]) -> None:
    """Delete the content of the labelled entries of `key` that have one of `timestamps`, and record them."""
    is_selected = sql.and_(ENTRIES.c.at.in_(timestamps), ENTRIES.c.key == key, IS_ENTRY_LABELLED)
    content_bytes = _build_content_size(connection)
    if freed_bytes := int(connection.scalar(sql.select(sql.func.sum(content_bytes)).where(is_selected)) or 0):
        statement = ENTRIES.update().where(is_selected, ENTRIES.c.content.is_not(None))
        connection.execute(statement.values(content=None, size=ENTRIES.c.size - content_bytes))
        connection.execute(META.update().values(bytes=META.c.bytes - freed_bytes))
        adjust_usage(connection, {key: -freed_bytes})
    # A question set is attributed to the last entry that uses it.
    set_bytes = sql.select(SET_REFERENCES.c.size).where(
        SET_REFERENCES.c.question_set == ENTRIES.c.question_set,
        SET_REFERENCES.c.key == key,
        SET_REFERENCES.c.last_used == ENTRIES.c.at,
    )
    query = sql.select(*list_identity_columns(ENTRIES), ENTRIES.c.size, set_bytes.scalar_subquery())
    sizes = Counter[EntryKey]()
    for row in connection.execute(
        query.where(is_selected, ~sql.exists().where(is_same_entry(RETAINED_ENTRIES, ENTRIES)))
    ):
        entry = build_entry_key(row)
        sizes[entry] += row.size + (0 if entry in sizes else row[-1] or 0)
    sizes.update(measure_entries(connection, LABELS, sizes))
    insert_tuples(connection, RETAINED_ENTRIES, [(*encode_entry_key(entry), size) for entry, size in sizes.items()])
    _update_key(connection, key, retained_bytes=KEY_RETENTION.c.retained_bytes + sizes.total())


def release_entries(connection: sql.Connection, entries: Collection[EntryKey]) -> None:
    """Make pruning read again those of `entries` that it retained, after their last label was removed."""
    if released_entries := delete_retention_records(connection, entries):
        oldest_timestamp = min(entry.timestamp for entry in released_entries)
        adjust_usage(connection, {entry.key: 0 for entry in released_entries}, oldest_timestamp)
        rewind_expiry(connection, oldest_timestamp)


def delete_retention_records(connection: sql.Connection, entries: Collection[EntryKey]) -> Collection[EntryKey]:
    """Return those of `entries` that were retained."""
    sizes, bytes_by_key = measure_entries(connection, RETAINED_ENTRIES, entries), Counter[str]()
    delete_by_identity(connection, RETAINED_ENTRIES, sizes)
    for entry, size in sizes.items():
        bytes_by_key[entry.key] += size
    for key, byte_count in bytes_by_key.items():
        _update_key(connection, key, retained_bytes=KEY_RETENTION.c.retained_bytes - byte_count)
    return sizes


def read_expiry_start(connection: sql.Connection) -> int:
    """Return the timestamp before which only retained rows remain."""
    query = sql.select(EXPIRY_CURSOR.c.expired_before).where(sql.exists().select_from(LABELS))
    return connection.scalar(query) or -MAX_TIMESTAMP


def rewind_expiry(connection: sql.Connection, timestamp: int) -> None:
    """Make expiry read the rows from `timestamp`, if it has passed them."""
    connection.execute(_REWIND_EXPIRY, {"start": timestamp})


def read_retained_bytes(connection: sql.Connection) -> dict[str, int]:
    query = sql.select(KEY_RETENTION.c.key, KEY_RETENTION.c.retained_bytes).where(KEY_RETENTION.c.retained_bytes > 0)
    return dict(connection.execute(query).all())


def read_pruned_through(connection: sql.Connection) -> dict[str, int]:
    """Return, by key, the timestamp of the newest unlabelled entry that pruning has deleted. This needs no lock.

    Up to it, the journal holds only a key's labelled entries, so it cannot tell what share of decisions they are.
    """
    if not sql.inspect(connection).has_table(KEY_RETENTION.name):
        return {}
    query = sql.select(KEY_RETENTION.c.key, KEY_RETENTION.c.pruned_through).where(KEY_RETENTION.c.pruned_through > 0)
    return dict(connection.execute(query).all())


def advance_pruned_through(connection: sql.Connection, timestamps_by_key: Mapping[str, int]) -> None:
    column = KEY_RETENTION.c.pruned_through
    for key, timestamp in timestamps_by_key.items():
        _update_key(connection, key, pruned_through=sql.case((column > timestamp, column), else_=timestamp))


def _update_key(connection: sql.Connection, key: str, **values: sql.ColumnElement[Any]) -> None:
    statement = KEY_RETENTION.update().where(KEY_RETENTION.c.key == key).values(values)
    if not connection.execute(statement).rowcount:
        insert_tuples(connection, KEY_RETENTION, [(key, 0, 0)])
        connection.execute(statement)


def _build_content_size(connection: sql.Connection) -> sql.ColumnElement[int]:
    """SQLite has no octet_length before version 3.43."""
    if connection.dialect.name == "sqlite":
        return sql.func.length(sql.cast(ENTRIES.c.content, sql.LargeBinary), type_=sql.Integer)
    return sql.func.octet_length(ENTRIES.c.content, type_=sql.Integer)
