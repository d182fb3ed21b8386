"""Erases the entries of end users or request ids, with everything that derives from them.

Each step can be repeated, so an erasure that fails is completed by the next one.
"""

import time
from collections.abc import Collection, Iterator
from itertools import islice

import sqlalchemy as sql
from msgspec import Struct

from ...decision.errors import ProbityError
from .database import JournalDatabase
from .entry_deletion import delete_entries
from .entry_identity import build_entry_key, list_identity_columns, select_by_timestamp
from .entry_table import decode_outcome
from .orphaned_sets import mark_sets, release_marked_sets
from .private_terms import ErasedAnswers, find_private_terms, read_orphaned_sets
from .question_sets import delete_unreferenced_sets
from .redaction import find_rollups_to_redact, redact_calibrations, redact_leases, redact_rollups
from .sqlite_scrub import ScrubError
from .subjects import ErasureResult, ErasureSubjects, apply_salt, compute_request_id_digest
from .tables import ENTRIES, LABELS, META, QUESTION_SETS, REVIEW_LEASES, SAMPLES
from .tombstones import insert_tombstones

QUEUE_DELAY_SECONDS = 0.5
"""An erasure waits for this long, so that its count includes the entries that healthy workers have queued."""

_BATCH_SIZE = 500
_LOCK_SECONDS, _PAUSE_SECONDS = 1.0, 0.15  # SQLite's waiting writers poll every 0.1 s


class IncompleteErasureError(ProbityError):
    """The entries are deleted, but their bytes may remain in the SQLite files."""


class _Deletions(Struct):
    answers: ErasedAnswers
    aliases: set[str]
    entry_count: int = 0
    label_count: int = 0


def erase_entries(database: JournalDatabase, subjects: ErasureSubjects, key: str | None) -> ErasureResult:
    """Erase the entries of `subjects` that belong to `key`, or to any key if it is None.

    Raises StoreUnavailableError or IncompleteErasureError.
    """
    time.sleep(QUEUE_DELAY_SECONDS)
    with database.open_transaction() as connection:
        salt = connection.execute(sql.select(META.c.salt)).scalar_one()
        user_hashes = [apply_salt(salt, digest) for digest in subjects.user_digests]
        id_hashes = [apply_salt(salt, compute_request_id_digest(request_id)) for request_id in subjects.request_ids]
        insert_tombstones(connection, [*user_hashes, *id_hashes], key)
    is_subject = ENTRIES.c.user_hash.in_(user_hashes) if user_hashes else ENTRIES.c.request_id.in_(subjects.request_ids)
    deletions = _delete_matching_entries(database, is_subject if key is None else is_subject & (ENTRIES.c.key == key))
    _delete_private_terms(database, deletions)
    try:
        database.scrub_files()
    except ScrubError as error:
        raise IncompleteErasureError(
            f"{deletions.entry_count:,} entries were deleted, but their bytes may remain in the journal's files"
            f" ({error}). Repeat the deletion to remove them."
        ) from None
    return ErasureResult(deletions.entry_count, deletions.label_count)


def _delete_matching_entries(database: JournalDatabase, condition: sql.ColumnElement[bool]) -> _Deletions:
    deletions, has_more = _Deletions(ErasedAnswers(), set()), True
    with database.open_connection() as connection:  # a bound, so that a user who keeps sending cannot prolong this
        end = connection.scalar(sql.select(sql.func.max(ENTRIES.c.at))) or 0
    condition &= ENTRIES.c.at + 0 <= end  # "+ 0" keeps the query planner from the index of timestamps
    while has_more:
        with database.open_transaction() as connection:
            deadline = time.monotonic() + _LOCK_SECONDS
            while (has_more := _delete_batch(connection, condition, deletions)) and time.monotonic() < deadline:
                pass
        if has_more:
            time.sleep(_PAUSE_SECONDS)
    return deletions


def _delete_batch(connection: sql.Connection, condition: sql.ColumnElement[bool], deletions: _Deletions) -> bool:
    """Delete some matching entries, add them to `deletions`, and return whether there were any."""
    identity_columns = list_identity_columns(ENTRIES)
    matches = connection.execute(sql.select(*identity_columns).where(condition).limit(_BATCH_SIZE))
    if not (entries := set(map(build_entry_key, matches))):
        return False
    timestamps = {entry.timestamp for entry in entries}
    query = sql.select(*identity_columns, ENTRIES.c.alias, ENTRIES.c.question_set, ENTRIES.c.outcome)
    rows = select_by_timestamp(connection, query, ENTRIES.c.at, timestamps)
    set_digests = set()
    for row in rows:
        if build_entry_key(row) in entries:
            set_digests.add(row.question_set)
            deletions.aliases.add(row.alias)
            deletions.answers.add(row.at, row.question_set, decode_outcome(row.outcome))
    labels = select_by_timestamp(connection, sql.select(*list_identity_columns(LABELS)), LABELS.c.at, timestamps)
    deletions.label_count += sum(build_entry_key(label) in entries for label in labels)
    deletions.entry_count += len(entries)
    mark_sets(connection, set_digests)
    delete_entries(connection, entries)
    # These rows identify their entry by its timestamp, which a remaining entry can share.
    for table in (SAMPLES, REVIEW_LEASES):
        has_entry = sql.exists().where(ENTRIES.c.at == table.c.at)
        connection.execute(table.delete().where(table.c.at.in_(timestamps), ~has_entry))
    redact_leases(connection, entries)
    return True


def _delete_private_terms(database: JournalDatabase, deletions: _Deletions) -> None:
    """The sets are deleted last, since a repeated erasure needs them to find the terms."""
    with database.open_transaction() as connection:
        release_marked_sets(connection)
    with database.open_connection() as connection:
        orphaned_sets = read_orphaned_sets(connection)
        terms = find_private_terms(connection, orphaned_sets, deletions.answers)
        rollup_digests = find_rollups_to_redact(connection, terms)
    redact_calibrations(database.calibrations, deletions.aliases, terms)
    with database.open_transaction(durable=True) as connection:
        redact_rollups(connection, rollup_digests, terms)
        for digests in _split_into_batches(orphaned_sets):
            delete_unreferenced_sets(connection, QUESTION_SETS.c.digest.in_(digests))
        release_marked_sets(connection)  # a new entry may have used an orphaned set


def _split_into_batches(digests: Collection[int]) -> Iterator[list[int]]:
    remaining_digests = iter(digests)
    while batch := list(islice(remaining_digests, _BATCH_SIZE)):
        yield batch
