"""Writes Parquet from rows of Python values, one bounded row group at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from ....decision.labels import convert_label_to_text
from ..columns import ColumnType

_BATCH_ROWS = 256
_ROW_GROUP_BYTES = 2**23
_BOOLEANS = {"yes": True, "no": False}


def convert_to_text(value: object) -> str:
    """Replace lone surrogates, which JSON can express and UTF-8 cannot."""
    text = convert_label_to_text(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


_ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "text": pa.string(),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "timestamp": pa.timestamp("ms", "UTC"),
    "text_list": pa.list_(pa.string()),
}
_CONVERTERS: dict[ColumnType, Callable[[Any], object]] = {
    "text": convert_to_text,
    "boolean": lambda value: value if type(value) is bool else _BOOLEANS.get(value),
    "integer": int,
    "float": float,
    "timestamp": datetime.fromisoformat,
    "text_list": lambda value: list(map(convert_to_text, value)) if type(value) is list else None,
}
"""Convert a value as CSV displays it. The placeholder "(refused)" is null in a column that is not text."""


def build_schema(columns: Mapping[str, ColumnType]) -> pa.Schema:
    return pa.schema((convert_to_text(name), _ARROW_TYPES[column_type]) for name, column_type in columns.items())


def build_arrays(rows: Sequence[Sequence[object]], column_types: Iterable[ColumnType]) -> list[pa.Array]:
    arrays = []
    for values, column_type in zip(zip(*rows, strict=True), column_types, strict=True):
        convert = _CONVERTERS[column_type]
        arrays.append(
            pa.array([None if value is None else convert(value) for value in values], _ARROW_TYPES[column_type])
        )
    return arrays


def iter_row_batches(rows: Iterable[Sequence[object]], columns: Mapping[str, ColumnType]) -> Iterator[pa.Table]:
    iterator, schema = iter(rows), build_schema(columns)
    while batch_rows := list(islice(iterator, _BATCH_ROWS)):
        yield pa.Table.from_arrays(build_arrays(batch_rows, columns.values()), schema=schema)


def write_batches(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(file, schema, write_page_checksum=True) as writer:
        row_group: list[pa.Table] = []
        remaining_bytes = 0
        for batch in batches:
            if row_group:
                previous_batch = row_group[-1]
                row_group.append(_share_dictionaries(batch, previous_batch))
                # A shared buffer is counted once.
                pair_bytes = pa.concat_tables(row_group[-2:]).get_total_buffer_size()
                remaining_bytes -= pair_bytes - previous_batch.get_total_buffer_size()
            else:
                # Each row group repeats the dictionaries, so it must have at least as many bytes of other data.
                row_group, remaining_bytes = [batch], max(_ROW_GROUP_BYTES, batch.get_total_buffer_size())
            if remaining_bytes <= 0:
                writer.write_table(pa.concat_tables(row_group))
                row_group = []
        if row_group:
            writer.write_table(pa.concat_tables(row_group))


def _share_dictionaries(batch: pa.Table, previous_batch: pa.Table) -> pa.Table:
    """pyarrow reads a separate copy of a column's whole dictionary with every batch."""
    for index, field in enumerate(batch.schema):
        if pa.types.is_dictionary(field.type):
            array, dictionary = batch[index].chunk(0), previous_batch[index].chunk(0).dictionary
            if array.dictionary.equals(dictionary):
                shared_array = pa.DictionaryArray.from_arrays(array.indices, dictionary, ordered=field.type.ordered)
                batch = batch.set_column(index, field, shared_array)
    return batch


def write_parquet(file: BinaryIO, columns: Mapping[str, ColumnType], rows: Iterable[Sequence[object]]) -> None:
    write_batches(file, build_schema(columns), iter_row_batches(rows, columns))
