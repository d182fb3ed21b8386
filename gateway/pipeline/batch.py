"""Decides the requests of a batch with bounded concurrency. They have separate attempts and one deadline."""

import asyncio
from collections.abc import Sequence

from msgspec import structs

from ...decision.request import Request
from ..core.interface import Context, Decide, Decision, build_cancelled_error
from ..runtime.cohort_scheduling import enable_cohort_scheduling
from ..runtime.tasks import run_concurrently


async def decide_concurrently(
    decide: Decide, context: Context, requests: Sequence[Request], max_concurrency: int
) -> list[Decision]:
    """Return a decision for each of `requests`, in order. On cancellation, return normally, as a `Decide` does."""
    decisions: dict[int, Decision] = {}
    pending = enumerate(requests)

    async def decide_pending(_task_index: int) -> None:
        for index, request in pending:
            decision = decisions[index] = await decide(structs.replace(context, batch_index=index), request)
            if decision.error_code == "cancelled":
                return

    enable_cohort_scheduling()
    try:
        await run_concurrently(decide_pending, range(min(len(requests), max_concurrency)))
    except asyncio.CancelledError:
        if len(decisions) == len(requests):  # at least one decision must report the cancellation
            decisions[0] = structs.replace(decisions[0], outcome=build_cancelled_error())
    return [decisions.get(index) or Decision(outcome=build_cancelled_error()) for index in range(len(requests))]
