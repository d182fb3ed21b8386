"""The rows of a table file as text cells, before a header is chosen. `GridTable` selects one `Grid` for a file."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from .dataset import DatasetRow


class MissingValue(str):
    """The text of a workbook cell that holds an error, or a formula with no saved value."""


class FormattedValue(str):
    """The text of a workbook cell after its number format changed it."""

    unformatted: str


class BinaryValue(str):
    """The Base64 encoding of a Parquet value that is not UTF-8 text."""


class Grid(NamedTuple):
    """One interpretation of a file: a text file with a particular delimiter, or one sheet of a workbook."""

    iter_rows: Callable[[], Iterator[DatasetRow]]
    """Reads from the start of the file on every call. Raises InputError."""
    sheet: str | None = None
    find_hidden_rows: Callable[[], Collection[int]] = tuple
