"""Asynchronous access to `ledger.db`, which the processes of one machine share.

Reads have their own read-only connection, so spend stays readable while the file is locked or the disk is full.
"""

import asyncio
import math
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, cast

import anyio
import anyio.to_thread

from ..telemetry.metrics import Metrics
from .backend import Account, RateSlot, SpendQuery, SpendSnapshot
from .connection import StoreCommand, StoreConnection, StoreHealth
from .sqlite_tables import LedgerTables
from .sqlite_tables import NewerFormat as NewerFormat
from .state_directory import connect_read_only, require_same_file

LEDGER_FILE_NAME = "ledger.db"


class SqliteReader(StoreConnection):
    # Slow reads are tolerated, because a key whose spend is unknown is refused.
    timeout_seconds, slow_seconds = 3.0, math.inf

    def __init__(self, path: Path, metrics: Metrics) -> None:
        degraded_behavior = "keys with a budget whose spend is not yet known are refused"
        super().__init__(
            StoreHealth("Reading the ledger", metrics, degraded_behavior=degraded_behavior, label="ledger_reads")
        )
        self._path, self._thread_limiter = path, anyio.CapacityLimiter(1)

    async def _execute(self, commands: Sequence[StoreCommand]) -> Sequence[Any]:
        if not commands and self.is_up:
            return []
        commands = commands or [(LedgerTables.list_keys, "")]
        return await anyio.to_thread.run_sync(
            self._read, commands, limiter=self._thread_limiter, abandon_on_cancel=True
        )

    def _read(self, commands: Sequence[StoreCommand]) -> Sequence[Any]:
        if self._path.exists():
            with closing(connect_read_only(self._path)) as db:
                if (tables := LedgerTables(db)).read_version():
                    return tables.run_in_transaction(commands, "DEFERRED")
        # No process has created the tables yet, so there is no spend.
        with closing((tables := LedgerTables.open(None)).db):
            return tables.run_in_transaction(commands)

    async def check(self) -> None:
        await self.run(LedgerTables.list_keys, "")

    async def _close(self) -> None:
        """Each batch closes its own connection."""


class SqliteBackend(StoreConnection):
    def __init__(self, state_directory: Path, metrics: Metrics) -> None:
        degraded_behavior = "spend is kept in memory, and without Redis, each worker enforces its share of each limit"
        super().__init__(StoreHealth("The ledger", metrics, degraded_behavior=degraded_behavior))
        self._path, self._thread_limiter = state_directory / LEDGER_FILE_NAME, anyio.CapacityLimiter(1)
        self.reader = SqliteReader(self._path, metrics)
        self._tables: LedgerTables | None = None
        self._inode = 0

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.reader.serve())
            await super().serve()

    async def _execute(self, commands: Sequence[StoreCommand]) -> Sequence[Any]:
        """Run `commands` in a thread. An abandoned thread holds the limiter, so access to the file stays serialized."""
        results = await anyio.to_thread.run_sync(
            self._execute_blocking, commands, limiter=self._thread_limiter, abandon_on_cancel=True
        )
        if not self.is_up:  # the file may have been replaced
            self.on_possible_loss()
        return results

    def _execute_blocking(self, commands: Sequence[StoreCommand]) -> Sequence[Any]:
        try:
            if not self._tables:
                self._tables, self._inode = LedgerTables.open(self._path), self._path.stat().st_ino
            require_same_file(self._path, self._inode)
            return self._tables.run_in_transaction(commands or [(LedgerTables.check,)])
        except Exception:
            self._close_blocking()  # the next batch reopens the file, in case it was repaired or removed
            raise

    async def check(self) -> None:
        await self.run(LedgerTables.check)

    async def _close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await anyio.to_thread.run_sync(
                    self._close_blocking, limiter=self._thread_limiter, abandon_on_cancel=True
                )

    def _close_blocking(self) -> None:
        if tables := self._tables:
            self._tables = None
            tables.db.close()

    async def store_account(self, account: Account) -> None:
        await self.run(LedgerTables.store_account, account)

    async def read_accounts(self, day: str) -> list[Account]:
        return cast(list[Account], await self.reader.run(LedgerTables.read_accounts, day))

    async def list_keys(self, day: str) -> list[str]:
        return cast(list[str], await self.reader.run(LedgerTables.list_keys, day))

    async def sum_by_key(self, day: str, keys: Sequence[str]) -> list[float]:
        return cast(list[float], await self.reader.run(LedgerTables.sum_by_key, day, keys))

    async def list_days(self) -> list[str]:
        return cast(list[str], await self.reader.run(LedgerTables.list_days))

    async def read_spend(self, query: SpendQuery) -> SpendSnapshot:
        return cast(SpendSnapshot, await self.reader.run(LedgerTables.read_spend, query))

    async def publish_commitment(self, key: str, day: str, process: str, usd: float) -> SpendSnapshot:
        return cast(SpendSnapshot, await self.run(LedgerTables.publish_commitment, key, day, process, usd))

    async def prune(self) -> None:
        while await self.run(LedgerTables.prune_oldest_day):
            pass

    async def get_metadata(self, name: str) -> str | None:
        return cast(str | None, await self.reader.run(LedgerTables.get_metadata, name))

    async def set_metadata(self, name: str, value: str) -> None:
        await self.run(LedgerTables.set_metadata, name, value)

    async def take_from_bucket(self, key: str, seconds: float, debt_seconds: float = 0) -> float:
        return cast(float, await self.run(LedgerTables.take_from_bucket, key, seconds, debt_seconds))

    async def take_slot(self, keys: Sequence[str], limit: int, max_wait: float, is_backfill: bool) -> RateSlot:
        return cast(RateSlot, await self.run(LedgerTables.take_slot, keys, limit, max_wait, is_backfill))
