"""Lets an overtaken attempt finish after its request has returned, so that its latency can be measured.

The provider bills the call either way. It is charged as abandoned when it is detached, and its reply is discarded.
"""

import asyncio
from collections import Counter
from contextlib import ExitStack

from ...decision.errors import DecisionError
from ..core.admission import Admission, Reservation
from .attempt_state import AttemptState

MAX_DETACHED_ATTEMPTS = 32
MAX_DETACHED_ATTEMPTS_PER_TARGET = 4


class DetachedAttempts:
    """Owns the detached attempts of one worker, and limits their number, duration and memory."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._tasks: set[asyncio.Task[None]] = set()
        self._count_by_target: Counter[str] = Counter()

    def try_detach(self, attempt: AttemptState, task: asyncio.Task[None], timeout: float, footprint: int) -> bool:
        """Take over `task`, which runs `attempt`, for at most `timeout` seconds, and reserve `footprint` bytes for it.

        Returns False if a limit is reached or a call is not yet sent in full. The caller must then cancel `task`.
        """
        target, buffered = attempt.route.label, self._admission.bytes
        if (
            timeout <= 0
            or not attempt.has_sent_all_calls()
            or len(self._tasks) >= MAX_DETACHED_ATTEMPTS
            or self._count_by_target[target] >= MAX_DETACHED_ATTEMPTS_PER_TARGET
            or self._admission.is_busy()
            or 2 * (buffered.used + footprint) > buffered.limit
        ):
            return False
        with ExitStack() as stack:
            try:
                stack.enter_context(Reservation(self._admission, request_count=0)).resize(footprint)
            except DecisionError:
                return False
            attempt.detach()
            stack.callback(asyncio.get_running_loop().call_later(timeout, task.cancel).cancel)
            resources = stack.pop_all()
        self._tasks.add(task)
        self._count_by_target[target] += 1

        def release(finished_task: asyncio.Task[None]) -> None:
            resources.close()
            self._tasks.remove(finished_task)
            self._count_by_target -= Counter([target])

        task.add_done_callback(release)
        return True

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
