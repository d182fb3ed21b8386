"""An output file that survives a kill at any point, and that a later run continues.

Two hidden files are stored beside it. The resume file identifies the input, and holds the rows that finished out of
order. The draft, `.OUTPUT.draft`, exists only while failed rows are retried: the output is copied to it with those rows
replaced, and it replaces the output when it reaches the output's last row.
"""

import os
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from ..datasets.dataset import JobOptions
from ..datasets.output_formats import OutputFormat, OutputMismatchError, OutputRow
from ..runtime.file_lock import lock_output
from .ordered_writer import OrderedWriter
from .resume_file import ResumeError, ResumeFile
from .retry_policy import RETRYABLE_ERROR_CODES

_NO_ROW = OutputRow(0, b"")


class ResumableOutput:
    """A subclass may append rows to another file than the output, which it then publishes."""

    def __init__(self, path: Path, input_path: Path, output_format: OutputFormat, job_options: JobOptions) -> None:
        self.path = self.rows_path = path
        self.output_format = output_format
        self.resume_file = ResumeFile(path, input_path, job_options)

    @contextmanager
    def open(self) -> Iterator[OrderedWriter]:
        """Raise ResumeError, with no result modified, if the output has data that is not from a run of the same job."""
        with self._convert_mismatch_error(), ExitStack() as stack:
            try:
                stack.enter_context(lock_output(self.path))
            except BlockingIOError:
                raise ResumeError(f"Another run is writing to {self.path}.") from None
            with self._open_writer() as writer:
                yield writer

    def read_finished_lines(self) -> Container[int]:
        """Return the line numbers that a resumed run would not send. Modifies no file. Raises ResumeError."""
        finished_lines = _FinishedLines()
        with self._convert_mismatch_error():
            saved_rows = self._read_saved_rows()
            paths = (self.rows_path, _get_draft_path(self.rows_path)) if has_data(self.rows_path) else ()
            for line_number, text in chain(self._iter_published_rows(), *map(self._read_rows, paths)):
                finished_lines.add_written_row(line_number, is_retryable=is_retryable_row(self.output_format, text))
            finished_lines.buffered_lines.update(
                line_number for line_number, text in saved_rows if not is_retryable_row(self.output_format, text)
            )
        return finished_lines

    @contextmanager
    def _open_writer(self) -> Iterator[OrderedWriter]:
        """Called while the output is locked."""
        saved_rows = self._read_saved_rows()
        with closing(self.resume_file), ExitStack() as stack:
            sink = _FileSink(self.rows_path, self.output_format, self.resume_file, stack)
            writer = sink.resume(saved_rows, self._iter_published_rows())
            try:
                yield writer
            finally:
                sink.close(writer.buffered_rows)

    def _iter_published_rows(self) -> Iterator[OutputRow]:
        """Yield the rows that an earlier run published. Raises OutputMismatchError."""
        return iter(())

    def _read_rows(self, path: Path) -> Iterator[OutputRow]:
        if path.exists():
            with path.open("rb") as file:
                yield from _iter_rows(file, self.output_format)

    def _read_saved_rows(self) -> list[OutputRow]:
        """Return the resume file's rows. Raises ResumeError if there are results but no matching resume file."""
        results_path = next(filter(has_data, (self.path, self.rows_path)), None)
        if not self.resume_file.path.exists():
            if results_path:
                for _ in chain(self._iter_published_rows(), self._read_rows(self.rows_path)):
                    pass  # raises OutputMismatchError, the more specific error, for an unrelated file
                raise ResumeError(
                    f"{results_path} has results, but no {self.resume_file.path.name} to identify their input."
                    " Choose another -o."
                )
            return []
        saved_rows = self.resume_file.read_rows()
        if saved_rows is None and results_path:
            raise ResumeError(f"{results_path} has results for another input, or other options. Choose another -o.")
        return saved_rows or []

    @contextmanager
    def _convert_mismatch_error(self) -> Iterator[None]:
        try:
            yield
        except OutputMismatchError:
            path = self.path if has_data(self.path) else self.rows_path
            raise ResumeError(
                f"{path} contains data other than this command's results for this input. Choose another -o."
            ) from None


class _FinishedLines(Container[int]):
    """Stores only the exceptions to "every line up to the last written one"."""

    def __init__(self) -> None:
        self.buffered_lines: set[int] = set()
        self._retryable_lines: set[int] = set()
        self._last_line_number = 0

    def add_written_row(self, line_number: int, *, is_retryable: bool) -> None:
        self._last_line_number = max(self._last_line_number, line_number)
        (self._retryable_lines.add if is_retryable else self._retryable_lines.discard)(line_number)

    def __contains__(self, line_number: object) -> bool:
        is_written = isinstance(line_number, int) and line_number <= self._last_line_number
        return (is_written and line_number not in self._retryable_lines) or line_number in self.buffered_lines


def has_data(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _get_draft_path(path: Path) -> Path:
    resolved_path = path.resolve()
    return resolved_path.with_name(f".{resolved_path.name}.draft")


def _iter_rows(file: BinaryIO, output_format: OutputFormat) -> Iterator[OutputRow]:
    file.seek(0)
    if not output_format.header.startswith(file.read(len(output_format.header))):
        raise OutputMismatchError
    return output_format.read_rows(file)


def is_retryable_row(output_format: OutputFormat, text: bytes) -> bool:
    return (error := output_format.parse_error(text)) is not None and error.code in RETRYABLE_ERROR_CODES


class _FileSink:
    """A `RowSink` that appends to `_file`: the output, or the draft while `_original_rows` is set."""

    def __init__(self, path: Path, output_format: OutputFormat, resume_file: ResumeFile, stack: ExitStack) -> None:
        self._path = path
        self._output_format = output_format
        self._resume_file = resume_file
        self._stack = stack
        self._resolved_path = path.resolve()  # the draft must replace a symlink's target, not the symlink
        self._draft_path = _get_draft_path(path)
        self._file = self._original_file = self._open_for_append(path)
        self._last_line_number = self._original_last_line_number = 0
        self._original_rows: Iterator[OutputRow] | None = None
        self._original_row = _NO_ROW

    def resume(self, saved_rows: Iterable[OutputRow], published_rows: Iterable[OutputRow]) -> OrderedWriter:
        """Recover from an interrupted run, and return a writer that is positioned after the rows to keep.

        `saved_rows` are the resume file's. Those of `published_rows` that follow the file's last row are appended.
        """
        if self._draft_path.exists() and self._path.stat().st_size:
            self._scan_rows()  # validates the output before the interrupted draft is merged with it
            self._begin_draft()
            self._scan_rows(truncate=True)
            self._commit_draft()
        self._draft_path.unlink(missing_ok=True)
        writer = self._scan_rows(truncate=True)
        for line_number, text in published_rows:
            if line_number > writer.last_line_number:
                self.write_row(line_number, text)
                writer.record_written_row(line_number, text)
        if not RETRYABLE_ERROR_CODES.isdisjoint(writer.error_counts):
            self._begin_draft()
            writer = self._scan_rows(truncate=True)
        writer.buffered_rows = {
            line_number: text
            for line_number, text in saved_rows
            if line_number > writer.last_line_number and not is_retryable_row(self._output_format, text)
        }
        self._resume_file.rewrite(writer.buffered_rows)
        return writer

    def write_row(self, line_number: int, text: bytes) -> None:
        self._file.write(text)
        self._file.flush()
        self._last_line_number = line_number
        if self._original_rows and line_number >= self._original_last_line_number:
            self._commit_draft()

    def save_buffered_row(self, line_number: int, buffered_rows: Mapping[int, bytes]) -> None:
        self._resume_file.append_row(line_number, buffered_rows)

    def read_previous_row(self, line_number: int) -> bytes | None:
        while self._original_rows and self._original_row.line_number < line_number <= self._original_last_line_number:
            self._original_row = next(self._original_rows)
        return self._original_row.text if self._original_row.line_number == line_number else None

    async def drain(self) -> None:
        pass

    def close(self, buffered_rows: Mapping[int, bytes]) -> None:
        if self._original_rows:
            self._commit_draft()
        os.fsync(self._file.fileno())
        self._resume_file.rewrite(buffered_rows)

    def _open_for_append(self, path: Path) -> BinaryIO:
        return self._stack.enter_context(path.open("a+b"))

    def _scan_rows(self, *, truncate: bool = False) -> OrderedWriter:
        """Return a writer that has counted the rows of `_file`. `truncate` keeps only the header and complete rows."""
        writer, header = OrderedWriter(self._output_format, self), self._output_format.header
        end_offset = len(header)
        for line_number, text in _iter_rows(self._file, self._output_format):
            writer.record_written_row(line_number, text)
            end_offset += len(text)
        self._last_line_number = writer.last_line_number
        if truncate:
            self._file.truncate(end_offset if writer.written_count else 0)
            self._file.write(b"" if writer.written_count else header)
            self._file.flush()
        return writer

    def _begin_draft(self) -> None:
        self._original_file, self._original_last_line_number = self._file, self._last_line_number
        self._original_rows, self._original_row = _iter_rows(self._original_file, self._output_format), _NO_ROW
        self._file = self._open_for_append(self._draft_path)
        shutil.copymode(self._resolved_path, self._draft_path)

    def _commit_draft(self) -> None:
        """Append the output's remaining rows to the draft, and rename the draft over the output."""
        if self._last_line_number < self._original_last_line_number:
            original_rows = _iter_rows(self._original_file, self._output_format)
            self._file.writelines(row.text for row in original_rows if row.line_number > self._last_line_number)
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()  # Windows cannot rename or replace an open file
        self._original_file.close()
        self._draft_path.replace(self._resolved_path)
        self._file = self._open_for_append(self._resolved_path)
        self._original_rows = None
