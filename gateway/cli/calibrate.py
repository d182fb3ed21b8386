"""`probity calibrate`: fits a calibration file from a dataset or from shadow traffic in the journal."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click
import msgspec

from ...decision.calibration.file import format_calibration, read_calibration
from ...decision.description import QuestionDescription, describe_questions
from ...decision.groups import MIN_FIT_ROW_COUNT
from ..analysis.alias_result import AliasResult
from ..analysis.calibration.builder import build_calibration
from ..analysis.calibration.report import UnfittedGroup
from ..analysis.calibration.samples import CalibrationSamples, predict_sample
from ..analysis.rules import RuleExpression, resolve_rules
from ..config.schema import Config
from ..datasets.dataset import Dataset, InputError
from ..jobs.answer_collector import LabelledRow, iter_labelled_rows
from ..jobs.session import open_session
from ..routing.table import Alias, RoutingTable
from .answer_collection import collect_answers, run_until_complete
from .calibration_report import format_unfitted_groups, print_report
from .input_file import InputFile, require_writable_directory
from .terminal import convert_errors, escape_control_characters, load_config_for_calls, print_json


def calibrate(
    alias: str,
    file: Path | None,
    from_journal: bool,
    since: str | None,
    output: Path,
    shares_only: bool,
    rules: Sequence[RuleExpression],
    thresholds: Sequence[float],
    ignore_cache: bool,
    config_path: Path | None,
    concurrency: int,
    rpm: float | None,
    as_json: bool,
    **file_options: Any,
) -> None:
    if bool(file) == from_journal or (from_journal and any(file_options.values())) or (since and file):
        raise click.UsageError("Specify either a FILE with its options, or --from-journal with an optional --since.")
    require_writable_directory(output, "-o")
    if not _can_overwrite_calibration(output):
        raise click.UsageError(f"{output} exists and is not a calibration file. Choose another -o.")
    with convert_errors(), ExitStack() as stack:
        config = load_config_for_calls(config_path, calibrated=False)
        resolved_alias = RoutingTable(config).find_alias(alias)
        samples = _create_samples(resolved_alias)
        if file:
            input_file = InputFile(file=file, **file_options)
            dataset = input_file.open(stack, config.limits.max_body_bytes)
            app_rules = resolve_rules(rules, _iter_questions(dataset))
            announced = _validate_dataset(dataset, requires_labels=bool(input_file.labels))
            run_until_complete(_collect_samples(config, alias, dataset, samples, concurrency, rpm, ignore_cache))
        else:
            _read_journal_samples(config_path, resolved_alias, since, samples)
            app_rules, announced = resolve_rules(rules, samples.iter_questions()), []
        calibration, report = build_calibration(
            alias,
            samples,
            rules=app_rules,
            thresholds=thresholds,
            use_labels=not shares_only,
        )
        announced_subjects = {(group.question, group.type) for group in announced}
        unfitted_lines = format_unfitted_groups(
            (group for group in report.unfitted if (group.question, group.type) not in announced_subjects),
            all_targets=samples.targets,
        )
        if not calibration:
            raise _build_unfitted_error(unfitted_lines)
    with click.open_file(str(output), "wb", atomic=True) as output_file:  # a gateway may be watching the file
        output_file.write(format_calibration(calibration))
    if as_json:
        print_json(msgspec.to_builtins(report))
    else:
        print_report(report)
    usage = f"To use it, set `calibration` under models.{resolved_alias.name} to its path."
    _print_notices([*unfitted_lines, f"Wrote {output}. {usage}"])
    sys.exit(bool(samples.error_counts))


def _create_samples(alias: Alias) -> CalibrationSamples:
    reference = alias.reference_route.label
    if not (targets := list(dict.fromkeys(route.label for route in alias.routes if route.label != reference))):
        raise InputError(f"{alias.requested_model} has only one target. Add the fallback under its targets first.")
    return CalibrationSamples(reference, targets)


def _iter_questions(dataset: Dataset) -> Iterator[QuestionDescription]:
    for row in iter_labelled_rows(dataset):
        yield from describe_questions(row.request)


def _validate_dataset(dataset: Dataset, *, requires_labels: bool) -> list[UnfittedGroup]:
    """Print and return the groups that will get no map. Raises InputError if that is all of them."""
    has_labels = False

    def iter_requests() -> Iterator[Sequence[QuestionDescription]]:
        nonlocal has_labels
        for _, request, labels in iter_labelled_rows(dataset, _report_invalid_line):
            has_labels = has_labels or any(label is not None for label in labels)
            yield describe_questions(request)

    prediction = predict_sample(iter_requests())
    if not prediction.fittable_group_count:
        raise _build_unfitted_error(format_unfitted_groups(prediction.unfitted))
    if requires_labels and not has_labels:
        raise InputError(f"{dataset.name} has no labels in the columns that --label names.")
    _print_notices(format_unfitted_groups(prediction.unfitted))
    return prediction.unfitted


async def _collect_samples(
    config: Config,
    alias_name: str,
    dataset: Dataset,
    samples: CalibrationSamples,
    concurrency: int,
    rpm: float | None,
    ignore_cache: bool,
) -> None:
    """Send every row of `dataset` to each target of the alias, and add the answers to `samples`."""

    def add_row(row: LabelledRow, results: Sequence[AliasResult]) -> None:
        results_by_target = dict(zip(sources, results, strict=True))
        samples.add_row(describe_questions(row.request), row.labels, results_by_target, row.row.line_number)

    async with open_session(config, "calibrate", rpm=rpm) as session:
        alias = session.pipeline.table.find_alias(alias_name)
        sources = {route.label: alias.with_single_route(route) for route in alias.routes}
        await collect_answers(
            session,
            dataset,
            iter_labelled_rows(dataset),
            list(sources.values()),
            add_row,
            concurrency=concurrency,
            ignore_cache=ignore_cache,
            requires_all=True,
        )
        if session.fatal_error:
            raise InputError("Nothing was fitted. The answers so far are saved, so the same command resumes.")
    _print_notices(
        f"{row_count} rows were skipped for {target}: {error_code}."
        for (target, error_code), row_count in samples.error_counts.items()
    )


def _read_journal_samples(
    config_path: Path | None, alias: Alias, since: str | None, samples: CalibrationSamples
) -> None:
    from ..analysis.calibration.retention_filter import create_retention_filter
    from .journal import open_journal, parse_since_timestamp

    with open_journal(config_path) as database:
        entries = database.iter_entries(alias=alias.name, since=parse_since_timestamp(since) if since else 0)
        for entry in filter(create_retention_filter(database), entries):
            samples.add_entry(entry)
    if not samples.row_count:
        raise InputError(
            f"The journal has no request to {alias.name} that both {samples.reference_target} and"
            f" {' or '.join(samples.targets)} answered. It needs {MIN_FIT_ROW_COUNT}."
            " Set `shadow` to an alias with the target that does not answer live."
        )


def _report_invalid_line(line_number: int, message: str) -> None:
    _print_notices([f"Skipped line {line_number}: {message}"])


def _print_notices(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(escape_control_characters(line), err=True)


def _build_unfitted_error(lines: Sequence[str]) -> InputError:
    details = lines or [f"A fit needs {MIN_FIT_ROW_COUNT} answered rows."]
    return InputError("\n".join(["No question can be fitted.", *details]))


def _can_overwrite_calibration(path: Path) -> bool:
    """Return False if `path` is a non-empty regular file other than a calibration file, valid or corrupt."""
    content = path.read_bytes() if path.is_file() else b""
    with suppress(ValueError):
        return not content or bool(read_calibration(content))
    return any(key in content[:200] for key in (b'"reference_target"', b'"first_target"'))
