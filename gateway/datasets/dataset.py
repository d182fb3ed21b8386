"""The interface of the input of `run`, `compare` and `calibrate`: a table, or a JSONL file of requests."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypedDict

from msgspec import Struct

from ...decision.errors import ProbityError
from ...decision.request import Request


class InputError(ProbityError):
    """An input file is invalid. Raised before any billed call."""


class DatasetRow(Struct, frozen=True, gc=False):
    line_number: int
    """1-based, as an editor or a spreadsheet displays it."""
    text: bytes | None = None
    """The JSONL line. None in a table, and for a line over `limits.max_body_bytes`."""
    cells: Sequence[str] = ()


class JobOptions(TypedDict, total=False):
    """The options that determine a run's requests. A run resumes only if they are equal.

    The keys are stored in the resume file, so they must not be renamed.
    """

    model: str | None
    dialect: str | None
    questions: str
    """The SHA-256 digest of the questions' JSON."""
    text: list[str]
    """The names of the `--text` columns."""
    sheet: str | None
    number_formats: bool
    probabilities: bool
    scaled_scores: bool
    parquet: bool
    """Distinguishes a Parquet output from the JSONL that release 0.2.0 wrote under any extension."""


class OutputFields(TypedDict, total=False):
    """The input values that a JSONL output row repeats. The keys are stored, so they must not be renamed."""

    id: object
    labels: object
    columns: dict[str, object]


class Dataset(Protocol):
    name: str
    columns: Sequence[str]
    """The input columns that a CSV or Parquet output repeats."""
    job_options: JobOptions
    hidden_row_count: int
    """The number of hidden workbook rows. They are read like visible rows."""

    def iter_rows(self) -> Iterator[DatasetRow]: ...

    def count_rows(self) -> int: ...

    def build_request(self, row: DatasetRow) -> Request:
        """Raise DecisionError if `row` is not a valid request."""

    def iter_representative_requests(self) -> Iterator[Request]:
        """Yield requests that together contain every question in the dataset."""

    def parse_labels(self, row: DatasetRow, request: Request) -> list[int | None]:
        """Return the index of each question's correct answer, or None if it has no label. Raises InputError."""

    def get_output_cells(self, row: DatasetRow) -> Sequence[object]:
        """Return the values of `columns` in `row`."""

    def get_output_fields(self, row: DatasetRow) -> OutputFields: ...

    def matches_output_fields(self, row: DatasetRow, fields: Mapping[str, Any]) -> bool:
        """Return whether `fields`, a parsed row of a JSONL output, could have been written for `row`."""
