"""Limits how often an SDK's automatic retries of one failed request are billed.

Most SDKs retry any 5xx response (OpenRouter's for an hour), and none sends an idempotency key. A billed failure is
therefore stored under the request's digest. A retry prefers a target that has not billed the request, and skips one
that has billed it `MAX_BILLED_ATTEMPTS` times. If no target is left, the stored error is returned. Timeouts are
discounted once their target has answered another request, because their cause was then probably an outage.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import structs

from ...adapters.diagnosis import Fault
from ...decision.errors import DecisionError, truncate_text
from ...decision.request import Request
from ...dialects.sdks import SdkProfile
from ..core.interface import Attempt, Context, Decide, Decision, build_cancelled_error
from ..routing.table import Alias
from ..stores.failure_memory import BilledFailure, FailureMemory
from ..upstream.attempt_loop import MAX_BILLED_ATTEMPTS
from .request_digest import compute_request_digest

_MAX_MESSAGE_LENGTH = 500
_TIMEOUT_FAULTS = (Fault.TIMEOUT, Fault.STALLED)


def wrap_with_retry_deduplication(decide: Decide, alias: Alias, memory: FailureMemory) -> Decide:
    async def decide_for_sdk(context: Context, request: Request, sdk: SdkProfile) -> Decision:
        digest = None if memory.is_empty else await compute_request_digest(context, alias, request)
        previous = await memory.get(digest) if digest else None
        if previous:
            context = structs.replace(context, billed_attempt_counts=_exclude_recovered_timeouts(previous, alias))
        decision = await decide(context, request)
        error = decision.outcome
        try:
            if not isinstance(error, DecisionError):
                if previous and digest:
                    await memory.delete(digest)
            elif error.status >= 500 or error.status == 429:  # the only statuses that the SDKs retry
                billed_attempts = [
                    attempt for attempt in decision.trail if attempt.reply_count or attempt.abandoned_count
                ]
                if previous and not billed_attempts:
                    return structs.replace(
                        decision,
                        outcome=_build_unbilled_retry_error(error, previous, context.billed_attempt_counts, sdk),
                    )
                if billed_attempts or (error.final and sdk.non_retryable_status):
                    failure = _build_failure(error, billed_attempts, previous)
                    await memory.put(digest or await compute_request_digest(context, alias, request), failure)
        except asyncio.CancelledError:
            return structs.replace(decision, outcome=build_cancelled_error())
        return decision

    return lambda context, request: (
        decide_for_sdk(context, request, context.sdk) if context.sdk else decide(context, request)
    )


def _build_failure(
    error: DecisionError, billed_attempts: Sequence[Attempt], previous: BilledFailure | None
) -> BilledFailure:
    billed_counts = Counter({attempt.target for attempt in billed_attempts})
    timeout_counts = Counter(
        {attempt.target for attempt in billed_attempts if not attempt.reply_count or attempt.outcome in _TIMEOUT_FAULTS}
    )
    if previous:
        billed_counts.update(previous.billed_attempt_counts)
        timeout_counts.update(previous.timeout_counts)
    return BilledFailure(
        error.code,
        truncate_text(error.message, _MAX_MESSAGE_LENGTH),
        dict(billed_counts),
        dict(timeout_counts),
        time.time(),
    )


def _exclude_recovered_timeouts(failure: BilledFailure, alias: Alias) -> dict[str, int]:
    """Return `failure.billed_attempt_counts`, minus the timeouts of each target that has succeeded since.

    At most `MAX_BILLED_ATTEMPTS` are discounted, which bounds the cost of a request that always times out at a healthy
    target.
    """
    billed_counts, failed_at = dict(failure.billed_attempt_counts), time.monotonic() - (time.time() - failure.failed_at)
    for label in {route.label for route in alias.routes if route.health.last_success_at > failed_at}:
        if timeout_count := failure.timeout_counts.get(label):
            billed_counts[label] -= min(timeout_count, MAX_BILLED_ATTEMPTS)
    return {label: count for label, count in billed_counts.items() if count}


def _build_unbilled_retry_error(
    error: DecisionError, previous: BilledFailure, billed_counts: Mapping[str, int], sdk: SdkProfile
) -> DecisionError:
    if max(billed_counts.values(), default=0) >= MAX_BILLED_ATTEMPTS:
        message = f"{previous.message} This request has been paid for twice, so it was not sent there again."
        return DecisionError(previous.code, message, final=True, status=sdk.non_retryable_status)
    if error.final:  # a permanent error, such as an invalid key: the status stops the SDK's retries
        return DecisionError(error.code, error.message, final=True, status=sdk.non_retryable_status)
    return error
