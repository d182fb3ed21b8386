"""Rejects a caller key whose budget is exhausted, and otherwise reserves the estimated cost of each upstream call."""

from collections.abc import Callable

from msgspec import structs

from ...adapters.diagnosis import Fault
from ...decision.errors import DecisionError
from ...decision.request import Request
from ..core.caller import Caller
from ..core.interface import Context, CostEstimate, Decide, Decision
from ..routing.table import Route
from ..stores.budgets import Budgets, KeyBudget
from ..upstream.failures import Failure


class _CallerBudget:
    """The `Budget` of one request. `error` holds the rejection, which the attempt loop receives as OVER_BUDGET."""

    def __init__(self, key_budget: KeyBudget, caller: Caller) -> None:
        self._key_budget, self._caller = key_budget, caller
        self.error: DecisionError | None = None

    async def reserve(self, estimate_cost: Callable[[], CostEstimate]) -> CostEstimate:
        try:
            return await self._key_budget.reserve(self._caller, estimate_cost)
        except DecisionError as error:
            self.error = error.detach_traceback()
        raise Failure(Fault.OVER_BUDGET)

    def release(self, estimate: CostEstimate, cost: float) -> None:
        self._key_budget.release(estimate, cost)


def build_unpriced_error(route: Route) -> DecisionError:
    message = (
        f"This key has a budget, and the model {route.model!r} of the target {route.label} has no published price. "
        "Check the model's name, or set the target's usd_per_million_input_tokens."
    )
    return DecisionError("forbidden", message, path=("model",), final=True)


def wrap_with_budget(decide: Decide, budgets: Budgets) -> Decide:
    async def decide_within_budget(context: Context, request: Request) -> Decision:
        key_budget = budgets.get(context.caller.name)
        if error := key_budget.find_error(context.caller):
            return Decision(outcome=error)
        budget = _CallerBudget(key_budget, context.caller)
        decision = await decide(structs.replace(context, budget=budget), request)
        if not budget.error or decision.error_code != "budget_exceeded":
            return decision
        was_called = any(
            attempt.outcome not in ("skipped", Fault.OVER_BUDGET) or attempt.cost for attempt in decision.trail
        )
        return structs.replace(decision, outcome=budget.error, trail=decision.trail if was_called else ())

    return lambda context, request: (decide_within_budget if context.caller.has_budget else decide)(context, request)
