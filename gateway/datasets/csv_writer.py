"""Writes CSV for spreadsheets. Text that a spreadsheet would evaluate as a formula is prefixed with `'`."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO, cast

import msgspec

CSV_ENCODING = "utf-8-sig"
"""Excel detects UTF-8 only by the BOM."""

_SIGNED_NUMBER = re.compile(r"[+-]\d+([.,]\d+)*([eE][+-]?\d+)?%?|-")


def write_csv(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    csv.writer(file).writerows(map(_escape_cell, row) for row in rows)


class CsvRowEncoder:
    """Encodes single rows as UTF-8, in the format of `write_csv`."""

    def __init__(self) -> None:
        self._writer = csv.writer(self)

    def write(self, text: str) -> bytes:
        """Implement the file interface of `csv.writer`, whose `writerow` returns this method's result."""
        return text.encode(errors="replace")

    def encode_row(self, cells: Iterable[object]) -> bytes:
        return cast(bytes, self._writer.writerow(map(_escape_cell, cells)))


def _escape_cell(value: object) -> object:
    if value is None or type(value) in (int, float):
        return value
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return f"'{text}" if _is_formula(text) else text


def unescape_cell(text: str) -> str:
    """Remove the prefix that `write_csv` adds."""
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text


def _is_formula(text: str) -> bool:
    has_prefix = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return has_prefix and not _SIGNED_NUMBER.fullmatch(text)
