"""Sends each call with its upstream's current key. If the key is rejected, refreshes it and retries the call once."""

from collections.abc import Mapping

from msgspec import structs

from ...adapters.diagnosis import Fault
from ...decision.request import Request
from ...decision.verifier import Verified
from ..core.interface import Context
from ..credentials.key_refresh import KeyHeader, RefreshingKey
from ..upstream.attempt_state import AttemptState, Send
from ..upstream.failures import Failure


def wrap_with_key_refresh(send: Send, keys: Mapping[str, RefreshingKey]) -> Send:
    async def send_with_current_key(context: Context, attempt: AttemptState, request: Request) -> Verified:
        if not (key := keys.get(attempt.route.target.upstream)):
            return await send(context, attempt, request)
        can_refresh = not context.caller.is_background  # a wait for a slow refresh opens the target's breaker
        if not (header := key.header or (await _refresh_key(key, None, attempt) if can_refresh else None)):
            raise Failure(Fault.NO_KEY)
        try:
            result = await send(structs.replace(context, key_header=header), attempt, request)
        except Failure as failure:
            if not (
                failure.is_unauthenticated and can_refresh and (header := await _refresh_key(key, header, attempt))
            ):
                raise
            result = await send(structs.replace(context, key_header=header), attempt, request)
        key.record_success(header)
        return result

    return send_with_current_key


async def _refresh_key(
    key: RefreshingKey, rejected_header: KeyHeader | None, attempt: AttemptState
) -> KeyHeader | None:
    # The wait is excluded from the target's latency. It counts towards the attempt timeout, so a fallback can start.
    attempt.was_delayed_locally = True
    attempt.route.health.breaker.is_blocked = key.is_overdue
    return await key.refresh_rejected_key(rejected_header)
