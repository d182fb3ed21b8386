"""Converts an answer as a person writes it, such as True, 0.93 or an option's name, to a provider's answer."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...decision.description import YES_NO, QuestionDescription, describe_question
from ...decision.errors import VerificationError
from ...decision.labels import LabelError, LabelParser
from ...decision.names import format_names
from ...decision.request import Box, Choice, Extraction, MultiChoice, Question, Score, YesNo, format_option
from ...decision.rounding import FLOAT_NOISE, Tolerance
from ...decision.usage import Usage
from ...decision.verifier import LEVEL_KEYS, UnverifiedAnswer, UnverifiedReply, verify_reply

_DECIMAL_COUNT = 12
_BOX_CONFIDENCE = 1.0


def build_distribution_answer(question: Question, probabilities: Sequence[float], rounding: float) -> UnverifiedAnswer:
    """Return the answer to a yes/no, choice or score `question` that `probabilities` implies."""
    if isinstance(question, YesNo):
        return UnverifiedAnswer(question.kind, probabilities[1])
    if isinstance(question, Choice):
        by_option = dict(zip(question.options, probabilities, strict=True))
        return UnverifiedAnswer(question.kind, max(by_option, key=by_option.__getitem__), probabilities=by_option)
    mean = sum(level * probability for level, probability in enumerate(probabilities))
    by_level = dict(zip(LEVEL_KEYS, probabilities, strict=False))
    return UnverifiedAnswer(question.kind, round(mean, 2) if rounding else mean, probabilities=by_level)


def convert_answer(question: Question, value: object) -> UnverifiedAnswer:
    """Return the valid answer that `value` denotes. Raises ValueError, whose message describes the valid values."""
    try:
        answer = _convert_by_type(question, value)
        verify_reply([question], UnverifiedReply("", [answer], Usage(provider="", basis="")), Tolerance(0))
    except VerificationError as error:
        raise ValueError(f"It fails verification: {error.detail}.") from None
    return answer


def _convert_by_type(question: Question, value: Any) -> UnverifiedAnswer:
    if isinstance(question, Box):
        if value is None:
            return UnverifiedAnswer(question.kind, None, _BOX_CONFIDENCE, presence_probability=0.0)
        if not isinstance(value, Mapping):
            raise ValueError("A box takes a dict of top, bottom, left and right, or None if the object is absent.")
        return UnverifiedAnswer(question.kind, dict(value), _BOX_CONFIDENCE)
    if isinstance(question, Extraction):
        fields = value if isinstance(value, Mapping) else {"value": value}
        return UnverifiedAnswer(question.kind, {"type": question.kind, **fields})
    if isinstance(question, MultiChoice):
        return _convert_multi_choice(question, value)
    probabilities = _convert_to_distribution(describe_question(question), value)
    answer = build_distribution_answer(question, probabilities, 0)
    if isinstance(question, Score) and _is_number(value):  # the mean would differ from `value` by float error
        return UnverifiedAnswer(question.kind, float(value), probabilities=answer.probabilities)
    return answer


def _convert_multi_choice(question: MultiChoice, value: object) -> UnverifiedAnswer:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, Collection) or any(name not in list(question.options) for name in names):
        raise ValueError(f"Give a list, or a dict of probabilities, of some of: {format_names(question.options)}.")
    listed = names if isinstance(names, Mapping) else dict.fromkeys(names, 1)
    by_option = {option: _check_probability(listed.get(option, 0)) for option in question.options}
    chosen = [option for option, probability in by_option.items() if probability >= 0.5]
    return UnverifiedAnswer(question.kind, chosen, probabilities=by_option)


def _convert_to_distribution(question: QuestionDescription, value: Any) -> list[float]:
    option_count = len(question.options or YES_NO)
    if isinstance(value, Mapping):
        by_index = {_find_option_index(question, option): probability for option, probability in value.items()}
        if len(by_index) < len(value):
            raise ValueError("Two of its keys name the same option.")
    elif isinstance(value, list | tuple):
        if len(value) != option_count:
            raise ValueError(
                f"A list needs {option_count} probabilities, one for each of: {_format_options(question)}."
            )
        by_index = dict(enumerate(value))
    elif _is_number(value) and question.type == YesNo.kind:
        return [1 - _check_probability(value), float(value)]
    elif _is_number(value) and question.type == Score.kind:
        if not 0 <= value <= option_count - 1:
            raise ValueError(
                f"A score is a number from 0 to {option_count - 1}. "
                f"To name a level, give one of these as a string: {_format_options(question)}."
            )
        upper_share = round(value % 1, _DECIMAL_COUNT)
        by_index = {math.ceil(value): upper_share, math.floor(value): round(1 - upper_share, _DECIMAL_COUNT)}
    else:
        by_index = {_find_option_index(question, value): 1}
    return _distribute_remainder(by_index, option_count)


def _distribute_remainder(probabilities_by_index: Mapping[int, object], option_count: int) -> list[float]:
    listed = {index: _check_probability(probability) for index, probability in probabilities_by_index.items()}
    total, unlisted_count = sum(listed.values()), option_count - len(listed)
    if total > 1 + FLOAT_NOISE or (total < 1 - FLOAT_NOISE and not unlisted_count):
        raise ValueError(f"Its probabilities add up to {total:.6g}, not 1.")
    share = round(max(0.0, 1 - total) / max(1, unlisted_count), _DECIMAL_COUNT)
    return [listed.get(index, share) for index in range(option_count)]


def _find_option_index(question: QuestionDescription, option: object) -> int:
    """An integer is a level's index, as in a reply. A string is matched as a label is."""
    index = None
    if question.type == Score.kind and type(option) is int:
        index = option if 0 <= option < len(question.options) else None
    elif isinstance(option, str | int):
        try:
            index = LabelParser([question]).parse(0, option)
        except LabelError:
            index = None
    if index is None:
        raise ValueError(f"{option!r} is not one of: {_format_options(question)}.")
    return index


def _format_options(question: QuestionDescription) -> str:
    return format_names(map(format_option, question.options or YES_NO))


def _check_probability(value: Any) -> float:
    if not (_is_number(value) and 0 <= value <= 1):
        raise ValueError(f"A probability is a number from 0 to 1, got {value!r}.")
    return float(value)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
