"""Splits a request that exceeds a target's question limits into concurrent calls, each with the whole content."""

from msgspec import structs

from ...adapters.diagnosis import Fault
from ...decision.errors import VerificationError
from ...decision.request import Request
from ...decision.verifier import Verified
from ..core.interface import Context
from ..routing.table import Route
from ..runtime.tasks import run_concurrently
from ..runtime.worker_thread import MAX_INLINE_FOOTPRINT
from ..upstream.attempt_state import AttemptState, Send
from ..upstream.failures import Failure

_ACTIONS_BY_SEVERITY = ("repeat", "next", "stop")


def wrap_with_split(send: Send) -> Send:
    """Wrap one attempt and not the attempt loop, because the partition depends on the target."""

    async def send_in_parts(context: Context, attempt: AttemptState, request: Request) -> Verified:
        parts = partition_questions(request, attempt.route)
        if len(parts) == 1:
            return await send(context, attempt, request)
        part_results = attempt.parts = attempt.parts or {}
        failures: list[Failure] = []
        attempt.shared_segments = {}
        if context.reservation and context.reservation.size * len(parts) > MAX_INLINE_FOOTPRINT:
            context = structs.replace(context, requires_worker_thread=True)

        async def send_part(index: int) -> None:
            try:
                part = (
                    await attempt.run_in_worker_thread(request.select_questions, parts[index])
                    if context.requires_worker_thread
                    else request.select_questions(parts[index])
                )
                part_results[index] = await send(context, attempt, part)
            except Failure as failure:
                # Do not cancel the other parts, which may already be billed.
                failures.append(failure.detach_traceback())

        await run_concurrently(send_part, [index for index in range(len(parts)) if index not in part_results])
        if failures and any(part.has_refusal for part in part_results.values()):
            raise Failure(Fault.REFUSED)  # a refused request must not fall back to another target
        if failures:
            raise max(failures, key=lambda failure: _ACTIONS_BY_SEVERITY.index(failure.policy.action))
        first_result, *other_results = (part_results[index] for index in range(len(parts)))
        try:
            return first_result.concatenate_parts(other_results)
        except VerificationError as violation:
            raise Failure.from_violation(violation, request) from None

    return send_in_parts


def partition_questions(request: Request, route: Route) -> list[range]:
    """Return ranges of question indices, of near-equal length because the largest part determines the latency."""
    question_count, part_count = len(request.questions), route.capabilities.count_parts(request)
    return [
        range(question_count * part // part_count, question_count * (part + 1) // part_count)
        for part in range(part_count)
    ]
