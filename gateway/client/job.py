"""The result of work in a client's thread, for which another thread or another event loop waits.

`concurrent.futures.Future` with `asyncio.wrap_future` does the same, but switches threads for each result.
"""

import asyncio
import threading
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

_SIGNAL_POLL_SECONDS = 0.2  # on Windows, and for `_thread.interrupt_main`, Ctrl-C does not interrupt a lock's wait


class FutureBatch:
    """Resolves other event loops' futures, with one thread switch for all that one loop iteration adds."""

    def __init__(self) -> None:
        self._futures_by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}

    def add(self, future: asyncio.Future[None]) -> None:
        if not self._futures_by_loop:
            asyncio.get_running_loop().call_soon(self._flush)
        self._futures_by_loop.setdefault(future.get_loop(), []).append(future)

    def _flush(self) -> None:
        futures_by_loop, self._futures_by_loop = self._futures_by_loop, {}
        for loop, futures in futures_by_loop.items():
            with suppress(RuntimeError):  # `loop` is closed
                loop.call_soon_threadsafe(_resolve_futures, futures)


class Job(Generic[T]):
    """Each side writes its own attribute before it reads the other's, so no wake-up is lost without a lock."""

    def __init__(self) -> None:
        self.is_done = False
        self._waiter_lock: threading.Lock | None = None
        self._waiter_future: asyncio.Future[None] | None = None
        self._result: T
        self._error: BaseException | None = None

    def set_result(self, result: T) -> None:
        self._result, self.is_done = result, True

    def set_error(self, error: BaseException) -> None:
        self._error, self.is_done = error, True

    def wake_waiter(self, future_batch: FutureBatch) -> None:
        """Call this once, after `set_result` or `set_error`."""
        if self._waiter_lock:
            self._waiter_lock.release()
        elif self._waiter_future:
            future_batch.add(self._waiter_future)

    def wait(self) -> T:
        """Block until the job is done, and return its result or raise its error. A job has one waiter."""
        if not self.is_done:
            lock = threading.Lock()
            lock.acquire()
            self._waiter_lock = lock
            while not self.is_done:
                lock.acquire(timeout=_SIGNAL_POLL_SECONDS)
        return self._get_result()

    async def wait_async(self) -> T:
        if not self.is_done:
            future = self._waiter_future = asyncio.get_running_loop().create_future()
            if not self.is_done:
                await future
        return self._get_result()

    def _get_result(self) -> T:
        if self._error:
            raise self._error
        return self._result


def _resolve_futures(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
