"""Sends copies of answered requests in the background, after their replies.

A policy selects the copies and records their results: `shadow_comparison.py` for an alias's `shadow`, and `sampling.py`
for `calibration: auto`.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Hashable
from contextlib import ExitStack

from msgspec import Struct

from ...decision.errors import DecisionError
from ...decision.request import Request
from ...decision.verifier import Verified
from ..core.admission import Admission, Reservation
from ..core.caller import Caller
from ..core.interface import Budget, Context, Decide, Decision
from ..telemetry.metrics import Metrics

_START_DELAY_SECONDS = 0.002  # so that the live response is sent first
_MAX_QUEUED_BYTES = 32 * 2**20


class LiveCall(Struct, frozen=True):
    """A caller's request that was answered."""

    context: Context
    request: Request
    decision: Decision
    result: Verified
    seconds: float

    @property
    def own_decision(self) -> Decision:
        """The decision of the target that answered, before any escalation."""
        return self.decision.initial or self.decision

    @property
    def own_result(self) -> Verified:
        initial = self.decision.initial
        return initial.outcome if initial and isinstance(initial.outcome, Verified) else self.result


ShadowJob = Callable[[Reservation], Coroutine[None, None, None]]


class _RetainedBody(Struct):
    """The memory of one live request, which its copies share. So do those of every state of a batch."""

    reservation: Reservation
    resources: ExitStack
    task_count: int = 0


class ShadowTasks:
    """Owns the tasks of one worker's copies, and limits their number and memory."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._tasks_by_pool = defaultdict[Hashable, set[asyncio.Task[None]]](set)
        self._bodies: dict[Reservation | None, _RetainedBody] = {}
        self._retained_bytes = self.max_count = 0

    def start(self, job: ShadowJob, live: LiveCall, pool: Hashable = None, max_queued_count: int = 0) -> bool:
        """Start a task, and reserve memory for `live`, which it retains. Return False if the worker is busy.

        Each `pool` can have `max_count` tasks, or `max_queued_count` while all tasks together retain little memory.
        """
        tasks, source = self._tasks_by_pool[pool], live.context.reservation
        added_bytes = source.size if source and source not in self._bodies else 0
        can_queue = len(tasks) < max_queued_count and self._retained_bytes + added_bytes <= _MAX_QUEUED_BYTES
        if (len(tasks) >= self.max_count and not can_queue) or self._admission.is_busy():
            return False
        try:
            body = self._bodies.get(source) or self._retain_body(source, added_bytes)
        except DecisionError:
            return False

        def release(finished_task: asyncio.Task[None]) -> None:
            tasks.remove(finished_task)
            body.task_count -= 1
            if not body.task_count:
                body.resources.close()

        body.task_count += 1
        tasks.add(task := asyncio.create_task(_run_after_response(job, body.reservation)))
        task.add_done_callback(release)
        return True

    def _retain_body(self, source: Reservation | None, byte_count: int) -> _RetainedBody:
        """Raises DecisionError."""

        def remove_body() -> None:
            del self._bodies[source]
            self._retained_bytes -= byte_count

        with ExitStack() as stack:
            reservation = stack.enter_context(Reservation(self._admission, request_count=0))
            reservation.resize(byte_count)
            stack.callback(remove_body)
            self._retained_bytes += byte_count
            body = self._bodies[source] = _RetainedBody(reservation, stack.pop_all())
        return body

    async def close(self) -> None:
        while tasks := [task for pool in self._tasks_by_pool.values() for task in pool if not task.done()]:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


async def _run_after_response(job: ShadowJob, reservation: Reservation) -> None:
    await asyncio.sleep(_START_DELAY_SECONDS)
    await job(reservation)


def wrap_with_shadow(decide: Decide, start_copies: Callable[[LiveCall], None]) -> Decide:
    """Pass each answered request to the policy `start_copies`, unless it is itself a copy."""

    async def decide_with_shadow(context: Context, request: Request) -> Decision:
        started = time.monotonic()
        decision = await decide(context, request)
        if isinstance(result := decision.outcome, Verified) and not context.caller.is_background:
            start_copies(LiveCall(context, request, decision, result, time.monotonic() - started))
        return decision

    return decide_with_shadow


class ShadowSender(Struct, frozen=True):
    """Sends copies to one destination, as the background `caller`."""

    decide: Decide
    caller: Caller
    timeout: float
    metrics: Metrics

    async def send(self, live: LiveCall, reservation: Reservation, budget: Budget | None = None) -> Decision:
        now = time.monotonic()
        context = Context(
            request_id=live.context.request_id,
            caller=self.caller,
            live_caller=live.context.key_holder,
            started=now,
            deadline=now + self.timeout,
            budget=budget,
            reservation=reservation,
            requires_worker_thread=live.context.requires_worker_thread,
            request_record=live.context.request_record,
        )
        decision = await self.decide(context, live.request)
        for attempt in decision.trail:
            self.metrics.record_spend(self.caller.name, attempt)
        return decision
