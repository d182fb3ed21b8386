"""Reads requests from files: a single JSON document, or JSONL."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ...decision.errors import DecisionError
from ...decision.request import Request
from ...dialects.dialect import is_nonempty_string_or_container
from ...dialects.reader import RequestReader
from ...dialects.registry import DIALECTS, detect_dialect
from .dataset import DatasetRow, InputError, JobOptions, OutputFields
from .json_lines import iter_json_lines, strip_line
from .labels import find_question_index, parse_label

PROBE_REQUEST = b'{"state":"The sky is blue.","questions":{"sky":{"type":"noul","instructions":"Is a colour named?"}}}'
"""A minimal request that tests whether a target responds."""

_reader = RequestReader()


def read_request(text: bytes, dialect: str | None) -> Request:
    """Parse `text`, and detect its dialect if `dialect` is None. Raises DecisionError."""
    if b"\0" in text[:8]:
        raise DecisionError("invalid_request", "The text is not UTF-8, and may be UTF-16. Save the file as UTF-8.")
    return _reader.read(text, DIALECTS[dialect] if dialect else detect_dialect(text)).requests[0]


class _Envelope(Struct):
    """A line that wraps its request with an id and labels, as a journal export does. The field names are JSON keys.

    `input` and `state` are decoded only to recognize a bare request that has a field named `request`.
    """

    request: Raw = Raw()
    id: Any = None
    labels: Any = None
    input: Raw = Raw()
    state: Raw = Raw()


_EMPTY_ENVELOPE = _Envelope()


def _parse_envelope(row: DatasetRow) -> _Envelope:
    """Return `_EMPTY_ENVELOPE` if `row` is a bare request."""
    if row.text and b'"request"' in row.text:
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            envelope = msgspec.json.decode(strip_line(row.text), type=_Envelope)
            # In a journal export, `state` is the batch index and not content.
            if envelope.request and not envelope.input and not is_nonempty_string_or_container(envelope.state):
                return envelope
    return _EMPTY_ENVELOPE


class _JournalEntryFields(Struct):
    content_hash: str
    attempts: Raw


def _is_journal_entry(text: bytes) -> bool:
    if b'"content_hash"' in text:
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            msgspec.json.decode(text, type=_JournalEntryFields)
            return True
    return False


class JsonLinesDataset:
    """A `Dataset` with one request on each line."""

    columns: Sequence[str] = ("line", "id")
    hidden_row_count = 0

    def __init__(
        self,
        source: Path | int,
        name: str,
        dialect: str | None,
        max_row_bytes: int,
        label_keys: Mapping[str, str] = {},
    ) -> None:
        """`source` is a path or a file descriptor. `label_keys` maps question names to keys of a line's `labels`."""
        self.name = name
        self.job_options = JobOptions(dialect=dialect)
        self._source = source
        self._dialect = dialect
        self._max_row_bytes = max_row_bytes
        self._label_keys = label_keys

    def iter_rows(self) -> Iterator[DatasetRow]:
        return iter_json_lines(self._source, self._max_row_bytes)

    def count_rows(self) -> int:
        return sum(1 for _ in self.iter_rows())

    def build_request(self, row: DatasetRow) -> Request:
        if row.text is None:
            raise DecisionError("request_too_large", "The line is over limits.max_body_bytes.")
        text = strip_line(row.text)
        if b"\0" not in text and not (text.startswith(b"{") and text.endswith(b"}")):
            raise DecisionError("invalid_request", "Each line must be one whole JSON object. `jq -c` writes that form.")
        request_json = bytes(_parse_envelope(row).request)
        if not request_json and _is_journal_entry(text):
            raise DecisionError(
                "invalid_request",
                "This journal entry has no request to send. The journal stores one only with journal.content: true,"
                " and never if it has media.",
            )
        return read_request(request_json or row.text, self._dialect)

    def iter_representative_requests(self) -> Iterator[Request]:
        for row in self.iter_rows():
            with suppress(DecisionError):
                yield self.build_request(row)

    def parse_labels(self, row: DatasetRow, request: Request) -> list[int | None]:
        labels, location = _parse_envelope(row).labels or {}, f"{self.name}, line {row.line_number}"
        if not isinstance(labels, dict):
            raise InputError(f"{location}: labels must be an object that maps question names to correct answers.")
        if self._label_keys:
            labels = {question: labels[key] for question, key in self._label_keys.items() if key in labels}
        answer_indexes: list[int | None] = [None] * len(request.questions)
        for name, label in labels.items():
            question_index = find_question_index(request, name, location)
            answer_indexes[question_index] = parse_label(request, question_index, label, location)
        return answer_indexes

    def get_output_cells(self, row: DatasetRow) -> Sequence[object]:
        return row.line_number, _parse_envelope(row).id

    def get_output_fields(self, row: DatasetRow) -> OutputFields:
        envelope, fields = _parse_envelope(row), OutputFields()
        if envelope.id is not None:
            fields["id"] = envelope.id
        if envelope.labels:
            fields["labels"] = envelope.labels
        return fields

    def matches_output_fields(self, row: DatasetRow, fields: Mapping[str, Any]) -> bool:
        return bool(fields.get("id") == _parse_envelope(row).id)
