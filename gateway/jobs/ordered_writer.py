"""Writes the output rows of `probity run` in input order, although they finish in any order."""

import asyncio
from collections import Counter, deque
from collections.abc import Mapping
from typing import BinaryIO, Protocol

import anyio.to_thread

from ..datasets.output_formats import OutputFormat


class RowSink(Protocol):
    def write_row(self, line_number: int, text: bytes) -> None: ...

    def save_buffered_row(self, line_number: int, buffered_rows: Mapping[int, bytes]) -> None:
        """Persist `buffered_rows[line_number]`, which finished before a row that precedes it."""

    def read_previous_row(self, line_number: int) -> bytes | None:
        """Return the row that an earlier run wrote. `line_number` must increase from call to call."""

    async def drain(self) -> None: ...


class OrderedWriter:
    """Buffers finished rows until all preceding rows are written, and counts the written rows and their errors."""

    def __init__(self, output_format: OutputFormat, sink: RowSink) -> None:
        self.output_format = output_format
        self.sink = sink
        self.buffered_rows: dict[int, bytes] = {}
        self.last_line_number = 0
        self.written_count = 0
        self.error_counts: Counter[str] = Counter()
        self.first_errors: dict[str, str] = {}
        """The line number and message of the first error with each code."""
        self._pending_line_numbers: deque[int] = deque()

    @property
    def pending_count(self) -> int:
        """The number of rows that are registered and not yet written."""
        return len(self._pending_line_numbers)

    def register_row(self, line_number: int) -> None:
        """Reserve the next position in the output for `line_number`."""
        self._pending_line_numbers.append(line_number)
        self._write_ready_rows()

    def complete_row(self, line_number: int, text: bytes) -> None:
        self.buffered_rows[line_number] = text
        if line_number == self._pending_line_numbers[0]:
            self._write_ready_rows()
        else:
            self.sink.save_buffered_row(line_number, self.buffered_rows)

    def write_buffered_rows(self) -> None:
        """Skip the rows that never finished, and write those after them. The output can then not be resumed."""
        self._pending_line_numbers = deque(sorted(self.buffered_rows))
        self._write_ready_rows()

    def record_written_row(self, line_number: int, text: bytes) -> None:
        self.last_line_number = line_number
        self.written_count += 1
        if error := self.output_format.parse_error(text):
            self.error_counts[error.code] += 1
            self.first_errors.setdefault(error.code, f"line {line_number}: {error.message}")

    def _write_ready_rows(self) -> None:
        while self._pending_line_numbers and self._pending_line_numbers[0] in self.buffered_rows:
            line_number = self._pending_line_numbers.popleft()
            text = self.buffered_rows.pop(line_number)
            self.sink.write_row(line_number, text)
            self.record_written_row(line_number, text)


class StreamSink:
    """A `RowSink` for standard output. It writes in a thread, so that a full pipe cannot time out calls in flight."""

    def __init__(self, file: BinaryIO, header: bytes) -> None:
        self._file = file
        self._chunks = [header]
        self._lock = asyncio.Lock()

    def write_row(self, line_number: int, text: bytes) -> None:
        self._chunks.append(text)

    def save_buffered_row(self, line_number: int, buffered_rows: Mapping[int, bytes]) -> None:
        pass

    def read_previous_row(self, line_number: int) -> None:
        return None

    async def drain(self) -> None:
        async with self._lock:
            if self._chunks:
                text, self._chunks = b"".join(self._chunks), []
                await anyio.to_thread.run_sync(self._write_and_flush, text, abandon_on_cancel=True)

    def _write_and_flush(self, text: bytes) -> None:
        self._file.write(text)
        self._file.flush()
