"""Reads an xlsx workbook as one `Grid` for each sheet. openpyxl is imported lazily, because the import is slow."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...decision.names import format_names, normalize_text
from .dataset import DatasetRow, InputError
from .grid import FormattedValue, Grid, MissingValue
from .hidden_rows import find_hidden_rows
from .number_formats import format_general, format_number, format_text

MAX_XLSX_BYTES = 2**30

_ACCOUNTING_FORMAT_ID = 44
_ZERO_PADDING_FORMAT = re.compile(r"0[0 -]*0")


def open_sheet_grids(path: Path, name: str, sheet: str | None, stack: ExitStack, *, apply_formats: bool) -> list[Grid]:
    """Return a grid for the sheet named `sheet`, or if that is None, for each visible sheet. Raises InputError.

    If `apply_formats` is false, zero padding is the only number format that is applied.
    """
    import openpyxl

    @cache
    def load_workbook(*, data_only: bool) -> Any:
        return openpyxl.load_workbook(stack.enter_context(path.open("rb")), read_only=True, data_only=data_only)

    warnings.filterwarnings("ignore", module="openpyxl")  # it warns about features that saving would lose
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_XLSX_BYTES:
                raise InputError(f"{name} decompresses to over {MAX_XLSX_BYTES // 2**30} GiB. Save it as CSV.")
        workbook = load_workbook(data_only=True)
    except InputError:
        raise
    except Exception:  # openpyxl propagates any exception from its parsers
        raise _build_invalid_workbook_error(name) from None
    titles = [
        worksheet.title
        for worksheet in workbook.worksheets
        if (normalize_text(worksheet.title) == normalize_text(sheet) if sheet else worksheet.sheet_state == "visible")
    ]
    if not titles:
        raise InputError(
            f"{name} has no sheet {sheet or 'that is visible'}. Its sheets are: {format_names(workbook.sheetnames)}."
        )
    return [
        Grid(
            partial(_iter_rows, load_workbook, title, name, apply_formats),
            title,
            partial(_read_hidden_rows, path, title, name),
        )
        for title in titles
    ]


def _iter_rows(load_workbook: Callable[..., Any], title: str, name: str, apply_formats: bool) -> Iterator[DatasetRow]:
    from openpyxl.cell.read_only import EMPTY_CELL
    from openpyxl.styles.numbers import BUILTIN_FORMATS
    from openpyxl.utils.escape import unescape

    def iter_numbered_rows(*, data_only: bool) -> Iterator[tuple[int, Any]]:
        sheet = load_workbook(data_only=data_only)[title]
        sheet.reset_dimensions()  # some programs write dimensions that exclude rows
        yield from enumerate(sheet.iter_rows(), 1)

    def apply_format(cell: Any, text: str) -> str:
        if not text or cell.data_type not in ("n", "s") or (format_code := cell.number_format) in (None, "General"):
            return text
        if format_code == BUILTIN_FORMATS[_ACCOUNTING_FORMAT_ID]:
            format_code = format_code.replace(")_(", ");_(")  # openpyxl's copy lacks its section separators
        formatted = FormattedValue(
            format_text(text, format_code) if cell.data_type == "s" else format_number(cell.value, format_code)
        )
        formatted.unformatted = text
        return text if formatted == text else formatted

    # Only a second pass over the formulas distinguishes a formula with no saved value from an empty cell. It is lazy,
    # because most workbooks do not need it.
    formula_rows = iter_numbered_rows(data_only=False)
    try:
        for row_number, cells in iter_numbered_rows(data_only=True):
            texts = [
                unescape(cell.value) if cell.data_type == "s" and cell.value else _format_value(cell) for cell in cells
            ]
            if apply_formats:
                texts = list(map(apply_format, cells, texts))
            empty_indexes = [index for index, cell in enumerate(cells) if cell.value is None and cell.data_type == "n"]
            if any(cells[index] is not EMPTY_CELL for index in empty_indexes):
                formula_cells = next(row for number, row in formula_rows if number == row_number)
                for index in empty_indexes:
                    formula_cell = formula_cells[index]
                    texts[index] = MissingValue(formula_cell.value) if formula_cell.data_type == "f" else ""
            yield DatasetRow(row_number, None, texts)
    except Exception:
        raise _build_invalid_workbook_error(name) from None


def _read_hidden_rows(path: Path, title: str, name: str) -> set[int]:
    try:
        return find_hidden_rows(path, title)
    except Exception:
        raise _build_invalid_workbook_error(name) from None


def _build_invalid_workbook_error(name: str) -> InputError:
    return InputError(f"{name} is corrupt, has a password, or is not an xlsx workbook. Save it as xlsx or CSV.")


def _format_value(cell: Any) -> str:
    """Convert a cell's value to text, with no number format other than zero padding."""
    value = cell.value
    if cell.data_type == "e":
        return MissingValue(value)
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if not isinstance(value, int | float):
        return str(value)
    # An id such as 00123 is often stored as the number 123 with the format 00000.
    mask = (cell.number_format or "").replace("\\", "")
    if _ZERO_PADDING_FORMAT.fullmatch(mask) and value == int(value) and 0 <= value < 10 ** mask.count("0"):
        return format_number(value, mask)
    return format_general(value)
