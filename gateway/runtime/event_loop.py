"""Selects the event loop: uvloop, or asyncio's own on Windows, which uvloop does not support."""

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def create_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def run_event_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` as `asyncio.run` does, on a loop from `create_event_loop`."""
    with asyncio.Runner(loop_factory=create_event_loop) as runner:
        return runner.run(coroutine)
