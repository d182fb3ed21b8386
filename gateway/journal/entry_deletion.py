"""Deletes entries by their identity. The caller holds the write lock."""

from collections import Counter
from collections.abc import Collection

import sqlalchemy as sql

from .entry import EntryKey
from .entry_identity import delete_by_identity, measure_entries
from .retention import delete_retention_records
from .tables import ENTRIES, LABELS, META
from .usage import adjust_usage


def delete_entries(connection: sql.Connection, entries: Collection[EntryKey]) -> None:
    """Delete `entries` with their shadow rows and labels, and update the byte counters. Their question sets remain."""
    byte_deltas = Counter[str]()
    for table in (ENTRIES, LABELS):
        sizes = measure_entries(connection, table, entries)
        delete_by_identity(connection, table, sizes)
        for entry, size in sizes.items():
            byte_deltas[entry.key] -= size
    delete_retention_records(connection, entries)
    adjust_usage(connection, byte_deltas)
    connection.execute(META.update().values(bytes=META.c.bytes + byte_deltas.total()))
