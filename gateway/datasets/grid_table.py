"""The header and data rows of a CSV, TSV or xlsx file. The structure of every row is validated on opening."""

from collections.abc import Iterator, Sequence

from .csv_writer import unescape_cell
from .dataset import DatasetRow, InputError
from .grid import Grid
from .header_detection import find_header
from .table import Table


class GridTable(Table):
    def __init__(self, grids: Sequence[Grid], name: str, required_columns: Sequence[str]) -> None:
        """Raise InputError if no grid has `required_columns`, or if a row is malformed."""
        header = find_header(grids, name, required_columns)
        self.name, self.sheet = name, header.grid.sheet
        self._grid, self._header = header.grid, header.row
        self.row_count, column_count, self.hidden_row_count = self._validate_rows()
        self.columns = _resize_cells(self._header.cells, column_count)

    def iter_rows(self) -> Iterator[DatasetRow]:
        column_count = len(self.columns)
        for row in self._iter_data_rows():
            if len(row.cells) == column_count:
                yield row
            else:
                yield DatasetRow(row.line_number, None, _resize_cells(row.cells, column_count))

    def _iter_data_rows(self) -> Iterator[DatasetRow]:
        """Skip empty rows, and the repeated headers of concatenated files."""
        header = self._header
        for row in self._grid.iter_rows():
            is_after_header = row.line_number > header.line_number
            if is_after_header and "".join(row.cells).strip() and not _is_repeated_header(row.cells, header.cells):
                yield row

    def _validate_rows(self) -> tuple[int, int, int]:
        """Return the numbers of rows, columns and hidden rows. Raises InputError."""
        header_length = len(self._header.cells)
        column_count = _count_used_cells(self._header.cells)
        hidden_rows = self._grid.find_hidden_rows()
        row_count = hidden_row_count = long_row_count = 0
        long_row = None
        for row in self._iter_data_rows():
            row_count += 1
            hidden_row_count += row.line_number in hidden_rows
            if len(row.cells) > column_count:
                column_count = max(column_count, _count_used_cells(row.cells))
            if len(row.cells) > header_length and self.sheet is None:
                long_row_count += 1
                if not long_row or len(row.cells) > len(long_row.cells) or column_count > header_length:
                    long_row_count, long_row = 1, row
                if column_count > header_length:
                    break
        # Some programs end every row with a delimiter. Otherwise a row longer than the header has an unquoted one.
        if long_row and (long_row_count < max(row_count, 2) or column_count > header_length):
            raise InputError(
                f"{self.format_location(long_row)}: the row has {len(long_row.cells)} cells, and the header has"
                f" {header_length}. Quote any cell that contains the delimiter."
            )
        if not row_count:
            raise InputError(f"{self.name} has no rows under its header.")
        return row_count, column_count, hidden_row_count

    def get_original_text(self, row: DatasetRow, column_index: int) -> str:
        return unescape_cell(row.cells[column_index])

    def format_location(self, row: DatasetRow) -> str:
        return f"{self.name}, {'line' if self.sheet is None else 'row'} {row.line_number}"


def _resize_cells(cells: Sequence[str], length: int) -> list[str]:
    return [*cells, *[""] * length][:length]


def _is_repeated_header(cells: Sequence[str], header: Sequence[str]) -> bool:
    return len(cells) > 1 and cells[1:] == header[1:] and cells[0].removeprefix("\ufeff") == header[0]


def _count_used_cells(cells: Sequence[str]) -> int:
    """Return the length of `cells` without its trailing empty cells."""
    return next((index + 1 for index in reversed(range(len(cells))) if cells[index].strip()), 0)
