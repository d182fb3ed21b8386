"""SQL for question sets. A set is stored once, and is charged to each key that references it.

Callers of these functions hold the write lock.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sql

from ..core.interface import RequestRecord
from .tables import LABELS, QUESTION_SETS, SET_REFERENCES, insert_tuples
from .usage import delete_where

_ROW_OVERHEAD_BYTES = 120  # the other columns, one reference, and their index entries

_DIGESTS = sql.bindparam("digests", expanding=True, type_=sql.BigInteger)
_SELECT_SETS = sql.select(QUESTION_SETS.c.digest, QUESTION_SETS.c.size).where(QUESTION_SETS.c.digest.in_(_DIGESTS))
_SELECT_REFERENCES = sql.select(SET_REFERENCES.c.question_set, SET_REFERENCES.c.key).where(
    SET_REFERENCES.c.question_set.in_(_DIGESTS)
)
_USED_AT = sql.bindparam("used_at", type_=sql.BigInteger)
_UPDATE_SETS = (
    QUESTION_SETS.update()
    .where(QUESTION_SETS.c.digest.in_(_DIGESTS), QUESTION_SETS.c.last_used < _USED_AT)
    .values(last_used=_USED_AT)
)
_UPDATE_REFERENCE = (
    SET_REFERENCES.update()
    .where(
        SET_REFERENCES.c.question_set == sql.bindparam("digest"),
        SET_REFERENCES.c.key == sql.bindparam("owner"),
        SET_REFERENCES.c.last_used < _USED_AT,
    )
    .values(last_used=_USED_AT)
)


class StoredSets(NamedTuple):
    new_sizes: dict[int, int]
    """The size of each set that was inserted, by digest."""
    charged_bytes: Counter[str]
    """By key, the size of the sets that it did not reference before."""


def store_sets(connection: sql.Connection, records: Collection[RequestRecord]) -> StoredSets:
    """Insert the new sets and references of `records`, and advance `last_used` of the existing ones."""
    texts = dict(record.question_set for record in records)
    last_used: dict[tuple[int, str], int] = {}
    for record in records:
        reference = record.question_set[0], record.key_name
        last_used[reference] = max(record.timestamp, last_used.get(reference, 0))
    parameters, max_timestamp = {"digests": list(texts)}, max(last_used.values())

    sizes = {row.digest: row.size for row in connection.execute(_SELECT_SETS, parameters)}
    connection.execute(_UPDATE_SETS, {**parameters, "used_at": max_timestamp})
    new_sizes = {
        digest: _ROW_OVERHEAD_BYTES + len(text.encode()) for digest, text in texts.items() if digest not in sizes
    }
    insert_tuples(
        connection, QUESTION_SETS, [(digest, max_timestamp, size, texts[digest]) for digest, size in new_sizes.items()]
    )
    sizes |= new_sizes

    existing_references = {tuple(row) for row in connection.execute(_SELECT_REFERENCES, parameters).all()}
    updated_references, new_references, charged_bytes = [], list[tuple[object, ...]](), Counter[str]()
    for (digest, key), used_at in last_used.items():
        if (digest, key) in existing_references:
            updated_references.append({"digest": digest, "owner": key, "used_at": used_at})
        else:
            new_references.append((digest, key, used_at, sizes[digest]))
            charged_bytes[key] += sizes[digest]
    insert_tuples(connection, SET_REFERENCES, new_references)
    if updated_references:
        connection.execute(_UPDATE_REFERENCE, updated_references)
    return StoredSets(new_sizes, charged_bytes)


def delete_unreferenced_sets(connection: sql.Connection, condition: sql.ColumnElement[bool]) -> None:
    """Delete the sets that match `condition`, unless a key references them or a label needs them."""
    is_referenced = sql.exists().where(SET_REFERENCES.c.question_set == QUESTION_SETS.c.digest)
    is_labelled = sql.exists().where(LABELS.c.question_set == QUESTION_SETS.c.digest)
    delete_where(connection, QUESTION_SETS, condition & ~is_referenced & ~is_labelled)
