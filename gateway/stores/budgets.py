"""Enforces each key's budgets across processes.

Before a call, a process reserves its expected cost. It publishes its *commitment*, today's spend plus reservations, and
reads those of the other processes in the same atomic operation. The call starts only if the budget was not already
committed, so the overshoot is one call plus the error of the estimates.

That error is limited too. A call also has a maximum cost, which is high until a similar call has been measured. While
the calls in flight could use up the budget at their maximum, the next call to the same target waits for one to end.

While the store is down, a process may spend its share of the remainder at its last read. Spend that it has never read
is unknown, and the key is refused.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from ...decision.errors import DecisionError
from ..core.caller import Caller
from ..core.interface import CostEstimate
from ..telemetry.budget_collector import BudgetPeriod
from .backend import SpendQuery, SpendSnapshot, get_date, list_days_of_month
from .connection import HEALTH_CHECK_SECONDS, StoreUnavailableError, gather_in_chunks
from .ledger import Ledger
from .redis_backend import RedisBackend
from .reservations import Reservations

_REFRESH_SECONDS = 5.0
_PUBLISH_DELAY_SECONDS = 0.01
_ROUNDING_MARGIN = 1 - 1e-12


class KeyBudget:
    """The spend and reservations of one key, as last read by this process. The limits are in each request's Caller."""

    def __init__(self, key: str, budgets: "Budgets") -> None:
        self._key, self._budgets, self._ledger = key, budgets, budgets.ledger
        self.is_known = not self._ledger.backends
        self._day, self._month_read_at = "", -math.inf
        self._other_usd_by_day: dict[str, float] = {}
        self._other_reserved_usd = self._other_days_usd = self._charged_usd = self._published_usd = 0.0
        self._reservations = Reservations()

    async def refresh(self) -> None:
        """Read the month's spend, unless it was read today within the last few seconds."""
        self._advance_day()
        if time.monotonic() < self._month_read_at + _REFRESH_SECONDS:
            return
        query = SpendQuery(self._key, list_days_of_month(self._day), self._ledger.process)
        backends = self._ledger.backends
        # The first read includes the file, because Redis may not have been restored from it yet.
        for backend in reversed(backends[:1] if self.is_known else backends):
            with suppress(StoreUnavailableError):
                self._apply_snapshot(query.days, await backend.read_spend(query))
                if backend is backends[0]:
                    self.is_known, self._month_read_at = True, time.monotonic()
        self._sum_other_days()

    async def refresh_today(self) -> bool:
        """Return False if the store cannot be read."""
        self._advance_day()
        query = SpendQuery(self._key, [self._day], self._ledger.process)
        try:
            self._apply_snapshot(query.days, await self._ledger.backends[0].read_spend(query))
        except StoreUnavailableError:
            return False
        return True

    def find_error(self, caller: Caller) -> DecisionError | None:
        """Return why the key must be refused, judging by recorded spend alone."""
        self._advance_day()
        return self._check_limits(caller, self._get_own_usd()) or (
            None if self.is_known else _build_unavailable_error()
        )

    async def reserve(self, caller: Caller, estimate_cost: Callable[[], CostEstimate]) -> CostEstimate:
        """Reserve the cost of one call, until `release` is called. Raises DecisionError."""
        estimate = estimate_cost()
        if await self._reservations.wait_while(estimate.target, lambda: self._could_overshoot(caller)):
            estimate = estimate_cost()
        if error := self.find_error(caller) or self._check_limits(caller, self._get_committed_usd()):
            raise error
        committed_usd = self._get_committed_usd()
        self._reservations.add(estimate)
        try:
            if await self.publish():
                error = self._check_limits(caller, committed_usd + self._other_reserved_usd)
            elif await self.refresh_today() or self._budgets.is_refreshing or self._budgets.count_processes() == 1:
                error = self._check_share(caller, committed_usd)
            else:  # the last snapshot may be of any age
                error = _build_unavailable_error()
            if error:
                raise error
        except BaseException:
            self.release(estimate, 0)
            raise
        return estimate

    def _could_overshoot(self, caller: Caller) -> bool:
        """Return whether the calls in flight reach the budget at their maximum cost, but not at their expected cost."""
        committed_usd = self._get_committed_usd()
        # Each other process may have underestimated its calls as much as this one.
        error_usd = (self._reservations.max_usd - self._reservations.expected_usd) * self._budgets.count_processes()
        max_committed_usd = committed_usd + error_usd + self._other_reserved_usd
        return self._is_budget_reached(caller, max_committed_usd) and not self._is_budget_reached(caller, committed_usd)

    def release(self, estimate: CostEstimate, cost: float) -> None:
        """Replace a reservation with the call's `cost`, which is counted immediately, before the ledger records it."""
        self._advance_day()
        self._charged_usd = self._get_own_usd() + cost
        self._reservations.remove(estimate)
        self._budgets.schedule_publish(self)

    @property
    def has_reservations(self) -> bool:
        return bool(self._reservations)

    async def publish(self) -> bool:
        """Publish the commitment and read the other processes'. Return False if the store is down."""
        if not self._ledger.backends:
            return True
        self._advance_day()
        day, usd = self._day, self._get_committed_usd()
        store, process = self._ledger.backends[0], self._ledger.process
        try:
            snapshot = await store.publish_commitment(self._key, day, process, usd)
            # Calls in flight at midnight are charged to the next day, where other processes must see them immediately.
            if time.time() % 86400 > 86400 - 2 * _REFRESH_SECONDS and day == get_date():
                await store.publish_commitment(self._key, get_date(-1), process, self._reservations.expected_usd)
        except StoreUnavailableError:
            return False
        self._apply_snapshot([day], snapshot)
        if day == self._day:
            self._published_usd = usd
        return True

    def _advance_day(self) -> None:
        if (today := get_date()) != self._day:
            self._day, self._month_read_at = today, -math.inf
            self._charged_usd = self._published_usd = self._other_reserved_usd = 0.0
            self._sum_other_days()

    def _sum_other_days(self) -> None:
        days = list_days_of_month(self._day)
        self._other_usd_by_day = {day: usd for day, usd in self._other_usd_by_day.items() if day[:7] == self._day[:7]}
        self._other_days_usd = sum(
            self._other_usd_by_day.get(day, 0) + self._ledger.get_own_spend(self._key, day)
            for day in days
            if day != self._day
        )

    def _apply_snapshot(self, days: Iterable[str], snapshot: SpendSnapshot) -> None:
        """Spend never decreases, so a lower snapshot means that the store has lost data."""
        for day, usd in zip(days, snapshot.usd_by_day, strict=True):
            if usd > self._other_usd_by_day.get(day, 0):
                self._other_usd_by_day[day] = usd
        self._other_reserved_usd = snapshot.reserved_usd

    def _get_own_usd(self) -> float:
        return max(self._charged_usd, self._ledger.get_own_spend(self._key, self._day))

    def _get_committed_usd(self) -> float:
        return self._get_own_usd() + self._reservations.expected_usd

    def _check_limits(self, caller: Caller, unstored_usd: float) -> DecisionError | None:
        period = self._find_exhausted_period(caller, unstored_usd)
        return _build_exhausted_error(caller, period) if period else None

    def _is_budget_reached(self, caller: Caller, unstored_usd: float) -> bool:
        return self._find_exhausted_period(caller, unstored_usd) is not None

    def _find_exhausted_period(self, caller: Caller, unstored_usd: float) -> BudgetPeriod | None:
        """Return the period whose budget is reached by the other processes' stored spend plus `unstored_usd`."""
        today_usd = unstored_usd + self._other_usd_by_day.get(self._day, 0)
        daily, monthly = caller.daily_budget_usd, caller.monthly_budget_usd
        if monthly is not None and today_usd + self._other_days_usd >= monthly * _ROUNDING_MARGIN:
            return "month"
        return "day" if daily is not None and today_usd >= daily * _ROUNDING_MARGIN else None

    def _check_share(self, caller: Caller, committed_usd: float) -> DecisionError | None:
        """Assume that every process has committed as much as this one since the store went down."""
        unpublished_usd = max(0, committed_usd - self._published_usd)
        estimated_total_usd = (
            committed_usd + self._other_reserved_usd + unpublished_usd * (self._budgets.count_processes() - 1)
        )
        error = self._check_limits(caller, committed_usd)
        return error or (_build_unavailable_error() if self._is_budget_reached(caller, estimated_total_usd) else None)


def _build_exhausted_error(caller: Caller, period: BudgetPeriod) -> DecisionError:
    if period == "month":
        budget, renewal = f"monthly budget of {caller.monthly_budget_usd:g}", "on the 1st, at 00:00 UTC"
    else:
        budget, renewal = f"daily budget of {caller.daily_budget_usd:g}", "at 00:00 UTC"
    message = f"This key has spent its {budget} USD, counting calls in flight. It renews {renewal}."
    return DecisionError("budget_exceeded", message)


def _build_unavailable_error() -> DecisionError:
    message = "This key has a budget, which cannot be checked because the store of its spend is down."
    return DecisionError("ledger_unavailable", message, retry_after=HEALTH_CHECK_SECONDS)


class Budgets:
    def __init__(self, ledger: Ledger, count_processes: Callable[[], int]) -> None:
        self.ledger, self.count_processes = ledger, count_processes
        self._budgets: dict[str, KeyBudget] = {}
        self._keys: list[str] = []
        self.is_refreshing = False
        """If true, every key's spend was read shortly before any outage."""
        self._unpublished: set[KeyBudget] = set()
        self._has_unpublished, self._has_keys = asyncio.Event(), asyncio.Event()

    def configure(self, keys: list[str]) -> None:
        """Set the names of the keys that have a budget."""
        self._keys = keys
        if keys:
            self._has_keys.set()

    def get(self, key: str) -> KeyBudget:
        return self._budgets.get(key) or self._budgets.setdefault(key, KeyBudget(key, self))

    def schedule_publish(self, budget: KeyBudget) -> None:
        self._unpublished.add(budget)
        self._has_unpublished.set()

    async def run_publish_loop(self) -> None:
        """Publish released reservations, so that other processes can use what was not spent."""
        while True:
            await self._has_unpublished.wait()
            await asyncio.sleep(_PUBLISH_DELAY_SECONDS)
            self._has_unpublished.clear()
            budgets, self._unpublished = list(self._unpublished), set()
            if not all(await gather_in_chunks(budget.publish() for budget in budgets)):
                await asyncio.sleep(HEALTH_CHECK_SECONDS / 10)
                for budget in budgets:
                    self.schedule_publish(budget)

    async def run_renewal_loop(self) -> None:
        """Publish the commitments of long calls again, before they expire."""
        await self._has_keys.wait()
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            for budget in self._budgets.values():
                if budget.has_reservations:
                    self.schedule_publish(budget)

    async def run_refresh_loop(self, redis: RedisBackend) -> None:
        """Read each key's spend once, and again when it changes, so that it is known and recent if Redis goes down."""
        await self._has_keys.wait()
        self.is_refreshing, since = True, 0
        while True:
            with suppress(StoreUnavailableError):
                changed_keys, now = await redis.list_changed_keys(since)
                known_budgets = [
                    budget for key in changed_keys if (budget := self._budgets.get(key)) and budget.is_known
                ]
                if all(await gather_in_chunks(budget.refresh_today() for budget in known_budgets)):
                    since = now
                await gather_in_chunks(budget.refresh() for budget in map(self.get, self._keys) if not budget.is_known)
            await asyncio.sleep(_REFRESH_SECONDS)
