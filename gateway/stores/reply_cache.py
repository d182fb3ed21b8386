"""Caches verified results by request digest, in Redis or else in memory. Entries from Redis are verified again."""

import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from cachetools import TLRUCache
from msgspec import Struct, field

from ...decision.answers import ChoiceAnswer, ExtractionAnswer, MultiChoiceAnswer, ScoreAnswer
from ...decision.errors import VerificationError
from ...decision.request import Question
from ...decision.verifier import ResultData, Verified, verify_again
from ..core.interface import Decision
from .connection import StoreUnavailableError
from .redis_backend import RedisBackend

# The approximate memory of the Python objects for an entry, an answer and a probability.
_ENTRY_BYTES, _ANSWER_BYTES, _PROBABILITY_BYTES = 512, 128, 32


class _StoredReply(Struct, frozen=True):
    """Stored in Redis as MessagePack, so the encoded field names must not change."""

    result_data: ResultData = field(name="findings")
    upstream: str
    truncated: bool


class _LocalEntry(Struct, frozen=True):
    decision: Decision
    ttl: float
    size: int


class ReplyCache:
    def __init__(self, redis: RedisBackend | None, max_bytes: int) -> None:
        self._redis, self.max_bytes = redis, max_bytes
        self._local: TLRUCache[bytes, _LocalEntry] = TLRUCache(
            max_bytes, lambda _digest, entry, now: now + entry.ttl, time.monotonic, lambda entry: entry.size
        )

    async def get(self, digest: bytes, questions: Sequence[Question]) -> Decision | None:
        if self._redis:
            with suppress(StoreUnavailableError, msgspec.DecodeError, ValueError, VerificationError):
                if value := await self._redis.get_reply(digest):
                    stored = msgspec.msgpack.decode(value, type=_StoredReply)
                    return _build_cache_hit(
                        verify_again(questions, stored.result_data), stored.upstream, stored.truncated
                    )
        entry = self._local.get(digest)
        return entry.decision if entry else None

    async def put(self, digest: bytes, result: Verified, upstream: str, truncated: bool, ttl: float) -> None:
        if (size := _estimate_size(result)) > self.max_bytes:
            return
        if self._redis:
            with suppress(StoreUnavailableError):
                value = msgspec.msgpack.encode(_StoredReply(result.to_result_data(), upstream, truncated))
                await self._redis.put_reply(digest, value, ttl, self.max_bytes, _ENTRY_BYTES)
                return
        self._local[digest] = _LocalEntry(_build_cache_hit(result, upstream, truncated), ttl, size)


def _build_cache_hit(result: Verified, upstream: str, truncated: bool) -> Decision:
    return Decision(outcome=result, upstream=upstream, truncated=truncated, cache="hit")


def _estimate_size(result: Verified) -> int:
    distribution_types = ChoiceAnswer, ScoreAnswer, MultiChoiceAnswer
    answers = (*result.answers, *(record.provider_answer for record in result.calibrated))
    probability_count = sum(
        len(answer.probabilities or ()) for answer in answers if isinstance(answer, distribution_types)
    )
    text_bytes = len(result.verbatim or b"") + len(result.model)
    text_bytes += sum(len(answer.json) for answer in result.answers if type(answer) is ExtractionAnswer)
    return _ENTRY_BYTES + text_bytes + _ANSWER_BYTES * len(answers) + _PROBABILITY_BYTES * probability_count
