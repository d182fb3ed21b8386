"""Ranks the targets of an alias, and finds those that cannot serve a request, by capability and never by vendor."""

from collections.abc import Callable, Container

from ...decision.capabilities import CapabilityMismatch, RequestRequirements, find_capability_mismatch, get_requirements
from ...decision.errors import DecisionError, ErrorCode
from ...decision.request import Request
from ...dialects.registry import DIALECTS
from .table import Alias, Route

UNCALIBRATED = "uncalibrated"
"""The `CapabilityMismatch.limit` of a target that `require_calibration` excludes."""
NOT_ALLOWED = "not_allowed"
"""The `CapabilityMismatch.limit` of a target that the caller key's `upstreams` excludes."""

_NOT_ALLOWED_MISMATCH = CapabilityMismatch(NOT_ALLOWED, "is not allowed by this key's upstreams setting")


def rank_routes(alias: Alias, random: Callable[[], float]) -> list[Route]:
    """Order the routes by priority, then by weighted sampling without replacement."""
    if not alias.is_weighted:
        return alias.routes
    # Sorting by u^(1/weight) is weighted sampling without replacement (Efraimidis and Spirakis).
    return sorted(alias.routes, key=lambda route: (route.priority, -(random() ** (1 / (route.target.weight or 1)))))


def find_excluded_routes(
    alias: Alias, request: Request, allowed_upstreams: Container[str] | None
) -> dict[Route, CapabilityMismatch]:
    """Return the reason for each route that cannot serve `request`, or is outside `allowed_upstreams` (None: all)."""
    requirements = get_requirements(request)
    mismatches = {
        route: mismatch
        for route in alias.routes
        if (mismatch := _find_route_mismatch(alias, route, request, requirements))
    }
    if alias.config.require_calibration:
        mismatches = find_uncalibrated_routes(alias, request) | mismatches
    if allowed_upstreams is not None:
        for route in alias.routes:
            if route.target.upstream not in allowed_upstreams:
                mismatches[route] = _NOT_ALLOWED_MISMATCH
    return mismatches


def find_uncalibrated_routes(alias: Alias, request: Request) -> dict[Route, CapabilityMismatch]:
    """Return the reason for each route, other than the reference, that lacks a map for a question of `request`."""
    mismatches = {}
    for route in alias.routes:
        if alias.calibration_index and route.label != alias.reference_route.label:
            for index in alias.calibration_index.get_plan(request, route.label).unmapped_indexes[:1]:
                message = f"has no calibration map for {request.describe_question(index)} (require_calibration is set)"
                mismatches[route] = CapabilityMismatch(UNCALIBRATED, message)
    return mismatches


def get_skip_reason(mismatch: CapabilityMismatch) -> str:
    return mismatch.limit if mismatch.limit in (UNCALIBRATED, NOT_ALLOWED) else f"unsupported_{mismatch.limit}"


def describe_disallowed_routes(mismatches: dict[Route, CapabilityMismatch]) -> list[str]:
    return [
        f"{route.label} {mismatch.message}" for route, mismatch in mismatches.items() if mismatch.limit == NOT_ALLOWED
    ]


def build_not_allowed_error(alias: Alias) -> DecisionError:
    upstreams = ", ".join(dict.fromkeys(route.target.upstream for route in alias.routes))
    message = (
        f"This key may not use the model {alias.name!r}: "
        f"the key's upstreams setting lists none of the model's upstreams ({upstreams})."
    )
    return DecisionError("forbidden", message, path=("model",), final=True)


def build_no_candidate_error(alias: Alias, mismatches: dict[Route, CapabilityMismatch]) -> DecisionError:
    """Build the error for a request whose every route is in `mismatches`."""
    limits = {mismatch.limit for mismatch in mismatches.values()}
    if limits == {NOT_ALLOWED}:
        return build_not_allowed_error(alias)
    reasons = "; ".join(f"{route.label} {mismatch.message}" for route, mismatch in mismatches.items())
    has_usage_mismatch = any(mismatch.limit == "usage_counts" for mismatch in mismatches.values())
    code: ErrorCode = "unsupported_usage" if has_usage_mismatch else "unsupported_request"
    if any(mismatch.is_overflow for mismatch in mismatches.values()):
        code = "context_length_exceeded"
    return DecisionError(code, f"No target of {alias.name!r} can serve this request: {reasons}.", causes=limits)


def _find_route_mismatch(
    alias: Alias, route: Route, request: Request, requirements: RequestRequirements
) -> CapabilityMismatch | None:
    capabilities, is_native = route.capabilities, route.adapter.dialect == request.dialect
    if request.native_type and not is_native:
        return CapabilityMismatch("question_type", f"takes no {request.native_type} questions")
    if request.hints and (unsupported_hints := request.hints.difference(route.ignored_hints, capabilities.hints)):
        return CapabilityMismatch(
            "hints", f"cannot carry {min(unsupported_hints)} (list it in the target's ignore setting to drop it)"
        )
    mismatch = find_capability_mismatch(
        capabilities,
        request,
        requirements,
        native=is_native,
        split=alias.config.split,
        allow_truncation=route.upstream.allow_truncation,
    )
    if mismatch is None and alias.config.usage_policy == "strict":
        for count_name in DIALECTS[request.dialect].reported_usage_counts:
            if count_name not in capabilities.usage_counts:
                return CapabilityMismatch(
                    "usage_counts", f"does not report {count_name}, which usage_policy: strict requires"
                )
    return mismatch
