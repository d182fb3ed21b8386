"""The command `probity journal accuracy`."""

import gc
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from ...decision.errors import truncate_text
from ..analysis.binomial import is_significantly_greater
from ..analysis.formatting import format_percent, format_share_with_interval, format_threshold
from ..analysis.live_accuracy.report import AccuracyOptions, build_accuracy_report
from ..analysis.live_accuracy.results import AccuracyReport, Certificate, ModelAccuracy
from ..analysis.rules import RuleExpression, parse_rule
from ..analysis.serialization import to_json_object
from ..journal.scanned_outcome import ScanScope
from .journal import open_journal, parse_since_timestamp
from .terminal import convert_errors, escape_control_characters, print_heading, print_json, print_table

_MAX_GROUP_COUNT = 20
_MAX_NAME_LENGTH = 40
_CURVE_COVERAGES = (0.25, 0.5, 0.75, 1)
_BASIS_LABELS = {"complete": "complete", "audits": "random audits", None: "BIASED"}
_BIAS_NOTE = (
    "BIASED: those labels are not random audits, and are not known to cover 95% of the decisions, so the figure can be"
    " far off. Audit decisions on the console's Review page. If only one outcome is ever reported, use --default-label."
)


def show_accuracy(
    *,
    config_path: Path | None,
    alias: str | None,
    key: str | None,
    since: str | None,
    rules: Sequence[RuleExpression],
    precision: float | None,
    default_labels: Sequence[str],
    min_age: str | None,
    as_json: bool,
) -> None:
    options = AccuracyOptions(rules=rules, precision=precision, default_labels=_parse_default_labels(default_labels))
    if default_labels and min_age is None:
        raise click.UsageError("--default-label needs --min-age: how long an outcome can take to arrive, such as 60d.")
    start = min(max(0, parse_since_timestamp(since)), 2**40) if since else 0
    scope = ScanScope(key=key, alias=alias, since=int(start * 1e6), mature_through=_parse_min_age(min_age))
    with convert_errors(), open_journal(config_path) as database, _defer_garbage_collection():
        report = build_accuracy_report(database, scope, options)
    if as_json:
        print_json(to_json_object(report))
    else:
        _print_report(report)


@contextmanager
def _defer_garbage_collection() -> Iterator[None]:
    """A page's rows form no cycles, and at the default threshold, traversing them takes a tenth of a scan."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _parse_default_labels(arguments: Sequence[str]) -> dict[str, str]:
    labels = {name: value for name, _, value in (argument.partition("=") for argument in arguments)}
    if len(labels) < len(arguments) or not all(name and value.strip() for name, value in labels.items()):
        message = "Expected QUESTION=VALUE, such as fraud=no, once for each question."
        raise click.BadParameter(message, param_hint="--default-label")
    return labels


def _parse_min_age(min_age: str | None) -> int | None:
    """Return the timestamp, in microseconds, of a decision of that age."""
    if min_age is None:
        return None
    if not re.fullmatch(r"\d{1,6}[mhd]", min_age.lower()):
        raise click.BadParameter("Give an age such as 60d, 12h or 0m.", param_hint="--min-age")
    return int(parse_since_timestamp(min_age) * 1e6)


def _print_report(report: AccuracyReport) -> None:
    groups = report.list_groups()
    listed_groups = [rows for rows in groups if any(row.label_count or row.rules for row in rows)]
    if not listed_groups:
        click.echo(
            "No decision of the period has a label. Add labels with POST /v1/feedback, probity journal label, or the"
            " console's Review page."
        )
        listed_groups = [rows for rows in groups if rows[0].certificate]
    name_counts = Counter((rows[0].alias, rows[0].group.question) for rows in groups)
    for rows in listed_groups[:_MAX_GROUP_COUNT]:
        _print_group(rows, is_ambiguous=name_counts[rows[0].alias, rows[0].group.question] > 1)
    notes = list(report.notes)
    if any(row.is_biased or any(not rule.basis for rule in row.rules) for rows in listed_groups for row in rows):
        notes.insert(0, _BIAS_NOTE)
    if listed_groups:
        omitted_count = len(groups) - len(listed_groups[:_MAX_GROUP_COUNT])
        others = f", and {omitted_count:,} more question groups with fewer labels or none" * bool(omitted_count)
        notes.append(f"Intervals and certified thresholds have 95% confidence. --json has the full curves{others}.")
    for note in notes:
        click.echo(f"\n{escape_control_characters(note)}")


def _print_group(rows: Sequence[ModelAccuracy], *, is_ambiguous: bool) -> None:
    group, digest = rows[0].group, rows[0].wording_digest
    level = f"wording {digest}" if is_ambiguous and digest else f"grouped by {group.level}"
    print_heading(f"{truncate_text(group.question, 80)} ({rows[0].alias}, {group.type}, {level})")
    print_table(
        ("model", "as", "decisions", "labels", "accuracy", "sample"),
        [table_row for row in rows for table_row in _iter_accuracy_rows(row)],
    )
    if rule_rows := [table_row for row in rows for table_row in _iter_rule_rows(row)]:
        click.echo()
        print_table(("model", "as", "rule", "acts on", "precision", "recall", "sample"), rule_rows)
    lines = [line for row in rows for line in _iter_conclusions(row)]
    lines += [line for row in rows if row.role == rows[0].role for line in _iter_curve_lines(row)]
    for line in ["", *lines] if lines else ():
        click.echo(escape_control_characters(line))


def _format_source(row: ModelAccuracy) -> tuple[str, str]:
    role = f"shadow {row.shadow}" if row.role == "shadow" else row.role
    return truncate_text(row.model, _MAX_NAME_LENGTH), truncate_text(role, _MAX_NAME_LENGTH)


def _iter_accuracy_rows(row: ModelAccuracy) -> Iterator[tuple[str, ...]]:
    unbiased, accuracy = row.unbiased, format_share_with_interval(row.accuracy, row.interval)
    sample = _BASIS_LABELS[unbiased.basis if unbiased and not row.is_biased else None] if row.label_count else ""
    yield *_format_source(row), f"{row.decision_count:,}", f"{row.label_count:,}", accuracy, sample
    if unbiased and row.is_biased:
        accuracy = format_share_with_interval(unbiased.accuracy, unbiased.interval)
        yield "", "", "", f"{unbiased.label_count:,}", accuracy, _BASIS_LABELS[unbiased.basis]


def _iter_rule_rows(row: ModelAccuracy) -> Iterator[tuple[str, ...]]:
    for rule in row.rules:
        yield (
            *_format_source(row),
            rule.rule,
            format_percent(rule.action_rate),
            format_share_with_interval(rule.precision, rule.precision_interval),
            format_share_with_interval(rule.recall, rule.recall_interval),
            _BASIS_LABELS[rule.basis] if rule.label_count else "",
        )


def _iter_conclusions(row: ModelAccuracy) -> Iterator[str]:
    name = "{} ({})".format(*_format_source(row))
    if pair := row.paired:
        counts = sorted((pair.win_count, pair.loss_count), reverse=True)
        significance = "a" if is_significantly_greater(counts[0], counts[1]) else "no"
        yield (
            f"{name}: {pair.accuracy:.1%} against {pair.baseline_accuracy:.1%} for the served answers to the same"
            f" {pair.label_count:,} decisions, {significance} significant difference{' (BIASED)' * row.is_biased}."
        )
    if row.certificate and not row.rules:
        yield f"{name}: {_describe_certificate(row.certificate, f'{row.measure} >= ')}"
    for rule in row.rules:
        if rule.certificate:
            expression = parse_rule(rule.rule)
            yield f"{name}: {_describe_certificate(rule.certificate, f'{expression.subject}{expression.operator[0]}=')}"


def _describe_certificate(certificate: Certificate, condition_prefix: str) -> str:
    precision = f"a precision of {certificate.precision}"
    if certificate.verdict != "holds":
        return f"no certificate for {precision} on {condition_prefix.rstrip('<>= ')}: {certificate.missing}."
    return (
        f"{condition_prefix}{format_threshold(certificate.threshold)} holds {precision}, and passes"
        f" {format_percent(certificate.coverage)} of decisions (sample: {_BASIS_LABELS[certificate.basis]})."
    )


def _iter_curve_lines(row: ModelAccuracy) -> Iterator[str]:
    if not row.error_by_coverage:
        return
    name = _format_source(row)[0] + " (BIASED)" * row.is_biased
    bins = ", ".join(f"{item.mean_probability:.2f}/{item.observed_frequency:.2f}" for item in row.reliability)
    yield f"{name}, stated/observed {row.measure}: {bins}"
    points = dict.fromkeys(
        min(row.error_by_coverage, key=lambda point: abs(point.coverage - coverage)) for coverage in _CURVE_COVERAGES
    )
    errors = ", ".join(f"{point.error_rate:.1%} at {point.coverage:.0%} (>= {point.threshold})" for point in points)
    yield f"{name}, error at coverage, when acting on the {row.measure}: {errors}"
