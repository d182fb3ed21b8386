"""The simulator's ASGI application: the four providers' routes and limits, with fault injection.

A fault is chosen by the model's name (`jev-latest+down`), or set for a provider with
`PUT /simulator/faults/{provider}/{fault}` and cleared with the fault `none`. `PUT /simulator/script` sets the script.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from msgspec import Struct
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...adapters.gemini import has_legal_names
from ...adapters.openai import has_repeated_names
from ...adapters.presets import PRESETS
from ...decision.answers import Refusal
from ...decision.capabilities import find_capability_mismatch, get_requirements
from ...decision.errors import DecisionError, VerificationError, truncate_text
from ...decision.jsontext import dump_json, parse_document
from ...decision.request import Box, Request
from ...dialects.dialect import Dialect
from ...dialects.registry import DIALECTS, select_dialect
from ..core.simulation import NO_ANSWER_HEADER
from .answer_source import AnswerSource, FixedAnswers, NoAnswerError
from .answers import generate_answers, write_reply
from .corruptions import CORRUPTIONS, round_down
from .errors import ERRORS_BY_FAULT, ErrorReply, build_rejection
from .script import Script

PROVIDERS = ("openai", "gemini", "typesafe", "openrouter")
FAULTS = ("none", "slow", "hang", "cut", "firewall", "refuse", "truncate", "rounded", *ERRORS_BY_FAULT, *CORRUPTIONS)

_SLOW_SECONDS, _HANG_SECONDS = 2, 600
_MAX_HEADER_MESSAGE_LENGTH = 1000
_HEADERS = {"x-simulated": "true"}


class ReceivedRequest(Struct):
    provider: str
    headers: dict[str, str]
    body: bytes


class Simulator:
    def __init__(self, latency: float = 0, script: Script | None = None, source: AnswerSource | None = None) -> None:
        """If `source` is set, it gives every answer, and `script` is not used."""
        self.latency, self.script, self._source = latency, script or Script(), source
        self.faults: dict[str, str] = {}
        """By provider, or by API key for the calls that have that key."""
        self.call_counts: Counter[str] = Counter()
        self.received_requests: deque[ReceivedRequest] = deque(maxlen=16)
        paths = [path for provider in PROVIDERS for path in DIALECTS[provider].paths]
        self.app = Starlette(
            routes=[
                *(Route(path, self._decide, methods=["POST"]) for path in paths),
                Route("/simulator/calls", self._get_call_counts),
                Route("/simulator/script", self._set_script, methods=["PUT"]),
                Route("/simulator/faults/{provider}/{fault}", self._set_fault, methods=["PUT"]),
            ],
            exception_handlers={ClientDisconnect: lambda _request, _error: Response(status_code=400)},
        )

    async def _get_call_counts(self, _http_request: HttpRequest) -> Response:
        return JSONResponse(self.call_counts)

    async def _set_fault(self, http_request: HttpRequest) -> Response:
        provider, fault = http_request.path_params["provider"], http_request.path_params["fault"]
        if provider not in PROVIDERS or fault not in FAULTS:
            return JSONResponse({"providers": PROVIDERS, "faults": FAULTS}, 404)
        self.faults[provider] = fault
        return JSONResponse(self.faults)

    async def _set_script(self, http_request: HttpRequest) -> Response:
        try:
            self.script = Script.parse(await http_request.body())
        except ValueError as error:
            return JSONResponse({"error": str(error)}, 400)
        return Response(status_code=204)

    async def _decide(self, http_request: HttpRequest) -> Response:
        key_headers = {name: value for name, value in http_request.headers.raw if name == b"x-goog-api-key"}
        dialect = select_dialect(http_request.url.path, key_headers)
        provider, body = dialect.name, await http_request.body()
        self.call_counts[provider] += 1
        self.received_requests.append(ReceivedRequest(provider, dict(http_request.headers), body))
        if (key := http_request.headers.get(PRESETS[provider].key_header)) is None:
            return _build_error_response(ERRORS_BY_FAULT["bad-key"][provider])
        try:
            request = dialect.read_request(parse_document(body))
        except DecisionError as error:
            return _build_error_response(dialect.write_error(error))
        if rejection_reason := _find_rejection_reason(request, http_request):
            return _build_error_response(build_rejection(provider, 400, rejection_reason))
        key_fault = self.faults.get(key.removeprefix("Bearer "))
        fault = (request.model or "").partition("+")[2] or key_fault or self.faults.get(provider, "none")
        if delay := {"slow": _SLOW_SECONDS, "hang": _HANG_SECONDS}.get(fault, self.latency):
            with suppress(TimeoutError):
                await asyncio.wait_for(http_request.receive(), delay)  # returns early if the client disconnects
        return _build_response(dialect, request, fault, partial(self._find_answers, request))

    def _find_answers(self, request: Request, rounding: float) -> FixedAnswers:
        return self._source(request) if self._source else generate_answers(request, self.script, rounding)


def _find_rejection_reason(request: Request, http_request: HttpRequest) -> str | None:
    """Return why the real provider would reject the schema-valid `request`, or None."""
    if request.model is None:
        return "model is required."
    if request.dialect == "openai" and has_repeated_names(request.questions):
        return "Question names must be unique."
    if request.dialect == "gemini" and not all(map(has_legal_names, request.questions)):
        return "A question key or an option id is not legal."
    needs_header = request.dialect == "typesafe" and (request.media or Box in map(type, request.questions))
    if needs_header and http_request.headers.get("typesafe-danger-zone-images") != "true":
        return "Images and boxes need the TypeSafe-Danger-Zone-Images header."
    capabilities = PRESETS[request.dialect].get_capabilities(request.model)
    mismatch = find_capability_mismatch(capabilities, request, get_requirements(request), native=True, split=False)
    return f"This endpoint {mismatch.message}." if mismatch else None


def _build_response(
    dialect: Dialect, request: Request, fault: str, find_answers: Callable[[float], FixedAnswers]
) -> Response:
    provider = dialect.name
    if fault not in FAULTS:
        return _build_error_response(build_rejection(provider, 400, f"The simulator's faults are {', '.join(FAULTS)}."))
    if fault in ERRORS_BY_FAULT:
        return _build_error_response(ERRORS_BY_FAULT[fault][provider])
    if fault == "firewall":
        return Response("<html><body>Access denied</body></html>", 403, _HEADERS, "text/html")
    refusals = {"question": Refusal(), "request": Refusal.from_block_reason("safety"), "none": None}
    refusal = refusals[dialect.refusal_scope] if fault == "refuse" else None
    rounding = 0 if provider == "gemini" and fault != "rounded" else 0.01
    try:
        reply = write_reply(dialect, request, find_answers(rounding), rounding, refusal)
    except NoAnswerError as error:
        return _build_no_answer_response(provider, error)
    except VerificationError as error:
        return _build_no_answer_response(provider, NoAnswerError(f"The answer fails verification: {error.detail}."))
    except DecisionError as error:
        return _build_error_response(dialect.write_error(error))
    if fault in CORRUPTIONS:
        CORRUPTIONS[fault](reply)
    if fault == "rounded":
        round_down(reply)
    if fault == "truncate":
        reply["truncated"] = True
    return (_TruncatedResponse if fault == "cut" else Response)(dump_json(reply), 200, _HEADERS, "application/json")


def _build_no_answer_response(provider: str, error: NoAnswerError) -> Response:
    logging.getLogger("probity").error("%s", error.message)
    response = _build_error_response(build_rejection(provider, 400, f"{error.message} {error.excerpt}".rstrip()))
    response.headers[NO_ANSWER_HEADER] = quote(truncate_text(error.message, _MAX_HEADER_MESSAGE_LENGTH))
    return response


def _build_error_response(error: ErrorReply) -> Response:
    status, body = error
    return JSONResponse(body, status, _HEADERS | ({"retry-after": "1"} if status == 429 else {}))


class _TruncatedResponse(Response):
    """Declares the full Content-Length but sends half of the body. uvicorn then closes the connection."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body[: len(self.body) // 2], "more_body": True})
