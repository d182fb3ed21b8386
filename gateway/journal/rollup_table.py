"""SQL for the rollups table. The caller owns the connection and its transaction."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import msgspec
import sqlalchemy as sql

from .entry_filter import EntryFilter, FilterFields, FilterValues, collect_filter_values
from .group_totals import merge_totals
from .recurrence import RecurrenceTracker
from .rollups import HOUR, MINUTE, Rollup, RollupKind, RollupSeries
from .tables import PER_KEY_KINDS, ROLLUP_OWNER, ROLLUPS, SHARED_KEY

_ROW_OVERHEAD_BYTES = 200
_BATCH_ROW_COUNT = 500
_MAX_DISTINCT_ROW_COUNT = 50_000
_MAX_FILTER_VALUE_COUNT = 200

_SELECT_BY_DIGEST = sql.select(ROLLUPS.c.digest, ROLLUPS.c.tally, ROLLUPS.c.size).where(
    ROLLUPS.c.digest.in_(sql.bindparam("digests", expanding=True))
)
_UPDATE = ROLLUPS.update().where(ROLLUPS.c.digest == sql.bindparam("row_digest"))
_IS_INDEX = (ROLLUPS.c.kind == "index", ROLLUPS.c.span == HOUR)
_FILTER_COLUMNS = FilterFields(ROLLUPS.c.alias, ROLLUPS.c.key, ROLLUPS.c.outcome, ROLLUPS.c.model)

_decode_rollup = msgspec.json.Decoder(Rollup).decode


def upsert_rollups(
    connection: sql.Connection, rollups: Mapping[RollupSeries, Rollup], tracker: RecurrenceTracker
) -> Counter[str]:
    """Merge `rollups` into the table, and return the added bytes by owner. The caller holds the write lock."""
    pending = {_hash_series(series): (series, rollup) for series, rollup in rollups.items()}
    digests, updated_rows, inserted_rows, added_bytes = list(pending), [], [], Counter[str]()
    for start in range(0, len(digests), _BATCH_ROW_COUNT):
        parameters = {"digests": digests[start : start + _BATCH_ROW_COUNT]}
        for digest, stored_json, stored_size in connection.execute(_SELECT_BY_DIGEST, parameters).all():
            series, rollup = pending.pop(digest)
            rollup.merge(_decode_rollup(stored_json))
            text, size = _encode_rollup(rollup, tracker)
            updated_rows.append({"row_digest": digest, "tally": text, "last": rollup.last_timestamp, "size": size})
            added_bytes[_get_owner(series)] += size - stored_size
    for digest, (series, rollup) in pending.items():
        text, size = _encode_rollup(rollup, tracker)
        inserted_rows.append(
            {"digest": digest, **series._asdict(), "tally": text, "last": rollup.last_timestamp, "size": size}
        )
        added_bytes[_get_owner(series)] += size
    for statement, rows in ((_UPDATE, updated_rows), (ROLLUPS.insert(), inserted_rows)):
        if rows:
            connection.execute(statement, rows)
    return added_bytes


def rewrite_rollup(
    connection: sql.Connection, digest: int, change: Callable[[Rollup], None], tracker: RecurrenceTracker
) -> dict[str, int]:
    """Apply `change` to a stored rollup, and return the added bytes by owner. The caller holds the write lock."""
    query = sql.select(ROLLUP_OWNER, ROLLUPS.c.tally, ROLLUPS.c.size).where(ROLLUPS.c.digest == digest)
    if not (row := connection.execute(query).first()):
        return {}
    change(rollup := _decode_rollup(row.tally))
    text, size = _encode_rollup(rollup, tracker)
    connection.execute(_UPDATE, {"row_digest": digest, "tally": text, "size": size})
    return {row[0]: size - row.size}


def _get_owner(series: RollupSeries) -> str:
    return series.key if series.kind in PER_KEY_KINDS else SHARED_KEY


def _hash_series(series: RollupSeries) -> int:
    return int.from_bytes(hashlib.sha256(msgspec.json.encode(series)).digest()[:8], signed=True)


def _encode_rollup(rollup: Rollup, tracker: RecurrenceTracker) -> tuple[str, int]:
    """Bound the groups of `rollup`. Return its JSON text, and the estimated size of its row in bytes."""
    if rollup.groups:
        rollup.groups = merge_totals(rollup.groups, tracker)
    text = msgspec.json.encode(rollup).decode()
    return text, _ROW_OVERHEAD_BYTES + len(text)


def iter_rollups(
    connection: sql.Connection, kind: RollupKind, bucket_seconds: int, since: float, entry_filter: EntryFilter
) -> Iterator[tuple[RollupSeries, Rollup]]:
    """Yield rollups, newest first, back to the period that contains `since`. Periods in the future are omitted."""
    query = sql.select(*(ROLLUPS.c[name] for name in RollupSeries._fields), ROLLUPS.c.tally).where(
        ROLLUPS.c.kind == kind,
        ROLLUPS.c.span == bucket_seconds,
        *entry_filter.build_conditions(_FILTER_COLUMNS),
        ROLLUPS.c.start > int(since) - bucket_seconds,
        ROLLUPS.c.start <= int(time.time()) + MINUTE,
    )
    query = query.order_by(ROLLUPS.c.start.desc()).execution_options(yield_per=_BATCH_ROW_COUNT)
    with connection.execute(query) as rows:
        for row in rows:
            yield RollupSeries(*row[:-1]), _decode_rollup(row[-1])


def iter_matching_periods(connection: sql.Connection, entry_filter: EntryFilter) -> Iterator[tuple[int, int]]:
    """Yield the first and last matching timestamp of each hour that has a matching entry, newest hour first."""
    conditions = entry_filter.build_conditions(_FILTER_COLUMNS)
    query = sql.select(ROLLUPS.c.start, ROLLUPS.c.tally).where(*_IS_INDEX, *conditions)
    before = entry_filter.before // 10**6 + 1
    while hour := connection.scalar(query.where(ROLLUPS.c.start < before).order_by(ROLLUPS.c.start.desc()).limit(1)):
        rollups = [_decode_rollup(text) for _, text in connection.execute(query.where(ROLLUPS.c.start == hour))]
        yield min(rollup.first_timestamp for rollup in rollups), max(rollup.last_timestamp for rollup in rollups)
        before = hour


def list_filter_values(connection: sql.Connection, key: str | None) -> FilterValues:
    query = sql.select(*_FILTER_COLUMNS).where(*_IS_INDEX, *EntryFilter(key=key).build_conditions(_FILTER_COLUMNS))
    rows = connection.execute(query.distinct().limit(_MAX_DISTINCT_ROW_COUNT)).all()
    return collect_filter_values(list(map(FilterFields._make, rows)), _MAX_FILTER_VALUE_COUNT)
