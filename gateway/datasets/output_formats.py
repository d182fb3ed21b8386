"""The output formats of `probity run`: encoding rows, and reading them back to resume a run.

Users store these outputs, so the JSON keys and the column names must not change.
"""

import csv
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Protocol

from ...decision.description import describe_questions
from ...decision.errors import DecisionError, ProbityError
from ...decision.jsontext import BOM, dump_json, parse_json
from ...decision.request import Request
from ...decision.verifier import Verified
from ...dialects.registry import DIALECTS
from ..core.interface import Decision
from ..pipeline.rendering import render_decision
from ..routing.table import Alias
from .columns import METADATA_COLUMNS, ColumnOptions, QuestionColumns, build_question_columns, collect_answer_columns
from .csv_writer import CsvRowEncoder
from .dataset import Dataset, DatasetRow, InputError

JSONL_ROW_PREFIX = b'{"line":'


class OutputRow(NamedTuple):
    line_number: int
    """The line number of the input row."""
    text: bytes


class RowError(NamedTuple):
    code: str
    message: str


class OutputMismatchError(ProbityError):
    """The output file contains data other than rows for this dataset."""


class OutputFormat(Protocol):
    header: bytes

    def encode_decision(self, row: DatasetRow, alias: Alias, request: Request, decision: Decision) -> bytes: ...

    def encode_error(self, row: DatasetRow, error: DecisionError) -> bytes: ...

    def parse_error(self, text: bytes) -> RowError | None:
        """Return the error in the encoded row `text`, or None if it succeeded. Raises OutputMismatchError."""

    def read_rows(self, file: BinaryIO) -> Iterator[OutputRow]:
        """Read `file` from the end of its header, and ignore a truncated last row. Raises OutputMismatchError."""


class JsonLinesFormat:
    header = b""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def encode_decision(self, row: DatasetRow, alias: Alias, request: Request, decision: Decision) -> bytes:
        reply = render_decision(DIALECTS[request.dialect], alias, request, decision)
        return self._encode_row(row, b"response", reply) if isinstance(reply, bytes) else self.encode_error(row, reply)

    def encode_error(self, row: DatasetRow, error: DecisionError) -> bytes:
        return self._encode_row(row, b"error", dump_json(error.as_json()))

    def _encode_row(self, row: DatasetRow, key: bytes, value_json: bytes) -> bytes:
        suffix = b"," + dump_json(fields)[1:] if (fields := self._dataset.get_output_fields(row)) else b"}"
        # An unescaped line break in JSON is always insignificant white space.
        single_line_json = value_json.translate(None, b"\r\n")
        return b'%b%d,"%b":%b%b\n' % (JSONL_ROW_PREFIX, row.line_number, key, single_line_json, suffix)

    def parse_error(self, text: bytes) -> RowError | None:
        if not text.startswith(b'"error"', text.find(b",") + 1):
            return None
        try:
            error = parse_json(text)["error"]
            return RowError(error["code"], error["message"])
        except (ValueError, KeyError, TypeError):
            raise OutputMismatchError from None

    def read_rows(self, file: BinaryIO) -> Iterator[OutputRow]:
        return read_jsonl_rows(file)


def read_jsonl_rows(file: BinaryIO) -> Iterator[OutputRow]:
    previous_line_number = 0
    for text in file:
        if not text.endswith(b"\n") and JSONL_ROW_PREFIX.startswith(text[: len(JSONL_ROW_PREFIX)]):
            return
        if (line_number := parse_line_number(text)) <= previous_line_number:
            raise OutputMismatchError
        previous_line_number = line_number
        yield OutputRow(line_number, text)


def parse_line_number(text: bytes) -> int:
    """Return the `line` field of the JSONL output row `text`, or 0 if `text` is not such a row."""
    digits = text[len(JSONL_ROW_PREFIX) : 32].partition(b",")[0].strip()
    return int(digits) if text.startswith(JSONL_ROW_PREFIX) and digits.isdigit() else 0


class TableFormat(ABC):
    """An output with the input's columns, followed by `added_columns`."""

    def __init__(self, dataset: Dataset, options: ColumnOptions) -> None:
        """Raise InputError if an input column has an added column's name, or SizeLimitError for too many columns."""
        self._dataset, self._options = dataset, options
        question_sets = map(describe_questions, dataset.iter_representative_requests())
        self._answer_columns = collect_answer_columns(question_sets, options, "Write JSONL.")
        self.added_columns = self._answer_columns | METADATA_COLUMNS
        for name in filter(self.added_columns.__contains__, dataset.columns):
            raise InputError(f"{dataset.name} has a column {name}, which the output adds too. Rename or remove it.")

    def encode_decision(self, row: DatasetRow, alias: Alias, request: Request, decision: Decision) -> bytes:
        cost = decision.cost and round(decision.cost, 12)
        if not isinstance(result := decision.outcome, Verified):
            return self.encode_error(row, result, cost)
        cells: dict[str, object] = {}
        question_columns = request.derived_cache.get_or_compute(
            _build_request_columns, request, self._options, variant=self._options
        )
        for columns, answer in zip(question_columns, result.answers, strict=True):
            columns.fill_cells(cells, answer)
        models = ",".join(dict.fromkeys(result.answered_by)) or result.model
        return self._encode_row(row, *map(cells.get, self._answer_columns), models, cost, None)

    def encode_error(self, row: DatasetRow, error: DecisionError, cost: float | None = None) -> bytes:
        empty_answers = [None] * len(self._answer_columns)
        return self._encode_row(row, *empty_answers, None, cost, f"{error.code}: {error.message}")

    @abstractmethod
    def _encode_row(self, row: DatasetRow, *added_cells: object) -> bytes: ...


class CsvFormat(TableFormat):
    """A row has no line number. It starts with the input row's cells, which identify it when a run resumes."""

    def __init__(self, dataset: Dataset, options: ColumnOptions, *, has_bom: bool) -> None:
        super().__init__(dataset, options)
        self._encoder = CsvRowEncoder()
        self.header = BOM * has_bom + self._encoder.encode_row([*dataset.columns, *self.added_columns])

    def _encode_row(self, row: DatasetRow, *added_cells: object) -> bytes:
        return self._encoder.encode_row([*self._dataset.get_output_cells(row), *added_cells])

    def parse_error(self, text: bytes) -> RowError | None:
        if text.endswith(b",\r\n"):
            return None
        try:
            code, _, message = next(csv.reader([text.decode(errors="replace")]))[-1].partition(": ")
        except csv.Error:
            raise OutputMismatchError from None
        return RowError(code, message)

    def read_rows(self, file: BinaryIO) -> Iterator[OutputRow]:
        for row in self._dataset.iter_rows():
            expected_prefix = self._encode_row(row, None).removesuffix(b"\r\n")
            if not expected_prefix.startswith(prefix := file.read(len(expected_prefix))):
                raise OutputMismatchError
            # An odd number of quotes means that a quoted cell continues on the next line.
            remainder = file.readline()
            while remainder.count(b'"') % 2 and (next_line := file.readline()):
                remainder += next_line
            if not remainder.endswith(b"\n") or remainder.count(b'"') % 2:
                return
            if not remainder.endswith(b"\r\n"):
                raise OutputMismatchError
            yield OutputRow(row.line_number, prefix + remainder)
        if file.read(1):
            raise OutputMismatchError


def _build_request_columns(request: Request, options: ColumnOptions) -> list[QuestionColumns]:
    return build_question_columns(describe_questions(request), options)
