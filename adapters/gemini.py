"""The adapter for Gemini's dialect. Content is text or media blocks, and names have a restricted syntax."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..decision.answers import Refusal
from ..decision.capabilities import Capabilities
from ..decision.errors import VerificationError
from ..decision.media import Media
from ..decision.request import Choice, Question, Request
from ..decision.usage import Usage
from ..decision.verifier import UnverifiedAnswer
from ..dialects.gemini import OUTCOME_KEYS
from ..dialects.provenance import omit_none_values
from . import keyed
from .adapter import Adapter, TranslatedRequest, get_usage_section
from .cost import read_cost
from .names import SIMPLE_NAME
from .plain_text import as_text, flatten_content, get_default_instructions, is_blank

# 1 to 128 characters, with no control characters, no leading or trailing space, and no whitespace other than U+0020.
_OPTION_ID = re.compile(r"(?! )(?:[^\s\x00-\x1f\x7f-\x9f]| ){1,128}(?<! )").fullmatch
_STYLE = keyed.QuestionStyle(
    is_legal_name=SIMPLE_NAME,
    is_legal_option=_OPTION_ID,
    outcome_keys=OUTCOME_KEYS,
    write_criterion=as_text,
    write_instructions=lambda question: (
        get_default_instructions(question) if is_blank(question.instructions) else as_text(question.instructions)
    ),
    write_level=lambda level, number: as_text(level) or str(number),
)


def write(request: Request, model: str, _capabilities: Capabilities) -> TranslatedRequest:
    is_native = request.dialect == "gemini"
    if is_native and not request.is_question_subset and all(map(has_legal_names, request.questions)):
        body = {**request.original, "model": model}
        if any(is_blank(question.instructions) for question in request.questions):
            body["questions"] = {question.name: _fill_instructions(question) for question in request.questions}
        return TranslatedRequest(body, request.questions, True)
    questions, sent_questions = keyed.write_questions(request, _STYLE)
    if is_native:
        # Rename questions and options, and preserve each question's unknown fields.
        for name, question in zip(questions, request.questions, strict=True):
            options = {"criteria": questions[name]["criteria"]} if isinstance(question, Choice) else {}
            questions[name] = {**_fill_instructions(question), **options}
        return TranslatedRequest({**request.original, "model": model, "questions": questions}, sent_questions, False)
    content = list(map(_write_block, flatten_content(request.content))) if request.media else as_text(request.content)
    return TranslatedRequest({"model": model, "input": content, "questions": questions}, sent_questions, False)


def _fill_instructions(question: Question) -> Mapping[str, Any]:
    if is_blank(question.instructions):
        return {**question.original, "instructions": get_default_instructions(question)}
    return question.original


def has_legal_names(question: Question) -> bool:
    options = question.options if isinstance(question, Choice) else ()
    return bool(SIMPLE_NAME(question.name or "")) and all(map(_OPTION_ID, options))


def _write_block(piece: str | Media) -> Any:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    source = {"uri" if isinstance(piece.source, str) else "data": piece.source}
    resolution = "ultra_high" if piece.detail == "original" else piece.detail
    return omit_none_values(type=piece.kind, mime_type=piece.mime, **source, resolution=resolution)


def read_answers(reply: dict[str, Any], sent_questions: Sequence[Question]) -> Sequence[UnverifiedAnswer | Refusal]:
    feedback = reply.get("prompt_feedback")
    reason = feedback.get("block_reason") if isinstance(feedback, dict) else None
    if not reason:
        return keyed.read_answers(reply, sent_questions)
    if reply.get("answers"):
        raise VerificationError("answers", "the reply is both blocked and answered")
    return [Refusal.from_block_reason(reason)] * len(sent_questions)


def read_usage(reply: dict[str, Any], provider: str) -> Usage:
    usage: Any = get_usage_section(reply, "usage")
    by_modality = usage.get("input_tokens_by_modality") or []
    if type(by_modality) is not list or not all(type(entry) is dict for entry in by_modality):
        raise VerificationError("usage", "input_tokens_by_modality is not a list of objects")
    input_tokens, output_tokens, total_tokens = (
        usage.get("total_input_tokens"),
        usage.get("total_output_tokens"),
        usage.get("total_tokens"),
    )
    other_tokens = [
        usage[name] for name in ("total_thought_tokens", "total_tool_use_tokens") if usage.get(name) is not None
    ]
    # total_tokens can include internal tokens that no other field reports.
    if all(type(count) is int for count in (input_tokens, output_tokens, total_tokens, *other_tokens)):
        other_tokens.append(max(0, total_tokens - input_tokens - output_tokens - sum(other_tokens)))
    return Usage(
        provider=provider,
        basis="total_input_tokens",
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        total_tokens=total_tokens,
        cached_tokens=usage.get("total_cached_tokens"),
        other_tokens=other_tokens,
        by_modality=[(entry.get("modality"), entry["tokens"]) for entry in by_modality if "tokens" in entry],
        cost=read_cost(usage),
    )


GEMINI = Adapter(
    dialect="gemini",
    write=write,
    content_field="input",
    write_raw=lambda content, _capabilities: content.as_string(),
    read_answers=read_answers,
    read_usage=read_usage,
    unsupported_capabilities=("box", "images_in_instructions", "images_in_criteria", "asset_references"),
)
