"""`probity compare`: sends each row to several aliases, and prints or renders the comparison."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ...decision.description import describe_questions
from ..analysis.comparison.accumulator import Comparison
from ..analysis.comparison.assessment import Criteria
from ..analysis.comparison.report import can_overwrite_report, render_report
from ..analysis.results import InvalidLine
from ..analysis.rules import RuleExpression, resolve_rules
from ..analysis.serialization import to_json_object
from ..config.schema import Config
from ..datasets.dataset import Dataset, InputError
from ..jobs.answer_collector import iter_labelled_rows
from ..jobs.saved_run import SavedRun
from ..jobs.session import open_session
from .answer_collection import collect_answers, run_until_complete
from .compare_report import print_summary
from .input_file import InputFile, require_writable_directory
from .terminal import load_config_for_calls, print_json


def compare(
    aliases: Sequence[str],
    rules: Sequence[RuleExpression],
    thresholds: Sequence[float],
    precision: float | None,
    min_agreement: float | None,
    fallback: bool,
    ignore_cache: bool,
    html: Path | None,
    config_path: Path | None,
    concurrency: int,
    rpm: float | None,
    as_json: bool,
    **file_options: Any,
) -> None:
    if len(set(aliases)) < len(aliases):
        raise click.UsageError(f"Each alias must be named once, got: {', '.join(aliases)}.")
    if len(aliases) < 2 and min_agreement is not None:
        raise click.UsageError("--min-agreement requires a baseline and at least one candidate alias.")
    if len(aliases) < 2 and rules:
        raise click.UsageError("--rule requires a baseline and at least one candidate alias.")
    if html:
        require_writable_directory(html, "--html")
        if not can_overwrite_report(html):
            raise click.UsageError(f"{html} exists and is not an earlier report. Choose another --html.")
    config = load_config_for_calls(config_path)
    input_file, invalid_lines = InputFile(**file_options), list[InvalidLine]()
    requires_labels = bool(len(aliases) < 2 or precision or input_file.labels)
    has_thresholds = click.get_current_context().get_parameter_source("thresholds") != ParameterSource.DEFAULT

    async def collect_results(config: Config) -> Comparison:
        with ExitStack() as stack:
            dataset = input_file.open(stack, config.limits.max_body_bytes)
            saved_runs = {name: SavedRun(Path(name), dataset) for name in aliases if _is_saved_run(name, config)}
            _validate_dataset(dataset, list(saved_runs.values()), requires_labels=requires_labels)
            questions = (item for row in iter_labelled_rows(dataset) for item in describe_questions(row.request))
            criteria = Criteria(resolve_rules(rules, questions), thresholds if has_thresholds else (), min_agreement)
            comparison = Comparison(aliases, criteria)
            async with open_session(config, "compare", rpm=rpm) as session:
                await collect_answers(
                    session,
                    dataset,
                    iter_labelled_rows(dataset, lambda *line: invalid_lines.append(InvalidLine(*line))),
                    [saved_runs.get(name) or session.pipeline.table.find_alias(name) for name in aliases],
                    lambda row, results: comparison.add_row(row.row.line_number, row.request, row.labels, results),
                    concurrency=concurrency,
                    # --min-agreement with a saved run is a regression check, and cached answers would hide a change.
                    ignore_cache=ignore_cache or (bool(saved_runs) and min_agreement is not None),
                )
        return comparison

    comparison = run_until_complete(collect_results(config if fallback else config.remove_fallbacks()))
    result = comparison.summarize(thresholds, precision, invalid_lines)
    summary = result.summary
    if html:  # written before printing, since a broken stdout pipe terminates the command
        html.write_text(render_report(result, input_file.file.name), encoding="utf-8")
        click.echo(f"Wrote {html}.", err=True)
    if as_json:
        print_json(to_json_object(summary))
    else:
        print_summary(summary)
    has_errors = bool(summary.invalid_lines) or any(alias.error_counts for alias in summary.aliases)
    sys.exit(has_errors or any(pair.verdict.meets_min_agreement is False for pair in summary.comparisons))


def _is_saved_run(name: str, config: Config) -> bool:
    return name not in config.models and (name.lower().endswith(".jsonl") or Path(name).is_file())


def _validate_dataset(dataset: Dataset, saved_runs: Sequence[SavedRun], *, requires_labels: bool) -> None:
    """Read every row, label and saved result, so that InputError is raised before any billed call."""
    has_labels = False
    for row, request, labels in iter_labelled_rows(dataset):
        has_labels = has_labels or any(label is not None for label in labels)
        for saved_run in saved_runs:
            saved_run.read_result(row, request)
    if requires_labels and not has_labels:
        raise InputError(
            f"{dataset.name} has no labels. Specify their column with --label QUESTION=COLUMN, or compare at least two"
            " aliases, without --precision."
        )
