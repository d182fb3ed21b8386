"""An upstream's provider keys, and their cooldowns in this worker."""

import copy
import hashlib
import math
from collections.abc import Sequence
from itertools import count

from msgspec import Struct

from ..config.schema import UpstreamConfig


class ProviderKey(Struct, eq=False):
    number: int
    """Its 1-based index in the config."""
    digest: str
    """Identifies the key in the rate limiter. Upstreams that have the same key share its rate limit."""
    header: tuple[str, str] | None
    cooldown_until: float = 0.0
    is_rejected: bool = False
    """Its last cooldown was for a bad key, credit or account, and not for a rate limit."""
    retry_at: float = -math.inf
    """When its last Retry-After expires."""
    retry_model: str = ""
    """The model to which `retry_at` applies."""

    def get_retry_delay(self, model: str, now: float) -> float:
        return max(0.0, self.retry_at - now) if model == self.retry_model else 0.0


class KeyPool:
    def __init__(self, upstream: UpstreamConfig) -> None:
        self._selection_counter = count()
        self.keys = [
            ProviderKey(
                number,
                hashlib.sha256(f"{upstream.provider} {secret or upstream.endpoint}".encode()).hexdigest()[:24],
                upstream.build_key_header(secret) if number > 1 else None,  # key 1 is in the connection headers
            )
            for number, secret in enumerate(upstream.api_key or [""], 1)
        ]

    def with_single_key(self, key: ProviderKey) -> "KeyPool":
        pool = copy.copy(self)
        pool.keys = [key]
        return pool

    def select_candidates(self, tried_keys: Sequence[ProviderKey], model: str, now: float) -> list[ProviderKey]:
        """Return the untried keys that are not in cooldown, or else those rate limited with no pending Retry-After.

        Rejected keys are candidates only if every key of the pool is rejected, or has failed this call.
        """
        untried_keys = [key for key in self.keys if key not in tried_keys] if tried_keys else self.keys
        if available_keys := [key for key in untried_keys if key.cooldown_until <= now]:
            return available_keys
        if all(key.is_rejected if key.cooldown_until > now else key in tried_keys for key in self.keys):
            return untried_keys
        return [key for key in untried_keys if not key.is_rejected and not key.get_retry_delay(model, now)]

    def find_rate_limited_key(self, model: str, now: float) -> ProviderKey | None:
        """Return the key that can be called soonest among those in cooldown for a rate limit."""
        limited_keys = [key for key in self.keys if key.cooldown_until > now and not key.is_rejected]
        return min(limited_keys, key=lambda key: (key.get_retry_delay(model, now), key.cooldown_until), default=None)

    def select_round_robin(self, keys: Sequence[ProviderKey]) -> ProviderKey:
        return keys[next(self._selection_counter) % len(keys)]
