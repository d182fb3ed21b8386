"""Enforces an alias's `max_calls_per_day` across workers, replicas and restarts.

Each call is counted before it is sent: in the journal's database, and then in Redis if there is one, since replicas may
share either. No call is sent while one of them is down. The calls that are waiting share one transaction.

Two more counters each stop at three quarters of the cap, so that the rest is left for a new question or model version:
the calls at the rate `sample`, and the calls of one key if other keys use the alias.
"""

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import compress, islice
from typing import TYPE_CHECKING, NamedTuple

import anyio.to_thread
from msgspec import Struct

from ...adapters.diagnosis import Fault
from ..config.schema import Config
from ..core.interface import CostEstimate
from ..stores.backend import get_date
from ..stores.connection import StoreUnavailableError
from ..stores.redis_backend import RedisBackend
from ..upstream.failures import Failure

if TYPE_CHECKING:
    from ..journal.sample_counters import SampleCounters

BATCH_INTERVAL_SECONDS = 0.1
"""The minimum time between a worker's transactions for one alias."""

_MAX_SHARE = 0.75
_STORE_RETRY_SECONDS = 5.0
_NO_COST = CostEstimate("", 0.0, 0.0)


class Consumer(NamedTuple):
    """Determines the counters of a call."""

    key_name: str
    is_collecting: bool
    """The call is for a group that lacks pairs, and not one at the rate `sample`."""


class _PendingCall(Struct, eq=False):
    consumer: Consumer
    is_granted: bool | None = None


class SampleCap:
    def __init__(
        self, config: Config, alias: str, max_call_count: int, counters: "SampleCounters", redis: RedisBackend | None
    ) -> None:
        self._config, self._alias, self._max_call_count = config, alias, max_call_count
        self._counters, self._redis = counters, redis
        self._pending_calls: list[_PendingCall] = []
        self._lock = asyncio.Lock()
        self._next_batch_time = self._store_retry_time = -math.inf
        self._capped_days: dict[Consumer, str] = {}

    def is_capped(self, consumer: Consumer) -> bool:
        return self._capped_days.get(consumer) == get_date()

    def is_store_down(self) -> bool:
        return time.monotonic() < self._store_retry_time or bool(self._redis and not self._redis.is_up)

    async def count_call(self, consumer: Consumer) -> bool:
        """Return whether one call was counted, and so may be sent."""
        self._pending_calls.append(call := _PendingCall(consumer))
        try:
            async with self._lock:
                if call.is_granted is None and not self.is_capped(consumer) and not self.is_store_down():
                    await asyncio.sleep(max(0, self._next_batch_time - time.monotonic()))
                    self._next_batch_time = time.monotonic() + BATCH_INTERVAL_SECONDS
                    await self._count_batch([call for call in self._pending_calls if call.is_granted is None])
        finally:
            self._pending_calls.remove(call)
        return bool(call.is_granted)

    async def _count_batch(self, calls: Sequence[_PendingCall]) -> None:
        day, limits = get_date(), [self._get_limits(call.consumer) for call in calls]
        try:
            results = await anyio.to_thread.run_sync(
                self._counters.count_calls, day, self._alias, limits, abandon_on_cancel=True
            )
            if self._redis and (counted_limits := list(compress(limits, results))):
                redis_results = iter(await self._redis.count_sample_calls(day, self._alias, counted_limits))
                results = [is_counted and next(redis_results) for is_counted in results]
        except StoreUnavailableError:  # the journal's writer or the Redis connection logs and counts the failure
            self._store_retry_time = time.monotonic() + _STORE_RETRY_SECONDS
            return
        for call, is_granted in zip(calls, results, strict=True):
            call.is_granted = is_granted
            if not is_granted:
                self._capped_days[call.consumer] = day

    def _get_limits(self, consumer: Consumer) -> Mapping[str, int]:
        limits, share = {"total": self._max_call_count}, math.ceil(_MAX_SHARE * self._max_call_count)
        if not consumer.is_collecting:
            limits["sample"] = share
        if any(name != consumer.key_name for name in self._application_keys):
            limits[f"key {consumer.key_name}"] = share
        return limits

    @cached_property
    def _application_keys(self) -> list[str]:
        """The names of up to two keys that can use the alias, other than admin keys."""
        config = self._config
        names = (
            name
            for name, key in config.keys.items()
            if not key.admin
            and (key.models is None or self._alias in (*key.models, *map(config.find_alias_name, key.models)))
        )
        return list(islice(names, 2))


class SampleBudget:
    """The `Budget` of one sample. It counts every call, including each part of a split and each key that is tried."""

    def __init__(self, cap: SampleCap, consumer: Consumer) -> None:
        self._cap, self._consumer = cap, consumer
        self.call_count = 0

    async def reserve(self, estimate_cost: Callable[[], CostEstimate]) -> CostEstimate:
        if not await self._cap.count_call(self._consumer):
            raise Failure(Fault.OVER_BUDGET)
        self.call_count += 1
        return _NO_COST

    def release(self, estimate: CostEstimate, cost: float) -> None:
        """Do nothing, since the cap counts calls and not dollars."""
