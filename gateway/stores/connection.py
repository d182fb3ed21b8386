"""The connection to a shared store, with command batching and health tracking.

Commands from all requests share one connection, and each round trip sends a batch of the pending ones. While the store
is down or slow, commands fail immediately, and only the background health check waits for it.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any, TypeVar

from ...decision.errors import ProbityError
from ..telemetry.metrics import Metrics

StoreCommand = tuple[Any, ...]

T = TypeVar("T")

_MAX_CONSECUTIVE_SLOW_TRIPS = 2
_SECONDS_PER_COMMAND = 0.003
# These bound a round trip, so that its timeout measures the store and not the length of the queue.
_MAX_BATCH_SIZE, _BULK_CHUNK_SIZE = 64, 32
HEALTH_CHECK_SECONDS = 1.0


class StoreUnavailableError(ProbityError):
    """Redis or a database is down, too slow or unreadable."""


class StoreHealth:
    """Counts a store's failures, and logs each transition between healthy and failed."""

    def __init__(self, store_name: str, metrics: Metrics, *, degraded_behavior: str, label: str = "") -> None:
        self._label = label or store_name.lower().rpartition(" ")[2]
        self._store_name, self._metrics, self._degraded_behavior = store_name, metrics, degraded_behavior
        self.error: str | None = None

    def record_status(self, error_description: str | None) -> None:
        """Record the outcome of one operation. `error_description` is None for a success."""
        label, logger = self._label, logging.getLogger("probity")
        if error_description:
            self._metrics.store_failures(label).inc()
        if bool(error_description) != bool(self.error):
            self._metrics.store_down(label).set(bool(error_description))
            if error_description:
                logger.warning("%s failed (%s): %s", self._store_name, error_description, self._degraded_behavior)
            else:
                logger.warning("%s is back", self._store_name)
        self.error = error_description


def describe_error(error: BaseException) -> str:
    """Return the name or errno text of `error`, but never its message, which may hold a password or request content."""
    error = getattr(error, "orig", None) or error  # unwrap a SQLAlchemy exception
    return getattr(error, "sqlite_errorname", None) or getattr(error, "strerror", None) or type(error).__name__


class StoreConnection(ABC):
    is_checked_while_idle = False
    timeout_seconds, slow_seconds = 0.5, 0.1
    first_timeout_seconds = 3.0
    """For the first round trip, which also connects, or creates and migrates the file."""

    def __init__(self, health: StoreHealth) -> None:
        self.health = health
        self._pending: list[tuple[StoreCommand, asyncio.Future[Any]]] = []
        self._has_pending = asyncio.Event()
        self._slow_trip_count = 0
        self._next_timeout_seconds = self.first_timeout_seconds
        self.on_possible_loss: Callable[[], None] = lambda: None
        """Called when the store may lack data that it had accepted."""

    @abstractmethod
    async def _execute(self, commands: Sequence[StoreCommand]) -> Sequence[Any]:
        """Return the result of each command. With no commands, still raise if the store is not writable."""

    @abstractmethod
    async def check(self) -> None:
        """Perform a test write. Raises StoreUnavailableError."""

    @abstractmethod
    async def _close(self) -> None: ...

    @property
    def is_up(self) -> bool:
        return self.health.error is None

    async def run(self, *command: Any) -> Any:
        """Queue `command` for the next batch, and return its result. Raises StoreUnavailableError."""
        if self.health.error:
            raise StoreUnavailableError
        future = asyncio.get_running_loop().create_future()
        self._pending.append((command, future))
        self._has_pending.set()
        if (result := await future) is StoreUnavailableError:
            raise StoreUnavailableError
        return result

    async def serve(self) -> None:
        """Execute batches and health checks until cancelled, then close the connection."""
        try:
            task = asyncio.current_task()
            while not (task and task.cancelling()):  # on Python 3.11, a library's wait_for can swallow a cancellation
                await self._execute_next_batch()
                if not self._pending:
                    self._has_pending.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(
                            HEALTH_CHECK_SECONDS if self.is_checked_while_idle or not self.is_up else None
                        ):
                            await self._has_pending.wait()
        finally:
            await self._close()

    async def _execute_next_batch(self) -> None:
        batch, self._pending = self._pending[:_MAX_BATCH_SIZE], self._pending[_MAX_BATCH_SIZE:]
        started_at = _get_idle_time()
        timeout_seconds, self._next_timeout_seconds = self._next_timeout_seconds, self.timeout_seconds
        try:
            async with asyncio.timeout(timeout_seconds):
                results = await self._execute([command for command, _ in batch])
        except Exception as error:  # every pending future must be resolved, whatever the error
            results, error_description = [], describe_error(error)
        else:
            # A request makes several round trips, so a store that is always a little slow would add seconds to each.
            is_slow = _get_idle_time() - started_at > self.slow_seconds + _SECONDS_PER_COMMAND * len(batch)
            self._slow_trip_count = self._slow_trip_count + 1 if is_slow else 0
            error_description = "too slow" if self._slow_trip_count >= _MAX_CONSECUTIVE_SLOW_TRIPS else ""
        self.health.record_status(error_description or None)
        if error_description:
            batch, self._pending = batch + self._pending, []
        for index, (_, future) in enumerate(batch):
            if not future.done():
                future.set_result(results[index] if index < len(results) else StoreUnavailableError)


async def gather_in_chunks(operations: Iterable[Awaitable[T]]) -> list[T]:
    """Run a lazy iterable of store operations a few at a time, so that requests never queue behind all of them."""
    iterator, results = iter(operations), list[T]()
    while chunk := list(islice(iterator, _BULK_CHUNK_SIZE)):
        results += await asyncio.gather(*chunk)
    return results


@asynccontextmanager
async def run_background_tasks(coroutines: Iterable[Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _get_idle_time() -> float:
    """Return monotonic time minus process CPU time, in seconds, so that CPU load is not measured as store latency."""
    return time.monotonic() - time.process_time()
