"""Maps the answers of every other target to the scale of the alias's reference target."""

import asyncio
import logging

from msgspec import structs

from ...decision.answers import Distribution
from ...decision.confidence import ConfidenceFormula
from ...decision.errors import DecisionError, VerificationError
from ...decision.request import Choice, Request
from ...decision.verifier import Verified
from ...dialects.registry import DIALECTS
from ..core.interface import Context, Decide, Decision, build_cancelled_error
from ..core.simulation import REPLAYED_MODEL_SUFFIX
from ..routing.calibration_index import CalibrationIndex, CalibrationPlan
from ..routing.candidates import find_uncalibrated_routes
from ..routing.table import Alias
from ..runtime.worker_thread import run_in_worker_thread
from ..telemetry.metrics import Metrics


def wrap_with_calibration(
    decide: Decide, alias: Alias, index: CalibrationIndex, metrics: Metrics, *, use_dialect_confidence: bool
) -> Decide:
    reference, is_required = alias.reference_route, alias.config.require_calibration
    is_automatic = alias.config.auto_calibration is not None

    def calibrate_result(request: Request, result: Verified, decision: Decision) -> tuple[CalibrationPlan, Verified]:
        plan = index.get_plan(request, decision.target)
        # The application's `confidence` thresholds were tuned on the formula that the reference's replies use.
        formula = DIALECTS[request.dialect if use_dialect_confidence else reference.adapter.dialect].compute_confidence
        has_other_formula = formula is not DIALECTS[decision.upstream_dialect].compute_confidence
        return plan, _apply_plan(request, result, plan, formula, has_other_formula)

    async def decide_with_calibration(context: Context, request: Request) -> Decision:
        if is_required and context.requires_worker_thread:
            try:  # caches the plans, so that the attempt loop does not hash a large request on the event loop
                await run_in_worker_thread(find_uncalibrated_routes, alias, request)
            except asyncio.CancelledError:
                return Decision(outcome=build_cancelled_error())
        decision = await decide(context, request)
        if decision.target == reference.label or not isinstance(result := decision.outcome, Verified):
            return decision
        if result.model.endswith(REPLAYED_MODEL_SUFFIX):
            return decision
        try:
            plan, calibrated = (
                await run_in_worker_thread(calibrate_result, request, result, decision)
                if context.requires_worker_thread
                else calibrate_result(request, result, decision)
            )
        except asyncio.CancelledError:  # a `Decide` returns its errors, so that the cost is recorded
            return structs.replace(decision, outcome=build_cancelled_error())
        except VerificationError as violation:
            message = f"The calibration of {alias.name!r} gave an answer that fails the rule {violation.rule!r}."
            logging.getLogger("probity").error("%s", message)
            return structs.replace(decision, outcome=DecisionError("internal_error", message, final=True))
        record_plan(plan, decision.target, result.model)
        is_provisional = is_automatic and (
            bool(plan.unmapped_indexes) or any(group_map.model != result.model for _, group_map in plan.maps)
        )
        return structs.replace(decision, outcome=calibrated, is_provisional=is_provisional)

    def record_plan(plan: CalibrationPlan, target: str, model: str) -> None:
        same_model_count = [group_map.model for _, group_map in plan.maps].count(model)
        if same_model_count:
            metrics.calibrated(alias.name, target, "ok").inc(same_model_count)
        if other_model_count := len(plan.maps) - same_model_count:
            metrics.calibrated(alias.name, target, "other_version").inc(other_model_count)
        if plan.unmapped_indexes:
            metrics.calibrated(alias.name, target, "no_map").inc(len(plan.unmapped_indexes))

    return decide_with_calibration


def _apply_plan(
    request: Request, result: Verified, plan: CalibrationPlan, formula: ConfidenceFormula, has_other_formula: bool
) -> Verified:
    """An identity map changes only `confidence`, and only if the provider's formula is not `formula`."""
    calibrated_answers: dict[int, Distribution] = {}
    for index, group_map in plan.maps:
        question, answer, transform = request.questions[index], result.answers[index], group_map.transform
        if not isinstance(answer, Distribution):
            continue
        if not transform.is_identity:
            options = list(question.options) if type(question) is Choice else ()
            calibrated_answers[index] = transform.apply(answer, options, formula)
        elif has_other_formula and (confidence := formula(answer)) != answer.confidence:
            calibrated_answers[index] = structs.replace(answer, confidence=confidence)
    return result.with_calibrated_answers(request.questions, calibrated_answers) if calibrated_answers else result
