"""Identifies recorded questions in a request, as the caller wrote them or as a gateway translates them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import msgspec

from ....adapters.presets import PRESETS
from ....decision.description import (
    QuestionDescription,
    compute_wording_digest,
    describe_questions,
    get_unique_names,
)
from ....decision.errors import DecisionError
from ....decision.jsontext import dump_json, parse_document
from ....decision.request import Choice, Question, Request, Score, YesNo
from ....dialects.registry import DIALECTS

Questions = Sequence[QuestionDescription]
QuestionKey = tuple[str, str, str]
"""A question's name, type and wording digest. It does not depend on the order of a choice's options."""


def list_question_keys(questions: Questions) -> list[QuestionKey]:
    return [
        (name, question.type, compute_wording_digest(question))
        for name, question in zip(get_unique_names(questions), questions, strict=True)
    ]


def list_variants(questions: Questions, dialect: str) -> Sequence[Questions]:
    """Return `questions`, and their translation for the provider `dialect` if it differs. Indexes correspond."""
    return _list_cached_variants(msgspec.json.encode(questions), dialect)


@lru_cache(maxsize=256)
def _list_cached_variants(questions_json: bytes, dialect: str) -> Sequence[Questions]:
    questions = msgspec.json.decode(questions_json, type=list[QuestionDescription])
    rebuilt_questions = [question for question in map(_rebuild_question, questions) if question]
    if len(rebuilt_questions) == len(questions):
        request = Request(
            dialect="", model=None, content="-", questions=rebuilt_questions, original={}, text_bytes=0, depth=0
        )
        body = PRESETS[dialect].adapter.write(request, "-", PRESETS[dialect].capabilities).body
        with suppress(DecisionError):  # the provider cannot represent them
            translated = describe_questions(DIALECTS[dialect].read_request(parse_document(dump_json(body))))
            if list_question_keys(translated) != list_question_keys(questions):
                return questions, translated
    return (questions,)


def _rebuild_question(question: QuestionDescription) -> Question | None:
    """Return None for a type that is not translated."""
    name, instructions, options = question.name, question.instructions, question.options
    if question.type == YesNo.kind:
        return YesNo(name, instructions, {}, *question.criteria)
    if question.type == Choice.kind:
        return Choice(name, instructions, {}, dict(zip(options, question.criteria, strict=False)))
    return Score(name, instructions, {}, list(map(str, options)), options) if question.type == Score.kind else None
