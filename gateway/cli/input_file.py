"""Opens the input file of a command, according to its options."""

import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from ..datasets.csv_reader import open_text_grids
from ..datasets.dataset import Dataset
from ..datasets.grid_table import GridTable
from ..datasets.parquet import PARQUET_EXTENSION, is_parquet_file, require_pyarrow
from ..datasets.questions import QuestionFile
from ..datasets.requests import JsonLinesDataset
from ..datasets.table import Table
from ..datasets.table_dataset import TableDataset
from ..datasets.xlsx_reader import open_sheet_grids

_STANDARD_INPUT = Path("-")
_TABLE_EXTENSIONS = (".csv", ".tsv", ".xlsx", PARQUET_EXTENSION)
_WORKBOOK_EXTENSIONS = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True, kw_only=True)
class InputFile:
    """The field names are those of the click parameters."""

    file: Path
    dialect: str | None
    questions: Path | None
    text: Sequence[str]
    encoding: str | None
    sheet: str | None
    labels: Sequence[str] = ()

    @property
    def is_stream(self) -> bool:
        return _is_stream(self.file)

    @property
    def is_table(self) -> bool:
        if self.questions or self.text or self.sheet or self.encoding:
            return True
        if self.is_stream:
            return False
        if is_parquet_file(self.file):
            return True
        if self.file.suffix.lower() not in _TABLE_EXTENSIONS:
            return False
        with self.file.open("rb") as file:
            return b"{" not in file.read(4)  # JSONL may have a table's extension

    def open(
        self, stack: ExitStack, max_row_bytes: int, *, single_pass: bool = False, apply_formats: bool = True
    ) -> Dataset:
        """Copy a stream to a temporary file, unless it is JSONL and `single_pass` is true. Raises InputError."""
        path, name = self.file, format_file_name(self.file)
        label_columns = parse_label_options(self.labels)
        if self.is_table and not (self.questions and self.text):
            raise click.UsageError("A table needs --questions FILE, and --text COLUMN for the column to send.")
        if self.is_stream and single_pass and not self.is_table:
            return JsonLinesDataset(0 if path == _STANDARD_INPUT else path, name, self.dialect, max_row_bytes)
        path = copy_if_stream(path, stack)
        if not self.questions:
            return JsonLinesDataset(path, name, self.dialect, max_row_bytes, label_columns)
        questions = QuestionFile(self.questions, self.dialect)
        columns = [*self.text, *label_columns.values()]
        table = open_table(
            path, name, columns, stack, max_row_bytes, self.sheet, self.encoding, apply_formats=apply_formats
        )
        return TableDataset(table, questions, list(dict.fromkeys(self.text)), label_columns, max_row_bytes)


def format_file_name(path: Path) -> str:
    return "standard input" if path == _STANDARD_INPUT else str(path)


def copy_if_stream(path: Path, stack: ExitStack) -> Path:
    """Return a path that can be read repeatedly until `stack` closes."""
    if not _is_stream(path):
        return path
    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="probity-", ignore_cleanup_errors=True))
    with click.open_file(str(path), "rb") as stream, (copy_path := Path(directory, "input")).open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy_path


def open_table(
    path: Path,
    name: str,
    required_columns: Sequence[str],
    stack: ExitStack,
    max_row_bytes: int,
    sheet: str | None,
    encoding: str | None,
    *,
    apply_formats: bool = True,
) -> Table:
    """Open `path` as Parquet, a workbook or delimited text. Raises InputError."""
    if path.suffix.lower() == PARQUET_EXTENSION or is_parquet_file(path):
        if sheet or encoding:
            raise click.UsageError(f"{name} is Parquet, so --sheet and --encoding do not apply.")
        require_pyarrow(name)
        from ..datasets.parquet.reader import ParquetTable

        return ParquetTable(path, name)
    if zipfile.is_zipfile(path) or path.suffix.lower() in _WORKBOOK_EXTENSIONS:
        return GridTable(
            open_sheet_grids(path, name, sheet, stack, apply_formats=apply_formats), name, required_columns
        )
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise click.BadParameter(f"Unknown encoding {encoding!r}.", param_hint="--encoding") from None
    return GridTable(open_text_grids(path, name, encoding or "utf-8", max_row_bytes), name, required_columns)


def parse_label_options(options: Sequence[str]) -> dict[str, str]:
    """Return the column of each question, from the values of `--label QUESTION=COLUMN`."""
    pairs = [option.partition("=") for option in options]
    columns = {question.strip(): (column or question).strip() for question, _, column in pairs}
    if len(columns) < len(pairs):
        raise click.BadParameter("Each question may have only one label column.", param_hint="--label")
    return columns


def _is_stream(path: Path) -> bool:
    return path == _STANDARD_INPUT or not path.is_file()


def report_hidden_rows(source: Dataset) -> None:
    if source.hidden_row_count:
        message = f"Hidden rows in the sheet: {source.hidden_row_count:,}. They are sent and billed like visible rows."
        click.echo(message, err=True)


def require_writable_directory(path: Path, option: str) -> None:
    """Raise UsageError unless the directory of `path` is writable. Call this before any billed call."""
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError:
        raise click.UsageError(f"{option} must name a file in a directory that exists and is writable.") from None
