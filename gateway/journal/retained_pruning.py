"""Deletes labelled entries, after `label_keep_days` or to meet the size limit. The caller holds the write lock."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from .entry import EntryKey
from .entry_deletion import delete_entries
from .entry_identity import build_entry_key, is_same_entry, list_identity_columns
from .question_sets import delete_unreferenced_sets
from .retention import IS_REFERENCE_LABELLED
from .tables import EXPIRY_CURSOR, LABELS, QUESTION_SETS, RETAINED_ENTRIES, SET_REFERENCES, USAGE
from .usage import adjust_usage

_MAX_ENTRY_COUNT = 500


def expire_labelled_entries(connection: sql.Connection, cutoff: int, max_bytes: int) -> bool:
    """Delete one batch of entries older than `cutoff` (microseconds), and return whether there were any."""
    retained_size = sql.select(RETAINED_ENTRIES.c.size).where(is_same_entry(RETAINED_ENTRIES, LABELS))
    query = sql.select(*list_identity_columns(LABELS), retained_size.scalar_subquery()).where(LABELS.c.at < cutoff)
    rows = connection.execute(query.order_by(LABELS.c.at).limit(_MAX_ENTRY_COUNT)).all()
    _delete_first_entries(connection, rows, max_bytes)
    return bool(rows)


def evict_retained_entries(connection: sql.Connection, key: str, max_bytes: int) -> bool:
    """Delete one batch of the oldest retained entries of `key`, and return whether there were any."""
    query = sql.select(RETAINED_ENTRIES).where(RETAINED_ENTRIES.c.key == key)
    rows = connection.execute(query.order_by(RETAINED_ENTRIES.c.at).limit(_MAX_ENTRY_COUNT)).all()
    _delete_first_entries(connection, rows, max_bytes)
    return bool(rows)


def _delete_first_entries(connection: sql.Connection, rows: Sequence[Sequence[Any]], max_bytes: int) -> None:
    """Delete entries until `max_bytes` are freed. Each row has an entry's identity columns, and then its size."""
    entries = set[EntryKey]()
    for row in rows:
        if max_bytes > 0 and (entry := build_entry_key(row)) not in entries:
            entries.add(entry)
            max_bytes -= row[-1] or 0
    if not entries:
        return
    digests_query = sql.select(LABELS.c.question_set).where(LABELS.c.at.in_({entry.timestamp for entry in entries}))
    digests = set(connection.scalars(digests_query))
    delete_entries(connection, entries)
    _delete_passed_references(connection, digests)


def _delete_passed_references(connection: sql.Connection, digests: set[int]) -> None:
    """Delete the references to `digests` that pruning has passed, and that no label needs any longer."""
    last_used = SET_REFERENCES.c.last_used
    is_deletable = sql.and_(
        SET_REFERENCES.c.question_set.in_(digests),
        sql.or_(
            last_used < sql.select(EXPIRY_CURSOR.c.expired_before).scalar_subquery(),
            last_used < sql.select(USAGE.c.oldest_at).where(USAGE.c.key == SET_REFERENCES.c.key).scalar_subquery(),
        ),
        ~IS_REFERENCE_LABELLED,
    )
    query = sql.select(SET_REFERENCES.c.key, sql.func.sum(SET_REFERENCES.c.size)).where(is_deletable)
    if byte_deltas := {key: -int(size) for key, size in connection.execute(query.group_by(SET_REFERENCES.c.key))}:
        connection.execute(SET_REFERENCES.delete().where(is_deletable))
        adjust_usage(connection, byte_deltas)
        delete_unreferenced_sets(connection, QUESTION_SETS.c.digest.in_(digests))
