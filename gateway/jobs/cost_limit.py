"""`probity run --max-cost`: a budget for the calls of one run, which no other run or process shares.

Unlike a key's budget, it refuses the call that is expected to cross the limit, and not only the calls after it.
"""

from collections.abc import Callable

from msgspec import structs

from ...adapters.diagnosis import Fault
from ...decision.errors import DecisionError
from ...decision.request import Request
from ...decision.rounding import FLOAT_NOISE
from ..core.interface import Context, CostEstimate, Decision
from ..pipeline.pipeline import Pipeline
from ..routing.table import Alias, RoutingTable
from ..stores.reservations import Reservations
from ..upstream.failures import Failure


class CostLimit:
    """A `Budget`. After one refusal it refuses every call, so that the run stops instead of selecting cheap rows."""

    def __init__(self, max_usd: float) -> None:
        self._max_usd, self._spent_usd = max_usd, 0.0
        self._reservations = Reservations()
        self._is_reached = False

    async def decide(self, pipeline: Pipeline, alias: Alias, context: Context, request: Request) -> Decision:
        """Return `budget_exceeded` if any call was refused that the answer needs, including an escalation."""
        if error := find_unpriced_error(pipeline.table, alias):
            return Decision(outcome=error)
        decision = await pipeline.get_decide(alias)(structs.replace(context, budget=self), request)
        if not _needs_refused_call(decision):
            return decision
        message = f"The next call would exceed --max-cost {self._max_usd:g}."
        return structs.replace(decision, outcome=DecisionError("budget_exceeded", message))

    async def reserve(self, estimate_cost: Callable[[], CostEstimate]) -> CostEstimate:
        reservations, estimate = self._reservations, estimate_cost()
        if await reservations.wait_while(
            estimate.target, lambda: self._exceeds_limit(reservations.max_usd + estimate_cost().max_usd)
        ):
            estimate = estimate_cost()
        if self._is_reached or self._exceeds_limit(reservations.expected_usd + estimate.expected_usd):
            self._is_reached = True
            raise Failure(Fault.OVER_BUDGET)
        reservations.add(estimate)
        return estimate

    def release(self, estimate: CostEstimate, cost: float) -> None:
        self._spent_usd += cost
        self._reservations.remove(estimate)

    def _exceeds_limit(self, additional_usd: float) -> bool:
        return self._spent_usd + additional_usd > self._max_usd * (1 + FLOAT_NOISE)


def _needs_refused_call(decision: Decision) -> bool:
    """A refused hedge does not count if another call answered."""
    if any(outcome == "failed" for outcome, _ in decision.escalations):
        return any(attempt.outcome == Fault.OVER_BUDGET for attempt in decision.trail)
    return decision.error_code == "budget_exceeded"


def find_unpriced_error(table: RoutingTable, alias: Alias) -> DecisionError | None:
    """Return an error if `alias` can call a target whose cost has no bound."""
    if not (routes := table.list_unpriced_routes(alias)):
        return None
    message = (
        f"--max-cost needs a price for every target, and {routes[0].label} has none for the model {routes[0].model!r}. "
        "Set the target's usd_per_million_input_tokens (0 if it is free)."
    )
    return DecisionError("budget_exceeded", message)
