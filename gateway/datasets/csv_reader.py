"""Reads a CSV or TSV file as one `Grid` for each candidate delimiter."""

import codecs
import csv
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .dataset import DatasetRow, InputError
from .grid import Grid

_ENCODING_SAMPLE_BYTES = 2**22
_DELIMITERS = ",;\t|"
_UNUSED_DELIMITER = "\x1f"


def open_text_grids(path: Path, name: str, encoding: str, max_cell_length: int) -> list[Grid]:
    """Return the candidate grids, of which the first reads the file as a single column. Raises InputError."""
    csv.field_size_limit(max_cell_length)
    is_utf8 = codecs.lookup(encoding).name.startswith("utf-8")
    # Most other encodings decode any bytes without an error, so a wrong `encoding` must be detected here.
    if not is_utf8 and _is_non_ascii_utf8(path):
        raise InputError(f"{name} is UTF-8, and not {encoding}. Omit --encoding.")
    iter_rows = partial(_iter_rows, path, name, "utf-8-sig" if is_utf8 else encoding)
    return [
        Grid(partial(iter_rows, _UNUSED_DELIMITER, skip_initial_space=False)),
        *(
            Grid(partial(iter_rows, delimiter, skip_initial_space=skip_initial_space))
            for skip_initial_space in (False, True)
            for delimiter in _DELIMITERS
        ),
    ]


def _is_non_ascii_utf8(path: Path) -> bool:
    with path.open("rb") as file:
        sample = file.read(_ENCODING_SAMPLE_BYTES)
    return not sample.isascii() and "\ufffd" not in codecs.getincrementaldecoder("utf-8")("replace").decode(sample)


def _iter_rows(
    path: Path, name: str, encoding: str, delimiter: str, *, skip_initial_space: bool
) -> Iterator[DatasetRow]:
    line_number = 1
    with path.open(encoding=encoding, newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=skip_initial_space, strict=True)
        try:
            for cells in reader:
                if delimiter == "\t" and reader.line_num > line_number and _has_merged_rows(cells):
                    raise csv.Error
                yield DatasetRow(line_number, None, cells)
                line_number = reader.line_num + 1
        except UnicodeError as error:
            line_offset = error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
            raise InputError(
                f"{name}, line {reader.line_num + line_offset + 1}: the text is not {encoding.removesuffix('-sig')}."
                " Save it as CSV UTF-8, or pass --encoding. Excel's plain CSV is often cp1252, and its Unicode Text"
                " is utf-16."
            ) from None
        except csv.Error as error:
            is_too_long = "field limit" in str(error)
            cause = "a cell is over limits.max_body_bytes" if is_too_long else "a quote inside a cell is not doubled"
            raise InputError(f"{name}, line {line_number}: {cause}, or a quote is not closed.") from None


def _has_merged_rows(cells: list[str]) -> bool:
    """Detect a cell that contains complete rows, which two literal quotes produce in a TSV file without quoting."""
    return any(0 < cell.count("\t") == cell.count("\n") * (len(cells) - 1) for cell in cells)
