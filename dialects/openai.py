"""OpenAI's dialect: a list of questions, typed options, and content that may be a conversation."""

from typing import Any

from ..decision.answers import Answer, ChoiceAnswer, ScoreAnswer, YesNoAnswer
from ..decision.confidence import compute_normalized_confidence
from ..decision.content import Content, Json, Parts, build_content, is_json
from ..decision.errors import DecisionError, JsonPath, build_validation_error, format_json_path
from ..decision.jsontext import Document
from ..decision.media import Media
from ..decision.request import Choice, Question, Request, Score, YesNo
from ..decision.usage import COUNT_FIELDS, DETAIL_COUNT_FIELDS
from ..decision.verifier import Verified
from .dialect import Dialect, is_nonempty_json_string
from .error_codes import OPENAI_ERRORS
from .media import compute_text_size, parse_detail, read_url_media
from .provenance import build_provenance, omit_none_values
from .schemas import openai as schema
from .validation import SchemaValidator

ENVELOPE_FORMAT = "openai_decisions_text_v1"
CACHE_HINTS = ("prompt_cache_key", "prompt_cache_options", "prompt_cache_breakpoint")
HINTS = ("safety_identifier", *CACHE_HINTS)

_validate_request = SchemaValidator(schema.OpenAIRequest)
_ERROR_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


def read_request(document: Document) -> Request:
    body = document.value
    unknown_field = _validate_request(body)
    reader = _ContentReader({hint for hint in HINTS if body.get(hint) is not None})
    content = reader.read_input(body["input"])
    questions = [reader.read_question(question, index) for index, question in enumerate(body["questions"])]
    return Request(
        dialect="openai",
        model=body.get("model"),
        content=content,
        questions=questions,
        original=body,
        text_bytes=compute_text_size(document, reader.media),
        depth=document.depth,
        media=reader.media,
        hints=frozenset(reader.hints),
        features=frozenset(reader.features),
        native_field=unknown_field,
    )


class _ContentReader:
    """Converts content and questions to the IR, and collects the `hints`, `features` and `media` that they use."""

    def __init__(self, hints: set[str]) -> None:
        self.hints = hints
        self.features: set[str] = set()
        self.media: list[Media] = []

    def read_input(self, items: str | list[dict[str, Any]]) -> Content:
        if isinstance(items, str):
            return items
        if len(items) == 1 and _get_item_type(items[0]) == "message" and items[0]["role"] == "user":
            return self._read_content(items[0]["content"], ("input", 0, "content"))
        _check_outputs_match_calls(items)
        return {"format": ENVELOPE_FORMAT, "items": [self._read_item(item, index) for index, item in enumerate(items)]}

    def read_question(self, original: dict[str, Any], index: int) -> Question:
        name, instructions = original.get("name"), original["instructions"]
        if not isinstance(instructions, str):
            instructions = self._read_content(instructions, ("questions", index, "instructions"))
        if original["type"] == "predicate":
            return YesNo(name, instructions, original)
        if original["type"] == "choice":
            options = {choice["value"]: choice.get("description") for choice in original["choices"]}
            if len(options) != len(original["choices"]):
                raise build_validation_error(("questions", index, "choices"), "each value must be unique")
            return Choice(name, instructions, original, options)
        levels = [_format_level(level, level_index) for level_index, level in enumerate(original["levels"])]
        return Score(name, instructions, original, levels, [level["label"] for level in original["levels"]])

    def _read_item(self, item: dict[str, Any], index: int) -> dict[str, Any]:
        """Convert `item` to an envelope entry, whose field order is fixed regardless of the SDK's order."""
        kind = _get_item_type(item)
        if kind == "message":
            if item["role"] in ("system", "developer"):
                self.features.add("system_roles")
            entry: dict[str, Any] = omit_none_values(role=item["role"], phase=item.get("phase"))
            key = "content"
        else:
            field_order = ("type", "call_id", "namespace", "name", "arguments", "input", "status")
            entry = {name: item[name] for name in field_order if item.get(name) is not None}
            key = "output"
        if not kind.endswith("_call"):
            content = self._read_content(item[key], ("input", index, key))
            if isinstance(content, Parts):
                content = [Parts((piece,)) if isinstance(piece, Media) else piece for piece in content.pieces]
            entry[key] = content
        return entry

    def _read_content(self, parts: str | list[dict[str, Any]], path: JsonPath) -> Content:
        if isinstance(parts, str):
            return parts
        return build_content([self._read_part(part, (*path, index)) for index, part in enumerate(parts)])

    def _read_part(self, part: dict[str, Any], path: JsonPath) -> str | Json | Media:
        if part.get("prompt_cache_breakpoint"):
            self.hints.add("prompt_cache_breakpoint")
        piece: str | Json | Media
        match part["type"]:
            case "input_image":
                piece = read_url_media(part, "image_url", "image", path, detail=parse_detail(part.get("detail")))
                self.media.append(piece)
            case "input_json":
                self.features.add("input_json")
                piece = part["data"]
            case "refusal":
                piece = {"refusal": part["refusal"]}
            case _:
                piece = part["text"]
        return piece


def _get_item_type(item: dict[str, Any]) -> str:
    return str(item.get("type", "message"))


def _check_outputs_match_calls(items: list[dict[str, Any]]) -> None:
    calls = {(f"{item['type']}_output", item["call_id"]) for item in items if _get_item_type(item).endswith("_call")}
    for index, item in enumerate(items):
        if _get_item_type(item).endswith("_output") and (item["type"], item["call_id"]) not in calls:
            raise build_validation_error(("input", index, "call_id"), "matches no tool call in the input")


def _format_level(level: schema.Level, level_index: int) -> str:
    label, description = level["label"], level.get("description")
    if not description:
        return label
    # A label that is empty or equal to `level_index` adds no information.
    return description if label in ("", str(level_index)) else f"{label}: {description}"


def _wrap_content(content: Content) -> Any:
    return [{"role": "user", "content": [{"type": "input_json", "data": content}]}] if is_json(content) else content


def write_reply(request: Request, result: Verified) -> schema.OpenAIReply:
    usage = result.usage
    input_details = omit_none_values(cached_tokens=usage.cached_tokens, cache_write_tokens=usage.cache_write_tokens)
    return {
        "model": result.model,
        "answers": list(map(_write_answer, request.questions, result.answers)),
        "usage": omit_none_values(
            input_tokens=usage.input_tokens,
            input_tokens_details=input_details or None,
            output_tokens=usage.output_tokens,
            output_tokens_details=omit_none_values(reasoning_tokens=usage.reasoning_tokens) or None,
            total_tokens=usage.total,
            probity=build_provenance(request, result),
        ),
    }


def _write_answer(question: Question, answer: Answer) -> schema.Answer:
    if type(answer) is YesNoAnswer:
        return {"type": "predicate", "name": question.name, "probability": answer.probability}
    if type(answer) is ChoiceAnswer and type(question) is Choice:
        options = list(question.options)
        return {
            "type": "choice",
            "name": question.name,
            "choice": options[answer.chosen],
            "probabilities": [
                {"value": option, "probability": probability}
                for option, probability in zip(options, answer.probabilities, strict=True)
            ],
            "confidence": _get_confidence(answer),
        }
    if type(answer) is ScoreAnswer and type(question) is Score:
        return {
            "type": "score",
            "name": question.name,
            "score": answer.score,
            "probabilities": [
                {"value": level, "label": question.labels[level], "probability": probability}
                for level, probability in enumerate(answer.probabilities)
            ],
            "confidence": _get_confidence(answer),
        }
    return {"type": "refusal", "name": question.name}


def _get_confidence(answer: ChoiceAnswer | ScoreAnswer) -> float | None:
    return compute_normalized_confidence(answer) if answer.confidence is None else answer.confidence


def write_error(error: DecisionError) -> tuple[int, schema.OpenAIError]:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    param = format_json_path(error.path) if error.path else None
    message, code = OPENAI_ERRORS.format_message(error), OPENAI_ERRORS.get_code(error)
    return error.status, {"error": {"message": message, "type": kind, "param": param, "code": code}}


OPENAI = Dialect(
    name="openai",
    version="v1",
    paths=("/v1/decisions",),
    content_field="input",
    can_keep_raw=is_nonempty_json_string,
    wrap_content=_wrap_content,
    read_request=read_request,
    write_reply=write_reply,
    write_error=write_error,
    compute_confidence=compute_normalized_confidence,
    refusal_scope="question",
    reported_usage_counts=COUNT_FIELDS,
    usage_detail_counts=DETAIL_COUNT_FIELDS,
    hints=HINTS,
    client_timeout=600,
    timeout_headers=(b"x-stainless-read-timeout", b"x-stainless-timeout"),
    schemas=(schema.OpenAIRequest, schema.OpenAIReply, schema.OpenAIError),
)
