"""The decision endpoint: reads a request, runs its alias's pipeline, and renders the decision.

It is plain ASGI, with no framework, because it is on the hot path.
"""

import math
import re
import time
from collections.abc import Mapping, Sequence

from msgspec import structs
from starlette.types import Receive, Scope, Send

from ...adapters.presets import FORWARDED_HEADERS
from ...decision.errors import DecisionError
from ...decision.request import Request
from ...dialects.dialect import Dialect
from ...dialects.registry import select_dialect
from ..core.admission import Reservation
from ..core.caller import Caller
from ..core.interface import Context
from ..core.request_id import resolve_request_id
from ..pipeline.pipeline import Pipeline
from ..pipeline.rendering import convert_absent_boxes_to_refusals
from ..routing.table import Alias
from ..runtime.cohort_scheduling import BurstDetector, yield_to_cohort
from ..runtime.tasks import resume_cancellation
from ..runtime.worker_thread import MAX_INLINE_FOOTPRINT, run_in_worker_thread, run_in_worker_thread_if
from ..telemetry.log import log_internal_error
from ..telemetry.recorder import RequestRecorder
from ..telemetry.summary import RequestSummary
from . import responses
from .authentication import Authenticator
from .body import BodyReader
from .connection import ClientConnection
from .request_head import RequestHead

_FORWARDED_HEADER_NAMES = frozenset(name.encode() for name in FORWARDED_HEADERS)
_MAX_FORWARDED_HEADER_LENGTH = 2048
_JSON_CONTENT_TYPE = (b"content-type", b"application/json")
_NO_CACHE_PATTERN = re.compile(rb"no-cache|no-store", re.IGNORECASE)


class DecisionEndpoint:
    def __init__(self, pipeline: Pipeline, authenticator: Authenticator, recorder: RequestRecorder) -> None:
        self._pipeline, self._authenticator, self._recorder = pipeline, authenticator, recorder
        self._admission, self._body_reader = pipeline.services.admission, BodyReader(pipeline.config.limits)
        self._burst_detector = BurstDetector()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path, now = dict(scope["headers"]), get_route_path(scope), time.monotonic()
        dialect = select_dialect(path, headers)
        summary = RequestSummary(id=resolve_request_id(headers.get(b"x-request-id")), dialect=dialect.name, started=now)
        head = RequestHead(
            headers=headers,
            dialect=dialect,
            batch=dialect.batch if dialect.batch and dialect.batch.path == path else None,
            connection=ClientConnection.from_scope(scope),
            summary=summary,
        )
        self._burst_detector.record_arrival(now, self._admission.requests.used)
        try:
            response = await self._process_request(self._authenticator.authenticate(scope["headers"]), head, receive)
        except DecisionError as error:
            response = responses.build_error_response(dialect, error.detach_traceback(), summary)
        except Exception as error:
            log_internal_error(summary.id, error)
            message = f"Internal error while processing request {summary.id}; see the server log."
            response = responses.build_error_response(dialect, DecisionError("internal_error", message), summary)
        summary.status, extra_headers, body = response
        try:
            if summary.error == "cancelled":
                resume_cancellation()  # returns after a disconnect, when the server still expects a response
            else:
                await yield_to_cohort()
            response_headers = [
                _JSON_CONTENT_TYPE,
                (b"content-length", b"%d" % len(body)),
                *responses.build_request_id_headers(summary.id, dialect),
                *extra_headers,
            ]
            head.connection.body_follows_head = True
            await send({"type": "http.response.start", "status": summary.status, "headers": response_headers})
            await send({"type": "http.response.body", "body": body})
        finally:
            summary.seconds = time.monotonic() - summary.started
            self._recorder.record_request(summary, headers.get(b"traceparent"))

    async def _process_request(self, caller: Caller, head: RequestHead, receive: Receive) -> responses.HttpResponse:
        """Return the response to an authenticated request, or raise DecisionError."""
        pipeline, dialect, batch, summary = self._pipeline, head.dialect, head.batch, head.summary
        summary.key = caller.name
        with Reservation(self._admission) as reservation:
            parsed_body = await self._body_reader.read(head, receive, reservation)
            reservation.resize(parsed_body.footprint)
            await yield_to_cohort()
            requests = parsed_body.requests
            if not _FORWARDED_HEADER_NAMES.isdisjoint(head.headers):
                requests = _add_forwarded_headers(requests, head.headers, dialect)
            header_model = dialect.model_header and head.headers.get(dialect.model_header)
            alias = pipeline.resolve_alias(
                caller, header_model.decode(errors="replace") if header_model else requests[0].model
            )
            summary.alias = alias.name
            if alias.config.split:
                reservation.resize(2 * parsed_body.footprint)  # the parts share a serialized copy of the request
            reservation.join_group(alias.upstreams)
            context = _build_context(
                head, caller, alias, reservation, requires_worker_thread=parsed_body.footprint > MAX_INLINE_FOOTPRINT
            )
            if caller.is_limited:
                await pipeline.admit(caller, len(requests))
            if batch:
                with head.connection:
                    decisions = await pipeline.decide_batch(alias, context, requests)
                summary.add_batch(decisions)
                arguments = (dialect, batch, alias, requests, decisions, summary)
                return await run_in_worker_thread_if(
                    context.requires_worker_thread, responses.build_batch_response, *arguments
                )
            with head.connection:
                decision = await pipeline.get_decide(alias)(context, requests[0])
            summary.add_decision(decision)
            if context.sdk and context.sdk.requires_box:
                decision = convert_absent_boxes_to_refusals(decision)
            if context.requires_worker_thread:
                return await run_in_worker_thread(
                    responses.build_decision_response, dialect, alias, requests[0], decision, summary
                )
            await yield_to_cohort()
            return responses.build_decision_response(dialect, alias, requests[0], decision, summary)


def _build_context(
    head: RequestHead, caller: Caller, alias: Alias, reservation: Reservation, *, requires_worker_thread: bool
) -> Context:
    headers, dialect, is_batch = head.headers, head.dialect, head.batch is not None
    # No SDK sends a batch, so its client timeout is unknown.
    sdk, cache_control = None if is_batch else dialect.detect_sdk(headers), headers.get(b"cache-control")
    return Context(
        request_id=head.summary.id,
        caller=caller,
        started=head.summary.started,
        deadline=time.monotonic() + alias.config.timeout,
        client_timeout=math.inf if is_batch else dialect.get_client_timeout(headers, sdk),
        sdk=sdk,
        skip_cache=bool(cache_control and _NO_CACHE_PATTERN.search(cache_control)),
        reservation=reservation,
        requires_worker_thread=requires_worker_thread,
        user_id=headers.get(b"x-probity-user"),
    )


def get_route_path(scope: Scope) -> str:
    """Return the request path without the prefix that the application is mounted at."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def _add_forwarded_headers(
    requests: Sequence[Request], headers: Mapping[bytes, bytes], dialect: Dialect
) -> list[Request]:
    """Return `requests` with the headers that are forwarded upstream, and the hints that those headers imply."""
    forwarded = tuple(
        (name.decode(), headers[name].decode(errors="replace"))
        for name in sorted(_FORWARDED_HEADER_NAMES & headers.keys())
    )
    for name, value in forwarded:
        if len(value) > _MAX_FORWARDED_HEADER_LENGTH:
            raise DecisionError(
                "invalid_request", f"The header {name} is over {_MAX_FORWARDED_HEADER_LENGTH} characters."
            )
    hints = {dialect.hints_by_header[name] for name, _ in forwarded if name in dialect.hints_by_header}
    # Headers that the dialect derived from the body take precedence.
    forwarded = tuple((dict(forwarded) | dict(requests[0].headers)).items())
    return [structs.replace(request, headers=forwarded, hints=request.hints | hints) for request in requests]
