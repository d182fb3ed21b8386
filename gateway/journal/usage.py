"""The bytes that each caller key holds in the journal. Callers of these functions hold the write lock."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sql

from .tables import META, USAGE

_KEYS_PER_QUERY = 500

_SELECT = sql.select(USAGE.c.key, USAGE.c.bytes, USAGE.c.oldest_at)
_SELECT_BY_KEY = _SELECT.where(USAGE.c.key.in_(sql.bindparam("keys", expanding=True)))
_UPDATE = USAGE.update().where(USAGE.c.key == sql.bindparam("owner"))
_DELETE = USAGE.delete().where(USAGE.c.key == sql.bindparam("owner"))


class KeyStorageUsage(NamedTuple):
    bytes: int
    oldest_at: int
    """A lower bound on the timestamps of the key's rows, in microseconds."""


def read_usage(connection: sql.Connection) -> dict[str, KeyStorageUsage]:
    return {key: KeyStorageUsage(*values) for key, *values in connection.execute(_SELECT)}


def adjust_usage(connection: sql.Connection, byte_deltas: Mapping[str, int], oldest_at: int | None = None) -> None:
    """Add `byte_deltas` to each key. `oldest_at` is the added rows' earliest timestamp, or None for deletions."""
    keys = iter(byte_deltas)
    while chunk := list(islice(keys, _KEYS_PER_QUERY)):
        updated = {}
        for key, byte_count, stored_at in connection.execute(_SELECT_BY_KEY, {"keys": chunk}).all():
            lower_bound = stored_at if oldest_at is None else min(stored_at, oldest_at)
            updated[key] = KeyStorageUsage(byte_count + byte_deltas[key], lower_bound)
        update_usage(connection, updated)
        if oldest_at is not None and (new_keys := [key for key in chunk if key not in updated]):
            rows = [{"key": key, "bytes": byte_deltas[key], "oldest_at": oldest_at} for key in new_keys]
            connection.execute(USAGE.insert(), rows)


def update_usage(connection: sql.Connection, usage_by_key: Mapping[str, KeyStorageUsage]) -> None:
    """Overwrite existing rows, and delete those of keys that hold no bytes."""
    if updated := [{"owner": key, **usage._asdict()} for key, usage in usage_by_key.items() if usage.bytes > 0]:
        connection.execute(_UPDATE, updated)
    if deleted := [{"owner": key} for key, usage in usage_by_key.items() if usage.bytes <= 0]:
        connection.execute(_DELETE, deleted)


def delete_where(connection: sql.Connection, table: sql.Table, condition: sql.ColumnElement[bool]) -> int:
    """Delete the matching rows, subtract them from the journal's total, and return their bytes.

    DELETE ... RETURNING would need SQLite 3.35.
    """
    freed_bytes = connection.scalar(sql.select(sql.func.sum(table.c.size)).where(condition))
    if freed_bytes is None:
        return 0
    connection.execute(table.delete().where(condition))
    connection.execute(META.update().values(bytes=META.c.bytes - freed_bytes))
    return int(freed_bytes)
