"""`probity.Client`, whose methods block."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from ...decision.errors import DecisionError
from .base import DEFAULT_CONCURRENCY, BaseClient, CallWindow, find_dialect, validate_requests
from .job import Job
from .messages import Call, DialectName, Reply

T = TypeVar("T")


class Client(BaseClient):
    """A gateway inside this process. It is thread-safe, and works whether or not an event loop is running."""

    def __enter__(self) -> Self:
        try:
            self._wait(self._submit_open())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def decide(
        self,
        request: Mapping[str, Any],
        *,
        request_id: str | None = None,
        user: str | None = None,
        dialect: DialectName | None = None,
    ) -> Reply:
        """Return the reply to `request`, in its dialect, which is detected if `dialect` is None.

        `request_id` and `user` identify the journal's entry, for feedback and erasure. Raises DecisionError.
        """
        call = Call(request, request_id, user)
        result = self._wait(self._submit_call(call, find_dialect(dialect), self._default_group))
        if isinstance(result, DecisionError):
            raise result
        return result

    def decide_many(
        self,
        requests: Iterable[Mapping[str, Any] | Call],
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        retry: bool = True,
        dialect: DialectName | None = None,
    ) -> Generator[Reply | DecisionError, None, None]:
        """Yield a reply for each of `requests` in order, or its DecisionError, which is yielded and not raised.

        `requests` is read lazily, at most 4 x `concurrency` ahead. If it raises, the earlier results are yielded first.
        With `retry`, rate limits and outages pause the calls, as in `probity run`.
        """
        validate_requests(requests)
        return self._iter_results(iter(requests), CallWindow(concurrency, dialect, should_retry=retry))

    def send_feedback(self, request_id: str, labels: Mapping[str, Any], *, alias: str | None = None) -> None:
        """Store `labels`, the true answers by question name, and return once they are on disk. Raises DecisionError.

        `alias` selects one of the decisions that share `request_id`.
        """
        self._wait(self._submit_feedback(request_id, labels, alias))

    def close(self) -> None:
        """Cancel the calls in flight, and write the ledger and the journal."""
        self._thread.stop()

    def _wait(self, job: Job[T]) -> T:
        try:
            return job.wait()
        except BaseException:
            self._thread.cancel([job])
            raise

    def _iter_results(
        self, requests: Iterator[Mapping[str, Any] | Call], window: CallWindow
    ) -> Generator[Reply | DecisionError, None, None]:
        jobs, input_error, has_input = window.jobs, None, True
        try:
            while has_input or jobs:
                if has_input and len(jobs) < window.max_size and not (jobs and jobs[0].is_done):
                    try:
                        jobs.append(self._submit_call(next(requests), window.dialect, window.group))
                    except StopIteration:
                        has_input = False
                    except Exception as error:
                        input_error, has_input = error, False
                else:
                    yield jobs[0].wait()
                    jobs.popleft()
        finally:
            self._thread.cancel(jobs)
        if input_error:
            raise input_error
