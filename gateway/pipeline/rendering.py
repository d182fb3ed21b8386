"""Serializes a decision in the caller's dialect."""

from msgspec import structs

from ...decision.errors import DecisionError
from ...decision.request import Request
from ...decision.verifier import Verified
from ...dialects.dialect import Dialect
from ..core.interface import Decision
from ..routing.table import Alias


def convert_absent_boxes_to_refusals(decision: Decision) -> Decision:
    """Adapt `decision` for an SDK that `requires_box`. Call it after the pipeline, so the cache stores the original."""
    result = decision.outcome
    if isinstance(result, Verified) and (converted := result.replace_absent_boxes_with_refusals()) is not result:
        return structs.replace(decision, outcome=converted)
    return decision


def render_decision(dialect: Dialect, alias: Alias, request: Request, decision: Decision) -> bytes | DecisionError:
    """Return the response body, or the decision's error, or an error for a refusal that `dialect` cannot represent."""
    if isinstance(result := decision.outcome, DecisionError):
        return result
    fill_details = alias.config.usage_policy == "compatible"
    refusal_error = dialect.get_refusal_error(request, result)
    return refusal_error or dialect.render_reply(request, result, fill_details=fill_details)
