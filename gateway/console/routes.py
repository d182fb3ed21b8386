"""The handlers of `GET /v1/journal/{id}` and of the routes that supply the console's data."""

from functools import partial

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ...decision.errors import DecisionError
from ..core.caller import Caller
from ..core.request_id import REQUEST_ID_PATTERN
from ..journal.entry_filter import EntryFilter
from ..pipeline.pipeline import Pipeline
from ..telemetry.recorder import RequestRecorder
from . import requests
from .accuracy import AccuracyReader
from .calibration import build_calibration_page
from .journal_reader import read_journal
from .questions import build_questions_page
from .spend import SpendReader
from .status import RANGES, build_status_page

_NO_ENTRY_MESSAGE = "The journal has no entry with this id for this key. A new entry takes about a second to appear."
_LOG_ONLY_MESSAGE = (
    "A request that was rejected before routing, for its key, body, model name or rate limit, is only in the log: "
    "search the log for its id."
)
_NO_RECENT_REQUEST_MESSAGE = (
    "The journal is disabled, and this id is not among the last 1,000 requests of the worker that served this page. "
    "Search the log for it."
)


class ConsoleRoutes:
    """Each handler receives an authenticated caller, and can raise DecisionError."""

    def __init__(self, pipeline: Pipeline, recorder: RequestRecorder) -> None:
        self._pipeline, self._journal, self._recent_requests = (
            pipeline,
            pipeline.services.journal,
            recorder.recent_requests,
        )
        self._accuracy_reader = AccuracyReader()
        self._spend_reader = SpendReader(pipeline.services.ledger, pipeline.config.keys)

    async def get_journal_entry(self, request: Request, caller: Caller) -> Response:
        if not self._journal:
            raise DecisionError("not_found", "This gateway keeps no journal.")
        if body := await self._read_entries(caller, request.path_params["id"]):
            return _build_json_response(body)
        raise DecisionError("not_found", _NO_ENTRY_MESSAGE)

    async def get_request(self, request: Request, caller: Caller) -> Response:
        request_id = request.query_params.get("id", "").strip()
        body = await self._read_entries(caller, request_id)
        # With several workers, a match in memory would depend on which of them serves this lookup.
        if not body and (not self._journal or self._pipeline.config.server.workers == 1):
            body = requests.find_recent_entries(self._recent_requests, caller, request_id)
        if body:
            return _build_json_response(body)
        message = f"{_NO_ENTRY_MESSAGE} {_LOG_ONLY_MESSAGE}" if self._journal else _NO_RECENT_REQUEST_MESSAGE
        raise DecisionError("not_found", message)

    async def list_requests(self, request: Request, caller: Caller) -> Response:
        alias, key, result, model, before = (
            _get_query_parameter(request, name) for name in ("alias", "key", "outcome", "model", "before")
        )
        entry_filter = EntryFilter(alias=alias, key=key, result=result, model=model)
        if before and before.isdecimal():
            entry_filter = msgspec.structs.replace(entry_filter, before=int(before[:18]))
        return _build_json_response(
            await requests.build_requests_page(self._journal, list(self._recent_requests), caller, entry_filter)
        )

    async def list_questions(self, request: Request, caller: Caller) -> Response:
        if not self._journal:
            return _build_json_response({"journal": "off"})
        read = partial(
            build_questions_page,
            key=requests.get_key_restriction(caller),
            alias=_get_query_parameter(request, "alias"),
            accuracy_reader=self._accuracy_reader,
        )
        return _build_json_response(await read_journal(self._journal, read))

    async def get_review(self, request: Request, caller: Caller) -> Response:
        if not self._journal:
            return _build_json_response({"unavailable": "no_journal", "aliases": []})
        from .review_routes import read_review_page  # it imports SQLAlchemy, which only a journal needs

        return _build_json_response(
            await read_review_page(self._journal, self._pipeline.config, caller, request.query_params)
        )

    async def post_review_action(self, request: Request, caller: Caller) -> Response:
        if not self._journal:
            raise DecisionError("journal_disabled", "Review needs journal: {content: true} in the config.", final=True)
        from .review_routes import run_review_action

        action, parameters = request.path_params["action"], request.query_params
        return _build_json_response(
            await run_review_action(self._journal, self._pipeline.config, caller, action, parameters)
        )

    async def get_calibration(self, caller: Caller) -> Response:
        return _build_json_response(await build_calibration_page(self._pipeline, caller))

    async def get_status(self, request: Request, caller: Caller) -> Response:
        caller.require_admin()
        if (range_name := request.query_params.get("range", "1h")) not in RANGES:
            raise DecisionError("invalid_request", f"range must be one of {', '.join(RANGES)}.")
        return _build_json_response(
            await build_status_page(self._pipeline, self._spend_reader, list(self._recent_requests), range_name)
        )

    async def _read_entries(self, caller: Caller, request_id: str) -> requests.EntriesResponse | None:
        if not self._journal or not REQUEST_ID_PATTERN.fullmatch(request_id.encode()):
            return None
        return await requests.read_journal_entries(self._journal, caller, request_id)


def _get_query_parameter(request: Request, name: str) -> str | None:
    return request.query_params.get(name, "").replace("\0", "") or None  # PostgreSQL rejects NUL in text


def _build_json_response(body: object) -> Response:
    return Response(msgspec.json.encode(body), media_type="application/json", headers={"cache-control": "no-store"})
