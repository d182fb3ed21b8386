"""Serves an identical request from the reply cache, and coalesces identical requests in flight into one call.

A shared call runs in its own task, so it can outlive the request that started it. It is cancelled when its last waiter
leaves. Exactly one waiter receives its trail, so that its attempts are charged once.
"""

import asyncio
import time
from contextlib import suppress

from msgspec import Struct, structs

from ...decision.errors import DecisionError
from ...decision.request import Request
from ...decision.verifier import Verified
from ...dialects.registry import DIALECTS
from ..core.interface import Context, Decide, Decision, build_cancelled_error
from ..routing.table import Alias
from ..runtime.tasks import cancel_and_wait
from ..stores.reply_cache import ReplyCache
from .request_digest import compute_request_digest

MAX_PROVISIONAL_TTL_SECONDS = 10
"""A new map does not change cache keys, since each hourly fit would then evict the reference's answers too."""


class _SharedCall(Struct):
    task: asyncio.Task[Decision]
    deadline: float
    waiter_count: int = 0
    is_trail_reported: bool = False


def wrap_with_cache(decide: Decide, alias: Alias, cache: ReplyCache, ttl: float) -> Decide:
    shared_calls: dict[bytes, _SharedCall] = {}

    async def decide_with_cache(context: Context, request: Request) -> Decision:
        if context.skip_cache:
            return structs.replace(await decide(context, request), cache="bypass")
        digest = await compute_request_digest(context, alias, request)
        return await cache.get(digest, request.questions) or await join_shared_call(
            digest, context, request, context.deadline
        )

    async def join_shared_call(digest: bytes, context: Context, request: Request, deadline: float) -> Decision:
        shared_call, cache_status = shared_calls.get(digest), "shared"
        if shared_call is None or shared_call.task.done():
            task = asyncio.create_task(decide_and_store(digest, structs.replace(context, deadline=deadline), request))
            shared_call = shared_calls[digest] = _SharedCall(task, deadline)
            cache_status = "miss"
        decision = await wait_for_shared_call(digest, shared_call, context)
        if decision.error_code == "timeout" and context.deadline > shared_call.deadline:
            # This request's deadline is later. Others may join the retry, so the retry gets the alias's full timeout.
            retry_decision = await join_shared_call(digest, context, request, time.monotonic() + alias.config.timeout)
            return structs.replace(retry_decision, trail=[*decision.trail, *retry_decision.trail])
        return structs.replace(decision, cache=cache_status)

    async def wait_for_shared_call(digest: bytes, shared_call: _SharedCall, context: Context) -> Decision:
        # Unless this request's deadline is earlier, let the shared call time out, since its error lists the attempts.
        timeout = context.deadline - time.monotonic() if context.deadline < shared_call.deadline else None
        task, wait_error = shared_call.task, None
        shared_call.waiter_count += 1
        try:
            if not (await asyncio.wait([task], timeout=timeout))[0]:
                wait_error = DecisionError("timeout", f"No answer within {alias.config.timeout:g} s.")
        except asyncio.CancelledError:
            wait_error = build_cancelled_error()
        shared_call.waiter_count -= 1
        if not shared_call.waiter_count:
            if shared_calls.get(digest) is shared_call:
                del shared_calls[digest]
            if await cancel_and_wait(task):
                wait_error = build_cancelled_error()
        if not task.done() or task.cancelled():
            return Decision(outcome=wait_error or build_cancelled_error())
        decision = (
            structs.replace(task.result(), trail=(), escalations=()) if shared_call.is_trail_reported else task.result()
        )
        shared_call.is_trail_reported = True
        return structs.replace(decision, outcome=wait_error) if wait_error else decision

    async def decide_and_store(digest: bytes, context: Context, request: Request) -> Decision:
        decision = await decide(context, request)
        if isinstance(result := decision.outcome, Verified) and _is_cacheable(request, result):
            entry_ttl = min(ttl, MAX_PROVISIONAL_TTL_SECONDS) if decision.is_provisional else ttl
            with suppress(asyncio.CancelledError):  # the waiters must still receive the decision
                await cache.put(digest, result, decision.upstream, decision.truncated, entry_ttl)
        return decision

    return decide_with_cache


def _is_cacheable(request: Request, result: Verified) -> bool:
    """Return False if the escalation failed, or if `result` has a refusal that the dialect renders as an error."""
    has_failed_escalation = result.escalation and result.escalation.error
    return not has_failed_escalation and not DIALECTS[request.dialect].get_refusal_error(request, result)
