"""Moves a label to an entry that was still in a write queue when the label arrived.

If an id is reused, a label sent straight after the second reply can find only the first entry. The writer corrects
that when it inserts the second, so the result does not depend on timing. The caller holds the write lock.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from ...decision.description import get_unique_names
from ...decision.labels import format_label
from ..core.interface import RequestRecord
from .entry_identity import build_entry_key
from .label_items import LabelFailure, LabelItem
from .label_resolution import read_questions, resolve_chunk, split_into_chunks
from .label_table import REQUEST_ID_SOURCES, apply_changes
from .tables import LABELS

_SELECT_LAST_LABEL_TIME = sql.select(sql.func.max(LABELS.c.labelled_at))


def move_labels_to_late_entries(connection: sql.Connection, records: Sequence[RequestRecord]) -> None:
    """Resolve again each label that is newer than one of the inserted `records` with its request id."""
    last_label_time = connection.scalar(_SELECT_LAST_LABEL_TIME) or 0
    if not (late_records := [record for record in records if record.timestamp < last_label_time]):
        return
    records_by_decision = defaultdict[tuple[str, int | None, str], list[RequestRecord]](list)
    for record in late_records:
        records_by_decision[record.request_id, record.batch_index, record.key_name].append(record)
    query = sql.select(LABELS).where(
        LABELS.c.labelled_at.between(min(record.timestamp for record in late_records), last_label_time),
        LABELS.c.request_id.in_({record.request_id for record in late_records}),
        LABELS.c.source.in_(REQUEST_ID_SOURCES),
    )
    for row in connection.execute(query.order_by(LABELS.c.labelled_at)).all():
        aliases = {
            record.alias
            for record in records_by_decision.get(build_entry_key(row)[1:], ())
            if record.timestamp < row.labelled_at
            and (record.timestamp > row.at if record.alias == row.alias else row.is_for_any_alias)
        }
        for alias in aliases:
            _resolve_again(connection, row, alias)


def _resolve_again(connection: sql.Connection, row: sql.Row[Any], alias: str) -> None:
    """Apply the label in `row` to the newest entry of `alias` with its request id, if it is valid there."""
    if not (questions := read_questions(connection, [row.question_set]).get(row.question_set)):
        return
    entry, question = build_entry_key(row), questions[row.question]
    labels = {question.name or get_unique_names(questions)[row.question]: format_label(question, row.option)}
    (chunk,) = split_into_chunks(connection, [LabelItem(entry.request_id, labels, entry.batch_index, alias)], entry.key)
    (changes,) = resolve_chunk(connection, chunk, entry.key)
    if not isinstance(changes, LabelFailure):
        changes = [change._replace(is_for_any_alias=row.is_for_any_alias) for change in changes]
        apply_changes(connection, changes, row.source, row.labelled_at)
