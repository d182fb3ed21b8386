"""Starts and cancels asyncio tasks. A request's child tasks end before it does, and leave no reference cycle.

`asyncio.TaskGroup` is not used: a cancelled child keeps its traceback, and so the request body, in a reference cycle
until the next garbage collection.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def start_task(function: Callable[[T], Awaitable[None]], argument: T) -> asyncio.Task[None]:
    """Run `function(argument)` in a new task. If cancelled while running, the task returns and keeps no traceback."""

    async def run() -> None:
        with suppress(asyncio.CancelledError):
            await function(argument)

    return asyncio.create_task(run())


async def run_concurrently(function: Callable[[T], Awaitable[None]], arguments: Iterable[T]) -> None:
    """Run `function` on each of `arguments` in its own task, and wait for all the tasks.

    If one raises, or the current task is cancelled, the others are cancelled and awaited before this raises.
    """
    tasks = [start_task(function, argument) for argument in arguments]
    try:
        if tasks:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        was_cancelled = await cancel_and_wait(*tasks)
        raise_first_error(tasks)
    if was_cancelled:
        raise asyncio.CancelledError


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> bool:
    """Cancel `tasks` and wait until all are done, even if the current task is cancelled in the meantime.

    Returns whether the current task was cancelled, which the caller must then handle.
    """
    pending = [task for task in tasks if task.cancel()]
    was_cancelled = False
    while pending := [task for task in pending if not task.done()]:
        try:
            await asyncio.wait(pending)
        except asyncio.CancelledError:
            was_cancelled = True
    return was_cancelled


def raise_first_error(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Raise the first exception of the finished `tasks`. Retrieve the others, so that asyncio does not log them."""
    if failed_tasks := [task for task in tasks if task.done() and not task.cancelled() and task.exception()]:
        failed_tasks[0].result()


def resume_cancellation() -> None:
    """Raise CancelledError if the current task has a cancellation that was caught, as a `Decide` does."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


class CancelScope:
    """A `with` block that another task can cancel. The task that runs the block continues after it."""

    _task: asyncio.Task[Any] | None = None
    _was_cancelled = False

    def __enter__(self) -> None:
        self._task = asyncio.current_task()

    def cancel(self) -> None:
        """Cancel the block if it is running. Call this at most once."""
        if self._task:
            self._was_cancelled = self._task.cancel()

    def __exit__(self, error_type: type[BaseException] | None, _error: object, _traceback: object) -> bool:
        task, self._task = self._task, None
        # A nonzero count after `uncancel` means that the whole task was also cancelled, which must propagate.
        return bool(self._was_cancelled and task and task.uncancel() == 0 and error_type is asyncio.CancelledError)
