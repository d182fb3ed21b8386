"""The codec that TypeSafe, OpenRouter and Gemini share: questions and answers in maps, keyed by name."""

from collections.abc import Callable, Mapping
from typing import Any

from ..decision.answers import (
    Answer,
    BoxAnswer,
    ChoiceAnswer,
    Distribution,
    ExtractionAnswer,
    MultiChoiceAnswer,
    Refusal,
    ScoreAnswer,
    YesNoAnswer,
)
from ..decision.confidence import ConfidenceFormula
from ..decision.content import Content, iter_media
from ..decision.errors import build_validation_error
from ..decision.extraction_rules import EXTRACTION_TYPES
from ..decision.jsontext import dump_json, parse_json
from ..decision.request import Box, Choice, Extraction, MultiChoice, Question, Request, Score, YesNo
from ..decision.verifier import LEVEL_KEYS, Verified
from .schemas.keyed import KeyedAnswer


def read_questions(
    questions: Mapping[str, Any],
    outcome_keys: tuple[str, str] = ("true", "false"),
    convert_content: Callable[[Any], Content] | None = None,
) -> list[Question]:
    """Convert wire questions to IR questions. `convert_content`, if set, is applied to instructions and criteria."""
    yes_key, no_key = outcome_keys
    parsed_questions: list[Question] = []
    for name, original in questions.items():
        kind, instructions, criteria = original["type"], original.get("instructions"), original.get("criteria")
        if convert_content:
            instructions = convert_content(instructions)
        if kind == "choice" or kind == "multi_choice":
            options = {key: convert_content(value) for key, value in criteria.items()} if convert_content else criteria
            parsed_questions.append(
                (Choice if kind == "choice" else MultiChoice)(name, instructions, original, options)
            )
        elif kind == "score":
            levels = list(map(convert_content, criteria)) if convert_content else criteria
            parsed_questions.append(Score(name, instructions, original, levels, criteria))
        elif kind == "box":
            parsed_questions.append(Box(name, instructions, original))
        elif kind in EXTRACTION_TYPES:
            settings, media = parse_json(dump_json(criteria or {})), list(iter_media(instructions))
            parsed_questions.append(Extraction(name, original.get("instructions"), original, kind, settings, media))
        else:
            outcomes = (criteria.get(yes_key), criteria.get(no_key)) if criteria else (None, None)
            if instructions is None and outcomes == (None, None):
                raise build_validation_error(("questions", name), "needs instructions or criteria")
            parsed_questions.append(
                YesNo(name, instructions, original, *(map(convert_content, outcomes) if convert_content else outcomes))
            )
    return parsed_questions


def write_answers(
    request: Request, result: Verified, compute_confidence: ConfidenceFormula | None, *, include_yes_no_confidence: bool
) -> dict[Any, KeyedAnswer]:
    """Serialize the answers, keyed by question name.

    `compute_confidence` supplies a confidence that the upstream omitted, for dialects that require one.
    """
    answers = {}
    for question, answer in zip(request.questions, result.answers, strict=True):
        answers[question.name] = wire_answer = _write_answer(question, answer)
        if type(answer) is Refusal or (type(answer) is YesNoAnswer and not include_yes_no_confidence):
            continue
        if answer.confidence is not None:
            wire_answer["confidence"] = answer.confidence
        elif compute_confidence:
            # A box has no distribution to compute a confidence from, and its confidence is nullable.
            wire_answer["confidence"] = compute_confidence(answer) if isinstance(answer, Distribution) else None
    return answers


def write_choice_answer(question: Choice, answer: ChoiceAnswer) -> KeyedAnswer:
    probabilities = dict(zip(question.options, answer.probabilities, strict=True))
    return {"type": "choice", "choice": list(probabilities)[answer.chosen], "probabilities": probabilities}


def _write_answer(question: Question, answer: Answer) -> KeyedAnswer:
    if type(answer) is YesNoAnswer:
        return {"type": "noul", "noul": answer.probability}
    if type(answer) is ChoiceAnswer and type(question) is Choice:
        return write_choice_answer(question, answer)
    if type(answer) is ScoreAnswer and type(question) is Score:
        return {
            "type": "score",
            "score": answer.score,
            "probabilities": dict(zip(LEVEL_KEYS, answer.probabilities, strict=False)),
            "legend": dict(zip(LEVEL_KEYS, question.labels, strict=False)),
        }
    if type(answer) is BoxAnswer:
        if answer.presence_probability is not None:
            return {"type": "box", "box": None, "found": answer.presence_probability}
        return {"type": "box", "box": answer.edges}
    if type(answer) is MultiChoiceAnswer and type(question) is MultiChoice:
        options = list(question.options)
        wire_answer: KeyedAnswer = {"type": "multi_choice", "choices": [options[index] for index in answer.chosen]}
        if answer.probabilities is not None:
            wire_answer["probabilities"] = dict(zip(options, answer.probabilities, strict=True))
        return wire_answer
    if type(answer) is ExtractionAnswer:
        fields: KeyedAnswer = parse_json(answer.json.encode())
        return fields
    return {"type": "refusal"}
