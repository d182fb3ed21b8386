"""Aggregates ledger accounts into totals, for `probity spend` and the console."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from .backend import Account, AccountLine

SpendDimension = Literal["key", "alias", "target", "day"]


class SpendTotals(Struct, gc=False):
    """Sums of the counters of `AccountLine`. The field names and their order are the columns of `probity spend`."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    estimated_usd: float = 0.0
    refused_requests: int = 0
    unpriced_calls: int = 0

    def add(self, other: "AccountLine | SpendTotals") -> None:
        self.requests += other.requests
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.usd += other.usd
        self.estimated_usd += other.estimated_usd
        self.refused_requests += other.refused_requests
        self.unpriced_calls += other.unpriced_calls


def aggregate_spend(
    accounts: Iterable[Account], group_by: Sequence[SpendDimension]
) -> dict[tuple[str, ...], SpendTotals]:
    """Sum the lines of `accounts` for each combination of values of the `group_by` dimensions.

    The key is "" for a gateway without caller keys, and the target is "" for requests that made no upstream call.
    """
    totals_by_group: defaultdict[tuple[str, ...], SpendTotals] = defaultdict(SpendTotals)
    for account in accounts:
        for line in account.lines:
            values = {"key": account.key, "alias": line.alias, "target": line.target, "day": account.day}
            totals_by_group[tuple(values[dimension] for dimension in group_by)].add(line)
    return dict(totals_by_group)


def sum_usd_by(accounts: Iterable[Account], dimension: SpendDimension) -> dict[str, float]:
    """Return the USD of `accounts` for each value of `dimension`."""
    return {value: totals.usd for (value,), totals in aggregate_spend(accounts, [dimension]).items()}
