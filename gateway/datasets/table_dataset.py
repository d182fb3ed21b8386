"""A `Table` as a `Dataset`. Each row becomes a request with the questions of a file."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...decision.errors import DecisionError
from ...decision.labels import convert_label_to_text
from ...decision.names import format_names
from ...decision.request import Request
from .columns import deduplicate_names
from .dataset import DatasetRow, JobOptions, OutputFields
from .grid import BinaryValue, FormattedValue, MissingValue
from .header_detection import normalize_column_name
from .labels import find_question_index, parse_label
from .questions import QuestionFile
from .requests import read_request
from .table import Table


class TableDataset:
    def __init__(
        self,
        table: Table,
        questions: QuestionFile,
        text_columns: Sequence[str],
        label_columns: Mapping[str, str],
        max_row_bytes: int,
    ) -> None:
        """`label_columns` maps question names to column names. Raises InputError."""
        self.name, self.table = table.name, table
        self._questions = questions
        self._max_row_bytes = max_row_bytes
        self._text_indexes = {column: table.find_column_index(column) for column in text_columns}
        self._label_indexes = {
            find_question_index(questions.template_request, question, "--label"): table.find_column_index(column)
            for question, column in label_columns.items()
        }
        self.columns, self.hidden_row_count = table.columns, table.hidden_row_count
        self._unique_columns = deduplicate_names(table.columns)
        self.job_options = JobOptions(
            dialect=questions.dialect.name,
            questions=hashlib.sha256(questions.questions_json).hexdigest(),
            text=list(text_columns),
            sheet=table.sheet,
        )

    def iter_rows(self) -> Iterator[DatasetRow]:
        return self.table.iter_rows()

    def count_rows(self) -> int:
        return self.table.row_count

    def build_request(self, row: DatasetRow) -> Request:
        content = {}
        for column, index in self._text_indexes.items():
            if type(cell := row.cells[index]) is MissingValue:
                raise DecisionError(
                    "invalid_request",
                    f"The cell in column {column} is an error, or a formula with no saved value."
                    " Open the workbook, correct the cell, and save it.",
                )
            if type(cell) is BinaryValue:
                raise DecisionError("invalid_request", f"The value in column {column} is binary, and not UTF-8 text.")
            content[column] = _normalize_cell(cell)
        if not any(content.values()):
            raise DecisionError("invalid_request", f"There is no text under {format_names(content)}.")
        body = self._questions.build_body(content if len(content) > 1 else next(iter(content.values())))
        if len(body) > self._max_row_bytes:
            raise DecisionError("request_too_large", "The row is over limits.max_body_bytes.")
        return read_request(body, self._questions.dialect.name)

    def iter_representative_requests(self) -> Iterator[Request]:
        yield self._questions.template_request

    def parse_labels(self, row: DatasetRow, request: Request) -> list[int | None]:
        answer_indexes: list[int | None] = [None] * len(request.questions)
        for question_index, column_index in self._label_indexes.items():
            answer_indexes[question_index] = parse_label(
                self._questions.template_request,
                question_index,
                row.cells[column_index],
                self.table.format_location(row),
            )
        return answer_indexes

    def get_output_cells(self, row: DatasetRow) -> Sequence[object]:
        return row.cells

    def get_output_fields(self, row: DatasetRow) -> OutputFields:
        return OutputFields(columns=dict(zip(self._unique_columns, self.table.get_json_values(row), strict=True)))

    def matches_output_fields(self, row: DatasetRow, fields: Mapping[str, Any]) -> bool:
        saved_cells = {normalize_column_name(name): cell for name, cell in fields.get("columns", {}).items()}
        return all(
            _matches_saved_cell(convert_label_to_text(saved_cells.get(normalize_column_name(name))), row.cells[index])
            for name, index in self._text_indexes.items()
        )


def _matches_saved_cell(saved_text: str, cell: str) -> bool:
    """Accept the unformatted value too, because an output of release 0.2.0 has no number formats applied."""
    cell_representations = (cell, cell.unformatted) if isinstance(cell, FormattedValue) else (cell,)
    return _normalize_cell(saved_text) in map(_normalize_cell, cell_representations)


def _normalize_cell(text: str) -> str:
    """Strip white space and normalize line endings, which depend on the program that saved the file."""
    return text.strip().replace("\r\n", "\n").replace("\r", "\n")
