"""The resume file, `.OUTPUT.resume`, which users store beside an output of `probity run`.

It is JSONL. The header line has `format`, the `size` and `sha256` of the input, and the `JobOptions`. Each later line
is a row that finished out of order: a JSONL output row, a row of a Parquet output's checkpoint, or
`{"line": N, "csv": TEXT}`. These keys must not change.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from ...decision.errors import ProbityError
from ...decision.jsontext import dump_json, parse_json
from ..datasets.dataset import JobOptions
from ..datasets.output_formats import JSONL_ROW_PREFIX, OutputRow, parse_line_number

_FORMAT_VERSION = 1
_HEADER_PREFIX = b'{"format":%d,' % _FORMAT_VERSION
_CSV_KEY = b'"csv":'
_COMPACTION_THRESHOLD_BYTES = 2**24
_HASH_CHUNK_BYTES = 2**20


class ResumeError(ProbityError):
    """The output exists, and this run cannot continue it."""


class ResumeFile:
    def __init__(self, output_path: Path, input_path: Path, job_options: JobOptions) -> None:
        self.path = _get_resume_path(output_path)
        self._input_path = input_path
        self._job_options = job_options
        size = input_path.stat().st_size
        header = {"format": _FORMAT_VERSION, "size": size, "sha256": _hash_prefix(input_path, size), **job_options}
        self._header_line = dump_json(header) + b"\n"
        self._file: BinaryIO | None = None
        self._appended_bytes = 0

    def read_rows(self) -> list[OutputRow] | None:
        """Return the saved rows, or None if the file is for another input or other options. Raises ResumeError."""
        with self.path.open("rb") as file:
            if not (header_line := file.readline()).startswith(_HEADER_PREFIX):
                raise ResumeError(f"{self.path} is not in resume file format {_FORMAT_VERSION}. Choose another -o.")
            if not self._matches_job(parse_json(header_line)):
                return None
            return [_decode_row(text) for text in file if text.endswith(b"\n")]

    def append_row(self, line_number: int, buffered_rows: Mapping[int, bytes]) -> None:
        """Append `buffered_rows[line_number]`, and compact the file to `buffered_rows` when it is large."""
        assert self._file, "rewrite() opens the file"
        self._appended_bytes += self._file.write(_encode_row(line_number, buffered_rows[line_number]))
        self._file.flush()
        if self._appended_bytes > _COMPACTION_THRESHOLD_BYTES:
            self.rewrite(buffered_rows)

    def rewrite(self, buffered_rows: Mapping[int, bytes]) -> None:
        """Replace the file atomically with this job's header and `buffered_rows`, and open it for appending."""
        temporary_path = self.path.with_suffix(".new")
        temporary_path.write_bytes(self._header_line + b"".join(_encode_row(*row) for row in buffered_rows.items()))
        self.close()
        temporary_path.replace(self.path)
        self._file, self._appended_bytes = self.path.open("ab"), 0

    def is_input_unchanged(self) -> bool:
        """Return whether the input is as it was when this object was created, apart from appended lines."""
        return self._matches_job(parse_json(self._header_line))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _matches_job(self, header: dict[str, Any]) -> bool:
        """Lines may have been appended to the input since `header` was written, but none may have changed."""
        size, digest = header.pop("size"), header.pop("sha256")
        with self._input_path.open("rb") as file:
            file.seek(max(0, size - 1))
            boundary_bytes = file.read(2)
        was_last_line_extended = size and len(boundary_bytes) == 2 and not set(boundary_bytes) & set(b"\r\n\0")
        return (
            header == {"format": _FORMAT_VERSION, **self._job_options}
            and digest == _hash_prefix(self._input_path, size)
            and not was_last_line_extended
        )


def read_resumed_job_options(output_path: Path) -> JobOptions | None:
    """Return the options of an earlier run, or None unless `output_path` and its resume file both exist."""
    with suppress(OSError, ValueError), _get_resume_path(output_path).open("rb") as file:
        if output_path.exists() and isinstance(header := parse_json(file.readline()), dict):
            return cast(JobOptions, header)
    return None


def _get_resume_path(output_path: Path) -> Path:
    return output_path.with_name(f".{output_path.name}.resume")


def _encode_row(line_number: int, text: bytes) -> bytes:
    if text.startswith(JSONL_ROW_PREFIX):
        return text
    return b"%b%d,%b%b}\n" % (JSONL_ROW_PREFIX, line_number, _CSV_KEY, dump_json(text.decode()))


def _decode_row(text: bytes) -> OutputRow:
    is_csv = text.startswith(_CSV_KEY, text.find(b",") + 1)
    return OutputRow(parse_line_number(text), parse_json(text)["csv"].encode() if is_csv else text)


def _hash_prefix(path: Path, size: int) -> str:
    """Return the SHA-256 digest of the first `size` bytes of `path`."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while size > 0 and (chunk := file.read(min(size, _HASH_CHUNK_BYTES))):
            digest.update(chunk)
            size -= len(chunk)
    return digest.hexdigest()
