"""Calls the journal's database from the event loop, in a worker thread and with a timeout."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import anyio
import anyio.to_thread

from ...decision.errors import DecisionError
from ..runtime.worker_thread import PerLoopLimiter
from ..stores.connection import StoreUnavailableError

if TYPE_CHECKING:
    from .database import JournalDatabase
    from .writer import JournalWriter

T = TypeVar("T")

_TIMEOUT_SECONDS = 10


async def call_in_thread(
    journal: "JournalWriter",
    function: Callable[["JournalDatabase"], T],
    limiter: PerLoopLimiter,
    error_message: str,
) -> T:
    """Raise DecisionError with `error_message` if the journal is unavailable or the timeout expires."""
    try:
        with anyio.fail_after(_TIMEOUT_SECONDS):
            return await anyio.to_thread.run_sync(
                function, journal.database, abandon_on_cancel=True, limiter=limiter.get()
            )
    except (StoreUnavailableError, TimeoutError):
        raise DecisionError("journal_unavailable", error_message, retry_after=5) from None
