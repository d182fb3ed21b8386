"""Records spend by day, caller key, alias and target.

A process keeps one account for each key and day, and always stores the whole account, never an increment. Writes are
therefore idempotent, and totals are exact after a timeout or an outage. Accounts are stored in the machine's SQLite
file, and in Redis if it is configured. If Redis loses them, they are restored from the file.
"""

import asyncio
import logging
import operator
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, starmap

from msgspec import structs

from ..core.caller import Caller
from ..core.interface import Decision
from .backend import Account, AccountLine, StoreBackend, get_date, list_days_of_month
from .connection import HEALTH_CHECK_SECONDS, StoreUnavailableError, gather_in_chunks
from .redis_backend import RedisBackend
from .sqlite_backend import SqliteBackend

_FLUSH_SECONDS, _BUDGET_FLUSH_SECONDS = 0.4, 0.01
_RECENT_DAY_COUNT = 3
_BACKLOG_ACCOUNTS_PER_FLUSH = 256
# Days are evicted in order of first use and not by date, so an account survives a clock that steps away and back.
_MAX_DAYS_IN_MEMORY = 40
_BUDGET_ERROR_CODES = ("budget_exceeded", "ledger_unavailable")

_AccountId = tuple[str, str]
"""A key's name and a day."""


class _MutableAccount:
    __slots__ = ("lines", "usd")

    def __init__(self) -> None:
        self.lines: dict[tuple[str, str], AccountLine] = {}
        self.usd = 0.0

    def get_line(self, alias: str, target: str) -> AccountLine:
        return self.lines.get((alias, target)) or self.lines.setdefault((alias, target), AccountLine(alias, target))


class Ledger:
    def __init__(self, redis: RedisBackend | None, sqlite: SqliteBackend | None) -> None:
        self._redis, self._sqlite = redis, sqlite
        self.process = secrets.token_hex(8)
        self.backends: list[StoreBackend] = [backend for backend in (redis, sqlite) if backend]
        """The store that the most processes share comes first."""
        self._accounts_by_day: dict[str, dict[str, _MutableAccount]] = {}
        self._changed: set[_AccountId] = set()
        self._unstored: dict[StoreBackend, set[_AccountId]] = {backend: set() for backend in self.backends}
        self._backlog: dict[StoreBackend, set[_AccountId]] = {backend: set() for backend in self.backends}
        """Accounts to store again after a possible data loss. New spend has priority over them."""
        self._has_work, self._is_urgent, self._must_restore = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._flush_lock = asyncio.Lock()
        self._pruned_day = ""
        if redis:
            redis.on_possible_loss = self._must_restore.set
        if sqlite:
            sqlite.on_possible_loss = partial(self._add_to_backlog, sqlite, _RECENT_DAY_COUNT)

    def record(self, caller: Caller, alias: str, decision: Decision) -> None:
        """Add the cost of `decision`. The request counts for the target that answered, or else the last one called."""
        key, day = account_id = caller.name, get_date()
        accounts = self._accounts_by_day.get(day) or self._add_day(day)
        account = accounts.get(key) or accounts.setdefault(key, _MutableAccount())
        request_line, is_answered = None, False
        for attempt in decision.trail:
            if attempt.skip_reason is None:
                line = account.get_line(alias, attempt.target)
                line.input_tokens += attempt.input_tokens
                line.output_tokens += attempt.output_tokens
                if attempt.cost is None:
                    line.unpriced_calls += attempt.reply_count + attempt.abandoned_count
                else:
                    account.usd += attempt.cost
                    line.usd += attempt.cost
                    line.estimated_usd += attempt.estimated_cost
                if not is_answered:
                    request_line, is_answered = line, attempt.outcome == "ok"
        if not request_line and decision.error_code in _BUDGET_ERROR_CODES:
            account.get_line(alias, "").refused_requests += 1
        else:
            (request_line or account.get_line(alias, "")).requests += 1
        if account_id not in self._changed and self.backends:
            self._changed.add(account_id)
            self._has_work.set()
            if caller.has_budget:
                self._is_urgent.set()

    def _add_day(self, day: str) -> dict[str, _MutableAccount]:
        if len(self._accounts_by_day) >= _MAX_DAYS_IN_MEMORY:
            del self._accounts_by_day[next(iter(self._accounts_by_day))]
        return self._accounts_by_day.setdefault(day, {})

    def get_own_spend(self, key: str, day: str) -> float:
        """Return the USD that this process has recorded for `key` on `day`."""
        accounts = self._accounts_by_day.get(day)
        return account.usd if accounts and (account := accounts.get(key)) else 0.0

    async def read_accounts(self, day: str) -> list[Account]:
        """Return the accounts of every process. Raises StoreUnavailableError rather than return a partial list."""
        accounts = [account for backend in self.backends for account in await backend.read_accounts(day)]
        accounts += [self._copy_account(key, day) for key in self._accounts_by_day.get(day, ())]
        return _select_latest(accounts)

    async def read_month(self, month: str) -> list[Account]:
        """Return every account of `month` (YYYY-MM), including unattributed ones. Raises StoreUnavailableError."""
        accounts = await self._redis.read_unattributed_accounts(month) if self._redis else []
        for day in list_days_of_month(month):
            accounts += await self.read_accounts(day)
        return _select_latest(accounts)

    async def list_keys(self, days: Sequence[str]) -> set[str]:
        """Return the keys that have a stored account on any of `days`. Raises StoreUnavailableError."""
        return {key for backend in self.backends[:1] for day in days for key in await backend.list_keys(day)}

    async def sum_by_key(self, days: Sequence[str], keys: Sequence[str]) -> Mapping[str, float]:
        """Return the USD of every process over `days`, for each of `keys`.

        This reads totals without decoding lines, so it is faster than `read_accounts`. Raises StoreUnavailableError.
        """
        totals = [0.0] * len(keys)
        for day in days if keys else ():
            totals = list(map(operator.add, totals, await self._sum_day(day, keys)))
        return dict(zip(keys, totals, strict=True))

    async def _sum_day(self, day: str, keys: Sequence[str]) -> list[float]:
        if not self.backends:
            return [self.get_own_spend(key, day) for key in keys]
        totals = await self.backends[0].sum_by_key(day, keys)
        for backend in self.backends[1:]:  # Redis may not have been restored from the file yet
            with suppress(StoreUnavailableError):
                totals = list(map(max, totals, await backend.sum_by_key(day, keys)))
        return totals

    async def run_flush_loop(self) -> None:
        while True:
            await self._has_work.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await self._is_urgent.wait()
            self._has_work.clear()
            self._is_urgent.clear()
            await self.flush()
            await self._prune_daily()
            await asyncio.sleep(_BUDGET_FLUSH_SECONDS)

    async def flush(self) -> None:
        # Without the lock, completing the write of an older revision could mark a newer one as stored.
        async with self._flush_lock:
            changed, self._changed = self._changed, set()
            for unstored in self._unstored.values():
                unstored |= changed
            await asyncio.gather(*map(self._flush_to, self.backends))

    async def _flush_to(self, backend: StoreBackend) -> None:
        backlog, unstored = self._backlog[backend], self._unstored[backend]
        try:
            await self._store_accounts(backend, unstored, len(unstored))
            await self._store_accounts(backend, backlog, _BACKLOG_ACCOUNTS_PER_FLUSH)
        except StoreUnavailableError:
            self._has_work.set()
        else:
            if backlog:
                self._request_urgent_flush()

    async def _store_accounts(self, backend: StoreBackend, account_ids: set[_AccountId], max_count: int) -> None:
        """Store up to `max_count` accounts, and remove each from `account_ids` once it is stored."""

        async def store(key: str, day: str) -> None:
            if day in self._accounts_by_day:
                await backend.store_account(self._copy_account(key, day))
            account_ids.discard((key, day))

        await gather_in_chunks(starmap(store, list(islice(account_ids, max_count))))

    async def _prune_daily(self) -> None:
        if self._pruned_day != (today := get_date()):
            with suppress(StoreUnavailableError):
                for backend in reversed(self.backends):
                    await backend.prune()
                self._pruned_day = today

    async def close(self) -> None:
        """Flush, with two retries for a failed store. Log the spend that no store has accepted."""
        for delay_seconds in (0, HEALTH_CHECK_SECONDS, HEALTH_CHECK_SECONDS):
            await asyncio.sleep(delay_seconds)
            await self.flush()
            if not (unstored_ids := set.intersection(*self._unstored.values()) if self.backends else set()):
                return
        for key, day in sorted(unstored_ids):
            message = "The ledger lacks some or all of the $%.6f that key %s spent in this process on %s"
            logging.getLogger("probity").error(message, self.get_own_spend(key, day), key or "(none)", day)

    async def run_redis_restore_loop(self) -> None:
        """Copy spend to Redis when it may be missing there: at start-up, and after an outage or a data loss."""
        assert self._redis
        while True:
            await self._must_restore.wait()
            self._must_restore.clear()
            self._add_to_backlog(self._redis, _RECENT_DAY_COUNT if self._sqlite else _MAX_DAYS_IN_MEMORY)
            with suppress(StoreUnavailableError):
                if self._sqlite:
                    await _restore_from_file(self._sqlite, self._redis)
            with suppress(StoreUnavailableError):
                await self._redis.extend_spend_ttl(get_date(_RECENT_DAY_COUNT))

    def _add_to_backlog(self, backend: StoreBackend, day_count: int) -> None:
        days = list(self._accounts_by_day)[-day_count:]
        self._backlog[backend].update((key, day) for day in days for key in self._accounts_by_day[day])
        self._request_urgent_flush()

    def _request_urgent_flush(self) -> None:
        self._has_work.set()
        self._is_urgent.set()

    def _copy_account(self, key: str, day: str) -> Account:
        """Return a snapshot of the account, since the SQLite thread may read it while requests are recorded."""
        lines = list(map(structs.replace, self._accounts_by_day[day][key].lines.values()))
        return Account(key, day, self.process, lines)


def _select_latest(accounts: list[Account]) -> list[Account]:
    """Keep the highest revision of each account, where the stores differ."""
    accounts.sort(key=lambda account: account.revision)
    return list({(account.day, account.key, account.process): account for account in accounts}.values())


async def _restore_from_file(sqlite: SqliteBackend, redis: RedisBackend) -> None:
    """Copy the whole file, unless it was copied in this epoch. Then only the last days can be missing."""
    epoch, days = redis.epoch or "", await sqlite.list_days()
    for day in days[:_RECENT_DAY_COUNT] if await sqlite.get_metadata("restored_to") == epoch else days:
        await gather_in_chunks(map(redis.store_account, await sqlite.read_accounts(day)))
    await sqlite.set_metadata("restored_to", epoch)
