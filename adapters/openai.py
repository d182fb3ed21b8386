"""The adapter for OpenAI's dialect. It has typed options, JSON and image parts, and no predicate criteria."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, structs

from ..decision.answers import Refusal
from ..decision.capabilities import Capabilities
from ..decision.content import Content, RawContent, get_pieces
from ..decision.errors import VerificationError
from ..decision.jsonscan import exceeds_value_limit, measure_depth
from ..decision.media import Media
from ..decision.request import Choice, Question, Request, Score, YesNo
from ..decision.usage import Usage
from ..decision.verifier import ABSENT, LEVEL_KEYS, UnverifiedAnswer
from ..dialects.provenance import omit_none_values
from .adapter import Adapter, TranslatedRequest, get_usage_section
from .cost import read_cost
from .names import assign_question_names
from .plain_text import as_text, get_default_instructions, is_blank, serialize_json_segments, to_url

# The limits of an input_json part.
_MAX_JSON_DEPTH, _MAX_JSON_VALUES, _MAX_JSON_BYTES = 32, 10_000, 256 * 1024
_ARRAY_DECODER = msgspec.json.Decoder(list[Raw])


def write(request: Request, model: str, capabilities: Capabilities) -> TranslatedRequest:
    if request.dialect == "openai":
        return _write_native(request, model, capabilities)
    supports_json_parts = "input_json" in capabilities.features
    content = _write_content(request.content, supports_json_parts)
    body = {
        "model": model,
        "input": content if isinstance(content, str) else _as_message(content),
        "questions": [_write_question(question, supports_json_parts) for question in request.questions],
    }
    sent_questions = [
        structs.replace(question, labels=list(LEVEL_KEYS[: len(question.levels)]))
        if isinstance(question, Score)
        else question
        for question in request.questions
    ]
    return TranslatedRequest(body, sent_questions, False)


def _write_raw(content: RawContent, capabilities: Capabilities) -> Any:
    may_fit = (
        content.is_json
        and "input_json" in capabilities.features
        and not exceeds_value_limit(content.text, _MAX_JSON_VALUES)
    )
    if may_fit and _is_valid_json_part(compact := content.to_compact_json()):
        return _as_message([{"type": "input_json", "data": RawContent(compact, content.depth)}])
    return content.as_string()


def _as_message(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"role": "user", "content": parts}]


def _write_native(request: Request, model: str, capabilities: Capabilities) -> TranslatedRequest:
    body, sent_questions = {**request.original, "model": model}, request.questions
    has_duplicates = has_repeated_names(sent_questions)
    if has_duplicates:
        names = assign_question_names([question.name for question in sent_questions], lambda _name: True)
        sent_questions = [
            structs.replace(question, name=name, original={**question.original, "name": name})
            for name, question in zip(names, sent_questions, strict=True)
        ]
    if has_duplicates or request.is_question_subset:
        body["questions"] = [question.original for question in sent_questions]
    if ignored_hints := request.hints.difference(capabilities.hints):
        body = _remove_hints(body, ignored_hints)
    return TranslatedRequest(body, sent_questions, not (has_duplicates or request.is_question_subset))


def has_repeated_names(questions: Sequence[Question]) -> bool:
    names = [question.name for question in questions if question.name is not None]
    return len(set(names)) < len(names)


def _remove_hints(value: Any, hints: frozenset[str]) -> Any:
    if isinstance(value, dict) and value.get("type") != "input_json":
        return {key: _remove_hints(child, hints) for key, child in value.items() if key not in hints}
    return [_remove_hints(child, hints) for child in value] if isinstance(value, list) else value


def _write_question(question: Question, supports_json_parts: bool) -> dict[str, Any]:
    instructions = (
        _write_content(question.instructions or "", supports_json_parts) if not is_blank(question.instructions) else ""
    )
    wire_question: dict[str, Any] = {
        "type": "predicate",
        "name": question.name,
        "instructions": instructions or get_default_instructions(question),
    }
    if isinstance(question, Choice):
        wire_question["type"] = "choice"
        wire_question["choices"] = [
            {"value": option, "description": text} if (text := as_text(description)) else {"value": option}
            for option, description in question.options.items()
        ]
    elif isinstance(question, Score):
        wire_question["type"] = "score"
        wire_question["levels"] = [
            {"label": label, "description": as_text(level)}
            for label, level in zip(LEVEL_KEYS, question.levels, strict=False)
        ]
    elif isinstance(question, YesNo):
        outcomes = (("Yes", as_text(question.if_yes)), ("No", as_text(question.if_no)))
        if criteria_text := "".join(
            f"\n{outcome} means: {description}" for outcome, description in outcomes if description
        ):
            is_text = isinstance(wire_question["instructions"], str)
            wire_question["instructions"] += criteria_text if is_text else [_write_part(criteria_text.lstrip())]
    return wire_question


def _write_content(content: Content, supports_json_parts: bool) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return content
    parts = []
    for piece in get_pieces(content):
        if isinstance(piece, str | Media):
            parts.append(_write_part(piece))
            continue
        segments = serialize_json_segments(piece)
        if supports_json_parts and len(segments) == 1 and _is_valid_json_part(str(segments[0]).encode()):
            parts.append({"type": "input_json", "data": piece})
        else:
            parts += map(_write_part, segments)
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts


def _is_valid_json_part(text: bytes) -> bool:
    if (
        len(text) > _MAX_JSON_BYTES
        or exceeds_value_limit(text, _MAX_JSON_VALUES)
        or measure_depth(text) > _MAX_JSON_DEPTH
    ):
        return False
    items = _ARRAY_DECODER.decode(text) if text.startswith(b"[") else [Raw(text)]
    return bool(items) and all(memoryview(item)[0] == ord("{") for item in items)


def _write_part(piece: str | Media) -> dict[str, Any]:
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    return {"type": "input_image", **omit_none_values(image_url=to_url(piece), detail=write_detail(piece))}


def write_detail(image: Media) -> str | None:
    return "auto" if image.detail == "medium" else image.detail


def read_answers(reply: dict[str, Any], sent_questions: Sequence[Question]) -> list[UnverifiedAnswer | Refusal]:
    answers = reply.get("answers")
    if type(answers) is not list:
        raise VerificationError("answers", "the reply has no answers")
    unverified_answers = [
        _read_answer(answer, sent_questions[index], index)
        for index, answer in enumerate(answers[: len(sent_questions)])
    ]
    if len(answers) < len(sent_questions):
        raise VerificationError("answers", "there is no answer", len(answers))
    if len(answers) > len(sent_questions):
        raise VerificationError("answers", f"expected {len(sent_questions)} answers, got {len(answers)}")
    return unverified_answers


def _read_answer(answer: Any, question: Question, index: int) -> UnverifiedAnswer | Refusal:
    if type(answer) is not dict or answer.get("name") != question.name:
        raise VerificationError("answers", f"answers[{index}] is not an object with the question's name", index)
    confidence = answer.get("confidence", ABSENT)
    match answer.get("type"):
        case "predicate":
            outcomes = answer.get("probabilities")
            if outcomes and type(outcomes) is list:
                outcomes = _read_rows(answer, (str, bool), index)
            return UnverifiedAnswer(YesNo.kind, answer.get("probability"), confidence, outcomes)
        case "choice":
            return UnverifiedAnswer(
                Choice.kind, answer.get("choice"), confidence, _read_rows(answer, (str, bool), index)
            )
        case "score":
            probabilities = {str(level): p for level, p in _read_rows(answer, (int,), index).items()}
            labels = {str(row["value"]): row["label"] for row in answer["probabilities"] if "label" in row}
            return UnverifiedAnswer(
                Score.kind, answer.get("score"), confidence, probabilities, labels or None, answer.get("level")
            )
        case "refusal":
            return Refusal()
    return UnverifiedAnswer(None, None)


def _read_rows(answer: dict[str, Any], value_types: tuple[type, ...], index: int) -> dict[Any, Any]:
    rows = answer.get("probabilities")
    if type(rows) is not list:
        raise VerificationError("coverage", "the answer has no probabilities", index)
    probabilities = {
        row["value"]: row.get("probability")
        for row in rows
        if type(row) is dict and type(row.get("value")) in value_types
    }
    if len(probabilities) != len(rows):
        raise VerificationError("coverage", "a probability has a duplicate or wrongly typed value", index)
    return probabilities


def read_usage(reply: dict[str, Any], provider: str) -> Usage:
    usage = get_usage_section(reply, "usage")
    input_details = get_usage_section(usage, "input_tokens_details")
    return Usage(
        provider=provider,
        basis="provider_reported",
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        total_tokens=usage.get("total_tokens"),
        cached_tokens=input_details.get("cached_tokens"),
        cache_write_tokens=input_details.get("cache_write_tokens"),
        reasoning_tokens=get_usage_section(usage, "output_tokens_details").get("reasoning_tokens"),
        cost=read_cost(usage),
    )


OPENAI = Adapter(
    dialect="openai",
    write=write,
    content_field="input",
    write_raw=_write_raw,
    read_answers=read_answers,
    read_usage=read_usage,
    unsupported_capabilities=("box", "audio", "video", "documents", "images_in_criteria", "asset_references"),
)
