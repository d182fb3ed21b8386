"""The handler of `POST /v1/feedback`."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ..core.admission import Reservation
from ..core.caller import Caller
from ..pipeline.feedback import submit_feedback
from ..pipeline.pipeline import Pipeline
from .body import read_json_body

MAX_BODY_BYTES = 2 * 2**20


async def post_feedback(pipeline: Pipeline, caller: Caller, request: Request) -> Response:
    """Raises DecisionError. An array counts as one request toward the key's rate, and a budget does not apply."""
    services, limits = pipeline.services, pipeline.config.limits
    limits = limits.model_copy(update={"max_body_bytes": min(limits.max_body_bytes, MAX_BODY_BYTES)})
    with Reservation(services.admission) as reservation:
        if caller.requests_per_minute:
            await services.rate_limiter.admit(caller.name, caller.requests_per_minute, 1)
        body = await read_json_body(dict(request.scope["headers"]), request.receive, limits, reservation)
        return JSONResponse(await submit_feedback(services.journal, caller, body))
