"""`probity.AsyncClient`, whose methods are asyncio coroutines."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Mapping
from typing import Any, Self, TypeVar

import anyio.to_thread

from ...decision.errors import DecisionError
from .base import DEFAULT_CONCURRENCY, BaseClient, CallWindow, find_dialect, validate_requests
from .job import Job
from .messages import Call, DialectName, Reply

T = TypeVar("T")
_Requests = Iterable[Mapping[str, Any] | Call] | AsyncIterable[Mapping[str, Any] | Call]


class AsyncClient(BaseClient):
    """`Client` with `await`. It is not bound to one event loop, and cancelling a task cancels its call."""

    async def __aenter__(self) -> Self:
        try:
            await self._wait(self._submit_open())
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    async def decide(
        self,
        request: Mapping[str, Any],
        *,
        request_id: str | None = None,
        user: str | None = None,
        dialect: DialectName | None = None,
    ) -> Reply:
        """Return the reply to `request`, as `Client.decide` does. Raises DecisionError."""
        call = Call(request, request_id, user)
        result = await self._wait(self._submit_call(call, find_dialect(dialect), self._default_group))
        if isinstance(result, DecisionError):
            raise result
        return result

    def decide_many(
        self,
        requests: _Requests,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        retry: bool = True,
        dialect: DialectName | None = None,
    ) -> AsyncGenerator[Reply | DecisionError, None]:
        """Yield each reply or DecisionError in order, as `Client.decide_many` does. `requests` may be asynchronous."""
        validate_requests(requests)
        return self._iter_results(requests, CallWindow(concurrency, dialect, should_retry=retry))

    async def send_feedback(self, request_id: str, labels: Mapping[str, Any], *, alias: str | None = None) -> None:
        """Store `labels`, as `Client.send_feedback` does. Raises DecisionError."""
        await self._wait(self._submit_feedback(request_id, labels, alias))

    async def close(self) -> None:
        """Cancel the calls in flight, and write the ledger and the journal."""
        self._thread.request_stop()  # first, so that it also happens in a cancelled task
        await anyio.to_thread.run_sync(self._thread.stop)

    async def _wait(self, job: Job[T]) -> T:
        try:
            return await job.wait_async()
        except BaseException:
            self._thread.cancel([job])
            raise

    async def _iter_results(
        self, requests: _Requests, window: CallWindow
    ) -> AsyncGenerator[Reply | DecisionError, None]:
        jobs, input_event, space_event = window.jobs, asyncio.Event(), asyncio.Event()

        async def submit_requests() -> None:
            """This is a separate task, so that results are yielded while `requests` waits for its next item."""
            async for request in requests if isinstance(requests, AsyncIterable) else _iter_async(requests):
                jobs.append(self._submit_call(request, window.dialect, window.group))
                input_event.set()
                while len(jobs) >= window.max_size:
                    space_event.clear()
                    await space_event.wait()

        input_task = asyncio.create_task(submit_requests())
        input_task.add_done_callback(lambda _task: input_event.set())
        try:
            while jobs or not input_task.done():
                if jobs:
                    yield await jobs[0].wait_async()
                    jobs.popleft()
                    space_event.set()
                else:
                    input_event.clear()
                    await input_event.wait()
            input_task.result()
        finally:
            self._thread.cancel(jobs)
            input_task.cancel()


async def _iter_async(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
