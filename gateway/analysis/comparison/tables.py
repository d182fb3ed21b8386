"""Builds a comparison's headlines and tables for both the terminal and the HTML report."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from ....decision.errors import truncate_text
from ..formatting import format_dollars, format_fixed, format_percent, format_share_with_interval, format_threshold
from ..results import (
    Agreement,
    AliasSummary,
    ComparisonSummary,
    EscalationEstimate,
    GroupActions,
    GroupStatus,
    PairStatistics,
    PrecisionThreshold,
    QuestionAccuracy,
    RuleActions,
)

_MAX_LISTED_GROUP_COUNT = 5
_STATUS_LABELS: dict[GroupStatus, str] = {
    "differs": "differs",
    "too_few_labels": "too few labels",
    "needs_calibration": "calibrate",
    "too_few_rows": "too few rows",
    "matches": "matches",
}

Row = tuple[object, ...]


class ReportTable(NamedTuple):
    title: str
    headers: tuple[str, ...]
    rows: list[Row]
    """Worst first, since the terminal shows only the first few."""
    note: str = ""
    total_rows: Sequence[Row] = ()


def build_headlines(summary: ComparisonSummary) -> list[str]:
    if summary.comparisons:
        return [pair.verdict.message for pair in summary.comparisons]
    (alias,) = summary.aliases
    failures = f"Errors: {alias.error_count}. Refusals: {alias.refusal_count}."
    return [f"{alias.display_name} answered {alias.answered_count} of {summary.request_count} rows. {failures}"]


def describe_short_groups(summary: ComparisonSummary) -> str | None:
    """Name each group that has too few rows for some candidate once, with the rows that it needs."""
    groups = [group for pair in summary.comparisons for group in pair.actions if group.required_row_count]
    groups.sort(key=lambda group: group.required_row_count or 0)
    short_groups = list({group.group.question: group for group in groups}.values())
    if not short_groups:
        return None
    short_groups.sort(key=lambda group: -(group.required_row_count or 0))
    listed_groups, others = short_groups[:_MAX_LISTED_GROUP_COUNT], short_groups[_MAX_LISTED_GROUP_COUNT:]
    descriptions = [
        f"{truncate_text(item.group.question, 40)} has {item.row_count:,} and needs about {item.required_row_count:,}"
        for item in listed_groups
    ]
    if others:
        descriptions.append(f"{len(others):,} more need up to {others[0].required_row_count:,} each")
    return f"Groups with too few rows to be conclusive: {'; '.join(descriptions)}."


def build_alias_tables(summary: ComparisonSummary) -> list[ReportTable]:
    """Return the non-empty tables that list every alias."""
    accuracies = list_accuracies(summary)
    tables = [
        _build_overview_table(summary.aliases),
        _build_accuracy_table(summary.aliases, accuracies),
        _build_precision_table(accuracies),
    ]
    return [table for table in tables if table.rows]


def list_accuracies(summary: ComparisonSummary) -> list[dict[str, QuestionAccuracy]]:
    """Return each labelled group's results by alias, ordered by the largest loss and then by the lowest accuracy."""
    groups: dict[str, dict[str, QuestionAccuracy]] = {}
    for alias in summary.aliases:
        for result in alias.questions:
            groups.setdefault(result.group.question, {})[alias.alias] = result

    def rank_group(results: dict[str, QuestionAccuracy]) -> tuple[float, float]:
        accuracies = [result.accuracy for result in results.values()]
        return min(accuracies[1:] or accuracies) - accuracies[0], min(accuracies)

    return sorted(groups.values(), key=rank_group)


def build_action_table(baseline: str, pair: PairStatistics) -> ReportTable:
    """List each group's worst rule, then each group's second worst, and so on."""
    rows_by_group = [[_build_action_row(group, rule) for rule in _select_listed_rules(group)] for group in pair.actions]
    return ReportTable(
        f"How often each rule acts: {pair.alias} against {baseline}",
        ("question", "level", "rows", "rule", baseline, pair.alias, "differ", "calibrated", "then differ", "verdict"),
        [row for rows in zip_longest(*rows_by_group) for row in rows if row],
        '"differ" is the share of rows whose action differs. "calibrated" is the candidate\'s rate on held-out rows.',
    )


def build_pair_tables(baseline: str, pair: PairStatistics) -> list[ReportTable]:
    """Return the non-empty tables, other than actions, that compare one candidate with the alias `baseline`."""
    tables = [
        _build_agreement_table(baseline, pair),
        _build_threshold_table(baseline, pair),
        _build_escalation_table(pair.escalations),
    ]
    return [table for table in tables if table.rows]


def build_disagreement_table(baseline: str, pair: PairStatistics) -> ReportTable:
    return ReportTable(
        "The worst disagreements",
        ("line", "question", "distance", baseline, pair.alias, "label"),
        [
            (
                disagreement.line_number,
                disagreement.question,
                format_fixed(disagreement.distance),
                disagreement.baseline_answer,
                disagreement.candidate_answer,
                disagreement.label,
            )
            for disagreement in pair.disagreements
        ],
    )


def _build_overview_table(aliases: list[AliasSummary]) -> ReportTable:
    return ReportTable(
        "Aliases",
        ("alias", "answered by", "errors", "refusals", "p50 ms", "p95 ms", "cost", "for 1,000 rows"),
        [
            (
                alias.alias,
                _format_counts(alias.model_counts) or "-",
                _format_counts(alias.error_counts) or 0,
                alias.refusal_count,
                format_fixed(alias.latency.p50_ms, 0),
                format_fixed(alias.latency.p95_ms, 0),
                format_dollars(alias.cost_usd),
                format_dollars(alias.usd_per_1000_rows),
            )
            for alias in aliases
        ],
    )


def _select_listed_rules(group: GroupActions) -> list[RuleActions]:
    """Return all of the app's rules, or the worst standard rule of each measure."""
    rules: dict[str, RuleActions] = {}
    for rule in group.rules:
        rules.setdefault(rule.measure if rule.is_standard else rule.rule, rule)
    return list(rules.values())


def _build_action_row(group: GroupActions, rule: RuleActions) -> Row:
    before, after = rule.uncalibrated, rule.calibrated
    shares = (before.rate, before.differing_share, *((after.rate, after.differing_share) if after else (None, None)))
    return (
        group.group.question,
        group.group.level,
        group.row_count if rule.is_standard else rule.row_count,
        rule.rule,
        *map(format_percent, (rule.baseline_rate, *shares)),
        _STATUS_LABELS[group.status],
    )


def _build_accuracy_table(aliases: list[AliasSummary], accuracies: list[dict[str, QuestionAccuracy]]) -> ReportTable:
    rows: list[Row] = []
    for results in accuracies:
        result = max(results.values(), key=lambda result: result.label_count)
        cells = [_format_accuracy(results[alias.alias]) if alias.alias in results else "-" for alias in aliases]
        rows.append((result.group.question, result.group.level, result.label_count, *cells))
    label_count = max(sum(result.label_count for result in alias.questions) for alias in aliases)
    return ReportTable(
        "Accuracy, with its 95% interval",
        ("question", "level", "labelled", *(alias.alias for alias in aliases)),
        rows,
        total_rows=[("(all)", "", label_count, *(format_percent(alias.accuracy) for alias in aliases))],
    )


def _build_precision_table(accuracies: list[dict[str, QuestionAccuracy]]) -> ReportTable:
    results = (item for results in accuracies for item in results.items())
    rows = [(alias, result, result.precision_threshold) for alias, result in results if result.precision_threshold]
    return ReportTable(
        f"Thresholds for a precision of {rows[0][2].precision if rows else ''}",
        ("question", "alias", "set on", "threshold", "coverage"),
        [
            (
                result.group.question,
                alias,
                result.measure,
                _format_precision_threshold(threshold),
                format_percent(threshold.coverage),
            )
            for alias, result, threshold in rows
        ],
        "Each holds with 95% confidence, on rows like these. Coverage is the share of rows that pass.",
    )


def _build_agreement_table(baseline: str, pair: PairStatistics) -> ReportTable:
    def format_agreement(agreement: Agreement) -> Row:
        return (
            agreement.compared_count,
            format_percent(agreement.rate),
            format_fixed(agreement.mean_distance),
            agreement.baseline_refusal_count,
            agreement.candidate_refusal_count,
        )

    results = sorted(pair.questions, key=lambda result: result.agreement.rate or 0)
    return ReportTable(
        f"Top answers: {pair.alias} against {baseline}",
        ("question", "level", "compared", "agreement", "mean distance", f"refused by {baseline}", f"by {pair.alias}"),
        [(result.group.question, result.group.level, *format_agreement(result.agreement)) for result in results],
        "Agreement is not accuracy. A distance of 0 is the same distribution, and 1 is no overlap.",
        [("(all)", "", *format_agreement(pair.agreement))],
    )


def _build_threshold_table(baseline: str, pair: PairStatistics) -> ReportTable:
    return ReportTable(
        "Thresholds that pass the same share of answers",
        ("question", "set on", "threshold", f"{baseline} passes", f"{pair.alias} passes", "use instead", "to pass"),
        [
            (
                result.group.question,
                result.measure,
                format_threshold(result.match.baseline_threshold),
                format_percent(result.match.baseline_share),
                format_percent(result.match.share_if_unchanged),
                format_threshold(result.match.threshold),
                format_percent(result.match.share),
            )
            for result in sorted(pair.thresholds, key=lambda result: -result.match.share_gap)
        ],
        "An answer passes if it is at or above the threshold.",
    )


def _build_escalation_table(estimates: list[EscalationEstimate]) -> ReportTable:
    return ReportTable(
        "What escalating would cost and gain",
        ("from", "to", "below", "rows asked again", "accuracy", "for 1,000 rows"),
        [
            (
                estimate.from_alias,
                estimate.to_alias,
                format_threshold(estimate.threshold),
                format_percent(estimate.escalated_share),
                f"{format_percent(estimate.accuracy_before)} to {format_percent(estimate.accuracy_after)}",
                _format_cost_change(estimate.usd_per_1000_rows_before, estimate.usd_per_1000_rows_after),
            )
            for estimate in estimates
        ],
        "The cost is an upper bound, since only questions below the threshold are escalated.",
    )


def _format_accuracy(result: QuestionAccuracy) -> str:
    return format_share_with_interval(result.accuracy, result.interval)


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _format_cost_change(before: float | None, after: float | None) -> str:
    return "-" if before is None else f"{format_dollars(before)} to {format_dollars(after)}"


def _format_precision_threshold(result: PrecisionThreshold) -> str:
    if result.verdict == "needs_rows":
        return f"needs about {result.required_row_count:,} labelled rows"
    return format_threshold(result.threshold) if result.verdict == "holds" else "unreachable"
