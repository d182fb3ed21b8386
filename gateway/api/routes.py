"""The route table for all but decisions: health, discovery, metrics, feedback, the journal and the console."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...decision.errors import DecisionError
from ...dialects.registry import find_dialect_by_path, select_dialect
from ..console.static_files import get_static_file
from ..core.caller import Caller
from ..pipeline.pipeline import Pipeline
from ..runtime.worker_thread import run_in_worker_thread_if
from ..telemetry.recorder import RequestRecorder
from . import discovery
from .authentication import Authenticator
from .decisions import get_route_path
from .erasure import delete_journal_entries
from .feedback import post_feedback
from .openapi import build_openapi_document
from .responses import build_error_response

if TYPE_CHECKING:
    from ..console.routes import ConsoleRoutes

_Handler = Callable[[Request], Awaitable[Response]]

_MAX_OFFSET_DIGITS = 9
_MAX_KEYS_FOR_INLINE_METRICS = 250
"""The series of more keys can block the event loop for over 5 ms."""
_NOT_FOUND_MESSAGE = (
    "There is no such route. Check the SDK's base URL: OpenAI's ends in /v1, and Gemini's and TypeSafe's do not. "
    "Only decision APIs are served; /openapi.json lists them."
)


class AuxiliaryRoutes:
    def __init__(
        self,
        pipeline: Pipeline,
        authenticator: Authenticator,
        recorder: RequestRecorder,
        is_ready: Callable[[], bool],
        *,
        simulated: bool,
    ) -> None:
        self._pipeline, self._authenticator, self._recorder = pipeline, authenticator, recorder
        self._is_ready, self._simulated = is_ready, simulated

    def build_app(self) -> Starlette:
        route_table: dict[tuple[str, ...], _Handler] = {
            ("/healthz", "/health", "/v1/health"): self._get_health,
            ("/ready", "/v1/ready"): self._get_readiness,
            ("/v1/models", "/v1beta/models", "/api/v1/models"): self._list_models,
            ("/v1/models/{id:path}", "/v1beta/models/{id:path}"): self._get_model,
            ("/v1/decision-models",): self._list_decision_models,
            ("/v1/journal/{id:path}",): self._get_journal_entry,
            ("/v1/info",): self._get_info,
            ("/openapi.json",): self._get_openapi_document,
            ("/metrics",): self._get_metrics,
            ("/console/status",): self._get_console_status,
            ("/console/requests",): self._list_console_requests,
            ("/console/request",): self._get_console_request,
            ("/console/questions",): self._list_console_questions,
            ("/console/review",): self._get_console_review,
            ("/console/calibration",): self._get_console_calibration,
            ("/console", "/console/{file}"): get_static_file,
        }
        routes = [Route(path, handler) for paths, handler in route_table.items() for path in paths]
        routes.append(Route("/v1/journal", self._delete_journal_entries, methods=["DELETE"]))
        routes.append(Route("/v1/feedback", self._post_feedback, methods=["POST"]))
        routes.append(Route("/console/review/{action}", self._post_console_review, methods=["POST"]))
        return Starlette(
            routes=routes,
            exception_handlers={DecisionError: _handle_error, HTTPException: _handle_error},
        )

    async def _get_health(self, _request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def _get_readiness(self, _request: Request) -> Response:
        return JSONResponse({"status": "ready"}) if self._is_ready() else JSONResponse({"status": "draining"}, 503)

    async def _list_models(self, request: Request) -> Response:
        offset_text = request.query_params.get("offset", "")[:_MAX_OFFSET_DIGITS]
        offset = int(offset_text) if offset_text.isdecimal() else 0
        return JSONResponse(discovery.build_model_list(self._pipeline.table, self._authenticate(request), offset))

    async def _get_model(self, request: Request) -> Response:
        caller, name = self._authenticate(request), request.path_params["id"]
        routes = caller.select_routes(self._pipeline.resolve_alias(caller, name).routes)
        return JSONResponse(discovery.describe_model(name, routes))

    async def _list_decision_models(self, request: Request) -> Response:
        return JSONResponse(discovery.build_decision_model_list(self._pipeline.table, self._authenticate(request)))

    async def _get_info(self, request: Request) -> Response:
        self._authenticate(request)
        return JSONResponse(discovery.describe_gateway(simulated=self._simulated))

    async def _get_openapi_document(self, _request: Request) -> Response:
        return Response(build_openapi_document(), media_type="application/json")

    async def _get_metrics(self, request: Request) -> Response:
        self._authenticate(request).require_admin()
        await self._pipeline.services.budget_monitor.refresh()
        self._pipeline.update_metrics()
        is_large = len(self._pipeline.config.keys) > _MAX_KEYS_FOR_INLINE_METRICS
        exposition = await run_in_worker_thread_if(is_large, self._pipeline.services.metrics.render_exposition)
        return Response(exposition, media_type="text/plain; version=0.0.4")

    async def _get_journal_entry(self, request: Request) -> Response:
        return await self._console.get_journal_entry(request, self._authenticate(request))

    async def _delete_journal_entries(self, request: Request) -> Response:
        return await delete_journal_entries(self._pipeline, self._authenticate(request), request)

    async def _post_feedback(self, request: Request) -> Response:
        return await post_feedback(self._pipeline, self._authenticate(request), request)

    async def _get_console_status(self, request: Request) -> Response:
        return await self._console.get_status(request, self._authenticate(request))

    async def _list_console_requests(self, request: Request) -> Response:
        return await self._console.list_requests(request, self._authenticate(request))

    async def _get_console_request(self, request: Request) -> Response:
        return await self._console.get_request(request, self._authenticate(request))

    async def _list_console_questions(self, request: Request) -> Response:
        return await self._console.list_questions(request, self._authenticate(request))

    async def _get_console_review(self, request: Request) -> Response:
        return await self._console.get_review(request, self._authenticate(request))

    async def _post_console_review(self, request: Request) -> Response:
        return await self._console.post_review_action(request, self._authenticate(request))

    async def _get_console_calibration(self, request: Request) -> Response:
        return await self._console.get_calibration(self._authenticate(request))

    @cached_property
    def _console(self) -> "ConsoleRoutes":
        from ..console.routes import ConsoleRoutes  # imported on first use, to shorten start-up

        return ConsoleRoutes(self._pipeline, self._recorder)

    def _authenticate(self, request: Request) -> Caller:
        return self._authenticator.authenticate(request.scope["headers"])


async def _handle_error(request: Request, error: Exception) -> Response:
    """Render a DecisionError, or the router's 404 or 405, in the dialect of the request's path."""
    path, allow_header = get_route_path(request.scope), {}
    if not isinstance(error, DecisionError):
        is_decision_path = find_dialect_by_path(path) is not None
        if is_decision_path or (isinstance(error, HTTPException) and error.status_code == 405):
            allow_header = {"allow": "POST" if is_decision_path else _format_allowed_methods(error)}
            error = DecisionError("method_not_allowed", f"This route takes {allow_header['allow']}.")
        else:
            error = DecisionError("not_found", _NOT_FOUND_MESSAGE)
    status, raw_headers, body = build_error_response(select_dialect(path, dict(request.scope["headers"])), error)
    headers = {name.decode(): value.decode() for name, value in raw_headers}
    return Response(body, status, headers | allow_header, "application/json")


def _format_allowed_methods(error: Exception) -> str:
    """Return the methods in the router's 405, sorted, because it lists them in the order of a set."""
    assert isinstance(error, HTTPException)
    assert error.headers
    return ", ".join(sorted(error.headers["Allow"].split(", ")))
