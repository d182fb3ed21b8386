"""The interface of a file with named columns: CSV, TSV, xlsx or Parquet."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from ...decision.errors import truncate_text
from ...decision.names import find_name_indexes, format_names
from .dataset import DatasetRow, InputError
from .header_detection import normalize_column_name


class Table(ABC):
    name: str
    columns: Sequence[str]
    row_count: int
    sheet: str | None = None
    hidden_row_count = 0

    @abstractmethod
    def iter_rows(self) -> Iterator[DatasetRow]:
        """Yield the rows from the first, with a text cell for each of `columns`. Raises InputError."""

    @abstractmethod
    def format_location(self, row: DatasetRow) -> str: ...

    @abstractmethod
    def get_original_text(self, row: DatasetRow, column_index: int) -> str:
        """Return a cell without the escaping that Probity adds when it writes this format."""

    def get_json_values(self, row: DatasetRow) -> Sequence[object]:
        """Return the cells of `row` with their types, if the format has any."""
        return row.cells

    def is_string_column(self, column_index: int) -> bool:
        """Return whether the file declares the column as text, so that no program has read it as numbers."""
        return False

    def find_column_index(self, column: str) -> int:
        """Raise InputError unless `column` matches exactly one of `columns`."""
        indexes = find_name_indexes(self.columns, column, normalize_column_name)
        if not indexes:
            raise InputError(
                f"{self.name} has no column {truncate_text(column)!r}. Its columns are: {format_names(self.columns)}."
            )
        if len(indexes) > 1:
            raise InputError(
                f"{self.name} has {len(indexes)} columns named {truncate_text(column)!r}. Rename all but one."
            )
        return indexes[0]
