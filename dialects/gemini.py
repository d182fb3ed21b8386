"""Gemini's dialect: content blocks, plain-text questions keyed by name, and refusals of the whole request."""

import re
from itertools import groupby
from typing import Any

from msgspec import structs

from ..decision.answers import Refusal
from ..decision.confidence import compute_top_probability_confidence
from ..decision.content import Content, Json, build_content, is_json
from ..decision.errors import DecisionError, JsonPath, build_validation_error, format_json_path
from ..decision.jsontext import Document, dump_json
from ..decision.media import Media
from ..decision.request import Request, collect_media
from ..decision.verifier import Verified
from . import keyed
from .dialect import Dialect, is_nonempty_json_string
from .error_codes import GEMINI_ERRORS
from .media import compute_text_size, infer_mime_type, parse_detail, read_base64_media
from .provenance import build_provenance, omit_none_values
from .schemas import gemini as schema
from .sdks import AI_SDK_PROFILE, SdkProfile
from .validation import SchemaValidator

OUTCOME_KEYS = ("true_description", "false_description")

_validate_request = SchemaValidator(schema.GeminiRequest)
_PUBLIC_URL = re.compile(r"https?://(?!generativelanguage\.googleapis\.com/)", re.IGNORECASE)
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    422: "FAILED_PRECONDITION",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    502: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def read_request(document: Document) -> Request:
    body = document.value
    native_field = _validate_request(body)
    content = _read_input(body["input"])
    media = () if isinstance(content, str) else collect_media(content, ())
    if any(isinstance(item.source, str) and not _PUBLIC_URL.match(item.source) for item in media):
        native_field = native_field or "a uri that only Google can read"
    return Request(
        dialect="gemini",
        model=body.get("model"),
        content=content,
        questions=keyed.read_questions(body["questions"], OUTCOME_KEYS, _read_text),
        original=body,
        text_bytes=compute_text_size(document, media),
        depth=document.depth,
        media=media,
        native_field=native_field,
    )


def _read_text(text: Any) -> Any:
    """Concatenate text blocks with no separator, as Gemini does."""
    if isinstance(text, str) or text is None:
        return text
    return "".join(block["text"] for block in (text if isinstance(text, list) else [text]))


def _read_input(original: str | dict[str, Any] | list[dict[str, Any]]) -> Content:
    if isinstance(original, str):
        return original
    blocks: list[tuple[JsonPath, dict[str, Any]]]
    blocks = (
        [(("input",), original)]
        if isinstance(original, dict)
        else [(("input", index), block) for index, block in enumerate(original)]
    )
    pieces: list[str | Json | Media] = []
    for is_text_group, group in groupby(blocks, lambda entry: entry[1]["type"] == "text"):
        if is_text_group:
            pieces.append(_read_text([block for _, block in group]))
        else:
            pieces += (_read_media(block, path) for path, block in group)
    return build_content(pieces)


def _read_media(block: dict[str, Any], path: JsonPath) -> Media:
    kind, mime, data, uri = block["type"], block.get("mime_type"), block.get("data"), block.get("uri")
    detail = parse_detail(block.get("resolution"))
    if (data is None) == (uri is None):
        raise build_validation_error(path, "needs either data or uri")
    if uri is not None:
        return Media(kind, uri, mime or infer_mime_type(uri, kind), detail=detail)
    # Google also accepts URL-safe and unpadded base64. Other providers require the standard encoding.
    block["data"] = block["data"].replace("-", "+").replace("_", "/") + "=" * (-len(block["data"]) % 4)
    return read_base64_media(block, "data", kind, mime, path, detail=detail)


def write_reply(request: Request, result: Verified) -> schema.GeminiReply:
    usage, provenance = result.usage, build_provenance(request, result)
    wire_usage: schema.GeminiUsage = omit_none_values(
        total_input_tokens=usage.input_tokens,
        total_output_tokens=usage.output_tokens,
        total_cached_tokens=usage.cached_tokens,
        total_tokens=usage.total,
        input_tokens_by_modality=provenance.get("input_tokens_by_modality"),
        probity=provenance,
    )
    first_answer = result.answers[0]
    if isinstance(first_answer, Refusal):
        return {"prompt_feedback": {"block_reason": first_answer.block_reason or "other"}, "usage": wire_usage}
    return {
        "answers": keyed.write_answers(
            request, result, compute_top_probability_confidence, include_yes_no_confidence=True
        ),
        "usage": wire_usage,
    }


def write_error(error: DecisionError) -> tuple[int, schema.GeminiError]:
    """Write the Decisions API's string `code`, plus the `status` and `details` of Google's other APIs."""
    details = [_build_error_info(error.code, "probity")]
    if error.path:
        details[0]["metadata"] = {"field": format_json_path(error.path)}
    if error.code == "unauthorized":
        details.insert(0, _build_error_info("API_KEY_INVALID", "googleapis.com"))
    message, code = GEMINI_ERRORS.format_message(error), GEMINI_ERRORS.get_code(error)
    status = _STATUS_NAMES.get(error.status, "INVALID_ARGUMENT")
    return error.status, {"error": {"code": code, "message": message, "status": status, "details": details}}


def _write_error_with_numeric_code(error: DecisionError) -> tuple[int, schema.GeminiError]:
    status, body = write_error(error)
    body["error"]["code"] = status
    return status, body


def _build_error_info(reason: str, domain: str) -> dict[str, Any]:
    return {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": domain}


GEMINI = Dialect(
    name="gemini",
    version="v1beta",
    paths=("/v1beta/decisions", "/v1beta1/decisions"),
    path_pattern=re.compile(r"/v1(beta1)?/projects/[^/]+/locations/[^/]+/decisions"),
    identifying_header=b"x-goog-api-key",
    content_field="input",
    can_keep_raw=is_nonempty_json_string,
    wrap_content=lambda content: dump_json(content).decode() if is_json(content) else content,
    read_request=read_request,
    write_reply=write_reply,
    write_error=write_error,
    compute_confidence=compute_top_probability_confidence,
    refusal_scope="request",
    timeout_headers=(b"x-server-timeout",),
    retrying_sdks=(
        AI_SDK_PROFILE,
        SdkProfile(header=b"x-goog-api-client", header_substring=b"genai"),
        SdkProfile(header_substring=b"google-genai-sdk"),
    ),
    reported_usage_counts=("input_tokens", "output_tokens"),
    schemas=(schema.GeminiRequest, schema.GeminiReply, schema.GeminiError),
)
GEMINI_FOR_AI_SDK = structs.replace(GEMINI, write_error=_write_error_with_numeric_code)
"""`@ai-sdk/google` discards the message of an error whose `code` is not a number."""
