"""Excludes from a fit the entries that remain in the journal only because they are labelled."""

from collections.abc import Callable

from ...journal.database import JournalDatabase
from ...journal.entry import JournalEntry
from ...journal.retention import read_pruned_through


def create_retention_filter(database: JournalDatabase) -> Callable[[JournalEntry], bool]:
    """Return a predicate that rejects the entries that outlived pruning because of a label: a biased sample."""
    with database.open_connection() as connection:
        pruned_through = read_pruned_through(connection)
    return lambda entry: entry.timestamp > pruned_through.get(entry.key, -1)
