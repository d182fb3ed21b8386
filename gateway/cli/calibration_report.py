"""Prints the report of `probity calibrate`, worst first. Its length is bounded, however many groups there are."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import click

from ...decision.errors import truncate_text
from ...decision.groups import normalize_name
from ..analysis.actions import MAX_RATE_GAP
from ..analysis.calibration.report import (
    ActionRate,
    CalibrationReport,
    GroupGaps,
    GroupReport,
    RuleReport,
    TargetVerdict,
    UnfittedGroup,
)
from ..analysis.formatting import format_percent
from .terminal import escape_control_characters, print_heading, print_table

_MAX_TABLE_ROW_COUNT = 15
_MAX_WARNING_COUNT = 5
_MAX_UNFITTED_COUNT = 10
_MAX_CELL_LENGTH = 40
_MAX_GAP_TEXT = f"{100 * MAX_RATE_GAP:g} points"


def print_report(report: CalibrationReport) -> None:
    for verdict in report.verdicts:
        click.secho(escape_control_characters(_format_verdict(verdict, report)), bold=True)
    if any(not rule.is_requested for group in report.groups for rule in group.rules):
        click.echo(escape_control_characters(_describe_standard_rules(report.groups)))
    if note := _describe_sampling_error(report.groups):
        click.echo(escape_control_characters(note))
    click.echo("Figures are cross-validated. A gap is the difference between the two models' action rates, in points.")
    has_several_targets = len(report.verdicts) > 1
    target_header = ("target",) * has_several_targets

    def identify_group(group: GroupReport) -> tuple[str, ...]:
        return *(group.target,) * has_several_targets, truncate_text(group.question, _MAX_CELL_LENGTH)

    _print_limited_table(
        "Question groups, by their worst rule, before -> after calibration",
        (*target_header, "question", "level", "rows", "gap", "actions that differ", "result"),
        [
            (
                *identify_group(group),
                group.level,
                f"{group.row_count:,}",
                *_format_actions(group.actions),
                _format_result(group),
            )
            for group in report.groups
        ],
    )
    rules = [(group, rule) for group in report.groups for rule in _select_rules(group.rules)]
    rules.sort(key=lambda item: (item[1].is_requested, item[1].rate_gap_after), reverse=True)
    _print_limited_table(
        "How often each rule acts",
        (*target_header, "question", "rule", "reference", "before", "after", "actions that differ"),
        [(*identify_group(group), *_format_rule(rule)) for group, rule in rules],
    )
    if warnings := list(_format_warnings(report.groups, has_several_targets=has_several_targets)):
        click.echo()
        for line in _truncate_lines(warnings, _MAX_WARNING_COUNT):
            click.echo(escape_control_characters(line))


def format_unfitted_groups(groups: Iterable[UnfittedGroup], *, all_targets: Sequence[str] = ()) -> list[str]:
    """Return one line for each distinct group and reason. It names its targets, unless they are `all_targets`."""
    targets_by_message = defaultdict[tuple[str, str], list[str]](list)
    for group in groups:
        targets_by_message[f"{group.question} ({group.type})", group.reason].append(group.target)
    lines = [
        f"No map for {subject}{' at ' + ', '.join(targets) if len(targets) < len(all_targets) else ''}: it {reason}."
        for (subject, reason), targets in targets_by_message.items()
    ]
    return _truncate_lines(lines, _MAX_UNFITTED_COUNT)


def _format_verdict(verdict: TargetVerdict, report: CalibrationReport) -> str:
    target, reference = verdict.target, report.reference_target
    groups = [group for group in report.groups if group.target == target]
    verdicts = [group.verdict for group in groups if group.verdict]
    match verdict.verdict:
        case "already_matches":
            return f"{target} already matches {reference}, to within {_MAX_GAP_TEXT} on this sample."
        case "matches":
            return f"{target} matches {reference} with this calibration, to within {_MAX_GAP_TEXT} on this sample."
        case "differs":
            is_stricter = any(group.verdict == "differs" and group.method == "labels" for group in groups)
            return (
                f"{target} still differs from {reference} in {verdicts.count('differs')} of {len(verdicts)} question"
                f" groups, by over {_MAX_GAP_TEXT} or by a factor of two in a rule's rate."
            ) + " Labels made a map stricter, which --shares-only avoids." * is_stricter
        case "needs_rows" if verdicts:
            return f"{target} matches {reference} in the question groups that have a map. The others need more rows."
        case "needs_rows":
            return f"{target} has too few rows to be measured against {reference}."


def _describe_standard_rules(groups: Sequence[GroupReport]) -> str:
    """Say what the verdict averages over, and name the worst threshold that the average could hide."""
    text = "That is the mean over each standard rule's thresholds. Check your app's own with --rule."
    group, rule = max(
        ((group, rule) for group in groups for rule in group.rules), key=lambda item: item[1].rate_gap_after
    )
    if rule.rate_gap_after <= MAX_RATE_GAP:
        return text
    subject = f"{group.question} at {truncate_text(rule.rule)}"
    return f"{text} The largest gap is {100 * rule.rate_gap_after:.1f} points, for {subject}."


def _describe_sampling_error(groups: Iterable[GroupReport]) -> str | None:
    """Name the group with the largest margin of error, if that exceeds MAX_RATE_GAP."""
    margins = [(group.actions.margin_of_error, group) for group in groups if group.actions]
    margin, group = max(margins, key=lambda item: item[0], default=(0, None))
    if not group or margin <= MAX_RATE_GAP:
        return None
    required_row_count = math.ceil(group.row_count * (margin / MAX_RATE_GAP) ** 2)
    return (
        f"On new traffic, a rate can be up to {100 * margin:.0f} points off for {group.question}, which has"
        f" {group.row_count:,} rows. About {required_row_count:,} would bring that within {_MAX_GAP_TEXT}."
    )


def _format_actions(actions: GroupGaps | None) -> tuple[str, str]:
    if not actions:
        return "-", "-"
    return (
        f"{100 * actions.rate_gap_before:.1f} -> {100 * actions.rate_gap_after:.1f}",
        f"{format_percent(actions.differing_share_before)} -> {format_percent(actions.differing_share_after)}",
    )


def _format_result(group: GroupReport) -> str:
    result = group.verdict.replace("_", " ") if group.verdict else "no rule applies"
    return f"{result}, stricter by labels" if group.method == "labels" else result


def _select_rules(rules: Sequence[RuleReport]) -> list[RuleReport]:
    """Return the requested rules, and the standard rule of each measure with the largest gap, before or after.

    An excessive gap after calibration takes precedence over any gap before it.
    """
    standard_rules = [rule for rule in rules if not rule.is_requested]
    standard_rules.sort(
        key=lambda rule: (max(rule.rate_gap_after, MAX_RATE_GAP), max(rule.rate_gap_before, rule.rate_gap_after))
    )
    return [*(rule for rule in rules if rule.is_requested), *{rule.measure: rule for rule in standard_rules}.values()]


def _format_rule(rule: RuleReport) -> tuple[str, ...]:
    # The start of a long rule is omitted, since its threshold is at the end.
    text = rule.rule if len(rule.rule) <= _MAX_CELL_LENGTH else f"...{rule.rule[-_MAX_CELL_LENGTH:]}"
    differing = f"{format_percent(rule.differing_share_before)} -> {format_percent(rule.differing_share_after)}"
    return text, *map(_format_rate, (rule.reference, rule.before, rule.after)), differing


def _format_rate(rate: ActionRate) -> str:
    text = format_percent(rate.rate)
    return text if rate.error_rate is None else f"{text}, {format_percent(rate.error_rate)} wrong"


def _format_warnings(groups: Iterable[GroupReport], *, has_several_targets: bool) -> Iterator[str]:
    """Yield each kind of warning once for each target, with the figures of the first group that it applies to."""
    warnings_by_kind = defaultdict[tuple[str, str], list[tuple[GroupReport, str]]](list)
    for group in groups:
        for warning in group.warnings:
            warnings_by_kind[group.target, normalize_name(warning)].append((group, warning))
    for (group, warning), *others in warnings_by_kind.values():
        subject = f"{group.question} at {group.target}" if has_several_targets else group.question
        yield f"{subject}: {warning}" + f" Likewise in {len(others):,} more." * bool(others)


def _print_limited_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if not rows:
        return
    print_heading(title)
    print_table(headers, rows[:_MAX_TABLE_ROW_COUNT])
    if len(rows) > _MAX_TABLE_ROW_COUNT:
        click.echo(_format_omitted_count(len(rows) - _MAX_TABLE_ROW_COUNT))


def _truncate_lines(lines: list[str], max_count: int) -> list[str]:
    return lines if len(lines) <= max_count else [*lines[:max_count], _format_omitted_count(len(lines) - max_count)]


def _format_omitted_count(count: int) -> str:
    return f"{count:,} more are not listed. --json has them all."
