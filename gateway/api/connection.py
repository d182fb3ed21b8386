"""Connection state that the server's HTTP protocol shares with the request handler, to avoid ASGI overhead.

On a disconnect the protocol cancels the request's task, so no second task has to poll for it. A body that has already
arrived needs no timeout. The response head and body are sent in one system call. Under another ASGI server this state
is never updated, and the application still works.
"""

import asyncio
from types import TracebackType
from typing import Any

from starlette.types import Scope

from ..core.interface import build_cancelled_error

CONNECTION_STATE_KEY = "probity.connection"


class ClientConnection:
    """A context manager whose block is cancelled when the client disconnects.

    The cancellation leaves the block as a `cancelled` DecisionError, so the task continues and records the request.
    """

    __slots__ = ("_is_disconnected", "_task", "body_follows_head", "is_receiving")

    def __init__(self) -> None:
        self.is_receiving = True
        self.body_follows_head = self._is_disconnected = False
        self._task: asyncio.Task[Any] | None = None

    @staticmethod
    def from_scope(scope: Scope) -> "ClientConnection":
        return scope.get("state", {}).get(CONNECTION_STATE_KEY) or ClientConnection()

    def mark_disconnected(self) -> None:
        if self._task and not self._is_disconnected:
            self._task.cancel()
        self._is_disconnected = True

    def __enter__(self) -> None:
        if self._is_disconnected:
            raise build_cancelled_error()
        self._task = asyncio.current_task()

    def __exit__(
        self, error_type: type[BaseException] | None, _error: object, _traceback: TracebackType | None
    ) -> None:
        task, self._task = self._task, None
        if self._is_disconnected and task:
            task.uncancel()
            if error_type is asyncio.CancelledError:
                raise build_cancelled_error() from None
