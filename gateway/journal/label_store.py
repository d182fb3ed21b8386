"""Resolves and stores labels in bulk. Both functions raise StoreUnavailableError if the database fails.

Only the entries of `key` are visible, unless it is None. The results are in the order of `items`.
"""

from collections.abc import Sequence
from itertools import islice

from .database import JournalDatabase
from .entry import LabelSource
from .label_items import LabelFailure, LabelItem, LabelResolution, LabelResult
from .label_resolution import resolve_chunk, split_into_chunks
from .label_table import apply_changes


def resolve_labels(database: JournalDatabase, items: Sequence[LabelItem], key: str | None) -> list[LabelResolution]:
    """Return the changes that `store_labels` would apply, without writing."""
    with database.open_connection() as connection:
        chunks = split_into_chunks(connection, items, key)
        return [resolution for chunk in chunks for resolution in resolve_chunk(connection, chunk, key)]


def store_labels(
    database: JournalDatabase, items: Sequence[LabelItem], source: LabelSource, key: str | None
) -> list[LabelResult]:
    """Store each item wholly or not at all, in order, in short transactions that are on disk when this returns."""
    with database.open_connection(writes=True) as connection:
        chunks = split_into_chunks(connection, items, key)
    results: list[LabelResult] = []
    for chunk in chunks:
        # A chunk of unknown ids needs no write lock.
        opener = database.open_transaction(durable=True) if chunk.entry_counts else database.open_connection()
        with opener as connection:
            resolutions = resolve_chunk(connection, chunk, key)
            changes = [change for value in resolutions if not isinstance(value, LabelFailure) for change in value]
            if changes:
                database.require_disk_space(connection, 0)  # labels are small, so only the ledger's space is checked
            effects = iter(apply_changes(connection, changes, source))
        results += [
            value if isinstance(value, LabelFailure) else list(islice(effects, len(value))) for value in resolutions
        ]
    return results
