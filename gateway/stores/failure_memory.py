"""Stores the recent billed failures that an SDK may retry, by request digest.

Entries are written to process memory and to Redis. The copy in memory is read only while Redis is unavailable.
"""

import time
from contextlib import suppress

import msgspec
from cachetools import TTLCache
from msgspec import Struct, field

from ...decision.errors import ErrorCode
from .connection import StoreUnavailableError
from .redis_backend import RedisBackend

_TTL_SECONDS = 120
_MAX_ENTRIES = 10_000


class BilledFailure(Struct, frozen=True):
    """Stored in Redis as MessagePack, so the encoded field names must not change."""

    code: ErrorCode
    message: str
    billed_attempt_counts: dict[str, int] = field(name="paid")
    """The number of times that each target, by label, has billed the request."""
    timeout_counts: dict[str, int] = {}
    """How many of each target's billed attempts timed out."""
    failed_at: float = 0.0
    """The Unix time of the last billed attempt."""


class FailureMemory:
    def __init__(self, redis: RedisBackend | None) -> None:
        self._redis = redis
        self._local: TTLCache[bytes, BilledFailure] = TTLCache(_MAX_ENTRIES, _TTL_SECONDS, time.monotonic)

    @property
    def is_empty(self) -> bool:
        """If true, `get` returns None for every digest, so the caller can skip hashing the request."""
        return not self._redis and not self._local

    async def get(self, digest: bytes) -> BilledFailure | None:
        if self._redis:
            with suppress(StoreUnavailableError, msgspec.DecodeError):
                value = await self._redis.get_failure(digest)
                return msgspec.msgpack.decode(value, type=BilledFailure) if value else None
        return self._local.get(digest)

    async def put(self, digest: bytes, failure: BilledFailure) -> None:
        self._local[digest] = failure
        if self._redis:
            with suppress(StoreUnavailableError):
                await self._redis.put_failure(digest, msgspec.msgpack.encode(failure), _TTL_SECONDS)

    async def delete(self, digest: bytes) -> None:
        self._local.pop(digest, None)
        if self._redis:
            with suppress(StoreUnavailableError):
                await self._redis.delete_failure(digest)
