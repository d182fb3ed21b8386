"""`probity spend`: prints one month of the ledger as a table, JSON or CSV."""

import asyncio
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import click
from msgspec import structs

from ..config.schema import StateConfig
from ..datasets.csv_writer import write_csv
from ..stores.backend import Account
from ..stores.backend_factory import open_backends
from ..stores.connection import StoreUnavailableError, run_background_tasks
from ..stores.ledger import Ledger
from ..stores.spend import SpendDimension, SpendTotals, aggregate_spend
from ..stores.sqlite_backend import LEDGER_FILE_NAME
from ..telemetry.metrics import Metrics
from .terminal import load_state_config, print_json, print_table

_USD_DECIMALS = 9


class _SpendRow(NamedTuple):
    group: tuple[str, ...]
    """The value of each `--by` dimension."""
    totals: SpendTotals

    def to_cells(self) -> list[object]:
        return [*self.group, *(round(value, _USD_DECIMALS) for value in structs.astuple(self.totals))]


def run_spend(
    config_path: Path | None, month: datetime | None, by: Sequence[SpendDimension], as_json: bool, as_csv: bool
) -> None:
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")
    month, dimensions = month or datetime.now(UTC), list(dict.fromkeys(by))
    accounts = asyncio.run(_read_accounts(load_state_config(config_path), month))
    rows = [
        _SpendRow(tuple(value or "(none)" for value in group), totals)
        for group, totals in aggregate_spend(accounts, dimensions).items()
    ]
    rows.sort(key=lambda row: row.group)
    columns = (*dimensions, *SpendTotals.__struct_fields__)
    if as_json:
        records = [dict(zip(columns, row.to_cells(), strict=True)) for row in rows]
        print_json({"month": f"{month:%Y-%m}", "rows": records})
    elif as_csv:
        write_csv(sys.stdout, [columns, *(row.to_cells() for row in rows)])
    elif rows:
        total_row = _SpendRow(("total", *[""] * (len(dimensions) - 1)), SpendTotals())
        for row in rows:
            total_row.totals.add(row.totals)
        click.echo(f"Spend in {month:%B %Y}, by UTC days. usd includes estimated_usd.\n")
        print_table(columns, map(_format_row, (*rows, total_row)))
    else:
        click.echo(f"The ledger has nothing for {month:%B %Y}.")


async def _read_accounts(config: StateConfig, month: datetime) -> Sequence[Account]:
    state_directory = config.state_dir
    has_ledger_file = state_directory and (state_directory / LEDGER_FILE_NAME).exists()
    backends = open_backends(config.redis_url, state_directory if has_ledger_file else None, Metrics())
    if not (connections := backends.list_connections(read_only=True)):
        raise click.ClickException(f"There is no ledger in {state_directory}. Check the gateway's state_dir.")
    try:
        async with run_background_tasks([connection.serve() for connection in connections]):
            return await Ledger(backends.redis, backends.sqlite).read_month(f"{month:%Y-%m}")
    except StoreUnavailableError:
        errors = "; ".join(filter(None, (connection.health.error for connection in connections)))
        raise click.ClickException(f"The ledger cannot be read ({errors}).") from None


def _format_row(row: _SpendRow) -> list[str]:
    is_unpriced = row.totals.unpriced_calls and not row.totals.usd
    cells = list(row.group)
    for column, value in structs.asdict(row.totals).items():
        if column.endswith("usd"):
            cells.append("no price" if is_unpriced else f"{value:,.6f}")
        else:
            cells.append(f"{value:,}")
    return cells
