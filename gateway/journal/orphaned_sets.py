"""Finds the question sets that only erased entries used. Callers of these functions hold the write lock.

The transaction that deletes an entry marks its set, so a later erasure completes one that was interrupted, and two
concurrent erasures cannot each keep a set for the other's entries.
"""

from collections import Counter
from collections.abc import Collection

import sqlalchemy as sql

from .tables import ENTRIES, MAX_TIMESTAMP, QUESTION_SETS, SET_REFERENCES
from .usage import adjust_usage

IS_MARKED = QUESTION_SETS.c.last_used == MAX_TIMESTAMP

_REFERENCES = SET_REFERENCES.c
_IS_REFERENCE = (_REFERENCES.question_set == sql.bindparam("digest")) & (_REFERENCES.key == sql.bindparam("owner"))
_IS_OF_SET = _REFERENCES.question_set == QUESTION_SETS.c.digest

IS_ORPHANED = IS_MARKED & ~sql.exists().where(_IS_OF_SET)


def mark_sets(connection: sql.Connection, digests: Collection[int]) -> None:
    statement = QUESTION_SETS.update().where(QUESTION_SETS.c.digest.in_(digests))
    connection.execute(statement.values(last_used=MAX_TIMESTAMP))


def release_marked_sets(connection: sql.Connection) -> None:
    """Delete the references to marked sets that no entry needs, and unmark each set that is still referenced."""
    has_last_entry = sql.exists().where(
        ENTRIES.c.at == _REFERENCES.last_used,
        ENTRIES.c.key == _REFERENCES.key,
        ENTRIES.c.question_set == _REFERENCES.question_set,
    )
    is_stale = _REFERENCES.question_set.in_(sql.select(QUESTION_SETS.c.digest).where(IS_MARKED)) & ~has_last_entry
    query = sql.select(_REFERENCES.question_set, _REFERENCES.key, _REFERENCES.size).where(is_stale)
    if stale_references := connection.execute(query).all():
        last_uses = _scan_last_uses(connection, sql.select(_REFERENCES.question_set).where(is_stale))
        updated, deleted, byte_deltas = [], [], Counter[str]()
        for digest, key, size in stale_references:
            if (digest, key) in last_uses:
                updated.append({"digest": digest, "owner": key, "last_used": last_uses[digest, key]})
            else:
                deleted.append({"digest": digest, "owner": key})
                byte_deltas[key] -= size
        for statement, parameters in ((SET_REFERENCES.update(), updated), (SET_REFERENCES.delete(), deleted)):
            if parameters:
                connection.execute(statement.where(_IS_REFERENCE), parameters)
        adjust_usage(connection, byte_deltas)
    last_used = sql.select(sql.func.max(_REFERENCES.last_used)).where(_IS_OF_SET).scalar_subquery()
    connection.execute(QUESTION_SETS.update().where(IS_MARKED, last_used.is_not(None)).values(last_used=last_used))


def _scan_last_uses(connection: sql.Connection, digests: sql.Select[tuple[int]]) -> dict[tuple[int, str], int]:
    """This reads every entry once, because an index of their sets would slow every write."""
    columns = ENTRIES.c.question_set, ENTRIES.c.key
    query = sql.select(*columns, sql.func.max(ENTRIES.c.at)).where(ENTRIES.c.question_set.in_(digests))
    return {(digest, key): timestamp for digest, key, timestamp in connection.execute(query.group_by(*columns))}
