"""Reads each key's spend from the ledger for the budget gauge. It reads nothing until metrics are requested."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from ..config.schema import KeyConfig
from ..runtime.tasks import cancel_and_wait
from ..telemetry.budget_collector import BudgetCollector, BudgetUsage
from .backend import get_date, list_days_of_month
from .connection import StoreUnavailableError
from .ledger import Ledger

_READ_TIMEOUT_SECONDS = 3.0
_EXPORT_INTERVAL_SECONDS = 30.0
_MAX_TOTALS_PER_SECOND = 500
"""The mean rate at which one cache reads totals from the store. A total is one key's spend on one day."""


class _SpendCache:
    """Its TTL is proportional to the size of the read, so the load on the store does not grow with the key count."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._query: tuple[Sequence[str], Sequence[str]] = ((), ())
        self._usd_by_key: Mapping[str, float] = {}
        self._expiry_time = 0.0

    async def sum_by_key(self, days: Sequence[str], keys: Sequence[str]) -> Mapping[str, float]:
        if (days, keys) != self._query or time.monotonic() >= self._expiry_time:
            self._usd_by_key, self._query = await self._ledger.sum_by_key(days, keys), (days, keys)
            self._expiry_time = time.monotonic() + len(days) * len(keys) / _MAX_TOTALS_PER_SECOND
        return self._usd_by_key


class BudgetMonitor:
    def __init__(self, ledger: Ledger, collector: BudgetCollector) -> None:
        self._ledger, self._collector = ledger, collector
        self._keys: Mapping[str, KeyConfig] = {}
        self._today, self._other_days = _SpendCache(ledger), _SpendCache(ledger)
        self._read_task: asyncio.Task[list[BudgetUsage]] | None = None

    def configure(self, keys: Mapping[str, KeyConfig]) -> None:
        self._keys = keys

    async def refresh(self) -> None:
        """Update the collector. After a timeout it is empty, and the read continues, which fills the caches."""
        if not self._read_task or self._read_task.done():
            self._read_task = asyncio.create_task(self._read_usages())
        done_tasks, _ = await asyncio.wait([self._read_task], timeout=_READ_TIMEOUT_SECONDS)
        self._collector.usages = done_tasks.pop().result() if done_tasks else ()

    async def run_refresh_loop(self) -> None:
        """Refresh periodically, for an exporter that pushes metrics."""
        while True:
            await self.refresh()
            await asyncio.sleep(_EXPORT_INTERVAL_SECONDS)

    async def close(self) -> None:
        if self._read_task:
            await cancel_and_wait(self._read_task)

    async def _read_usages(self) -> list[BudgetUsage]:
        # A store that rejects writes may still be readable, but it lacks the latest spend.
        if not all(backend.is_up for backend in self._ledger.backends[:1]):
            return []
        today, keys = get_date(), self._keys
        daily = {name: key.daily_budget_usd for name, key in keys.items() if key.daily_budget_usd is not None}
        monthly = {name: key.monthly_budget_usd for name, key in keys.items() if key.monthly_budget_usd is not None}
        other_days = [day for day in list_days_of_month(today) if day != today]
        try:
            other_usd = await self._other_days.sum_by_key(other_days, list(monthly))
            today_usd = await self._today.sum_by_key([today], list(daily | monthly))
        except StoreUnavailableError:
            return []
        return [BudgetUsage(name, "day", _compute_ratio(today_usd[name], usd)) for name, usd in daily.items()] + [
            BudgetUsage(name, "month", _compute_ratio(today_usd[name] + other_usd[name], usd))
            for name, usd in monthly.items()
        ]


def _compute_ratio(spend_usd: float, budget_usd: float) -> float:
    """A budget of 0 refuses every request, so it counts as fully used."""
    return spend_usd / budget_usd if budget_usd else 1.0
