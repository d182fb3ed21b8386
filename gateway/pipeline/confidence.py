"""Recomputes `confidence` with the formula of the caller's dialect, when the upstream uses another dialect."""

from msgspec import structs

from ...decision.request import Request
from ...decision.verifier import Verified
from ...dialects.registry import DIALECTS
from ..core.interface import Context, Decide, Decision


def wrap_with_dialect_confidence(decide: Decide) -> Decide:
    async def decide_with_dialect_confidence(context: Context, request: Request) -> Decision:
        decision = await decide(context, request)
        if not isinstance(decision.outcome, Verified) or decision.upstream_dialect == request.dialect:
            return decision
        formula = DIALECTS[request.dialect].compute_confidence
        return structs.replace(decision, outcome=decision.outcome.with_confidence(request.questions, formula))

    return decide_with_dialect_confidence
