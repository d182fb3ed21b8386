"""SQL for the labels table. The caller owns the connection, and holds the write lock to change it."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sql

from .entry import EntryKey, Label, LabelSource
from .entry_identity import build_entry_key, delete_by_identity, encode_entry_key, is_same_entry, select_by_timestamp
from .label_items import LabelChange, LabelEffect
from .retention import release_entries
from .tables import ENTRIES, LABELS, META, insert_tuples
from .usage import adjust_usage

IS_LABEL_OF_ENTRY = is_same_entry(LABELS, ENTRIES)
REQUEST_ID_SOURCES: tuple[LabelSource, ...] = ("feedback", "import")
"""The sources that identify a decision by its request id, and not by its entry."""

_ROW_OVERHEAD_BYTES = 100  # the fixed-size columns, in the row and its two index entries

_LabelKey = tuple[EntryKey, int]


class _LabelRow(NamedTuple):
    label: Label
    alias: str
    question_set: int
    size: int
    is_for_any_alias: bool


def has_labels(connection: sql.Connection) -> bool:
    """Return False also for a journal that only an earlier release has written, since only a write migrates it."""
    is_migrated = sql.inspect(connection).has_table(LABELS.name)
    return is_migrated and connection.scalar(sql.select(LABELS.c.at).limit(1)) is not None


def read_labels(connection: sql.Connection, timestamps: Collection[int]) -> dict[EntryKey, list[Label]]:
    """Return the labels of the entries that have one of `timestamps`, in question order."""
    if not timestamps or not has_labels(connection):
        return {}
    labels = defaultdict[EntryKey, list[Label]](list)
    for (entry, _), row in _read_rows(connection, timestamps).items():
        labels[entry].append(row.label)
    return {entry: sorted(entry_labels) for entry, entry_labels in labels.items()}


def apply_changes(
    connection: sql.Connection, changes: Sequence[LabelChange], source: LabelSource, timestamp: int | None = None
) -> list[LabelEffect]:
    """Apply `changes` in order, at `timestamp` or now. The caller has read their entries under the write lock."""
    timestamp = timestamp or time.time_ns() // 1000
    entry_timestamps = {change.entry.timestamp for change in changes}
    entry_timestamps |= {label.entry.timestamp for change in changes for label in change.superseded}
    stored_rows = _read_rows(connection, entry_timestamps)
    rows = dict(stored_rows)
    effects = [_apply_change(rows, change, source, timestamp) for change in changes]
    if rows != stored_rows:
        _write_differences(connection, stored_rows, rows)
    return effects


def _apply_change(
    rows: dict[_LabelKey, _LabelRow], change: LabelChange, source: LabelSource, timestamp: int
) -> LabelEffect:
    label_key = change.entry, change.question_index
    previous_rows = [rows.pop(label_key)] if (is_on_entry := label_key in rows) else []
    for entry, question_index, has_same_content in change.superseded:
        # A reviewer's label for other content is about another decision.
        if (row := rows.get((entry, question_index))) and (has_same_content or row.label.source in REQUEST_ID_SOURCES):
            previous_rows.append(rows.pop((entry, question_index)))
    if change.option_index is None:
        return "removed" if previous_rows else "unchanged"
    previous_labels = [row.label for row in previous_rows]
    is_unchanged = is_on_entry and [label.option_index for label in previous_labels] == [change.option_index]
    if source == "audit" or any(label.source == "audit" for label in previous_labels):
        # The decision stays in the random sample. Otherwise chargebacks would remove exactly its positives.
        stored_source: LabelSource = "audit"
    else:
        stored_source = previous_labels[0].source if is_unchanged else source
    # Repeated feedback renews the time, which `move_labels_to_late_entries` compares with a queued entry's.
    if is_unchanged and source == "import":
        timestamp = previous_labels[0].timestamp
    size = _ROW_OVERHEAD_BYTES + 3 * (len(change.entry.request_id) + len(change.entry.key)) + len(change.alias)
    label = Label(change.question_index, change.option_index, stored_source, timestamp)
    rows[label_key] = _LabelRow(label, change.alias, change.question_set, size, change.is_for_any_alias)
    return "unchanged" if is_unchanged else "replaced" if previous_rows else "added"


def _read_rows(connection: sql.Connection, timestamps: Collection[int]) -> dict[_LabelKey, _LabelRow]:
    rows = {}
    for row in select_by_timestamp(connection, sql.select(LABELS), LABELS.c.at, timestamps):
        question_index, option_index, source, labelled_at, *other_columns = row[4:]
        label = Label(question_index, option_index, source, labelled_at)
        rows[build_entry_key(row), question_index] = _LabelRow(label, *other_columns)
    return rows


def _write_differences(
    connection: sql.Connection, old_rows: dict[_LabelKey, _LabelRow], new_rows: dict[_LabelKey, _LabelRow]
) -> None:
    """Rewrite the labels of each entry for which `old_rows` and `new_rows` differ."""
    changed_entries = {entry for (entry, _), _ in old_rows.items() ^ new_rows.items()}
    byte_deltas = Counter[str]()
    deleted_entries, inserted_entries, values = set(), set(), list[tuple[object, ...]]()
    for (entry, _), row in old_rows.items():
        if entry in changed_entries:
            deleted_entries.add(entry)
            byte_deltas[entry.key] -= row.size
    for (entry, _), row in new_rows.items():
        if entry in changed_entries:
            inserted_entries.add(entry)
            byte_deltas[entry.key] += row.size
            values.append((*encode_entry_key(entry), *row.label, *row[1:]))
    delete_by_identity(connection, LABELS, deleted_entries)
    insert_tuples(connection, LABELS, values)
    adjust_usage(connection, byte_deltas)
    connection.execute(META.update().values(bytes=META.c.bytes + byte_deltas.total()))
    release_entries(connection, deleted_entries - inserted_entries)
