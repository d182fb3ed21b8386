"""Exports each key's use of its budgets. It comes from the shared ledger, and not from the per-worker files."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

BudgetPeriod = Literal["day", "month"]


class BudgetUsage(NamedTuple):
    key: str
    period: BudgetPeriod
    ratio: float


class BudgetCollector(Collector):
    def __init__(self) -> None:
        self.usages: Sequence[BudgetUsage] = ()
        """Empty while spend is unknown."""

    def describe(self) -> list[GaugeMetricFamily]:
        return self.collect()

    def collect(self) -> list[GaugeMetricFamily]:
        family = GaugeMetricFamily("probity_budget_used_ratio", "Spend divided by budget", labels=("key", "period"))
        for key, period, ratio in self.usages:
            family.add_metric((key, period), ratio)
        return [family]
