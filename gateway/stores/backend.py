"""The interface that Redis and SQLite both implement for the ledger, budgets and rate limits.

Every operation can raise StoreUnavailableError.
"""

import calendar
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

from msgspec import Struct

RETENTION_DAYS = 400

RATE_WINDOW_SECONDS = 61.0
"""A provider's 60 s rate window, plus 1 s for variation in network latency."""
BACKFILL_FRACTION = 0.9
"""The fraction of a provider key's rate limit at which low-priority calls stop."""
BACKFILL_BURST_SECONDS = 0.25
"""How far low-priority calls may run ahead of even pacing."""

BUCKET_SECONDS = 60.001
"""The capacity of a caller key's token bucket, in seconds of refill, with a margin for rounding."""
COMMITMENT_TTL_SECONDS = 30
"""A commitment that is not renewed within this time is ignored, because its process has probably died."""


class AccountLine(Struct, array_like=True, gc=False):
    """An account's counters for one alias and target. Stored as an array, so fields may only be appended."""

    alias: str
    target: str
    """Empty for requests that made no upstream call."""
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    estimated_usd: float = 0.0
    refused_requests: int = 0
    """Requests that the key's budget refused before any call. `requests` excludes them."""
    unpriced_calls: int = 0
    """Billable calls that `usd` omits, because the target has no price and reported no cost."""


class Account(Struct, frozen=True):
    """One process's spend for one caller key on one day. Counters only increase, and storing it is idempotent."""

    key: str
    day: str
    """YYYY-MM-DD, in UTC."""
    process: str
    lines: Sequence[AccountLine]

    @property
    def revision(self) -> int:
        """Increases with every recorded request. A store never replaces an account with a lower revision."""
        return sum(line.requests + line.refused_requests for line in self.lines)

    @property
    def usd(self) -> float:
        return sum(line.usd for line in self.lines)


class SpendQuery(Struct, frozen=True, gc=False):
    key: str
    days: Sequence[str]
    excluded_process: str = ""


class SpendSnapshot(Struct, frozen=True, gc=False):
    usd_by_day: Sequence[float]
    """Stored spend, in the order of `SpendQuery.days`."""
    reserved_usd: float
    """The amount by which today's commitments exceed their processes' stored spend."""


class RateSlot(Struct, frozen=True):
    key_index: int | None
    """The index of the reserved provider key, or None if no key was free within `max_wait`."""
    wait_seconds: float
    """The delay before the call may start or, with no reservation, before a key may be free."""


class StoreBackend(Protocol):
    @property
    def is_up(self) -> bool: ...

    async def store_account(self, account: Account) -> None: ...

    async def read_accounts(self, day: str) -> list[Account]: ...

    async def list_keys(self, day: str) -> list[str]:
        """Return the names of the caller keys that have an account on `day`."""

    async def sum_by_key(self, day: str, keys: Sequence[str]) -> list[float]:
        """Return the stored USD of each of `keys` on `day`, in order."""

    async def read_spend(self, query: SpendQuery) -> SpendSnapshot: ...

    async def publish_commitment(self, key: str, day: str, process: str, usd: float) -> SpendSnapshot:
        """Store `usd`, the spend plus reservations of `process` on `day`, and read the other processes' atomically."""

    async def prune(self) -> None:
        """Delete expired data."""

    async def take_from_bucket(self, key: str, seconds: float, debt_seconds: float = 0) -> float:
        """Take `seconds` of refill from a key's token bucket, after removing `debt_seconds` unconditionally.

        Return the time that the bucket would then need to refill. Above BUCKET_SECONDS, `seconds` was not taken.
        """

    async def take_slot(self, keys: Sequence[str], limit: int, max_wait: float, is_backfill: bool) -> RateSlot:
        """Reserve a call on the first of `keys` to be free, so that none exceeds `limit` per RATE_WINDOW_SECONDS.

        With `is_backfill`, no future slot is reserved, and the key's calls of both priorities are paced evenly at
        BACKFILL_FRACTION of `limit`. A backfill thus uses only spare capacity, and leaves headroom for live bursts.
        """


@lru_cache(maxsize=64)
def format_epoch_day(epoch_day: int) -> str:
    """Format a count of days since 1970-01-01 as YYYY-MM-DD."""
    return time.strftime("%Y-%m-%d", time.gmtime(epoch_day * 86400))


def get_date(days_ago: int = 0) -> str:
    """Return a UTC date as YYYY-MM-DD, by default today's."""
    return format_epoch_day(int(time.time() // 86400) - days_ago)


@lru_cache(maxsize=64)
def list_days_of_month(day: str) -> Sequence[str]:
    """Return every date of the month of `day`. Later dates have spend too if the clock has stepped back."""
    day_count = calendar.monthrange(int(day[:4]), int(day[5:7]))[1]
    return tuple(f"{day[:7]}-{day_number:02}" for day_number in range(1, day_count + 1))
