"""Spend by caller key and by target, from the ledger."""

import time
from collections.abc import Mapping

from msgspec import Struct

from ..config.schema import KeyConfig
from ..stores.backend import get_date, list_days_of_month
from ..stores.ledger import Ledger
from ..stores.spend import sum_usd_by

_CACHE_TTL_SECONDS = 60


class KeySpend(Struct):
    name: str
    today_usd: float
    month_usd: float
    daily_budget_usd: float | None
    monthly_budget_usd: float | None


class SpendReader:
    """Reads today's accounts on every call, and caches the totals of the month's earlier days."""

    def __init__(self, ledger: Ledger, keys: Mapping[str, KeyConfig]) -> None:
        self._ledger, self._keys = ledger, keys
        self._earlier_usd_by_key: Mapping[str, float] = {}
        self._cache_date, self._cache_expiry_time = "", 0.0

    async def read_spend(self) -> tuple[list[KeySpend], Mapping[str, float]]:
        """Return the spend of each key, and today's USD by target. Raises StoreUnavailableError."""
        now, today = time.monotonic(), get_date()
        if self._cache_date != today or now > self._cache_expiry_time:
            earlier_days = [day for day in list_days_of_month(today) if day < today]
            keys = [*{*self._keys, *await self._ledger.list_keys(earlier_days)}]
            self._earlier_usd_by_key = await self._ledger.sum_by_key(earlier_days, keys)
            self._cache_date, self._cache_expiry_time = today, now + _CACHE_TTL_SECONDS
        accounts = await self._ledger.read_accounts(today)
        usd_by_key, usd_by_target = sum_usd_by(accounts, "key"), sum_usd_by(accounts, "target")
        usd_by_target.pop("", None)  # requests that made no upstream call
        key_names = dict.fromkeys([*self._keys, *sorted({*usd_by_key, *self._earlier_usd_by_key})])
        return [self._build_key_spend(name, usd_by_key.get(name, 0)) for name in key_names], usd_by_target

    def _build_key_spend(self, name: str, today_usd: float) -> KeySpend:
        key_config = self._keys.get(name)
        return KeySpend(
            name=name,
            today_usd=today_usd,
            month_usd=today_usd + self._earlier_usd_by_key.get(name, 0),
            daily_budget_usd=key_config.daily_budget_usd if key_config else None,
            monthly_budget_usd=key_config.monthly_budget_usd if key_config else None,
        )
