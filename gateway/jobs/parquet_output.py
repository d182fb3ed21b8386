"""A Parquet output of `probity run`. Importing this module imports pyarrow.

Parquet cannot be appended to, so rows are appended to a hidden checkpoint, `.OUTPUT.rows`, which resumes like a JSONL
output. When it is complete, the output is written atomically from it and the input, and the checkpoint is deleted.
A later run, which may retry failed rows or add new ones, first restores the checkpoint from the output.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..datasets.dataset import JobOptions
from ..datasets.output_formats import OutputRow
from ..datasets.parquet.output_format import ParquetFormat
from .ordered_writer import OrderedWriter
from .resume import ResumableOutput, has_data
from .resume_file import ResumeError


class ParquetOutput(ResumableOutput):
    def __init__(
        self,
        path: Path,
        input_path: Path,
        output_format: ParquetFormat,
        job_options: JobOptions,
        *,
        required_row_count: int,
        on_incomplete: Callable[[int], object],
    ) -> None:
        """If the checkpoint ends with under `required_row_count` rows, `on_incomplete` is called with their number."""
        super().__init__(path, input_path, output_format, job_options)
        self.rows_path = path.with_name(f".{path.name}.rows")
        self._parquet_format = output_format
        self._required_row_count, self._on_incomplete = required_row_count, on_incomplete

    @contextmanager
    def _open_writer(self) -> Iterator[OrderedWriter]:
        should_keep_checkpoint = self.rows_path.exists()
        try:
            with super()._open_writer() as writer:
                should_keep_checkpoint = True
                yield writer
            if (row_count := sum(1 for _ in self._read_rows(self.rows_path))) < self._required_row_count:
                self._on_incomplete(row_count)
                should_keep_checkpoint = row_count > 0
            else:
                self._publish()
                should_keep_checkpoint = False
        finally:
            if not should_keep_checkpoint:
                self.rows_path.unlink(missing_ok=True)

    def _iter_published_rows(self) -> Iterator[OutputRow]:
        return self._parquet_format.read_file(self.path) if has_data(self.path) else iter(())

    def _publish(self) -> None:
        resolved_path = self.path.resolve()  # replace a symlink's target, not the symlink
        temporary_path = resolved_path.with_name(f".{resolved_path.name}.tmp")
        try:
            with temporary_path.open("wb") as file:
                if resolved_path.exists():
                    shutil.copymode(resolved_path, temporary_path)
                self._parquet_format.write_file(file, self._read_rows(self.rows_path))
                file.flush()
                os.fsync(file.fileno())
            # The input was read a second time, so a change to it would pair rows with other rows' answers.
            if not self.resume_file.is_input_unchanged():
                raise ResumeError(
                    f"The input changed during the run, so {self.path} was not written. Restore it, and run again."
                )
            temporary_path.replace(resolved_path)
        finally:
            temporary_path.unlink(missing_ok=True)
