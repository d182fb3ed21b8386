"""Prints the estimate of `probity run --dry-run`."""

import click

from ..analysis.formatting import format_dollars
from ..jobs.cost_estimate import RunEstimate, UsageEstimate
from .terminal import escape_control_characters, print_json, print_table


def print_run_estimate(estimate: RunEstimate, max_cost: float | None, *, as_json: bool) -> None:
    total = UsageEstimate()
    for usage in estimate.usage_by_target.values():
        total.add(usage)
    if as_json:
        _print_as_json(estimate, total)
        return
    click.echo(f"Dry run: {estimate.row_count:,} rows would be sent. No call was made.")
    if estimate.finished_count:
        click.echo(f"{estimate.finished_count:,} more already have a result, and are not counted.")
    for code, count in estimate.error_counts.most_common():
        line = f"{count:,} more would fail at no cost with {code}, first on {estimate.first_errors[code]}"
        click.echo(escape_control_characters(line))
    if estimate.row_count:
        _print_usage(estimate, total)
    if max_cost is not None and (total.usd or 0) > max_cost:
        click.echo(f"--max-cost {max_cost:g} would stop the run before its end.")


def _print_usage(estimate: RunEstimate, total: UsageEstimate) -> None:
    rows = [*estimate.usage_by_target.items()]
    if len(rows) > 1:
        rows.append(("total", total))
    click.echo()
    print_table(
        ("target", "rows", "estimated input tokens", "estimated cost"),
        [(name, f"{usage.row_count:,.0f}", f"{usage.input_tokens:,.0f}", _format_cost(usage)) for name, usage in rows],
    )
    click.echo("\nTokens are estimated from sizes. To measure the cost of some rows, run with --limit.")
    if (escalation := estimate.max_escalation_usage).row_count:
        click.echo(f"Escalation adds at most {escalation.input_tokens:,.0f} tokens ({_format_cost(escalation)}).")
    if total.usd is None:
        click.echo("Give a target with no price its usd_per_million_input_tokens.")


def _format_cost(usage: UsageEstimate) -> str:
    return "no price" if usage.usd is None else format_dollars(usage.usd)


def _print_as_json(estimate: RunEstimate, total: UsageEstimate) -> None:
    def describe_usage(usage: UsageEstimate) -> dict[str, float | None]:
        return {"rows": round(usage.row_count), "input_tokens": round(usage.input_tokens), "cost_usd": usage.usd}

    print_json(
        {
            **describe_usage(total),
            "finished_rows": estimate.finished_count,
            "invalid_rows": estimate.error_counts.total(),
            "max_escalation_usd": estimate.max_escalation_usage.usd,
            "targets": [{"target": name, **describe_usage(usage)} for name, usage in estimate.usage_by_target.items()],
        }
    )
