"""Deletes rows older than `keep_days`, and evicts rows when the journal exceeds its size limit.

Eviction is max-min fair: it takes the oldest rows of the keys that hold the most bytes. A key's bytes are its entries,
its rollups and its question sets. No index covers the key, so rows are scanned in windows of time, from the lower bound
that the usage table keeps for each key. Labelled entries are retained instead (see `retention.py`).
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sql

from ..config.schema import JournalConfig
from .expiry_clock import MAX_GRACE_SECONDS, MIN_STEP_SECONDS, advance_expiry_clock
from .question_sets import delete_unreferenced_sets
from .retained_pruning import evict_retained_entries, expire_labelled_entries
from .retention import (
    IS_ENTRY_LABELLED,
    IS_REFERENCE_LABELLED,
    advance_pruned_through,
    read_expiry_start,
    read_retained_bytes,
    retain_entries,
)
from .rollups import DAY, HOUR, MINUTE
from .tables import (
    ENTRIES,
    ERASURES,
    EXPIRY_CURSOR,
    MAX_TIMESTAMP,
    META,
    QUESTION_SETS,
    ROLLUP_OWNER,
    ROLLUPS,
    SAMPLES,
    SET_REFERENCES,
    SHARED_KEY,
)
from .usage import KeyStorageUsage, adjust_usage, delete_where, read_usage, update_usage

MIN_JOURNAL_BYTES = 2**20
"""A lack of disk space does not shrink the journal below this."""

_WINDOW_ROW_COUNT = 2000
_MAX_SHARED_FRACTION = 0.25  # of the size limit, for the rollups that belong to no key
_MAX_RETAINED_FRACTION = 0.75  # of a key's bytes, so that its new entries remain long enough to be labelled
_EVICTION_BAND = 0.9  # keys within this fraction of the largest one are evicted in the same step

_logger = logging.getLogger("probity")


class _PrunableTable(NamedTuple):
    timestamp: sql.Column[int]
    owner: sql.ColumnElement[str]
    digest: sql.ColumnElement[Any]
    is_labelled: sql.ColumnElement[bool]
    has_content: sql.ColumnElement[bool] = sql.false()


_PRUNABLE_TABLES = (
    _PrunableTable(ENTRIES.c.at, ENTRIES.c.key, sql.null(), IS_ENTRY_LABELLED, ENTRIES.c.content.is_not(None)),
    _PrunableTable(ROLLUPS.c.last, ROLLUP_OWNER, sql.null(), sql.false()),
    _PrunableTable(
        SET_REFERENCES.c.last_used, SET_REFERENCES.c.key, SET_REFERENCES.c.question_set, IS_REFERENCE_LABELLED
    ),
)
_ENTRIES_INDEX = 0


class _PrunableRow(NamedTuple):
    """A row of one of `_PRUNABLE_TABLES`."""

    timestamp: int
    key: str
    size: int
    """The bytes that pruning it frees. For a labelled row, an upper bound."""
    digest: int | None
    """The question set's digest, if the row is a set reference."""
    is_labelled: bool
    table_index: int


class Pruner:
    def __init__(self, config: JournalConfig) -> None:
        self._config = config
        self._log_times: dict[str, float] = {}

    def prune(self, connection: sql.Connection, max_step_bytes: int, disk_deficit_bytes: int = 0) -> bool:
        """Delete up to about `max_step_bytes` in one transaction. Return whether more may remain to delete."""
        connection.execute(META.update().values(bytes=META.c.bytes))  # takes the write lock
        now, keep_seconds = time.time(), self._config.keep_days * DAY
        expiry_time = advance_expiry_clock(connection, now, keep_seconds)
        cutoff = int((expiry_time - keep_seconds) * 1e6)
        self._log_expiry(connection, cutoff, now - expiry_time)
        _delete_minute_rollups(connection, expiry_time)
        label_cutoff = min(cutoff, int((expiry_time - self._config.label_keep_days * DAY) * 1e6))
        has_more = _expire_rows(connection, cutoff, max_step_bytes) or expire_labelled_entries(
            connection, label_cutoff, max_step_bytes
        )
        if not has_more:
            total_bytes: int = connection.execute(sql.select(META.c.bytes)).scalar_one()
            limit_bytes = min(self._config.max_bytes, max(MIN_JOURNAL_BYTES, total_bytes - disk_deficit_bytes))
            if total_bytes > limit_bytes:
                if limit_bytes < self._config.max_bytes:
                    self._log_hourly(
                        "The disk of state_dir is nearly full, so the journal is pruned to about %d bytes, below"
                        " journal.max_bytes (%d), to leave space for the ledger",
                        limit_bytes,
                        self._config.max_bytes,
                    )
                has_more = _evict_rows(connection, total_bytes - limit_bytes, limit_bytes, max_step_bytes)
        connection.commit()
        return has_more

    def _log_expiry(self, connection: sql.Connection, cutoff: int, step_seconds: float) -> None:
        """Log a delayed expiry, or the deletion of long-overdue entries. Routine expiry is not logged."""
        is_unread = ENTRIES.c.at >= read_expiry_start(connection)
        oldest_at = connection.scalar(sql.select(sql.func.min(ENTRIES.c.at)).where(is_unread))
        if oldest_at is None:
            return
        keep_days = self._config.keep_days
        if step_seconds > MIN_STEP_SECONDS and oldest_at < cutoff + step_seconds * 1e6:
            self._log_hourly(
                "The clock is %.1f hours ahead of the journal's last use, after a clock step or downtime. Entries that"
                " this puts past journal.keep_days (%g) are kept for up to %g hours, in case the clock is wrong",
                step_seconds / HOUR,
                keep_days,
                min(MAX_GRACE_SECONDS, keep_days * DAY) / HOUR,
            )
        message = "Deleting %d journal entries that are older than journal.keep_days (%g), the oldest by %.1f days"
        if oldest_at < cutoff - MIN_STEP_SECONDS * 10**6 and self._is_log_due(message):
            query = sql.select(sql.func.count()).where(is_unread, ENTRIES.c.at < cutoff, ~IS_ENTRY_LABELLED)
            if entry_count := connection.scalar(query):
                self._log_hourly(message, entry_count, keep_days, (cutoff - oldest_at) / 1e6 / DAY)
            self._log_times[message] = time.monotonic()  # also if all are labelled, so that no step counts them again

    def _is_log_due(self, message: str) -> bool:
        return message not in self._log_times or time.monotonic() >= self._log_times[message] + HOUR

    def _log_hourly(self, message: str, *arguments: object) -> None:
        if self._is_log_due(message):
            self._log_times[message] = time.monotonic()
            _logger.warning(message, *arguments)


def _delete_minute_rollups(connection: sql.Connection, now: float) -> None:
    """Delete one-minute rollups older than two hours, since the console uses them only for the last hour."""
    is_old = sql.and_(
        ROLLUPS.c.kind.in_(("requests", "attempts")), ROLLUPS.c.span == MINUTE, ROLLUPS.c.start < int(now) - 2 * HOUR
    )
    if freed_bytes := delete_where(connection, ROLLUPS, is_old):
        adjust_usage(connection, {SHARED_KEY: -freed_bytes})


def _expire_rows(connection: sql.Connection, cutoff: int, max_step_bytes: int) -> bool:
    """Prune one batch of rows older than `cutoff` (microseconds), and return whether more may remain."""
    start = min(cutoff, read_expiry_start(connection))
    items, end = _read_window(connection, _PRUNABLE_TABLES, start, cutoff - 1)
    selected = _select_items(items, {item.key: max_step_bytes for item in items}, max_step_bytes)
    _prune_items(connection, selected)
    next_start = items[len(selected)].timestamp if len(selected) < len(items) else end + 1
    connection.execute(EXPIRY_CURSOR.update().values(expired_before=next_start))
    # A replica of release 0.2.0 that is still running stores sets without references.
    delete_unreferenced_sets(connection, QUESTION_SETS.c.last_used.between(start, next_start - 1))
    if next_start == cutoff:
        connection.execute(SAMPLES.delete().where(SAMPLES.c.at < cutoff))
        connection.execute(ERASURES.delete().where(ERASURES.c.erased_at < cutoff))
    return next_start < cutoff or any(item.size for item in selected)


def _evict_rows(connection: sql.Connection, excess_bytes: int, limit_bytes: int, max_step_bytes: int) -> bool:
    """Evict one batch of rows from the largest keys, and return whether there was a key to evict from."""
    usage_by_key = read_usage(connection)
    quotas = _compute_quotas({key: usage.bytes for key, usage in usage_by_key.items()}, excess_bytes, limit_bytes)
    if not quotas:
        return False
    step_bytes = min(excess_bytes, max_step_bytes)
    if future_items := _read_future_entries(connection, quotas):
        _delete_items(connection, _select_items(future_items, quotas, step_bytes))
        return True
    retained_bytes = read_retained_bytes(connection)
    for key in quotas.keys() & retained_bytes.keys():
        byte_count, oldest_at = usage_by_key[key]
        is_due = oldest_at == MAX_TIMESTAMP or retained_bytes[key] > _MAX_RETAINED_FRACTION * byte_count
        if is_due and evict_retained_entries(connection, key, min(quotas[key], step_bytes)):
            return True
    _evict_oldest_rows(connection, min(usage_by_key[key].oldest_at for key in quotas), quotas, step_bytes)
    return True


def _evict_oldest_rows(connection: sql.Connection, start: int, quotas: Mapping[str, int], max_bytes: int) -> None:
    """Prune one window of rows, and advance each key's `oldest_at` past them."""
    start = max(start, read_expiry_start(connection))
    items, end = _read_window(connection, _PRUNABLE_TABLES, start, MAX_TIMESTAMP)
    items = [item for item in items if item.key in quotas]
    selected = _select_items(items, quotas, max_bytes)
    oldest_remaining: dict[str, int] = {}
    selected_counts = Counter(item.key for item in selected)
    for item in items:
        selected_counts[item.key] -= 1
        if selected_counts[item.key] < 0:
            oldest_remaining.setdefault(item.key, item.timestamp)
    _prune_items(connection, selected)
    retained_bytes, updated_usage = read_retained_bytes(connection), {}
    for key, (byte_count, oldest_at) in read_usage(connection).items():
        if key not in quotas:
            continue
        if key not in oldest_remaining and end == MAX_TIMESTAMP and key not in retained_bytes:
            updated_usage[key] = KeyStorageUsage(0, oldest_at)  # none of its rows remain
        elif oldest_at <= end:
            updated_usage[key] = KeyStorageUsage(byte_count, oldest_remaining.get(key, min(end + 1, MAX_TIMESTAMP)))
    update_usage(connection, updated_usage)


def _compute_quotas(bytes_by_key: dict[str, int], excess_bytes: int, limit_bytes: int) -> dict[str, int]:
    """Return the bytes to evict from each key in this step, to reduce the largest keys to a common level."""
    shared_excess = bytes_by_key.pop(SHARED_KEY, 0) - int(limit_bytes * _MAX_SHARED_FRACTION)
    if shared_excess > 0:
        return {SHARED_KEY: shared_excess}
    sizes = sorted(bytes_by_key.values(), reverse=True)
    if not sizes:
        return {}
    level, cumulative_bytes = 0, 0
    for key_count, (size, next_size) in enumerate(zip(sizes, [*sizes[1:], 0], strict=True), start=1):
        cumulative_bytes += size
        if (level := (cumulative_bytes - excess_bytes) // key_count) >= next_size:
            break
    # The largest keys go first, since one large row of theirs may cover the whole excess.
    level = max(level, int(sizes[0] * _EVICTION_BAND))
    return {key: size - level for key, size in bytes_by_key.items() if size > level}


def _read_future_entries(connection: sql.Connection, keys: Iterable[str]) -> list[_PrunableRow]:
    """Return entries with future timestamps. They are evicted first, or they would displace every new entry."""
    is_future = ENTRIES.c.at > int((time.time() + MIN_STEP_SECONDS) * 1e6)
    query = sql.select(ENTRIES.c.at).where(
        is_future, ENTRIES.c.key.in_(list(keys)[:_WINDOW_ROW_COUNT]), ~IS_ENTRY_LABELLED
    )
    start = connection.scalar(query.order_by(ENTRIES.c.at).limit(1))
    items = [] if start is None else _read_window(connection, _PRUNABLE_TABLES[:1], start, MAX_TIMESTAMP)[0]
    return [item for item in items if not item.is_labelled]


def _read_window(
    connection: sql.Connection, tables: Sequence[_PrunableTable], start: int, max_end: int
) -> tuple[list[_PrunableRow], int]:
    """Return the rows from `start` to an inclusive end that bounds their count, in timestamp order, and that end."""
    end = max_end
    for timestamp, *_ in tables:
        query = sql.select(timestamp).where(timestamp.between(start, end)).order_by(timestamp)
        if (boundary := connection.scalar(query.offset(_WINDOW_ROW_COUNT).limit(1))) is not None:
            end = boundary
    items = []
    for index, (timestamp, owner, digest, is_labelled, has_content) in enumerate(tables):
        columns = timestamp, owner, timestamp.table.c.size, digest, is_labelled, has_content
        rows = connection.execute(sql.select(*columns).where(timestamp.between(start, end))).all()
        items += [
            _PrunableRow(row_time, key, size if has_text or not has_label else 0, set_digest, has_label, index)
            for row_time, key, size, set_digest, has_label, has_text in rows
        ]
    return sorted(items, key=lambda item: (item.timestamp, item.key)), end


def _select_items(items: Iterable[_PrunableRow], quotas: Mapping[str, int], max_bytes: int) -> list[_PrunableRow]:
    """Select each key's oldest rows, up to its quota. A key's rows with equal timestamps are selected together."""
    selected: list[_PrunableRow] = []
    remaining_quotas = Counter(quotas)
    for (_, key), group in groupby(items, lambda item: (item.timestamp, item.key)):
        if max_bytes <= 0:
            break
        if remaining_quotas[key] > 0:
            for item in group:
                selected.append(item)
                remaining_quotas[key] -= item.size
                max_bytes -= item.size
    return selected


def _prune_items(connection: sql.Connection, items: Sequence[_PrunableRow]) -> None:
    """Delete the unlabelled `items`, which are in timestamp order, and retain the labelled ones."""
    labelled_timestamps, pruned_through, now = defaultdict[str, set[int]](set), {}, time.time_ns() // 1000
    for item in items:
        if item.table_index != _ENTRIES_INDEX:
            continue
        if item.is_labelled:
            labelled_timestamps[item.key].add(item.timestamp)
        else:
            pruned_through[item.key] = min(item.timestamp, now)
    for key, timestamps in labelled_timestamps.items():
        retain_entries(connection, key, timestamps)
    advance_pruned_through(connection, pruned_through)
    if unlabelled_items := [item for item in items if not item.is_labelled]:
        _delete_items(connection, unlabelled_items)


def _delete_items(connection: sql.Connection, items: Sequence[_PrunableRow]) -> None:
    timestamps: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
    byte_deltas: Counter[str] = Counter()
    for item in items:
        timestamps[item.table_index, item.key].add(item.timestamp)
        byte_deltas[item.key] -= item.size
    for (table_index, key), values in timestamps.items():
        timestamp, owner, _, is_labelled, _ = _PRUNABLE_TABLES[table_index]
        connection.execute(timestamp.table.delete().where(timestamp.in_(values), owner == key, ~is_labelled))
    adjust_usage(connection, byte_deltas)
    # A reference has the size of its set, which is freed only with the last reference.
    freed_bytes = sum(item.size for item in items if item.digest is None)
    connection.execute(META.update().values(bytes=META.c.bytes - freed_bytes))
    if digests := {item.digest for item in items if item.digest is not None}:
        delete_unreferenced_sets(connection, QUESTION_SETS.c.digest.in_(digests))
