"""SQL that addresses rows by their `EntryKey`, in the tables that have the columns at, request_id, state and key."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sql

from .entry import EntryKey
from .tables import ENTRIES, NO_BATCH_INDEX

_TIMESTAMPS_PER_QUERY = 500


def list_identity_columns(table: sql.Table) -> list[sql.ColumnElement[Any]]:
    return [table.c.at, table.c.request_id, table.c.state, table.c.key]


def build_entry_key(row: Sequence[Any]) -> EntryKey:
    """`row` starts with the identity columns of any table."""
    return EntryKey(row[0], row[1], None if row[2] == NO_BATCH_INDEX else row[2], row[3])


def encode_entry_key(entry: EntryKey) -> tuple[int, str, int, str]:
    """Return the values of the identity columns, for a table that has them in its primary key."""
    batch_index = NO_BATCH_INDEX if entry.batch_index is None else entry.batch_index
    return entry.timestamp, entry.request_id, batch_index, entry.key


def is_same_entry(table: sql.Table, other_table: sql.Table) -> sql.ColumnElement[bool]:
    pairs = zip(_list_comparable_columns(table), _list_comparable_columns(other_table), strict=True)
    return sql.and_(*(column == other_column for column, other_column in pairs))


def select_by_timestamp(
    connection: sql.Connection, query: sql.Select[Any], column: sql.Column[int], timestamps: Collection[int]
) -> Iterator[Any]:
    """Yield the rows of `query` whose `column` is in `timestamps`, which may exceed a statement's parameter limit."""
    values = sorted(timestamps)
    for start in range(0, len(values), _TIMESTAMPS_PER_QUERY):
        yield from connection.execute(query.where(column.in_(values[start : start + _TIMESTAMPS_PER_QUERY]))).all()


def measure_entries(connection: sql.Connection, table: sql.Table, entries: Collection[EntryKey]) -> dict[EntryKey, int]:
    """Return the total `size` of each entry's rows in `table`. An entry with no row is omitted."""
    query = sql.select(*list_identity_columns(table), table.c.size)
    entry_set, sizes = set(entries), dict[EntryKey, int]()
    for row in select_by_timestamp(connection, query, table.c.at, {entry.timestamp for entry in entries}):
        if (entry := build_entry_key(row)) in entry_set:
            sizes[entry] = sizes.get(entry, 0) + row.size
    return sizes


def delete_by_identity(connection: sql.Connection, table: sql.Table, entries: Collection[EntryKey]) -> None:
    if entries:
        pairs = zip(_list_comparable_columns(table), EntryKey._fields, strict=True)
        statement = table.delete().where(*(column == sql.bindparam(name) for column, name in pairs))
        parameters = [dict(zip(EntryKey._fields, encode_entry_key(entry), strict=True)) for entry in entries]
        connection.execute(statement, parameters)


def _list_comparable_columns(table: sql.Table) -> list[sql.ColumnElement[Any]]:
    if table is not ENTRIES:
        return list_identity_columns(table)
    # The concatenation keeps the query planner from the index of request ids, which can repeat without limit.
    request_id = table.c.request_id.concat(sql.literal_column("''"))
    return [
        table.c.at,
        request_id,
        sql.func.coalesce(table.c.state, sql.literal_column(str(NO_BATCH_INDEX))),
        table.c.key,
    ]
