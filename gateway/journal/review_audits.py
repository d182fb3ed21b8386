"""Reads the audits that Review's progress is computed from."""

from typing import NamedTuple

import sqlalchemy as sql

from ...decision.answers import Distribution
from .entry import decode_answer
from .entry_identity import build_entry_key, list_identity_columns, select_by_timestamp
from .entry_table import decode_outcome
from .label_table import has_labels
from .tables import ENTRIES, LABELS

_MAX_AUDIT_COUNT = 20_000


class Audit(NamedTuple):
    question_set: int
    question_index: int
    answer: Distribution
    option_index: int


def list_newest_audits(connection: sql.Connection, alias: str, key: str | None) -> list[Audit]:
    """Return the audits of the newest entries of `alias`: those of `key`, or of every key if it is None."""
    if not has_labels(connection):
        return []
    query = sql.select(LABELS).where(LABELS.c.source == "audit", LABELS.c.alias == alias)
    query = query if key is None else query.where(LABELS.c.key == key)
    labels = connection.execute(query.order_by(LABELS.c.at.desc()).limit(_MAX_AUDIT_COUNT)).all()
    entries = sql.select(*list_identity_columns(ENTRIES), ENTRIES.c.outcome).where(ENTRIES.c.result.is_not(None))
    rows = select_by_timestamp(connection, entries, ENTRIES.c.at, {label.at for label in labels})
    outcomes = {build_entry_key(row): row.outcome for row in rows}
    audits = []
    for label in labels:
        if outcome := outcomes.get(build_entry_key(label)):
            answer = decode_answer(decode_outcome(outcome).answers[label.question])
            if isinstance(answer, Distribution):
                audits.append(Audit(label.question_set, label.question, answer, label.option))
    return audits
