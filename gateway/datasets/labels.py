"""Parses the labels of a dataset's requests. Errors are raised as InputError, prefixed with `location`."""

from ...decision.description import describe_questions
from ...decision.labels import LabelError, LabelParser
from ...decision.request import Request, Score
from .dataset import InputError


def find_question_index(request: Request, name: str, location: str) -> int:
    try:
        return request.derived_cache.get_or_compute(_create_parser, request).find_question_index(name)
    except LabelError as error:
        raise InputError(f"{location}: {error}") from None


def parse_label(request: Request, question_index: int, label: object, location: str) -> int | None:
    """Return the option's index, or None if `label` is empty."""
    try:
        return request.derived_cache.get_or_compute(_create_parser, request).parse(question_index, label)
    except LabelError as error:
        raise InputError(f"{location}: {error}") from None


def _create_parser(request: Request) -> LabelParser:
    level_labels = {
        index: question.labels for index, question in enumerate(request.questions) if isinstance(question, Score)
    }
    return LabelParser(describe_questions(request), level_labels)
