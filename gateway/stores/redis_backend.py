"""The Redis operations of all stores. The spend keys are a stored format, and must not change without a migration.

Every method can raise StoreUnavailableError.
"""

import logging
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, cast

import msgspec

from ..telemetry.metrics import Metrics
from . import redis_scripts as scripts
from .backend import (
    BACKFILL_BURST_SECONDS,
    BACKFILL_FRACTION,
    RATE_WINDOW_SECONDS,
    RETENTION_DAYS,
    Account,
    AccountLine,
    RateSlot,
    SpendQuery,
    SpendSnapshot,
    get_date,
)
from .connection import HEALTH_CHECK_SECONDS, StoreCommand, StoreConnection, StoreHealth, gather_in_chunks
from .redis_scripts import PREFIX

UNKNOWN_LABEL = "(unknown)"
_MAX_KEYS_PER_SCRIPT = 250
"""Redis runs no other command during a script."""


class RedisBackend(StoreConnection):
    is_checked_while_idle = True

    def __init__(self, url: str, metrics: Metrics, *, is_serving: bool = False) -> None:
        # Imported here because it costs start-up time and memory that a gateway without Redis does not need.
        from redis.asyncio import Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        degraded_behavior = "each replica enforces its share of each limit, and the cache is per process"
        super().__init__(StoreHealth("Redis", metrics, degraded_behavior=degraded_behavior))
        # StoreConnection applies the timeout, and its health check replaces the client's retries.
        self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0), socket_timeout=None)
        self._metrics = metrics
        self._heartbeat_id = secrets.token_hex(8) if is_serving else ""
        self._next_check_at = 0.0
        self._loss_count: int | None = None
        self.epoch: str | None = None
        """Changes when Redis is emptied or loses spend."""
        self.process_count = 0
        """The number of serving processes that used this Redis at the last check."""

    async def _execute(self, commands: Sequence[StoreCommand]) -> Sequence[Any]:
        if not self.is_up:  # after a failover, the old node keeps the connection open and answers READONLY
            await self._redis.connection_pool.disconnect()
        pipeline, now = self._redis.pipeline(transaction=False), time.monotonic()
        for command in commands:
            pipeline.execute_command(*command)
        if is_checking := now >= self._next_check_at or not commands:
            pipeline.eval(scripts.CHECK, 0, secrets.token_hex(8), self._heartbeat_id, get_date(RETENTION_DAYS - 1))
        results = await pipeline.execute()
        if is_checking:
            self._next_check_at = now + HEALTH_CHECK_SECONDS
            self._handle_check(*results[-1])
        return results[: len(commands)]

    def _handle_check(self, stored_epoch: bytes, loss_count: int, process_count: int) -> None:
        epoch = stored_epoch.decode() + (f":{loss_count}" if loss_count else "")
        if self._loss_count is not None and epoch != self.epoch:
            cause = (
                "keys were evicted or deleted; check maxmemory" if loss_count > self._loss_count else "it was emptied"
            )
            logging.getLogger("probity").warning("Redis lost spend (%s). Restoring it from this machine", cause)
            self._metrics.store_failures("redis").inc()
        if epoch != self.epoch or not self.is_up:
            self.on_possible_loss()
        self.epoch, self._loss_count, self.process_count = epoch, loss_count, process_count

    async def check(self) -> None:
        await self.run("SET", f"{PREFIX}:ping", 1, "EX", 60)

    async def _close(self) -> None:
        await self._redis.aclose()

    async def take_from_bucket(self, key: str, seconds: float, debt_seconds: float = 0) -> float:
        return float(await self.run("EVAL", scripts.TAKE_FROM_BUCKET, 1, f"{PREFIX}:rate:{key}", seconds, debt_seconds))

    async def take_slot(self, keys: Sequence[str], limit: int, max_wait: float, is_backfill: bool) -> RateSlot:
        names, backfill_limit = [f"{PREFIX}:slots:{key}" for key in keys], max(1, math.floor(BACKFILL_FRACTION * limit))
        arguments = (limit, backfill_limit, max_wait, RATE_WINDOW_SECONDS, BACKFILL_BURST_SECONDS, int(is_backfill))
        key_number, wait_seconds = await self.run("EVAL", scripts.TAKE_SLOT, len(names), *names, *arguments)
        return RateSlot(key_number - 1 if key_number else None, float(wait_seconds))

    async def count_sample_calls(self, day: str, alias: str, calls: Sequence[Mapping[str, int]]) -> list[bool]:
        name = f"{PREFIX}:samples:{day}:{alias}"
        return list(map(bool, await self.run("EVAL", scripts.COUNT_SAMPLE_CALLS, 1, name, msgspec.json.encode(calls))))

    async def store_account(self, account: Account) -> None:
        identity = account.key, account.day, account.process
        values = (
            account.revision,
            account.usd,
            msgspec.json.encode(account.lines),
            _compute_retention_seconds(account.day),
        )
        has_backup = account.day[:7] >= get_date()[:7]
        await self.run("EVAL", scripts.STORE_ACCOUNT, 0, *identity, *values, int(has_backup))

    async def read_spend(self, query: SpendQuery) -> SpendSnapshot:
        return await self._read_spend(query.key, query.excluded_process, get_date(), " ".join(query.days))

    async def publish_commitment(self, key: str, day: str, process: str, usd: float) -> SpendSnapshot:
        return await self._read_spend(key, process, day, day, usd)

    async def _read_spend(self, *arguments: str | float) -> SpendSnapshot:
        *usd_by_day, reserved_usd = map(float, (await self.run("EVAL", scripts.READ_SPEND, 0, *arguments)).split())
        return SpendSnapshot(usd_by_day, reserved_usd)

    async def list_keys(self, day: str) -> list[str]:
        keys, cursor = set(), None
        while cursor != b"0":
            cursor, page = await self.run("EVAL", scripts.SCAN_KEYS, 1, f"{PREFIX}:ledger:{day}", cursor or 0)
            keys.update(msgspec.json.decode(page, type=list[str]))
        return list(keys)

    async def sum_by_key(self, day: str, keys: Sequence[str]) -> list[float]:
        totals: list[float] = []
        for start in range(0, len(keys), _MAX_KEYS_PER_SCRIPT):
            names = " ".join(keys[start : start + _MAX_KEYS_PER_SCRIPT])
            totals += map(float, (await self.run("EVAL", scripts.SUM_BY_KEY, 0, day, names)).split())
        return totals

    async def list_changed_keys(self, since: int) -> tuple[list[str], int]:
        """Return the caller keys whose spend was stored at or after `since` on Redis's clock, and that clock's time."""
        now, _microseconds = await self.run("TIME")
        keys = await self.run("ZRANGEBYSCORE", f"{PREFIX}:spend-changes", min(since, now), "inf")
        return [key.decode() for key in keys], now

    async def read_accounts(self, day: str) -> list[Account]:
        accounts, cursor = {}, None
        while cursor != 0:
            cursor, values = await self.run("HSCAN", f"{PREFIX}:ledger:{day}", cursor or 0, "COUNT", 1000)
            for field, value in values.items():
                process, _, key = field.decode().partition(" ")
                lines = msgspec.json.decode(value.partition(b" ")[2], type=list[AccountLine])
                accounts[field] = Account(key, day, process, lines)
        return list(accounts.values())

    async def read_unattributed_accounts(self, month: str) -> list[Account]:
        """Return the spend hashes of `month` (YYYY-MM) as accounts. Release 0.1.0 stored nothing else."""
        names = await self._scan_spend_keys(month)
        accounts = []
        for name, values in zip(
            names, await gather_in_chunks(self.run("HGETALL", name) for name in names), strict=True
        ):
            key, _, day = name.removeprefix(f"{PREFIX}:spend:").rpartition(":")
            for process, usd in values.items():
                accounts.append(
                    Account(key, day, process.decode(), [AccountLine(UNKNOWN_LABEL, UNKNOWN_LABEL, usd=float(usd))])
                )
        return accounts

    async def extend_spend_ttl(self, first_day: str) -> None:
        """Extend the 3-day TTL that release 0.1.0 sets on spend keys, because a monthly budget needs them."""
        for month in {first_day[:7], get_date()[:7]}:
            names = [name for name in await self._scan_spend_keys(month) if name[-10:] >= first_day]
            await gather_in_chunks(self.run("EXPIRE", name, _compute_retention_seconds(name[-10:])) for name in names)

    async def prune(self) -> None:
        """Delete the spend backups of past months. Every other key expires by itself."""
        past_months = {get_date(days_ago)[:7] for days_ago in range(32, RETENTION_DAYS, 28)}
        await self.run("UNLINK", *(f"{PREFIX}:spend-backup:{month}" for month in past_months))

    async def _scan_spend_keys(self, month: str) -> list[str]:
        names, cursor = set(), None
        while cursor != 0:
            cursor, page = await self.run("SCAN", cursor or 0, "MATCH", f"{PREFIX}:spend:*:{month}-??", "COUNT", 1000)
            names.update(page)
        return [name.decode() for name in names]

    async def get_reply(self, digest: bytes) -> bytes | None:
        return cast(bytes | None, await self.run("GET", f"{PREFIX}:cache:{digest.hex()}"))

    async def put_reply(self, digest: bytes, value: bytes, ttl: float, max_bytes: int, overhead: int) -> None:
        keys = (f"{PREFIX}:cache:{digest.hex()}", f"{PREFIX}:cache-index", f"{PREFIX}:cache-bytes")
        await self.run(
            "EVAL", scripts.PUT_REPLY, len(keys), *keys, value, max(1, round(ttl * 1000)), max_bytes, overhead
        )

    async def get_failure(self, digest: bytes) -> bytes | None:
        stored = cast(bytes | None, await self.run("GET", _build_failure_key(digest)))
        return stored.removeprefix(digest) if stored and stored.startswith(digest) else None

    async def put_failure(self, digest: bytes, value: bytes, ttl: int) -> None:
        await self.run("SET", _build_failure_key(digest), digest + value, "EX", ttl)

    async def delete_failure(self, digest: bytes) -> None:
        await self.run("DEL", _build_failure_key(digest))


def _compute_retention_seconds(day: str) -> int:
    age = (date(*time.gmtime(time.time())[:3]) - date.fromisoformat(day)).days
    return 86400 * max(1, RETENTION_DAYS + 1 - age)


def _build_failure_key(digest: bytes) -> str:
    """Map `digest` to one of 65,536 keys, which bounds memory without an index. A collision overwrites the entry."""
    return f"{PREFIX}:failure:{digest[:2].hex()}"
