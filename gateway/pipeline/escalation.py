"""Sends the questions whose top probability is below `escalate.below` to another alias, and merges its answers."""

import time

from msgspec import structs

from ...decision.answers import Distribution, get_top_probability
from ...decision.errors import DecisionError, VerificationError
from ...decision.request import Request
from ...decision.rounding import FLOAT_NOISE
from ...decision.verifier import Verified
from ...dialects.registry import DIALECTS
from ..config.schema import EscalateConfig
from ..core.interface import Context, Decide, Decision
from ..routing.candidates import NOT_ALLOWED

# The part of the client timeout that is reserved for delivering the response.
_RESPONSE_MARGIN_FRACTION = 0.1
_MAX_RESPONSE_MARGIN_SECONDS = 1.0
# A call with a shorter deadline would probably be billed and then abandoned.
_MIN_ESCALATION_SECONDS = 0.25


def wrap_with_escalation(decide: Decide, decide_escalated: Decide, escalate_config: EscalateConfig) -> Decide:
    async def decide_with_escalation(context: Context, request: Request) -> Decision:
        initial = await decide(context, request)
        if not isinstance(result := initial.outcome, Verified):
            return initial
        # Compare the top probability, because providers define `confidence` differently.
        uncertain_indices = [
            index
            for index, answer in enumerate(result.answers)
            if isinstance(answer, Distribution) and get_top_probability(answer) < escalate_config.below - FLOAT_NOISE
        ]
        if not uncertain_indices or DIALECTS[request.dialect].get_refusal_error(request, result):
            return initial
        escalated = await decide_escalated(
            _build_escalation_context(context, escalate_config.timeout), request.select_questions(uncertain_indices)
        )
        trail = [*initial.trail, *escalated.trail]
        if escalated.error_code == "forbidden":  # the key's upstreams exclude the escalation, which is not a failure
            return structs.replace(initial, trail=trail, escalations=[(NOT_ALLOWED, len(uncertain_indices))])
        outcome = _merge_results(result, escalated.outcome, uncertain_indices)
        is_answered = isinstance(outcome, Verified) and not (outcome.escalation and outcome.escalation.error)
        return structs.replace(
            initial,
            outcome=outcome,
            trail=trail,
            truncated=initial.truncated or (is_answered and escalated.truncated),
            escalations=[("answered" if is_answered else "failed", len(uncertain_indices)), *escalated.escalations],
            initial=initial,
            is_provisional=initial.is_provisional or escalated.is_provisional,
        )

    return decide_with_escalation


def _build_escalation_context(context: Context, timeout: float | None) -> Context:
    """Set the deadline from `timeout`, or else so that the initial answers can be sent before the client times out."""
    now, client_timeout = time.monotonic(), context.client_timeout
    response_margin = min(_RESPONSE_MARGIN_FRACTION * client_timeout, _MAX_RESPONSE_MARGIN_SECONDS)
    available_seconds = timeout or context.started + client_timeout - response_margin - now
    deadline = (
        min(context.deadline, now + available_seconds)
        if timeout or available_seconds >= _MIN_ESCALATION_SECONDS
        else now
    )
    # Drop `request_record`: a shadow's answers to this subset of the questions would not match the journal entry.
    return structs.replace(
        context,
        started=now,
        client_timeout=deadline - now,
        deadline=deadline,
        billed_attempt_counts={},
        request_record=None,
    )


def _merge_results(
    initial: Verified, escalated: Verified | DecisionError, uncertain_indices: list[int]
) -> Verified | DecisionError:
    if isinstance(escalated, DecisionError):
        return escalated if escalated.code == "cancelled" else initial.with_escalation_error(escalated.code)
    try:
        return initial.merge_escalated_answers(escalated, uncertain_indices)
    except VerificationError:  # the sum of the token counts is out of range
        return initial.with_escalation_error("upstream_protocol_error")
