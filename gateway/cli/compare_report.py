"""Prints the report of `probity compare`. Each table shows only its worst rows, so that it fits on two screens."""

import click

from ...decision.errors import truncate_text
from ..analysis.comparison.tables import (
    ReportTable,
    build_action_table,
    build_alias_tables,
    build_disagreement_table,
    build_headlines,
    build_pair_tables,
    describe_short_groups,
)
from ..analysis.results import ComparisonSummary
from .terminal import escape_control_characters, print_heading, print_table

_MAX_LISTED_INVALID_LINES = 10
_MAX_ACTION_ROW_COUNT = 10
_MAX_ALIAS_ROW_COUNT = 6
_MAX_DETAIL_ROW_COUNT = 4
_MAX_CELL_LENGTH = 60


def print_summary(summary: ComparisonSummary) -> None:
    for line in summary.invalid_lines[:_MAX_LISTED_INVALID_LINES]:
        click.echo(escape_control_characters(f"Line {line.line_number}: {line.message}"), err=True)
    for headline in build_headlines(summary):
        click.secho(escape_control_characters(headline), bold=True)
    click.echo(f"{summary.request_count} rows, and {len(summary.invalid_lines)} that could not be read.")
    if short_groups := describe_short_groups(summary):
        click.echo(escape_control_characters(short_groups))
    tables = [(table, max_row_count) for table, max_row_count in _list_tables(summary) if table.rows]
    for table, max_row_count in tables:
        _print_report_table(table, max_row_count)
    if len(summary.comparisons) > 1 or any(len(table.rows) > max_row_count for table, max_row_count in tables):
        click.echo("\n--html and --json give the full report.")


def _list_tables(summary: ComparisonSummary) -> list[tuple[ReportTable, int]]:
    """Return each table with its row limit. Several candidates share the space, and get only their actions."""
    baseline, pairs = summary.baseline, summary.comparisons
    action_row_count = max(_MAX_DETAIL_ROW_COUNT, 2 * _MAX_ACTION_ROW_COUNT // (len(pairs) + 1))
    alias_row_count = max(len(summary.aliases), _MAX_ALIAS_ROW_COUNT * (1 if pairs else 3))
    tables = [(build_action_table(baseline, pair), action_row_count) for pair in pairs]
    tables += [(table, alias_row_count) for table in build_alias_tables(summary)]
    if len(pairs) == 1:
        details = [*build_pair_tables(baseline, pairs[0]), build_disagreement_table(baseline, pairs[0])]
        tables += [(table, _MAX_DETAIL_ROW_COUNT) for table in details]
    return tables


def _print_report_table(table: ReportTable, max_row_count: int) -> None:
    is_truncated = len(table.rows) > max_row_count
    print_heading(table.title + f" ({max_row_count} of {len(table.rows):,})" * is_truncated)
    rows = [*table.rows[:max_row_count], *table.total_rows]
    print_table(table.headers, [[_truncate_cell(cell) for cell in row] for row in rows])
    if table.note:
        click.echo(table.note)


def _truncate_cell(cell: object) -> object:
    return truncate_text(cell, _MAX_CELL_LENGTH) if isinstance(cell, str) else cell
