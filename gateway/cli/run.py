"""`probity run`: validates the options, opens the input and the output, and prints the summary."""

import sys
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import click

from ..analysis.formatting import format_dollars
from ..config.placeholders import SecretPlaceholders
from ..datasets.dataset import Dataset
from ..jobs.cost_estimate import RunEstimate
from ..jobs.cost_limit import find_unpriced_error
from ..jobs.ordered_writer import OrderedWriter
from ..jobs.retry_policy import RETRYABLE_ERROR_CODES
from ..jobs.runner import run_rows
from ..jobs.session import JobSession, open_session
from ..routing.table import RoutingTable
from .dry_run import print_run_estimate
from .event_loop import run_job
from .input_file import InputFile, report_hidden_rows
from .output_file import OutputFile
from .terminal import convert_errors, create_progress_bar, escape_control_characters, load_config, load_config_for_calls


def run_file(
    output: Path | None,
    config_path: Path | None,
    model: str | None,
    concurrency: int,
    fallback: bool,
    rpm: float | None,
    as_json: bool,
    probabilities: bool,
    dry_run: bool,
    row_limit: int | None,
    max_cost: float | None,
    **file_options: Any,
) -> None:
    config = load_config(config_path, SecretPlaceholders()) if dry_run else load_config_for_calls(config_path)
    config, input_file = config if fallback else config.remove_fallbacks(), InputFile(**file_options)
    output_file = OutputFile(output, input_file, as_json=as_json, probabilities=probabilities)
    if input_file.is_table and not (model or config.default_model):
        raise click.UsageError("Name an alias with --model. `probity check` lists them.")

    def open_dataset(table: RoutingTable, stack: ExitStack) -> Dataset:
        """Check the alias first, if all rows have the same one, so that its error precedes any output."""
        if model or input_file.is_table:
            alias = table.find_alias(model)
            if max_cost is not None and (error := find_unpriced_error(table, alias)):
                raise error
        max_row_bytes = config.limits.max_body_bytes
        return input_file.open(stack, max_row_bytes, single_pass=True, apply_formats=output_file.apply_formats)

    if dry_run:
        with convert_errors(), ExitStack() as stack:
            dataset = open_dataset(table := RoutingTable(config), stack)
            estimate = RunEstimate(table, output_file.read_finished_lines(dataset, model))
            estimate.add_rows(dataset, islice(dataset.iter_rows(), row_limit), model)
        print_run_estimate(estimate, max_cost, as_json=as_json)
        report_hidden_rows(dataset)
        return

    async def run_dataset() -> tuple[JobSession, Dataset, OrderedWriter, Counter[str]]:
        with ExitStack() as stack:
            async with open_session(config, "run", rpm=rpm, max_cost=max_cost) as session:
                dataset = open_dataset(session.pipeline.table, stack)
                writer = output_file.open(dataset, stack, model, row_limit)
                if writer.written_count:
                    click.echo(f"Resuming after line {writer.last_line_number}.", err=True)
                is_stream = input_file.is_stream and not input_file.is_table
                with create_progress_bar(None if is_stream else dataset, writer.written_count) as progress_bar:
                    if row_limit and progress_bar.total:
                        progress_bar.total = min(progress_bar.total, row_limit)
                    row_counts_by_model = await run_rows(
                        session,
                        dataset,
                        writer,
                        model=model,
                        concurrency=concurrency,
                        row_limit=row_limit,
                        on_row_done=progress_bar.update,
                        may_block=is_stream,
                    )
                if not output:  # no later run can write the answers that follow a row that `max_cost` refused
                    writer.write_buffered_rows()
                    await writer.sink.drain()
        return session, dataset, writer, row_counts_by_model

    session, dataset, writer, row_counts_by_model = run_job(
        run_dataset(),
        "Interrupted. The same command resumes." if output else "Interrupted.",
    )
    for line in _format_summary(session, writer, row_counts_by_model, can_resume=bool(output)):
        click.echo(escape_control_characters(line), err=True)
    report_hidden_rows(dataset)
    sys.exit(bool(writer.error_counts or session.fatal_error))


def _format_summary(
    session: JobSession, writer: OrderedWriter, row_counts_by_model: Counter[str], *, can_resume: bool
) -> list[str]:
    failed_count = writer.error_counts.total()
    lines = [f"{writer.written_count - failed_count} answered, {failed_count} failed."]
    for code, count in writer.error_counts.most_common():
        lines.append(f"  {count} {code}, first on {writer.first_errors[code]}")
    if row_counts_by_model:
        models = ", ".join(f"{name} ({count})" for name, count in row_counts_by_model.most_common())
        lines.append(f"Answered in this run by {models}.")
    if session.total_cost is not None:
        lines.append(f"This run cost {format_dollars(session.total_cost)}.")
    elif row_counts_by_model:
        lines.append("The cost is unknown: set the targets' prices in the config.")
    if session.fatal_error:
        lines.append(f"Stopped after line {writer.last_line_number}: {session.fatal_error.message}")
    if can_resume and not RETRYABLE_ERROR_CODES.isdisjoint(writer.error_counts):
        lines.append("The same command resumes, and retries the rows that have a retryable error.")
    elif can_resume and session.fatal_error:
        lines.append("The same command resumes.")
    return lines
