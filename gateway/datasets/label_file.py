"""Reads request ids and their labels from a table or a JSONL file. Every function raises InputError."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import jiter

from ...decision.errors import truncate_text
from ...decision.labels import convert_label_to_text
from ...decision.names import find_name_indexes, format_names
from .dataset import DatasetRow, InputError
from .header_detection import normalize_column_name
from .json_lines import iter_json_lines, strip_line
from .table import Table

MAX_ROW_BYTES = 2**26

_BATCH_INDEX = re.compile(r"(\d{1,9})(?:[.,]0+)?", re.ASCII)


class LabelColumns(NamedTuple):
    """The names of a table's columns, or of a JSON object's fields."""

    request_id: str
    batch_index: str | None
    labels: Mapping[str, str]
    """By question name. If it is empty, a JSONL line's `labels` object is read whole."""

    def list_names(self) -> list[str]:
        return [self.request_id, *filter(None, [self.batch_index]), *self.labels.values()]


class LabelRow(NamedTuple):
    line_number: int
    request_id: str
    is_id_quoted: bool
    """Whether the id is a JSON or Parquet string, which no program has converted to a number."""
    batch_index: int | None
    labels: Mapping[str, str]
    """The labels that are not blank, by question name."""


def iter_table_labels(table: Table, columns: LabelColumns) -> Iterator[LabelRow]:
    indexes = {name: table.find_column_index(name) for name in columns.list_names()}
    is_id_quoted = table.is_string_column(indexes[columns.request_id])
    for row in table.iter_rows():
        cells = {name: table.get_original_text(row, index) for name, index in indexes.items()}
        labels = {question: cells[column] for question, column in columns.labels.items()}
        yield _build_row(row, table.format_location(row), columns, cells, labels, is_id_quoted=is_id_quoted)


def iter_jsonl_labels(path: Path, name: str, columns: LabelColumns) -> Iterator[LabelRow]:
    """Read labels from each line's `labels` object if it has one, and otherwise from the line's own fields."""
    missing_names, first_names = dict.fromkeys(columns.list_names()), None

    def find_field(fields: Mapping[str, object], field_name: str) -> object:
        if field_name in fields:
            matches: tuple[str, ...] = (field_name,)
        elif len(matches := _match_field_name(tuple(fields), field_name)) > 1:
            raise InputError(f"{location}: {len(matches)} fields are named {truncate_text(field_name)!r}.")
        if not matches:
            return None
        missing_names.pop(field_name, None)
        return fields[matches[0]]

    for row in iter_json_lines(path, MAX_ROW_BYTES):
        location = f"{name}, line {row.line_number}"
        fields = _parse_object(row, location)
        nested_labels = value if isinstance(value := fields.get("labels"), dict) else None
        first_names = first_names or [*fields]
        if columns.labels:
            source = fields if nested_labels is None else nested_labels
            labels = {question: find_field(source, field_name) for question, field_name in columns.labels.items()}
        elif nested_labels is None and value is not None:
            raise InputError(f"{location}: labels must be an object that maps question names to correct answers.")
        else:
            labels = nested_labels or {}
        cells = {key: find_field(fields, key) for key in (columns.request_id, columns.batch_index) if key}
        yield _build_row(row, location, columns, cells, labels, is_id_quoted=isinstance(cells[columns.request_id], str))
    if first_names is None:
        raise InputError(f"{name} is empty.")
    if missing_names:
        raise InputError(
            f"{name} has no field {truncate_text(next(iter(missing_names)))!r}. Its first line has:"
            f" {format_names(first_names)}. If a line has a `labels` object, labels are read only from there."
        )


@lru_cache(maxsize=64)
def _match_field_name(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(names[index] for index in find_name_indexes(names, name, normalize_column_name))


def _parse_object(row: DatasetRow, location: str) -> dict[str, object]:
    if row.text is None:
        raise InputError(f"{location}: the line is over {MAX_ROW_BYTES // 2**20} MiB.")
    if b"\0" in row.text[:8]:
        raise InputError(f"{location}: the text is not UTF-8, and may be UTF-16. Save the file as UTF-8.")
    hint = "Each line must be one whole JSON object, in UTF-8. `jq -c` writes that form."
    try:
        # Lossless floats keep every digit of an id.
        value = jiter.from_json(strip_line(row.text), catch_duplicate_keys=True, float_mode="lossless-float")
    except ValueError as error:
        raise InputError(f"{location}: {truncate_text(str(error).rpartition(' at line ')[0], 120)}. {hint}") from None
    if not isinstance(value, dict):
        raise InputError(f"{location}: this is not a JSON object. {hint}")
    return value


def _build_row(
    row: DatasetRow,
    location: str,
    columns: LabelColumns,
    cells: Mapping[str, object],
    labels: Mapping[str, object],
    *,
    is_id_quoted: bool,
) -> LabelRow:
    label_texts = {
        question: text for question, label in labels.items() if (text := convert_label_to_text(label)).strip()
    }
    batch_index = None
    if label_texts and columns.batch_index and (text := convert_label_to_text(cells[columns.batch_index]).strip()):
        if not (match := _BATCH_INDEX.fullmatch(text)):
            raise InputError(f"{location}: {truncate_text(text)!r} is not a batch index. Use an integer from 0.")
        batch_index = int(match[1])
    request_id = convert_label_to_text(cells[columns.request_id]).strip()
    return LabelRow(row.line_number, request_id, is_id_quoted, batch_index, label_texts)
