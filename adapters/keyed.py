"""Writes questions and reads answers for the dialects that key them by name: TypeSafe, OpenRouter and Gemini."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct, structs

from ..decision.answers import Refusal
from ..decision.content import Content, Parts, get_pieces
from ..decision.errors import VerificationError
from ..decision.jsontext import dump_json
from ..decision.request import (
    Box,
    Choice,
    Extraction,
    MultiChoice,
    Option,
    Question,
    Request,
    Score,
    YesNo,
    format_option,
)
from ..decision.verifier import ABSENT, UnverifiedAnswer
from .names import NameValidator, assign_option_names, assign_question_names

_KINDS = {"noul": YesNo.kind, "choice": Choice.kind, "score": Score.kind}


class QuestionStyle(Struct, frozen=True, kw_only=True):
    """The provider-specific rules for writing keyed questions."""

    is_legal_name: NameValidator
    is_legal_option: NameValidator
    outcome_keys: tuple[str, str]
    write_criterion: Callable[[Content | None], Any]
    write_instructions: Callable[[Question], Any]
    write_level: Callable[[Content, int], Any]


def write_questions(request: Request, style: QuestionStyle) -> tuple[dict[str, Any], list[Question]]:
    """Return the `questions` field of the body, and the questions to verify the reply against."""
    names = assign_question_names([question.name for question in request.questions], style.is_legal_name)
    wire_questions, sent_questions = {}, []
    for name, question in zip(names, request.questions, strict=True):
        wire_questions[name], sent_question = _write_question(name, question, style)
        sent_questions.append(sent_question)
    return wire_questions, sent_questions


def write_native_questions(request: Request, style: QuestionStyle) -> tuple[dict[str, Any], Sequence[Question]]:
    """Like `write_questions`, for a request in the host's dialect. Unknown fields are preserved.

    The second result is `request.questions` itself, unless a name, an option or a level changed.
    """
    wire_questions, sent_questions = write_questions(request, style)
    for name, question in zip(wire_questions, request.questions, strict=True):
        outcomes = question.original.get("criteria") or {} if isinstance(question, YesNo) else {}
        if unknown_criteria := {key: value for key, value in outcomes.items() if key not in style.outcome_keys}:
            wire_questions[name]["criteria"] = wire_questions[name].get("criteria", {}) | unknown_criteria
        rewritten_fields = ("instructions",) if isinstance(question, Box) else ("instructions", "criteria")
        wire_questions[name] |= {key: value for key, value in question.original.items() if key not in rewritten_fields}
    is_unchanged = list(map(_get_echoed_fields, sent_questions)) == list(map(_get_echoed_fields, request.questions))
    return wire_questions, request.questions if is_unchanged else sent_questions


def _get_echoed_fields(question: Question) -> object:
    """Return the parts of `question` that a reply repeats."""
    if isinstance(question, Choice):
        return question.name, list(question.options)
    return question.name, question.labels if isinstance(question, Score) else None


def _write_question(name: str, question: Question, style: QuestionStyle) -> tuple[dict[str, Any], Question]:
    criteria: Any = None
    sent_question: Question
    if isinstance(question, Choice):
        kind, criteria = "choice", _write_options(question, style)
        sent_question = Choice(name, None, {}, criteria)
    elif isinstance(question, Score):
        kind, criteria = "score", [style.write_level(level, number) for number, level in enumerate(question.levels)]
        sent_question = Score(name, None, {}, criteria, criteria)
    elif isinstance(question, YesNo):
        kind, sent_question = "noul", YesNo(name, None, {})
        if question.if_yes is not None or question.if_no is not None:
            outcomes = zip(style.outcome_keys, (question.if_yes, question.if_no), strict=True)
            criteria = {
                key: style.write_criterion(description) for key, description in outcomes if description is not None
            }
    elif isinstance(question, MultiChoice | Extraction):
        return dict(question.original), structs.replace(question, name=name)
    else:
        kind, sent_question = "box", structs.replace(question, name=name)
    wire_question = {"type": kind}
    if (instructions := style.write_instructions(question)) is not None:
        wire_question["instructions"] = instructions
    if criteria:
        wire_question["criteria"] = criteria
    return wire_question, sent_question


def _write_options(question: Choice, style: QuestionStyle) -> dict[str, Any]:
    names = assign_option_names(list(question.options), style.is_legal_option)
    return {
        name: style.write_criterion(
            description if name == format_option(option) else _describe_renamed_option(option, description)
        )
        for name, (option, description) in zip(names, question.options.items(), strict=True)
    }


def _describe_renamed_option(option: Option, description: Content | None) -> Content:
    """Return `description` prefixed with the option's original value, which the model would otherwise not receive."""
    prefix = f"The {'boolean' if isinstance(option, bool) else 'option'} {dump_json(option).decode()}."
    return Parts((prefix, *get_pieces(description))) if description else prefix


def read_answers(
    reply: dict[str, Any], sent_questions: Sequence[Question], *, allow_refusals: bool = False
) -> list[UnverifiedAnswer | Refusal]:
    answers = reply.get("answers")
    if type(answers) is not dict:
        raise VerificationError("answers", "the reply has no answers")
    unverified_answers: list[UnverifiedAnswer | Refusal] = []
    for index, question in enumerate(sent_questions):
        answer = answers.get(question.name)
        if type(answer) is not dict or type(kind := answer.get("type")) is not str:
            raise VerificationError("answers", "there is no answer", index)
        if kind in _KINDS:
            confidence = answer.get("confidence", ABSENT)
            probabilities, legend, level = answer.get("probabilities"), answer.get("legend"), answer.get("level")
            unverified_answers.append(
                UnverifiedAnswer(_KINDS[kind], answer.get(kind), confidence, probabilities, legend, level)
            )
        elif kind == "refusal" and allow_refusals:
            unverified_answers.append(Refusal())
        else:
            unverified_answers.append(_read_value_answer(question, kind, answer))
    if len(answers) != len(sent_questions):
        raise VerificationError("answers", f"expected {len(sent_questions)} answers, got {len(answers)}")
    return unverified_answers


def _read_value_answer(question: Question, kind: str, answer: dict[str, Any]) -> UnverifiedAnswer:
    confidence = answer.get("confidence", ABSENT)
    if type(question) is Box:
        return UnverifiedAnswer(kind, answer.get("box", ABSENT), confidence, presence_probability=answer.get("found"))
    if type(question) is MultiChoice:
        return UnverifiedAnswer(kind, answer.get("choices"), confidence, answer.get("probabilities"))
    return UnverifiedAnswer(kind if type(question) is Extraction else None, answer, confidence)
