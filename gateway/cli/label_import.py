"""The command `probity journal label`."""

import json
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import click
import msgspec

from ...decision.errors import truncate_text
from ...decision.jsontext import BOM
from ..datasets.dataset import InputError
from ..datasets.label_file import MAX_ROW_BYTES, LabelColumns, LabelRow, iter_jsonl_labels, iter_table_labels
from ..jobs.label_import import LabelImport
from ..jobs.label_staging import LabelStaging
from ..stores.connection import StoreUnavailableError
from .input_file import copy_if_stream, format_file_name, open_table, parse_label_options
from .journal import JournalUnavailableError, open_journal
from .terminal import convert_errors, escape_control_characters

_JSON_EXTENSIONS = (".jsonl", ".ndjson", ".json")
_MAX_LISTED_ROW_COUNT = 20
"""For each problem, in the terminal."""


def import_labels(
    file: Path,
    id_column: str,
    index_column: str | None,
    labels: Sequence[str],
    key: str | None,
    encoding: str | None,
    sheet: str | None,
    config_path: Path | None,
    as_json: bool,
) -> None:
    columns = LabelColumns(id_column, index_column, parse_label_options(labels))
    name = format_file_name(file)
    with convert_errors(), open_journal(config_path) as database, ExitStack() as stack:
        rows = _open_rows(copy_if_stream(file, stack), name, columns, stack, sheet, encoding)
        try:
            staging = stack.enter_context(closing(LabelStaging()))
            job = LabelImport(database, staging, key)
            job.check_rows(rows, name)
            if job.blank_row_count == job.row_count:
                raise InputError(f"{name} has no labels. Name their column or field with --label QUESTION=COLUMN.")
            _store_labels(job)
            (_print_json_report if as_json else _print_report)(job, staging)
            sys.exit(bool(staging.count_skipped_rows()))
        except sqlite3.Error as error:
            raise InputError(f"The import's temporary file failed ({error}). Set TMPDIR to another disk.") from None


def _open_rows(
    path: Path, name: str, columns: LabelColumns, stack: ExitStack, sheet: str | None, encoding: str | None
) -> Iterator[LabelRow]:
    with path.open("rb") as file:
        starts_with_object = file.read(4096).removeprefix(BOM).lstrip().startswith(b"{")
    if starts_with_object or path.suffix.lower() in _JSON_EXTENSIONS:
        if sheet or encoding:
            raise click.UsageError(f"{name} is JSONL, which must be UTF-8. --sheet and --encoding are for tables.")
        return iter_jsonl_labels(path, name, columns)
    if not columns.labels:
        raise click.UsageError("A table needs --label QUESTION=COLUMN.")
    table = open_table(path, name, columns.list_names(), stack, MAX_ROW_BYTES, sheet, encoding)
    if table.hidden_row_count:
        click.echo(f"Hidden rows in the sheet: {table.hidden_row_count:,}. They are read like visible rows.", err=True)
    return iter_table_labels(table, columns)


def _store_labels(job: LabelImport) -> None:
    try:
        job.store_labels()
    except StoreUnavailableError as error:
        raise JournalUnavailableError(
            f"The journal cannot be written ({error}). Labels stored before that: {job.effect_counts.total():,}."
            " It is safe to run the command again."
        ) from None


def _print_report(job: LabelImport, staging: LabelStaging) -> None:
    skipped_counts, effects = staging.count_skipped_rows(), job.effect_counts
    for problem, row_count in skipped_counts.items():
        click.echo(f"Rows skipped as {problem}: {row_count:,}")
        for row in islice(staging.iter_skipped_rows(problem), _MAX_LISTED_ROW_COUNT):
            text = f"  Line {row.line_number}, id {truncate_text(row.request_id, 256) or '(blank)'}: {row.message}"
            click.echo(escape_control_characters(text))
        if row_count > _MAX_LISTED_ROW_COUNT:
            click.echo(f"  And {row_count - _MAX_LISTED_ROW_COUNT:,} more. --json lists them all.")
    click.echo(f"Rows: {job.row_count:,} read, {job.blank_row_count:,} with no label.")
    click.echo(
        f"Labels: {effects['added']:,} added, {effects['replaced']:,} replaced, {effects['unchanged']:,} unchanged."
    )


def _print_json_report(job: LabelImport, staging: LabelStaging) -> None:
    """Stream the skipped rows, one to a line, since they can be as many as the file's."""
    counts = {
        "row_count": job.row_count,
        "blank_row_count": job.blank_row_count,
        **{f"{effect}_count": job.effect_counts[effect] for effect in ("added", "replaced", "unchanged")},
    }
    sys.stdout.write(f'{json.dumps(counts).removesuffix("}")}, "skipped": [')
    for index, row in enumerate(staging.iter_skipped_rows()):
        sys.stdout.write(f"{',' if index else ''}\n  {json.dumps(msgspec.to_builtins(row))}")
    sys.stdout.write("\n]}\n")
