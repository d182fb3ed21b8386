"""Distributes an upstream's calls over its key pool, within each key's rate limit.

A fallback would change the model, so a call waits briefly for a rate slot, and a key-specific failure is retried at
once with the next key. If every key fails, the failure that clears first is reported, so that one key's rejection never
turns another key's rate limit into a permanent error.
"""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence

from msgspec import structs

from ...adapters.diagnosis import Fault
from ...decision.request import Request
from ...decision.verifier import Verified
from ..core.interface import Context
from ..credentials.key_pool import KeyPool, ProviderKey
from ..stores.rate_limiter import RateLimiter
from ..telemetry.metrics import Metrics
from ..upstream.attempt_state import AttemptState, Send
from ..upstream.failures import Failure

_COOLDOWN_SECONDS = {Fault.BAD_KEY: 60.0, Fault.NO_CREDIT: 60.0, Fault.ACCOUNT: 60.0, Fault.RATE_LIMITED: 1.0}
_MAX_COOLDOWN_SECONDS = 3600.0
_KEY_SPECIFIC_FAULTS = {*_COOLDOWN_SECONDS, Fault.FORBIDDEN, Fault.UNKNOWN_MODEL}
"""Another key may succeed after these, since providers grant permissions and models per key."""


def wrap_with_key_selection(send: Send, rate_limiter: RateLimiter, metrics: Metrics) -> Send:
    async def send_with_pooled_key(context: Context, attempt: AttemptState, request: Request) -> Verified:
        pool = attempt.route.key_pool
        if pool is None:
            return await send(context, attempt, request)
        model = attempt.route.model
        failures: dict[ProviderKey, Failure] = {}
        while candidates := pool.select_candidates(list(failures), model, now := time.monotonic()):
            key = await acquire_key(candidates, context, attempt)
            was_rejected = key.is_rejected
            try:
                result = await send(structs.replace(context, key_header=key.header), attempt, request)
            except Failure as failure:
                if failure.fault not in _KEY_SPECIFIC_FAULTS or len(pool.keys) == 1:
                    raise
                failures[key] = failure.detach_traceback()
                is_ignored = failure.is_caller_specific or context.caller.is_background
                if failure.fault in _COOLDOWN_SECONDS and not is_ignored:
                    start_cooldown(key, failure, attempt, time.monotonic())
            else:
                if was_rejected:
                    key.is_rejected, key.cooldown_until = False, 0.0
                return result
        try:
            raise _select_failure(pool, failures, model, now)
        finally:
            failures.clear()  # otherwise the traceback forms a reference cycle through this frame

    async def acquire_key(candidates: Sequence[ProviderKey], context: Context, attempt: AttemptState) -> ProviderKey:
        """Select one of `candidates` and wait for its rate slot. Raises Failure if no slot is free in time."""
        upstream, pool = attempt.route.upstream, attempt.route.key_pool
        assert pool
        if not (limit := upstream.requests_per_minute):
            return pool.select_round_robin(candidates)
        caller, key_digests = context.caller, [key.digest for key in candidates]
        remaining_seconds = context.deadline - time.monotonic()
        # A command waits longer, to avoid a fallback to another model. It retries the request if this wait expires.
        max_wait = (
            remaining_seconds / 2
            if caller.is_low_priority and not caller.is_background
            else min(upstream.max_wait, remaining_seconds / 2)
        )
        wait_deadline = time.monotonic() + max_wait
        with attempt.exclude_from_latency():
            while (
                slot := await rate_limiter.take_slot(key_digests, limit, max_wait, caller.is_low_priority)
            ).key_index is None:
                if not caller.is_low_priority or time.monotonic() >= wait_deadline:
                    raise Failure(Fault.AT_LIMIT, retry_delay=slot.wait_seconds)
                await asyncio.sleep(min(slot.wait_seconds + 0.001, wait_deadline - time.monotonic()))
            if slot.wait_seconds:
                await asyncio.sleep(slot.wait_seconds)
        return candidates[slot.key_index]

    def start_cooldown(key: ProviderKey, failure: Failure, attempt: AttemptState, now: float) -> None:
        upstream, is_rejected = attempt.route.target.upstream, failure.fault is not Fault.RATE_LIMITED
        metrics.key_cooldowns(upstream, key.number, failure.fault.value).inc()
        if is_rejected and not (key.is_rejected and key.cooldown_until > now):
            logging.getLogger("probity").warning("Key %d of %s is in cooldown: %s", key.number, upstream, failure.fault)
        key.is_rejected = is_rejected
        key.cooldown_until = now + min(failure.retry_delay or _COOLDOWN_SECONDS[failure.fault], _MAX_COOLDOWN_SECONDS)
        key.retry_at = key.cooldown_until if failure.retry_after and not is_rejected else now
        key.retry_model = attempt.route.model
        if (description := f"key {key.number}: {failure.fault.value}") not in attempt.failed_keys:
            attempt.failed_keys += (description,)

    return send_with_pooled_key


def _select_failure(pool: KeyPool, failures: Mapping[ProviderKey, Failure], model: str, now: float) -> Failure:
    """Return the failure to report when no candidate key is left."""
    if key := pool.find_rate_limited_key(model, now):
        if key in failures:
            return failures[key]
        failure = Failure(Fault.RATE_LIMITED, f"key {key.number} has a pending Retry-After")
        failure.retry_after = failure.retry_delay = key.get_retry_delay(model, now)
        return failure
    # A failure that the request itself may have caused must not count against the target.
    return max(failures.values(), key=lambda failure: (failure.is_transient, failure.is_caller_specific))
