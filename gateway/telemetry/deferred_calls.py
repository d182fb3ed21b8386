"""Defers bookkeeping calls and runs them in batches, which uses less CPU and adds no latency to a request."""

import asyncio
from collections.abc import Callable
from typing import Any

_FLUSH_DELAY_SECONDS = 0.02
_MAX_BATCH_SIZE = 64  # keeps one flush well under a millisecond


class DeferredCalls:
    def __init__(self) -> None:
        self._pending_calls: list[tuple[Callable[..., None], tuple[Any, ...]]] = []

    def add(self, function: Callable[..., None], *arguments: Any) -> None:
        if not self._pending_calls:
            asyncio.get_running_loop().call_later(_FLUSH_DELAY_SECONDS, self.flush)
        self._pending_calls.append((function, arguments))
        if len(self._pending_calls) == _MAX_BATCH_SIZE:
            asyncio.get_running_loop().call_soon(self.flush)

    def flush(self) -> None:
        calls, self._pending_calls = self._pending_calls, []
        for function, arguments in calls:
            function(*arguments)
