"""Runs a client's gateway on a private event loop, in a daemon thread that starts on first use.

So the host's event loop, if any, has no task of the gateway's, and may block or close without affecting the ledger.
"""

import asyncio
import atexit
import contextvars
import multiprocessing
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import cache, partial
from typing import Any, TypeVar

import anyio.to_thread

from ...decision.errors import DecisionError
from ..runtime.event_loop import create_event_loop
from ..runtime.tasks import cancel_and_wait
from ..stores.connection import run_background_tasks
from .embedded_gateway import EmbeddedGateway
from .job import FutureBatch, Job

T = TypeVar("T")

_WORKER_KEEP_ALIVE_SECONDS = 5  # anyio ends a worker thread after 10 idle seconds

_running_threads: set["GatewayThread"] = set()


class GatewayThread:
    """Any thread may call the public methods."""

    def __init__(self, open_gateway: Callable[[], AbstractAsyncContextManager[EmbeddedGateway]]) -> None:
        self._open_gateway = open_gateway
        self._thread = threading.Thread(target=self._run_loop, name="probity-client", daemon=True)
        self._lock = threading.RLock()  # reentrant, because a signal handler or a finalizer may call `request_stop`
        self._loop: asyncio.AbstractEventLoop | None = None
        self._process_id = 0
        self._is_stopping = False
        # Only the loop's thread uses the attributes below.
        self._context = contextvars.Context()
        self._gateway: EmbeddedGateway | None = None
        self._open_error: Exception | None = None
        self._opened_event, self._stop_event = asyncio.Event(), asyncio.Event()
        self._tasks: dict[Job[Any], asyncio.Task[Any]] = {}
        self._future_batch = FutureBatch()

    @property
    def is_inherited(self) -> bool:
        """The thread was started before a fork, so it does not exist in this process."""
        return self._process_id not in (0, os.getpid())

    def submit(self, function: Callable[[EmbeddedGateway], Awaitable[T]], job: Job[T] | None = None) -> Job[T]:
        """Return `job`, or a new one, which receives the result of `function`."""
        if self.is_inherited:
            raise RuntimeError(
                "The client was used before this process was forked. Use it only after the fork, "
                "or start processes with the spawn or forkserver method."
            )
        job = job or Job[T]()
        with self._lock:
            if self._is_stopping:
                raise RuntimeError("The client is closed.")
            loop = self._loop or self._start_thread()
            loop.call_soon_threadsafe(self._start_task, job, function, context=self._context)
        return job

    def cancel(self, jobs: Iterable[Job[Any]]) -> None:
        """Cancel `jobs` in one step, so that none starts in the slot that another releases."""
        if (pending_jobs := [job for job in jobs if not job.is_done]) and not self.is_inherited:
            with self._lock:
                if self._loop and not self._is_stopping:
                    self._loop.call_soon_threadsafe(self._cancel_tasks, pending_jobs)

    def request_stop(self) -> None:
        """Start to cancel the jobs and close the gateway, without waiting."""
        if not self.is_inherited:
            with self._lock:
                was_stopping, self._is_stopping = self._is_stopping, True
                if self._loop and not was_stopping:
                    self._loop.call_soon_threadsafe(self._stop_event.set)

    def stop(self) -> None:
        self.request_stop()
        if self._thread.is_alive():
            self._thread.join()

    def _start_thread(self) -> asyncio.AbstractEventLoop:
        self._loop, self._process_id = create_event_loop(), os.getpid()
        self._thread.start()
        _running_threads.add(self)
        if multiprocessing.parent_process():
            _start_exit_watcher(self._process_id)
        return self._loop

    def _run_loop(self) -> None:
        loop = self._loop
        assert loop
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(self._serve_until_stopped())
        finally:
            _running_threads.discard(self)

    async def _serve_until_stopped(self) -> None:
        async with AsyncExitStack() as stack:
            if sys.version_info[:2] == (3, 12):
                await stack.enter_async_context(run_background_tasks([_keep_worker_thread_alive()]))
            try:
                self._gateway = await stack.enter_async_context(self._open_gateway())
            except Exception as error:  # every job raises it
                self._open_error = error
            self._opened_event.set()
            await self._stop_event.wait()
            await cancel_and_wait(*self._tasks.values())

    def _start_task(self, job: Job[T], function: Callable[[EmbeddedGateway], Awaitable[T]]) -> None:
        task = self._tasks[job] = asyncio.create_task(self._call_when_open(function))
        task.add_done_callback(partial(self._finish_job, job))

    async def _call_when_open(self, function: Callable[[EmbeddedGateway], Awaitable[T]]) -> T:
        if not self._gateway:
            await self._opened_event.wait()
        if self._open_error:
            raise self._open_error
        assert self._gateway
        return await function(self._gateway)

    def _finish_job(self, job: Job[T], task: asyncio.Task[T]) -> None:
        del self._tasks[job]
        if task.cancelled():
            job.set_error(DecisionError("cancelled", "The client was closed during the call."))
        elif error := task.exception():
            job.set_error(error)
        else:
            job.set_result(task.result())
        job.wake_waiter(self._future_batch)

    def _cancel_tasks(self, jobs: Iterable[Job[Any]]) -> None:
        for job in jobs:
            if task := self._tasks.get(job):
                task.cancel()


async def _keep_worker_thread_alive() -> None:
    """Writing the ledger at exit needs a worker thread, and Python 3.12 refuses to start one then."""
    while True:
        await anyio.to_thread.run_sync(lambda: None)
        await asyncio.sleep(_WORKER_KEEP_ALIVE_SECONDS)


@cache
def _start_exit_watcher(_process_id: int) -> None:
    """A forked child of `multiprocessing` skips `atexit`, but waits for its non-daemon threads."""
    threading.Thread(target=_flush_after_main_thread, name="probity-exit", daemon=False).start()


def _flush_after_main_thread() -> None:
    """Do not stop the gateways, because other threads may still make calls."""
    threading.main_thread().join()
    for thread in list(_running_threads):
        with suppress(Exception):  # it is closed, was inherited, or could not open
            thread.submit(EmbeddedGateway.flush).wait()


def _stop_all_threads() -> None:
    for thread in list(_running_threads):
        thread.stop()


atexit.register(_stop_all_threads)
