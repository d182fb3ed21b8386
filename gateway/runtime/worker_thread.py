"""Runs CPU-bound work in a thread, so that it does not block the event loop.

One job runs at a time. More would only compete for the GIL, and each needs its own memory while it runs.
"""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import anyio.to_thread
from anyio.lowlevel import RunVar

from ...decision.errors import ProbityError

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_INLINE_FOOTPRINT = 2 * 2**20
"""Bytes. A request with a larger footprint can take tens of milliseconds to serialize or verify."""


class PerLoopLimiter:
    """A `CapacityLimiter` for each event loop. One is not thread-safe, and a process may embed several gateways."""

    def __init__(self, total_tokens: int) -> None:
        self._total_tokens = total_tokens
        self._limiters: RunVar[anyio.CapacityLimiter] = RunVar("limiter")

    def get(self) -> anyio.CapacityLimiter:
        if (limiter := self._limiters.get(None)) is None:
            self._limiters.set(limiter := anyio.CapacityLimiter(self._total_tokens))
        return limiter


_LIMITER = PerLoopLimiter(1)


async def run_in_worker_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Return `function(*arguments)`. If the task is cancelled, a job that has started still runs to its end."""
    # An exception that passed through the thread's future would hold the request in a reference cycle.
    errors: list[ProbityError] = []

    def run() -> T | None:
        try:
            return function(*arguments)
        except ProbityError as error:
            errors.append(error.detach_traceback())
            return None

    result = await anyio.to_thread.run_sync(run, limiter=_LIMITER.get())
    if errors:
        raise errors.pop()
    return result  # type: ignore[return-value]


async def run_in_worker_thread_if(condition: bool, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    return await run_in_worker_thread(function, *arguments) if condition else function(*arguments)
