"""Dialect-independent descriptions of questions and answers, for the journal, output files and reports."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from .answers import (
    Answer,
    BoxAnswer,
    ChoiceAnswer,
    ExtractionAnswer,
    MultiChoiceAnswer,
    ScoreAnswer,
    YesNoAnswer,
    get_top_index,
)
from .jsontext import dump_segments, parse_json
from .request import Choice, MultiChoice, Question, Request, Score, YesNo, format_option, get_criteria

YES_NO = ("no", "yes")
"""The labels of a yes/no answer's `probabilities`, in order."""

_LEADING_INTEGER = re.compile(r"(\d+)(?![\d\w]|[.,-]\d)")
_MAX_STORED_LEVEL_DIGIT_COUNT = 3


class QuestionDescription(Struct, frozen=True):
    """A question with its JSON values serialized as text. The field names are stored in the journal."""

    name: str | None
    type: str
    """`Question.kind`, under its stored name."""
    instructions: str | None
    options: Sequence[str | bool] = ()
    """The options of a choice, or the levels of a score."""
    criteria: Sequence[str | None] = ()
    """The description of each option. For a yes/no question the order is yes, no: the reverse of `YES_NO`."""
    wording_digest: str | msgspec.UnsetType = msgspec.field(default=msgspec.UNSET, name="wording")
    """Set only by `omit_wording`, in place of the text."""


def describe_questions(request: Request) -> Sequence[QuestionDescription]:
    return request.derived_cache.get_or_compute(_describe_all_questions, request)


def _describe_all_questions(request: Request) -> list[QuestionDescription]:
    return list(map(describe_question, request.questions))


def describe_question(question: Question) -> QuestionDescription:
    texts: list[Any] = [
        content if content is None or type(content) is str else dump_without_media(content).decode()
        for content in (question.instructions, *get_criteria(question))
    ]
    instructions, *criteria = texts
    if type(question) is Score:
        return QuestionDescription(question.name, question.kind, instructions, criteria)
    options = list(question.options) if type(question) is Choice or type(question) is MultiChoice else []
    return QuestionDescription(question.name, question.kind, instructions, options, criteria)


def is_calibratable(question: Question | QuestionDescription) -> bool:
    """Return whether the answer to `question` is a distribution over at least two outcomes."""
    if isinstance(question, QuestionDescription):
        kind, option_count = question.type, len(question.options)
    else:
        kind, option_count = question.kind, len(get_criteria(question))
    return kind == YesNo.kind or (kind in (Choice.kind, Score.kind) and option_count > 1)


def compute_wording_digest(question: QuestionDescription) -> str:
    """Hash the instructions, criteria, and options or levels. The digest is stored, so its inputs are a format.

    It is independent of the question's name, its dialect, the order of a choice's options, and white space, since YAML
    adds line breaks that an application's text lacks.
    """
    if question.wording_digest:
        return question.wording_digest
    if question.type == Score.kind:
        details: Sequence[object] = [_normalize_whitespace(str(level)) for level in question.options]
    elif question.options:
        names = [option if type(option) is str else format_option(option) for option in question.options]
        details = sorted(zip(names, _normalize_criteria(question.criteria or [None] * len(names)), strict=True))
    else:
        details = _normalize_criteria(question.criteria) if any(question.criteria) else ()
    return hashlib.sha256(msgspec.json.encode((_normalize_whitespace(question.instructions), details))).hexdigest()[:16]


def _normalize_criteria(criteria: Sequence[str | None]) -> list[str]:
    """One scan usually shows that there is nothing to collapse, since space is the only printable white space."""
    joined = f" {' '.join(filter(None, criteria))} "
    if joined.isprintable() and "  " not in joined:
        return [criterion or "" for criterion in criteria]
    return list(map(_normalize_whitespace, criteria))


def _normalize_whitespace(text: str | None) -> str:
    return " ".join(text.split()) if text else ""


def omit_wording(question: QuestionDescription) -> QuestionDescription:
    """Return a copy with the same group keys and no text except names. A score's levels become numbers."""
    options = _number_levels(question) if question.type == Score.kind else question.options
    return QuestionDescription(question.name, question.type, None, options, (), compute_wording_digest(question))


def _number_levels(question: QuestionDescription) -> list[str]:
    """Keep the numbers of a scale such as "1 poor" to "5 great", so that a label means the same without the wording.

    Other numbers may be data that changes on every call, so they are replaced by the levels' indexes.
    """
    numbers = find_level_numbers(question)
    if numbers and max(map(len, numbers)) <= _MAX_STORED_LEVEL_DIGIT_COUNT:
        values = sorted(map(int, numbers))
        if len(set(values)) == len(values) and values[0] < len(values):
            return numbers
    return list(map(str, range(len(question.options))))


def find_level_numbers(question: QuestionDescription) -> list[str] | None:
    """Return the number that each level of a score starts with, as in "1 terrible", or None if any level has none."""
    numbers = []
    for level in question.options:
        if not (match := _LEADING_INTEGER.match(str(level))):
            return None
        numbers.append(match[1])
    return numbers


def dump_without_media(value: object) -> bytes:
    return b"".join([segment if type(segment) is bytes else b"(media)" for segment in dump_segments(value)])


def get_unique_names(questions: Sequence[QuestionDescription]) -> list[str]:
    """Return the questions' names, or q0, q1, ... if any name is missing or repeated."""
    names = [question.name for question in questions if question.name]
    return names if len(set(names)) == len(questions) else [f"q{index}" for index in range(len(questions))]


def get_top_answer(question: QuestionDescription, answer: Answer) -> tuple[Any, float | None]:
    """Return the answer's display value and its probability. For yes/no, the probability is always P(yes)."""
    if isinstance(answer, YesNoAnswer):
        return YES_NO[get_top_index(answer)], answer.probability
    if isinstance(answer, ChoiceAnswer | ScoreAnswer):
        return question.options[top_index := get_top_index(answer)], answer.probabilities[top_index]
    if isinstance(answer, BoxAnswer):
        return answer.edges or "(absent)", None
    if isinstance(answer, MultiChoiceAnswer):
        return [question.options[index] for index in answer.chosen], None
    if isinstance(answer, ExtractionAnswer):
        return parse_json(answer.json.encode())["value"] if answer.json else "(not stored)", None
    return "(refused)", None
