"""OpenRouter's dialect: TypeSafe's body, plus routing fields, refusals, and media as items of the state."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ..decision.confidence import compute_normalized_confidence
from ..decision.content import Content, Json, build_content, get_pieces
from ..decision.errors import DecisionError, build_validation_error
from ..decision.extraction_rules import EXTRACTION_TYPES
from ..decision.jsontext import Document
from ..decision.media import Media
from ..decision.request import Extraction, Question, Request, collect_media, find_native_type
from ..decision.verifier import Verified
from . import keyed
from .dialect import Dialect, is_nonempty_json_string, is_nonempty_string_or_container
from .error_codes import OPENROUTER_ERRORS
from .media import compute_text_size
from .media_parts import MediaPartReader, can_contain_parts, can_text_contain_parts, is_media_part
from .provenance import build_provenance, omit_none_values
from .schemas import openrouter as schema
from .sdks import AI_SDK_PROFILE, SdkProfile
from .typesafe import read_with_assets
from .validation import SchemaValidator

HINTS = ("session_id", "user", "trace")
_EXCLUSIVE_QUESTION_TYPES = frozenset(["predicate", "multi_choice", *EXTRACTION_TYPES])


_validate_request = SchemaValidator(schema.OpenRouterRequest)


def read_request(document: Document) -> Request:
    body, part_reader = document.value, MediaPartReader()
    native_field = _validate_request(body) or ("provider" if body.get("provider") else None)
    extraction_count = _normalize_question_types(body["questions"])
    if body.get("reference_date") and not extraction_count:  # with extraction questions, it is one of their settings
        native_field = native_field or "reference_date"
    assets, is_only_extraction = body.get("assets") or {}, extraction_count == len(body["questions"])
    if assets and not extraction_count:
        _check_asset_formats(assets)
    if assets and is_only_extraction and not body.setdefault("state", ""):
        state = list(assets)  # with no state, OpenRouter reads every asset without a reference
    elif (state := body.get("state")) is None:
        raise build_validation_error(("state",), "is required")
    items = state if isinstance(state, list) else [state] if is_media_part(state) else []
    has_items = any(is_media_part(item) or _is_text_item(item) for item in items)
    # Search for nested images and asset references only in text and JSON, never in a media item's base64.
    data = [None if is_media_part(item) else item for item in items] if has_items else state
    if can_contain_parts(data):
        data = part_reader.resolve_images(data, ("state",))
    convert_content = (
        partial(part_reader.resolve_images, path=("questions",)) if can_contain_parts(body["questions"]) else None
    )
    content, questions = read_with_assets(document, data, convert_content)
    if has_items:
        content = _read_items(items, content, part_reader)
    media = collect_media(content, questions) if part_reader.has_media or assets else ()
    has_nested_images = bool(media) and not is_only_extraction and _has_nested_media(media, questions, items, assets)
    return Request(
        dialect="openrouter",
        model=body.get("model"),
        content=content,
        questions=questions,
        original=body,
        text_bytes=compute_text_size(document, media),
        depth=document.depth,
        media=media,
        hints=frozenset([hint for hint in HINTS if body.get(hint) is not None]),
        native_field=native_field or part_reader.native_field,
        native_type=find_native_type(questions),
        has_nested_images=has_nested_images,
    )


def _has_nested_media(
    media: Sequence[Media], questions: Sequence[Question], items: list[Any], assets: dict[str, Any]
) -> bool:
    """Return whether any of `media` is outside the state's top-level `items`.

    Media in extraction questions is excluded, because they read an asset wherever its reference is.
    """
    extraction_media_count = sum(len(question.media) for question in questions if type(question) is Extraction)
    top_level_count = sum(is_media_part(item) or (isinstance(item, str) and item in assets) for item in items)
    return len(media) - extraction_media_count > top_level_count


class _QuestionType(Struct):
    type: str = ""


def has_exclusive_question_type(questions: Raw) -> bool:
    """Return whether the unparsed `questions` include a type that only this dialect has."""
    try:
        by_name = msgspec.json.decode(questions, type=dict[str, _QuestionType])
    except msgspec.DecodeError:
        return False
    return any(question.type in _EXCLUSIVE_QUESTION_TYPES for question in by_name.values())


def _normalize_question_types(questions: dict[str, Any]) -> int:
    """Rename `predicate` to its synonym `noul`, which every route accepts. Returns the number of extractions."""
    extraction_count = 0
    for question in questions.values():
        if question["type"] == "predicate":
            question["type"] = "noul"
        extraction_count += question["type"] in EXTRACTION_TYPES
    return extraction_count


def _check_asset_formats(assets: dict[str, Any]) -> None:
    for reference, asset in assets.items():
        if asset["format"] in ("webp", "pdf"):
            problem = "must be 'png', 'jpg' or 'jpeg', unless the request has an extraction question"
            raise build_validation_error(("assets", reference, "format"), problem)


def _can_keep_raw(state: Raw) -> bool:
    if is_nonempty_json_string(state):
        return True
    text = bytes(state)
    return is_nonempty_string_or_container(state) and not can_text_contain_parts(
        text, include_text_items=text.startswith(b"[")
    )


def _is_text_item(item: object) -> bool:
    return isinstance(item, dict) and len(item) == 2 and item.get("type") == "text" and type(item.get("text")) is str


def _read_items(items: list[Any], resolved_items: list[Any], part_reader: MediaPartReader) -> Content:
    pieces: list[str | Json | Media] = []
    for index, (item, resolved_item) in enumerate(zip(items, resolved_items, strict=True)):
        if is_media_part(item):
            pieces.append(part_reader.read_part(item, ("state", index)))
        elif _is_text_item(item):
            pieces += get_pieces(resolved_item["text"])
        elif isinstance(item, str | dict | list):
            pieces += get_pieces(resolved_item)
        else:
            pieces.append([item])
    return build_content(pieces)


def write_reply(request: Request, result: Verified) -> schema.OpenRouterReply:
    usage = result.usage
    return {
        "model": result.model,
        "answers": keyed.write_answers(
            request, result.replace_absent_boxes_with_refusals(), None, include_yes_no_confidence=True
        ),
        "usage": omit_none_values(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            input_tokens_details=omit_none_values(cached_tokens=usage.cached_tokens) or None,
            cost=usage.cost,
            probity=build_provenance(request, result),
        ),
    }


def write_error(error: DecisionError) -> tuple[int, schema.OpenRouterError]:
    message, metadata = OPENROUTER_ERRORS.format_message(error), {"error_type": OPENROUTER_ERRORS.get_code(error)}
    if error.code == "context_length_exceeded":
        metadata["provider_code"] = "max_tokens_exceeded"
    return error.status, {"error": {"code": error.status, "message": message, "metadata": metadata}}


OPENROUTER = Dialect(
    name="openrouter",
    version="alpha",
    paths=("/api/alpha/decisions", "/api/v1/systemone", "/api/v1/decisions"),
    content_field="state",
    can_keep_raw=_can_keep_raw,
    read_request=read_request,
    write_reply=write_reply,
    write_error=write_error,
    compute_confidence=compute_normalized_confidence,
    refusal_scope="question",
    reported_usage_counts=("input_tokens", "output_tokens"),
    required_usage_counts=("input_tokens", "output_tokens"),
    hints=HINTS,
    hints_by_header={"x-session-id": "session_id"},
    client_timeout=5,
    retrying_sdks=(
        AI_SDK_PROFILE,
        SdkProfile(header_substring=b"speakeasy-sdk/typescript", client_timeout=math.inf, non_retryable_status=424),
        SdkProfile(header_substring=b"speakeasy-sdk", non_retryable_status=424),
    ),
    schemas=(schema.OpenRouterRequest, schema.OpenRouterReply, schema.OpenRouterError),
)
