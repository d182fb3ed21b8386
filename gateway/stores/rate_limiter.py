"""Enforces the rate limits of caller keys and provider keys, in the first available store.

The primary store is the one that the most processes share. A fallback store covers only some processes, so it enforces
their share of each limit. The last fallback is process memory, which starts from the last state that was read. When the
primary store recovers, the requests that were admitted without it are reported to it.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from ...decision.errors import DecisionError
from .backend import BUCKET_SECONDS, RATE_WINDOW_SECONDS, RateSlot, StoreBackend
from .connection import StoreUnavailableError, gather_in_chunks
from .sqlite_tables import LedgerTables


class SharedStore(NamedTuple):
    backend: StoreBackend
    count_shares: Callable[[], float]
    """Returns how many such stores divide a limit between them."""


class _Bucket:
    """A caller key's token bucket, as this process last saw it."""

    __slots__ = ("debt_expires_at", "full_at")

    def __init__(self) -> None:
        self.full_at = self.debt_expires_at = 0.0
        """The debt is the refill time of the requests that were admitted without the primary store."""


class _SlotHistory:
    """The times of this process's calls with one provider key that a store has not counted."""

    def __init__(self) -> None:
        self.missing_from_memory: deque[float] = deque()
        self.missing_from_primary_store: deque[float] = deque()


class RateLimiter:
    def __init__(self, stores: Sequence[SharedStore], count_processes: Callable[[], int]) -> None:
        self._stores, self._count_processes = stores, count_processes
        self._buckets: defaultdict[str, _Bucket] = defaultdict(_Bucket)
        self._histories: defaultdict[str, _SlotHistory] = defaultdict(_SlotHistory)

    @cached_property
    def _memory_tables(self) -> LedgerTables:
        return LedgerTables.open(None)

    async def admit(self, key: str, requests_per_minute: int, request_count: int) -> None:
        """Take `request_count` from the token bucket of `key`, whose capacity is one minute. Raises DecisionError."""
        if request_count > requests_per_minute:
            message = (
                f"A batch of {request_count} exceeds this key's {requests_per_minute} requests a minute;"
                " send smaller ones."
            )
            raise DecisionError("rate_limited", message, final=True)
        if (refill_seconds := await self._take_from_bucket(key, requests_per_minute, request_count)) > BUCKET_SECONDS:
            message = f"This key is limited to {requests_per_minute} requests a minute."
            raise DecisionError("rate_limited", message, retry_after=min(refill_seconds - 60, 60))

    async def _take_from_bucket(self, key: str, requests_per_minute: int, request_count: int) -> float:
        bucket = self._buckets[key]
        for store in self._stores:
            is_primary = store is self._stores[0]
            seconds = request_count * 60 / max(1, requests_per_minute / store.count_shares())
            debt_seconds = 0.0
            if bucket.debt_expires_at and is_primary and store.backend.is_up:
                debt_seconds, bucket.debt_expires_at = max(0, bucket.debt_expires_at - time.monotonic()), 0.0
            with suppress(StoreUnavailableError):
                refill_seconds = await store.backend.take_from_bucket(key, seconds, debt_seconds)
                break
        else:
            is_primary, seconds = (
                not self._stores,
                request_count * 60 / max(1, requests_per_minute / self._count_processes()),
            )
            refill_seconds = max(0, bucket.full_at - time.monotonic()) + seconds
        is_taken = refill_seconds <= BUCKET_SECONDS
        bucket.full_at = time.monotonic() + refill_seconds - (0 if is_taken else seconds)
        if is_taken and not is_primary:
            bucket.debt_expires_at = (
                max(bucket.debt_expires_at, time.monotonic()) + request_count * 60 / requests_per_minute
            )
        return refill_seconds

    async def take_slot(self, keys: Sequence[str], limit: int, max_wait: float, is_backfill: bool) -> RateSlot:
        for store in self._stores:
            with suppress(StoreUnavailableError):
                if store is self._stores[0] and store.backend.is_up:
                    await self._report_slots(store.backend, keys, limit)
                local_limit = max(1, int(limit / store.count_shares()))
                slot = await store.backend.take_slot(keys, local_limit, max_wait, is_backfill)
                if slot.key_index is not None:
                    history = self._histories[keys[slot.key_index]]
                    _append_in_window(history.missing_from_memory, slot)
                    if store is not self._stores[0]:
                        _append_in_window(history.missing_from_primary_store, slot)
                return slot
        return self._take_slot_in_memory(keys, max(1, limit // self._count_processes()), max_wait, is_backfill)

    def _take_slot_in_memory(
        self, keys: Sequence[str], local_limit: int, max_wait: float, is_backfill: bool
    ) -> RateSlot:
        for key in keys:
            call_times = self._histories[key].missing_from_memory
            while call_times:
                self._memory_tables.take_slot_at(call_times.popleft(), [key], local_limit, 0, False)
        slot = self._memory_tables.take_slot_at(time.monotonic(), keys, local_limit, max_wait, is_backfill)
        if slot.key_index is not None and self._stores:
            _append_in_window(self._histories[keys[slot.key_index]].missing_from_primary_store, slot)
        return slot

    async def _report_slots(self, backend: StoreBackend, keys: Sequence[str], limit: int) -> None:
        for key in keys:
            if call_times := self._histories[key].missing_from_primary_store:
                recent_count = sum(call_time > time.monotonic() - RATE_WINDOW_SECONDS for call_time in call_times)
                call_times.clear()
                await gather_in_chunks(backend.take_slot([key], limit, 0, False) for _ in range(recent_count))


def _append_in_window(call_times: deque[float], slot: RateSlot) -> None:
    now = time.monotonic()
    call_times.append(now + slot.wait_seconds)
    while call_times[0] < now - RATE_WINDOW_SECONDS:
        call_times.popleft()
