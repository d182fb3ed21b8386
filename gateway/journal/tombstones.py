"""Tombstones keep an erased subject's earlier requests out of the journal.

An entry can reach the database after its erasure: from a worker's write queue, or as a shadow or sample that finished
later. A tombstone has the database's time, which each writer converts to its own clock, so replicas' clocks may differ.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence

import sqlalchemy as sql

from ..core.interface import RequestRecord
from .calibration_store import build_clock
from .entry_row import EntryRow
from .subjects import apply_salt, compute_request_id_digest
from .tables import ERASURES, insert_tuples

_SELECT_SINCE = sql.select(ERASURES).where(ERASURES.c.erased_at >= sql.bindparam("start", type_=sql.BigInteger))


def insert_tombstones(connection: sql.Connection, subject_hashes: Collection[bytes], key: str | None) -> None:
    """`key` is None for every key. The caller holds the write lock."""
    erased_at = time.time_ns() // 1000 - _measure_clock_offset(connection)
    insert_tuples(connection, ERASURES, [(subject_hash, key, erased_at) for subject_hash in subject_hashes])


def omit_erased_rows(connection: sql.Connection, rows: Sequence[EntryRow], salt: bytes) -> Sequence[EntryRow]:
    """Return `rows` without those that were requested before their erasure. The caller holds the write lock."""
    offset = _measure_clock_offset(connection)
    start = min(row.record.timestamp for row in rows) - offset
    erased_through = defaultdict[tuple[bytes, str | None], int](int)
    for subject_hash, key, erased_at in connection.execute(_SELECT_SINCE, {"start": start}):
        erased_through[subject_hash, key] = max(erased_through[subject_hash, key], erased_at + offset)

    def is_erased(record: RequestRecord) -> bool:
        digests = filter(None, (record.user_digest, compute_request_id_digest(record.request_id)))
        return any(
            record.timestamp <= erased_through.get((subject_hash, key), -1)
            for subject_hash in (apply_salt(salt, digest) for digest in digests)
            for key in (record.key_name, None)
        )

    return [row for row in rows if not is_erased(row.record)] if erased_through else rows


def _measure_clock_offset(connection: sql.Connection) -> int:
    """Return this process's clock minus the database's, in microseconds."""
    if connection.dialect.name == "sqlite":
        return 0
    database_time = connection.execute(sql.select(build_clock(connection))).scalar_one()
    return time.time_ns() // 1000 - int(database_time * 1e6)
