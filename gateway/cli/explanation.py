"""Computes the request that each target would receive, or the reason that it is excluded. It makes no calls.

The field names of the result types are the `--json` keys of `probity explain`.
"""

from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from ...adapters.serialization import BodySegments, serialize_request
from ...decision.calibration.format import FitMethod
from ...decision.description import describe_questions, get_unique_names
from ...decision.groups import GroupLevel
from ...decision.jsontext import parse_for_display
from ...decision.media import Blob
from ...decision.request import Request
from ...dialects.registry import DIALECTS
from ..core.caller import Caller
from ..jobs.cost_estimate import estimate_usage
from ..pipeline.split import partition_questions
from ..routing.candidates import find_excluded_routes
from ..routing.table import Alias, Route, RoutingTable
from ..upstream.timeouts import AttemptTimeouts
from ..upstream.transport import UpstreamRequest
from .destinations import Destination, list_destinations

_REDACTED = "(hidden)"


class QuestionCalibration(Struct):
    target: str
    question: str
    group_level: GroupLevel | None = None
    """None, like the later fields, if the question has no map."""
    method: FitMethod | None = None
    row_count: int | None = None
    model: str | None = None
    """The version that the map was fitted on."""


class CalibrationExplanation(Struct):
    reference: str
    questions: list[QuestionCalibration]
    """Each question that can be calibrated, at each target other than `reference`."""


class CandidateTarget(Struct):
    target: str
    priority: int
    weight: float
    mode: Literal["split", "passthrough", "translated"]
    url: str
    headers: dict[str, str]
    bodies: list[object]
    """The parsed JSON body of each call, with numbers spelled as they would be sent."""
    estimated_input_tokens: int
    estimated_cost_usd: float | None
    """None if the target has no price."""


class ExcludedTarget(Struct):
    target: str
    reason: str


class Explanation(Struct):
    dialect: str
    alias: str
    attempt_timeout: float
    """The first target's hedge delay in seconds, before any latency is measured."""
    candidates: list[CandidateTarget]
    ruled_out: list[ExcludedTarget]
    destinations: list[Destination]
    calibration: CalibrationExplanation | None
    """The key is left out if the alias has no calibration."""


def explain_request(
    table: RoutingTable, alias: Alias, request: Request, caller: Caller, *, include_media: bool
) -> Explanation:
    """Unless `include_media`, each media item in a body is replaced by its size."""
    mismatches = find_excluded_routes(alias, request, caller.allowed_upstreams)
    timeouts = AttemptTimeouts.from_request(alias.config, request)
    return Explanation(
        dialect=request.dialect,
        alias=alias.name,
        attempt_timeout=timeouts.compute_hedge_delay(alias.routes[0], DIALECTS[request.dialect].client_timeout),
        candidates=[_explain_route(route, request, include_media) for route in alias.routes if route not in mismatches],
        ruled_out=[ExcludedTarget(route.label, mismatch.message) for route, mismatch in mismatches.items()],
        destinations=list_destinations(table, alias, caller),
        calibration=_explain_calibration(alias, request),
    )


def _explain_route(route: Route, request: Request, include_media: bool) -> CandidateTarget:
    parts = partition_questions(request, route)
    part_requests = [request.select_questions(part) for part in parts] if len(parts) > 1 else [request]
    calls = [serialize_request(route.adapter, part, route.model, route.capabilities) for part in part_requests]
    secret_headers = {route.upstream.preset.key_header, *map(str.lower, route.upstream.headers)}
    upstream_request = UpstreamRequest.build(route, part_requests[0], calls[0])
    headers = dict(route.connection.headers) | upstream_request.headers
    usage = estimate_usage(route, request)
    return CandidateTarget(
        target=route.label,
        priority=route.priority,
        weight=route.target.weight or 1,
        mode="split" if len(parts) > 1 else "passthrough" if calls[0].is_passthrough else "translated",
        url=urlsplit(upstream_request.url)._replace(query="").geturl(),
        headers={name: _REDACTED if name in secret_headers else value for name, value in headers.items()},
        bodies=[_parse_body(call.segments, include_media) for call in calls],
        estimated_input_tokens=round(usage.input_tokens),
        estimated_cost_usd=usage.usd,
    )


def _explain_calibration(alias: Alias, request: Request) -> CalibrationExplanation | None:
    if not alias.calibration_index:
        return None
    reference, names, rows = alias.reference_route.label, get_unique_names(describe_questions(request)), []
    for target in dict.fromkeys(route.label for route in alias.routes if route.label != reference):
        plan = alias.calibration_index.get_plan(request, target)
        rows_by_index = {index: QuestionCalibration(target, names[index]) for index in plan.unmapped_indexes}
        for index, group_map in plan.maps:
            rows_by_index[index] = QuestionCalibration(
                target, names[index], group_map.group.level, group_map.method, group_map.row_count, group_map.model
            )
        rows += [rows_by_index[index] for index in sorted(rows_by_index)]
    return CalibrationExplanation(reference, rows)


def _parse_body(segments: BodySegments, include_media: bool) -> object:
    def encode_media(blob: Blob) -> bytes:
        return b"".join(blob.iter_base64_chunks()) if include_media else b"(%d bytes as base64)" % blob.size

    chunks = [encode_media(segment) if isinstance(segment, Blob) else segment for segment in segments]
    return parse_for_display(b"".join(chunks))
