"""Runs the console's journal queries in worker threads, with limits on time, concurrency and result size."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from ..journal.rollups import Rollup, RollupSeries
from ..journal.thread_calls import call_in_thread
from ..runtime.worker_thread import PerLoopLimiter

if TYPE_CHECKING:
    from ..journal.database import JournalDatabase
    from ..journal.writer import JournalWriter

T = TypeVar("T")

MAX_ROLLUP_COUNT = 50_000

_GROUPS_PER_ROLLUP = 3
_READER_LIMITER = PerLoopLimiter(2)


async def read_journal(journal: "JournalWriter", read: Callable[["JournalDatabase"], T]) -> T:
    """Call `read` in a worker thread. Raises DecisionError if the journal is unavailable or the timeout expires."""
    return await call_in_thread(journal, read, _READER_LIMITER, "The journal cannot be read now.")


class RollupLimiter:
    """Truncates each query at MAX_ROLLUP_COUNT rollups. `is_partial` records whether any query was truncated."""

    def __init__(self) -> None:
        self.is_partial = False

    def limit_rollups(self, rollups: Iterable[tuple[RollupSeries, Rollup]]) -> list[tuple[RollupSeries, Rollup]]:
        """A rollup with many question groups counts as several."""
        rows, remaining_count = [], MAX_ROLLUP_COUNT
        for series, rollup in rollups:
            remaining_count -= max(1, len(rollup.groups) // _GROUPS_PER_ROLLUP)
            if remaining_count < 0:
                self.is_partial = True
                break
            rows.append((series, rollup))
        return rows
