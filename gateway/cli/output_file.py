"""Selects the format of the output of `probity run`, and opens it."""

import sys
from collections.abc import Container
from contextlib import ExitStack
from pathlib import Path

import click

from ..datasets.columns import SCALED_SCORE_SUFFIX, ColumnOptions
from ..datasets.dataset import Dataset, JobOptions
from ..datasets.output_formats import JSONL_ROW_PREFIX, CsvFormat, JsonLinesFormat, OutputFormat, TableFormat
from ..datasets.parquet import PARQUET_EXTENSION, require_pyarrow
from ..jobs.ordered_writer import OrderedWriter, StreamSink
from ..jobs.resume import ResumableOutput
from ..jobs.resume_file import read_resumed_job_options
from .input_file import InputFile
from .terminal import convert_errors, escape_control_characters

_EXTENSIONS = (".csv", ".jsonl", ".ndjson", PARQUET_EXTENSION, "")


class OutputFile:
    def __init__(self, path: Path | None, input_file: InputFile, *, as_json: bool, probabilities: bool) -> None:
        """Validate the options, and create no file. `path` is None for standard output."""
        if path and input_file.is_stream:
            raise click.UsageError("With -o the input must be a regular file, so that the run can be resumed.")
        self._path, self._input_file = path, input_file
        resumed = read_resumed_job_options(path) if path else None
        self._extension = path.suffix.lower() if path else ".csv" if input_file.is_table and not as_json else ".jsonl"
        if self._extension not in _EXTENSIONS and resumed is None:
            raise click.BadParameter(
                f"The extension {self._extension!r} is not supported. The output formats are CSV (.csv), JSONL (.jsonl)"
                " and Parquet (.parquet).",
                param_hint="-o",
            )
        # Release 0.2.0 wrote JSONL under every extension but .csv, and release 0.1.0 under all of them.
        is_legacy_jsonl = self._extension == PARQUET_EXTENSION and resumed is not None and not resumed.get("parquet")
        if is_legacy_jsonl or (resumed is not None and path and _has_jsonl_row_prefix(path)):
            self._extension = ".jsonl"
        if self._extension == PARQUET_EXTENSION:
            with convert_errors():
                require_pyarrow(path)
        # A resumed run keeps its settings, so that all its rows are alike. Release 0.2.0 had neither of these.
        self.apply_formats = not (resumed and resumed.get("sheet") and not resumed.get("number_formats"))
        self._column_options = ColumnOptions(probabilities, resumed is None or "scaled_scores" in resumed)

    def open(
        self, dataset: Dataset, stack: ExitStack, model: str | None, row_limit: int | None = None
    ) -> OrderedWriter:
        """A Parquet file is written when `stack` closes, if all rows, or the first `row_limit`, have a result."""
        if self._path:
            return stack.enter_context(self._build_output(self._path, dataset, model, row_limit).open())
        output_format = self._build_text_format(dataset)
        # A separate file object, because an abandoned thread that holds sys.stdout's lock aborts the exit.
        stdout = open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115
        return OrderedWriter(output_format, StreamSink(stdout, output_format.header))

    def read_finished_lines(self, dataset: Dataset, model: str | None) -> Container[int]:
        """Return the line numbers that a resumed run would not send. Modifies no file. Raises ResumeError."""
        return self._build_output(self._path, dataset, model, None).read_finished_lines() if self._path else ()

    def _build_output(self, path: Path, dataset: Dataset, model: str | None, row_limit: int | None) -> ResumableOutput:
        if self._extension != PARQUET_EXTENSION:
            text_format = self._build_text_format(dataset)
            job_options = self._build_job_options(dataset, model, text_format)
            return ResumableOutput(path, self._input_file.file, text_format, job_options)

        from ..datasets.parquet.output_format import ParquetFormat
        from ..jobs.parquet_output import ParquetOutput

        def report_incomplete(saved_count: int) -> None:
            message = f"{path} was not written, because only {saved_count:,} of {row_count:,} rows have a result."
            if saved_count:
                message += f" They are saved: resume the run, or add --limit {saved_count} to write only those."
            click.echo(escape_control_characters(message), err=True)

        parquet_format, row_count = ParquetFormat(dataset, self._column_options), dataset.count_rows()
        return ParquetOutput(
            path,
            self._input_file.file,
            parquet_format,
            self._build_job_options(dataset, model, parquet_format) | {"parquet": True},
            required_row_count=min(row_count, row_limit or row_count),
            on_incomplete=report_incomplete,
        )

    def _build_text_format(self, dataset: Dataset) -> OutputFormat:
        if self._extension == ".csv":
            return CsvFormat(dataset, self._column_options, has_bom=bool(self._path) or not sys.stdout.isatty())
        return JsonLinesFormat(dataset)

    def _build_job_options(self, dataset: Dataset, model: str | None, output_format: OutputFormat) -> JobOptions:
        """Omit each option that has no effect, so that the resume file of an earlier release still matches."""
        job_options: JobOptions = {"model": model, **dataset.job_options}
        if self.apply_formats and job_options.get("sheet"):
            job_options["number_formats"] = True
        if isinstance(output_format, TableFormat):
            if self._column_options.probabilities:
                job_options["probabilities"] = True
            if any(name.endswith(SCALED_SCORE_SUFFIX) for name in output_format.added_columns):
                job_options["scaled_scores"] = True
        return job_options


def _has_jsonl_row_prefix(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(JSONL_ROW_PREFIX)) == JSONL_ROW_PREFIX
