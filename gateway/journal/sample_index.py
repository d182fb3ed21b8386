"""The index of calibration samples, through which they are read without scanning other entries.

A sample's row is inserted under the journal's write lock, so its sequence number gives the order of commits, which its
entry's timestamp does not. Every method of `SampleIndex` raises StoreUnavailableError if the database fails.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sql

from . import entry_table
from .calibration_store import ConnectionOpener
from .entry import JournalEntry, QuestionSet, StoredOutcome
from .entry_row import EntryRow
from .label_table import read_labels
from .tables import SAMPLES

_PAGE_ROW_COUNT = 200


class SampledEntry(NamedTuple):
    entry: JournalEntry
    """Without its content."""
    sequences: dict[str, int]
    """The sequence number of each of its samples in the page, by target."""


class SamplePage(NamedTuple):
    entries: Sequence[SampledEntry]
    sequences: Sequence[int]
    """In the order of reading. It includes the samples whose entries were deleted."""


def insert_samples(connection: sql.Connection, rows: Sequence[EntryRow], outcomes: Sequence[StoredOutcome]) -> None:
    """Index those of `rows` that are samples. `outcomes` holds the decoded outcome of each."""
    samples = [
        {"alias": row.record.alias, "at": row.record.timestamp, "target": target}
        for row, outcome in zip(rows, outcomes, strict=True)
        if outcome.shadow and (target := outcome.sampled_target)
    ]
    if samples:
        connection.execute(SAMPLES.insert(), samples)


class SampleIndex:
    def __init__(
        self, open_connection: ConnectionOpener, read_question_set: Callable[[int], QuestionSet | None]
    ) -> None:
        self._open_connection, self._read_question_set = open_connection, read_question_set

    def read_page_after(self, alias: str, sequence: int) -> SamplePage:
        """Return the samples that follow `sequence`, oldest first."""
        return self._read_page(alias, SAMPLES.c.sequence > sequence, SAMPLES.c.sequence.asc())

    def read_page_before(self, alias: str, sequence: int) -> SamplePage:
        """Return the samples that precede `sequence`, newest first."""
        return self._read_page(alias, SAMPLES.c.sequence < sequence, SAMPLES.c.sequence.desc())

    def delete(self, sequences: Collection[int]) -> None:
        """Remove at most one page of samples from the index. Their entries remain."""
        if sequences:
            with self._open_connection(writes=True) as connection:
                connection.execute(SAMPLES.delete().where(SAMPLES.c.sequence.in_(sequences)))
                connection.commit()

    def _read_page(self, alias: str, condition: sql.ColumnElement[bool], order: sql.UnaryExpression[int]) -> SamplePage:
        query = sql.select(SAMPLES).where(SAMPLES.c.alias == alias, condition).order_by(order).limit(_PAGE_ROW_COUNT)
        sequences_by_timestamp = defaultdict[int, dict[str, int]](dict)
        with self._open_connection() as connection:
            samples = connection.execute(query).all()
            for sample in samples:
                sequences_by_timestamp[sample.at][sample.target] = sample.sequence
            rows = entry_table.read_rows_without_content(connection, alias, list(sequences_by_timestamp))
            labels = read_labels(connection, sequences_by_timestamp)
        entries = entry_table.assemble_entries(rows, lru_cache(self._read_question_set), labels)
        ranks = {timestamp: rank for rank, timestamp in enumerate(sequences_by_timestamp)}
        return SamplePage(
            [
                SampledEntry(entry, sequences_by_timestamp[entry.timestamp])
                for entry in sorted(entries, key=lambda entry: ranks[entry.timestamp])
            ],
            [sample.sequence for sample in samples],
        )
