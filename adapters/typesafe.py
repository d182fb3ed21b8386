"""The adapter for TypeSafe's dialect. JSON is sent as JSON, and images are assets that the text references."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import structs

from ..decision.capabilities import Capabilities
from ..decision.content import Parts
from ..decision.media import Media
from ..decision.request import Box, Question, Request, YesNo
from ..decision.usage import Usage
from ..dialects.assets import write_asset
from ..dialects.typesafe import LONG_CONTEXT_HEADER
from . import keyed
from .adapter import Adapter, TranslatedRequest, get_usage_section
from .cost import read_cost
from .names import SIMPLE_NAME
from .plain_text import as_text, flatten_content, get_default_instructions, is_blank, to_url
from .state_items import escape_media_parts, escape_raw_media_parts, write_items

_IMAGES_HEADER = (("typesafe-danger-zone-images", "true"),)
_MEDIA_FIELDS = {"image": "images", "audio": "audio", "video": "videos"}


def _write_content(value: Any) -> Any:
    """Convert `Parts` to one string with asset references, or to an array if any piece is JSON."""
    if isinstance(value, Parts):
        if all(isinstance(piece, str | Media) for piece in value.pieces):
            return "".join(piece if isinstance(piece, str) else piece.reference for piece in flatten_content(value))
        return list(map(_write_content, value.pieces))
    return value.reference if isinstance(value, Media) else value


def _write_references(value: Any) -> Any:
    """Apply `_write_content` recursively, for JSON that may hold images at any depth."""
    value = _write_content(value)
    if isinstance(value, dict):
        return {key: _write_references(child) for key, child in value.items()}
    return list(map(_write_references, value)) if isinstance(value, list) else value


def write_value(value: Any, *, uses_references: bool, escapes_media_parts: bool) -> Any:
    """Convert a state, instructions or a criterion. Nested JSON is traversed only if one of the flags is set."""
    converted = _write_references(value) if uses_references else _write_content(value)
    return escape_media_parts(converted) if escapes_media_parts else converted


@lru_cache(maxsize=256)
def get_question_style(
    capabilities: Capabilities, *, uses_references: bool, native: bool = False
) -> keyed.QuestionStyle:
    """Return the style for a target. Unlike Jev, other hosts may require instructions, text and simple names."""
    escapes_media_parts = capabilities.reads_media_parts and not native

    def write_content(value: Any) -> Any:
        return write_value(value, uses_references=uses_references, escapes_media_parts=escapes_media_parts)

    def write_criterion(value: Any) -> Any:
        return write_content(value) if capabilities.json_criteria or value is None else as_text(write_content(value))

    def write_instructions(question: Question) -> Any:
        converted = write_content(question.instructions)
        if is_blank(converted):
            is_required = not capabilities.optional_instructions or _requires_instructions(question)
            return get_default_instructions(question) if is_required else None
        return converted if capabilities.json_instructions else as_text(converted)

    def write_level(value: Any, number: int) -> Any:
        return write_criterion(value) if capabilities.accepts_any_question or not is_blank(value) else str(number)

    is_legal = bool if capabilities.accepts_any_question else str.strip
    return keyed.QuestionStyle(
        is_legal_name=is_legal if capabilities.any_question_names else SIMPLE_NAME,
        is_legal_option=is_legal,
        outcome_keys=("true", "false"),
        write_criterion=write_criterion,
        write_instructions=write_instructions,
        write_level=write_level,
    )


def _requires_instructions(question: Question) -> bool:
    """Jev rejects a yes/no question that has neither instructions nor criteria."""
    return isinstance(question, YesNo) and is_blank(question.if_yes) and is_blank(question.if_no)


def _replace_blank_instructions(question: Question) -> Mapping[str, Any]:
    """Return `question.original`, with blank instructions omitted, or replaced if Jev requires them."""
    if not is_blank(question.instructions):
        return question.original
    if _requires_instructions(question):
        return {**question.original, "instructions": get_default_instructions(question)}
    return {name: value for name, value in question.original.items() if name != "instructions" or value is None}


def write(request: Request, model: str, capabilities: Capabilities) -> TranslatedRequest:
    if request.dialect == "typesafe":
        translated = write_native(request, model, capabilities)
    else:
        # No other reply format has Perplexity's search results, so the reply must be passed through.
        is_search = request.dialect == "perplexity" and not request.hints.isdisjoint(capabilities.hints)
        write_questions = keyed.write_native_questions if is_search else keyed.write_questions
        questions, sent_questions = write_questions(
            request, get_question_style(capabilities, uses_references=bool(request.media))
        )
        state = write_value(
            request.content, uses_references=bool(request.media), escapes_media_parts=capabilities.reads_media_parts
        )
        body = {"model": model, "state": state, "questions": questions} | write_assets(request)
        translated = TranslatedRequest(
            body, sent_questions, sent_questions is request.questions and not request.is_question_subset
        )
    if request.media and capabilities.image_form != "assets":
        other_fields = {name: value for name, value in translated.body.items() if name != "assets"}
        return structs.replace(translated, body=other_fields | _write_host_media_fields(request, capabilities))
    if request.media or Box in map(type, request.questions):
        return structs.replace(translated, headers=_IMAGES_HEADER)
    return translated


def _write_host_media_fields(request: Request, capabilities: Capabilities) -> dict[str, Any]:
    if capabilities.image_form == "items":
        return {"state": write_items(request.content)}
    # The model receives the media before the state, so markers in the text record each original position.
    fields: dict[str, Any] = {}
    markers = {}
    for media in dict.fromkeys(request.media):
        sources = fields.setdefault(_MEDIA_FIELDS[media.kind], [])
        sources.append(media.source if capabilities.image_form == "base64" else to_url(media))
        markers[media] = f"[{media.kind} {len(sources)}]"
    state = "".join(piece if isinstance(piece, str) else markers[piece] for piece in flatten_content(request.content))
    return {"state": state, **fields}


def write_native(request: Request, model: str, capabilities: Capabilities) -> TranslatedRequest:
    body, sent_questions = {**request.original, "model": model}, request.questions
    if not capabilities.accepts_any_question:
        body["questions"], sent_questions = keyed.write_native_questions(
            request, get_question_style(capabilities, uses_references=True, native=True)
        )
    elif request.is_question_subset or any(is_blank(question.instructions) for question in sent_questions):
        body["questions"] = {question.name: _replace_blank_instructions(question) for question in sent_questions}
    if assets := body.get("assets"):
        # The host rejects unused assets, and one state of a batch or part of a split may reference only some.
        used_references = {media.reference for media in request.media}
        body["assets"] = {reference: asset for reference, asset in assets.items() if reference in used_references}
        if not body["assets"]:
            del body["assets"]
    return TranslatedRequest(
        body, sent_questions, sent_questions is request.questions and not request.is_question_subset
    )


def write_assets(request: Request) -> dict[str, Any]:
    return {"assets": {media.reference: write_asset(media) for media in request.media}} if request.media else {}


def read_usage(reply: dict[str, Any], provider: str) -> Usage:
    usage = get_usage_section(reply, "usage")
    return Usage(
        provider=provider,
        basis="billable_input",
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        total_tokens=usage.get("total_tokens"),
        cached_tokens=usage.get("cached_input_tokens"),
        cost=read_cost(usage),
    )


TYPESAFE = Adapter(
    dialect="typesafe",
    write=write,
    content_field="state",
    write_raw=lambda content, capabilities: (
        escape_raw_media_parts(content) if capabilities.reads_media_parts else content
    ),
    read_answers=keyed.read_answers,
    read_usage=read_usage,
    unsupported_capabilities=("audio", "video", "documents", "url_kinds"),
    forwarded_headers=(LONG_CONTEXT_HEADER, "typesafe-danger-zone-images"),
)
