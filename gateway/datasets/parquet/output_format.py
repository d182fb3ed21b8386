"""The Parquet output of `probity run`, and the rows of the checkpoint that it is built from.

A checkpoint row is `{"line": N, "cells": [...]}`, with the values of the added columns. The keys must not change.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from ....decision.jsontext import dump_json, parse_json
from ..columns import ColumnOptions, ColumnType, deduplicate_names
from ..dataset import Dataset, DatasetRow, InputError
from ..output_formats import JSONL_ROW_PREFIX, OutputMismatchError, OutputRow, RowError, TableFormat, read_jsonl_rows
from ..table_dataset import TableDataset
from .reader import ParquetTable
from .writer import build_arrays, build_schema, convert_to_text, iter_row_batches, write_batches

_FOREIGN_SCHEMA_KEYS = (b"org.apache.spark.sql.parquet.row.metadata", b"parquet.avro.schema", b"avro.schema")
"""Metadata that lists the input's columns. A reader that prefers it to the file's schema would omit the answers."""


class ParquetFormat(TableFormat):
    header = b""

    def __init__(self, dataset: Dataset, options: ColumnOptions) -> None:
        super().__init__(dataset, options)
        table = dataset.table if isinstance(dataset, TableDataset) else None
        self._input_table = table if isinstance(table, ParquetTable) else None
        column_types: Sequence[ColumnType] = ["text"] * len(dataset.columns) if table else _infer_types(dataset)
        self._input_columns = dict(zip(deduplicate_names(dataset.columns), column_types, strict=True))
        input_schema = self._input_table.schema if self._input_table else build_schema(self._input_columns)
        metadata = _adapt_metadata(input_schema.metadata or {})
        self._schema = pa.schema([*input_schema, *build_schema(self.added_columns)], metadata)

    def _encode_row(self, row: DatasetRow, *added_cells: object) -> bytes:
        return b'%b%d,"cells":%b}\n' % (JSONL_ROW_PREFIX, row.line_number, dump_json(added_cells))

    def parse_error(self, text: bytes) -> RowError | None:
        if text.endswith(b",null]}\n"):
            return None
        code, _, message = str(self._parse_cells(text)[-1]).partition(": ")
        return RowError(code, message)

    def read_rows(self, file: BinaryIO) -> Iterator[OutputRow]:
        return read_jsonl_rows(file)

    def write_file(self, file: BinaryIO, rows: Iterable[OutputRow]) -> None:
        """Write the input's first rows, one for each of the checkpoint's `rows`. Raises OutputMismatchError."""
        write_batches(file, self._schema, self._iter_batches(iter(rows)))

    def read_file(self, path: Path) -> Iterator[OutputRow]:
        """Yield the checkpoint rows of a file from `write_file`. Raises OutputMismatchError for any other file."""
        try:
            table = ParquetTable(path, str(path))
        except InputError:
            raise OutputMismatchError from None
        input_count = len(self._dataset.columns)
        if table.columns != self._schema.names or table.schema.types[input_count:] != self._schema.types[input_count:]:
            raise OutputMismatchError
        input_rows = self._dataset.iter_rows()
        for output_row in table.iter_rows():
            values = table.get_json_values(output_row)
            if (row := next(input_rows, None)) is None or any(
                convert_to_text(cell) != convert_to_text(value)
                for cell, value in zip(self._dataset.get_output_cells(row), values, strict=False)
            ):
                raise OutputMismatchError
            yield OutputRow(row.line_number, self._encode_row(row, *values[input_count:]))

    def _iter_batches(self, rows: Iterator[OutputRow]) -> Iterator[pa.Table]:
        if self._input_table:
            input_batches = self._input_table.iter_batches()
        else:
            input_rows = map(self._dataset.get_output_cells, self._dataset.iter_rows())
            input_batches = iter_row_batches(input_rows, self._input_columns)
        for batch in input_batches:
            if not (added_rows := [self._parse_cells(row.text) for row in islice(rows, batch.num_rows)]):
                return
            input_arrays = batch.slice(0, len(added_rows)).columns
            added_arrays = build_arrays(added_rows, self.added_columns.values())
            yield pa.Table.from_arrays([*input_arrays, *added_arrays], schema=self._schema)

    def _parse_cells(self, text: bytes) -> list[object]:
        try:
            cells: list[object] = parse_json(text)["cells"]
        except (ValueError, KeyError):
            raise OutputMismatchError from None
        if len(cells) != len(self.added_columns):
            raise OutputMismatchError
        return cells


def _adapt_metadata(input_metadata: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Keep the input's metadata, except for what would stop a reader from loading the added columns."""
    metadata = {key: value for key, value in input_metadata.items() if key not in _FOREIGN_SCHEMA_KEYS}
    with suppress(KeyError, TypeError, ValueError):
        pandas_metadata = parse_json(metadata[b"pandas"])
        # pandas parses every column name as this type, such as an integer or a tuple.
        if [level["pandas_type"] for level in pandas_metadata["column_indexes"]] not in (["unicode"], ["object"], []):
            metadata[b"pandas"] = dump_json(pandas_metadata | {"column_indexes": []})
    return metadata


def _infer_types(dataset: Dataset) -> list[ColumnType]:
    """A column is an integer column if it has any value, and int64 holds all of them. Otherwise it is text."""
    types: list[ColumnType | None] = [None] * len(dataset.columns)
    for row in dataset.iter_rows():
        for index, value in enumerate(dataset.get_output_cells(row)):
            if value is not None and types[index] != "text":
                types[index] = "integer" if type(value) is int and -(2**63) <= value < 2**63 else "text"
    return [column_type or "text" for column_type in types]
