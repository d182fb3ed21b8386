"""The registry of dialects, and dialect detection from a request's path, headers or body."""

import re
from collections.abc import Mapping

import msgspec
from msgspec import Raw, Struct, field

from ..decision.jsontext import BOM, parse_json
from .ai_sdk import AI_SDK
from .dialect import Dialect
from .gemini import GEMINI, GEMINI_FOR_AI_SDK
from .media_parts import can_text_contain_parts, is_media_part
from .openai import OPENAI
from .openrouter import OPENROUTER, has_exclusive_question_type
from .perplexity import PERPLEXITY
from .typesafe import TYPESAFE

DIALECTS = {dialect.name: dialect for dialect in (OPENAI, GEMINI, TYPESAFE, OPENROUTER, AI_SDK, PERPLEXITY)}
DIALECTS_BY_PATH = {path: dialect for dialect in DIALECTS.values() for path in dialect.paths}
DIALECTS_BY_PATH |= {dialect.batch.path: dialect for dialect in DIALECTS.values() if dialect.batch}
HEADER_IDENTIFIED_DIALECTS = [dialect for dialect in DIALECTS.values() if dialect.identifying_header]

_AI_SDK_USER_AGENT = re.compile(rb"\bai-sdk")  # the word boundary excludes google-genai-sdk
_DIALECTS_BY_PATH_PREFIX = {"api": OPENROUTER, "v1beta": GEMINI, "v1beta1": GEMINI, "v4": AI_SDK}


def find_dialect_by_path(path: str) -> Dialect | None:
    """Return the dialect that has a route for `path`, or None."""
    return DIALECTS_BY_PATH.get(path) or next(
        (dialect for dialect in DIALECTS.values() if dialect.path_pattern and dialect.path_pattern.fullmatch(path)),
        None,
    )


def select_dialect(path: str, headers: Mapping[bytes, bytes]) -> Dialect:
    """Return the caller's dialect, even for an unknown `path`, so that the caller's SDK can parse the error."""
    dialect = find_dialect_by_path(path) or _DIALECTS_BY_PATH_PREFIX.get(path[1:].partition("/")[0], OPENAI)
    if dialect is OPENAI:
        for candidate in HEADER_IDENTIFIED_DIALECTS:
            if candidate.identifying_header in headers:
                dialect = candidate
                break
    if dialect is GEMINI and _AI_SDK_USER_AGENT.search(headers.get(b"user-agent", b"")):
        return GEMINI_FOR_AI_SDK
    return dialect


class _DistinguishingFields(Struct):
    """The unparsed top-level fields that distinguish the dialects."""

    state: Raw = Raw()
    parts: Raw = field(default=Raw(), name="stateParts")
    questions: Raw = Raw()
    provider: Raw = Raw()
    session_id: Raw = Raw()
    user: Raw = Raw()
    trace: Raw = Raw()
    assets: Raw = Raw()
    reference_date: Raw = Raw()


def detect_dialect(body: bytes) -> Dialect:
    """Detect the dialect from the structure of `body` alone, for requests that are read from a file."""
    try:
        fields = msgspec.json.decode(body.removeprefix(BOM), type=_DistinguishingFields)
        state = bytes(fields.state)
        if fields.parts:
            return AI_SDK
        if (state or fields.assets) and (fields.reference_date or has_exclusive_question_type(fields.questions)):
            return OPENROUTER
        if not state:
            return GEMINI if bytes(fields.questions).startswith(b"{") else OPENAI
        parsed = parse_json(state) if can_text_contain_parts(state) else None
    except (msgspec.DecodeError, RecursionError, ValueError):
        return TYPESAFE  # every dialect reports the syntax error
    has_parts = any(map(is_media_part, parsed if isinstance(parsed, list) else [parsed]))
    return OPENROUTER if has_parts or fields.provider or fields.session_id or fields.user or fields.trace else TYPESAFE
