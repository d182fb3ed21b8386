"""The estimated cost of one budget's calls in flight in this process."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable

from ..core.interface import CostEstimate


class Reservations:
    def __init__(self) -> None:
        self.expected_usd = self.max_usd = 0.0
        self._call_counts: Counter[str] = Counter()
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._released: asyncio.Event | None = None

    def __bool__(self) -> bool:
        return bool(self._call_counts)

    async def wait_while(self, target: str, could_overshoot: Callable[[], bool]) -> bool:
        """Wait while `target` has calls in flight and `could_overshoot()`. Return whether there was a wait.

        Only calls to the same target are waited for, so that a hung call cannot delay its own fallback.
        """
        if not (self._call_counts[target] and could_overshoot()):
            return False
        async with self._queues[target]:  # so that a release wakes one waiter, and not all
            while self._call_counts[target] and could_overshoot():
                self._released = self._released or asyncio.Event()
                await self._released.wait()
        await asyncio.sleep(0)  # the release may come from this request's cancellation, which must arrive first
        return True

    def add(self, estimate: CostEstimate) -> None:
        self._update_totals(estimate, 1)

    def remove(self, estimate: CostEstimate) -> None:
        self._update_totals(estimate, -1)
        if self._released:
            self._released.set()
            self._released = None

    def _update_totals(self, estimate: CostEstimate, call_count_delta: int) -> None:
        self._call_counts += {estimate.target: call_count_delta}  # `+=` also removes a count of zero
        self.expected_usd += call_count_delta * estimate.expected_usd
        self.max_usd += call_count_delta * estimate.max_usd
        if not self._call_counts:
            self.expected_usd = self.max_usd = 0.0  # discards rounding errors
