"""A Parquet file as a `Table`. It is read in small batches, so memory does not depend on the size of a row group."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....decision.errors import truncate_text
from ....decision.labels import convert_label_to_text
from ..dataset import DatasetRow, InputError
from ..table import Table
from .json_values import list_json_values

_MAX_BATCH_ROWS = 1024
_TARGET_BATCH_BYTES = 2**22
_READ_BUFFER_BYTES = 2**16
"""For each column. Without a buffer, pyarrow reads a row group's whole column at once."""


class ParquetTable(Table):
    """A row's `line_number` is its position in the file, from 1."""

    def __init__(self, path: Path, name: str) -> None:
        """Decode the whole file once, so that damage is found before any billed call. Raises InputError."""
        self.name, self._path = name, path
        with self._open_file() as file:
            self.schema: pa.Schema = file.schema_arrow
            self.columns, self.row_count = self.schema.names, file.metadata.num_rows
        if sum(batch.num_rows for batch in self.iter_batches(validate=True)) != self.row_count:
            raise InputError(f"{name} is damaged: it does not have the {self.row_count:,} rows that its footer states.")
        if not self.row_count:
            raise InputError(f"{name} has no rows.")

    def iter_batches(self, *, validate: bool = False) -> Iterator[pa.RecordBatch]:
        with self._open_file() as file:
            # A batch that spans row groups cannot hold a nested dictionary column.
            for index in range(file.num_row_groups):
                row_group = file.metadata.row_group(index)
                batch_size = _TARGET_BATCH_BYTES * row_group.num_rows // max(1, row_group.total_byte_size)
                for batch in file.iter_batches(max(1, min(batch_size, _MAX_BATCH_ROWS)), [index], use_threads=False):
                    batch.validate(full=validate)
                    yield batch

    def iter_rows(self) -> Iterator[DatasetRow]:
        line_number = 0
        for batch in self.iter_batches():
            columns = _LazyColumns(batch)
            for row_index in range(batch.num_rows):
                line_number += 1
                yield DatasetRow(line_number, None, _Cells(columns, row_index))

    def format_location(self, row: DatasetRow) -> str:
        return f"{self.name}, row {row.line_number}"

    def get_original_text(self, row: DatasetRow, column_index: int) -> str:
        return row.cells[column_index]

    def get_json_values(self, row: DatasetRow) -> Sequence[object]:
        assert isinstance(row.cells, _Cells)
        return list(map(row.cells.get_json_value, range(len(self.columns))))

    def is_string_column(self, column_index: int) -> bool:
        data_type = self.schema.field(column_index).type
        value_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
        return value_type in (pa.string(), pa.large_string(), pa.string_view())

    @contextmanager
    def _open_file(self) -> Iterator[pq.ParquetFile]:
        """Pass pyarrow a file object, because it would interpret a path such as s3:/x as a URI."""
        with self._path.open("rb") as file:
            try:
                yield pq.ParquetFile(
                    file,
                    buffer_size=_READ_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # in nanoseconds, a date such as 9999-12-31 overflows silently
                )
            except Exception as error:  # pyarrow also propagates OSError, and any error from an extension type
                if "crypt" in str(error).lower():
                    raise InputError(f"{self.name} is encrypted. Save a decrypted copy.") from None
                cause = truncate_text(" ".join(str(error).split()), 200)
                raise InputError(
                    f"{self.name} is damaged, or is not a Parquet file. pyarrow reports: {cause}"
                ) from None


class _LazyColumns(dict[int, list[object]]):
    """The JSON values of a batch by column index. An unread column, such as an embedding, is never converted."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch

    def __missing__(self, column_index: int) -> list[object]:
        values = self[column_index] = list_json_values(self.batch.column(column_index))
        return values


class _Cells(Sequence[str]):
    __slots__ = ("_columns", "_row_index")

    def __init__(self, columns: _LazyColumns, row_index: int) -> None:
        self._columns, self._row_index = columns, row_index

    def __len__(self) -> int:
        return int(self._columns.batch.num_columns)

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, column_index: Any) -> Any:
        return convert_label_to_text(self.get_json_value(column_index))

    def get_json_value(self, column_index: int) -> object:
        return self._columns[column_index][self._row_index]
