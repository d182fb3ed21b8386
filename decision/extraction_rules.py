"""The verifier's rules for answers to OpenRouter's `extract_*` and `multi_extract_*` questions.

They enforce OpenRouter's schema: each field's type and range, and consistency between fields. They cannot check that a
value occurs in the content. Values quote the content, so error messages never include one.
"""

import math
import re
from collections.abc import Callable
from datetime import date, datetime
from itertools import pairwise
from typing import Any

from .errors import VerificationError
from .request import Extraction
from .rounding import EPSILON, Tolerance

_Predicate = Callable[[Any], bool]

_DEFAULT_NULL_THRESHOLD = 0.5
_PROBABILITY_FIELDS = ("p_null", "p_below", "p_above", "spell_confidence")
_PERCENTILE_FIELDS = ("p10", "median", "p90")
_STATISTIC_FIELDS = ("mean", *_PERCENTILE_FIELDS)
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")


def _is_text(value: Any) -> bool:
    return type(value) is str


def _is_number(value: Any) -> bool:
    return type(value) is int or type(value) is float


def _is_integer(value: Any) -> bool:
    return _is_number(value) and value % 1 == 0


def _is_number_or_text(value: Any) -> bool:
    return _is_number(value) or _is_text(value)


def _is_probability(value: Any) -> bool:
    return _is_number(value) and 0 <= value <= 1


def _is_date(value: Any) -> bool:
    return _is_parsed_by(date.fromisoformat, value) and bool(_DATE_PATTERN.fullmatch(value))


def _is_datetime(value: Any) -> bool:
    return _is_parsed_by(datetime.fromisoformat, value)


def _is_parsed_by(parse: Callable[[str], object], value: Any) -> bool:
    try:
        parse(value)
    except (TypeError, ValueError):
        return False
    return True


def _is_span(span: Any) -> bool:
    return _is_list_of(span, _is_integer) and len(span) == 2 and 0 <= span[0] <= span[1]


def _is_list_of(items: Any, is_item: _Predicate) -> bool:
    return type(items) is list and all(map(is_item, items))


def _is_finite(value: Any) -> bool:
    """Check all nested floats. The parser reads a literal such as 1e999 as infinity, which JSON cannot represent."""
    if type(value) is dict or type(value) is list:
        return all(map(_is_finite, value.values() if type(value) is dict else value))
    return type(value) is not float or math.isfinite(value)


_SCALAR_TYPES: dict[str, _Predicate] = {
    "extract_text": _is_text,
    "extract_number": _is_number,
    "extract_date": _is_date,
    "extract_time": _is_text,  # the schema gives no format for a time of day
    "extract_datetime": _is_datetime,
    "extract_duration": _is_number,
    "extract_estimate": _is_number_or_text,
}
_LIST_TYPES: dict[str, _Predicate] = {
    "extract_forecast": _is_number_or_text,
    "multi_extract_text": _is_text,
    "multi_extract_number": _is_number,
    "multi_extract_date": _is_date,
}
EXTRACTION_TYPES = _SCALAR_TYPES | _LIST_TYPES
"""Each question type, with the predicate for its value, or for each item if the value is a list."""


def check_extraction(question: Extraction, answer: dict[str, Any]) -> None:
    """Raise VerificationError if `answer` is invalid for `question`. A null optional field counts as absent."""
    if not _is_finite(answer):
        raise VerificationError("range", "the answer has a number that is not finite")
    _check_value(question, answer)
    _check_probabilities(answer)
    if question.kind == "extract_forecast":
        _check_forecast(question, answer)
    elif question.kind == "extract_estimate":
        _check_estimate(answer)
    elif question.kind in _LIST_TYPES:
        _check_items(answer)
    else:
        _check_scalar(question, answer)


def _check_value(question: Extraction, answer: dict[str, Any]) -> None:
    if "value" not in answer:
        raise VerificationError("value", "the answer has no value field")
    is_item = EXTRACTION_TYPES[question.kind]
    if is_item is _is_number and question.settings.get("integer") is True:
        is_item = _is_integer
    value = answer["value"]
    if value is not None and not (_is_list_of(value, is_item) if question.kind in _LIST_TYPES else is_item(value)):
        raise VerificationError("value", f"value does not have the type that {question.kind} and its criteria require")


def _check_probabilities(answer: dict[str, Any]) -> None:
    for name in _PROBABILITY_FIELDS:
        if answer.get(name) is not None and not _is_probability(answer[name]):
            raise VerificationError("range", f"{name} is not a number from 0 to 1")


def _check_scalar(question: Extraction, answer: dict[str, Any]) -> None:
    if answer.get("span") is not None and not _is_span(answer["span"]):
        raise VerificationError("span", "span is not [start, end] with 0 <= start <= end")
    p_null, threshold = answer.get("p_null"), question.settings.get("null_threshold", _DEFAULT_NULL_THRESHOLD)
    if answer["value"] is None or p_null is None or not _is_number(threshold):
        return
    if p_null - Tolerance().find_step([p_null]) / 2 - EPSILON > threshold:
        raise VerificationError("value", f"value is not null, but p_null is {p_null:.6g}, above null_threshold")


def _check_items(answer: dict[str, Any]) -> None:
    confidences, spans = answer.get("confidences"), answer.get("spans")
    if confidences is not None and not _is_list_of(confidences, _is_probability):
        raise VerificationError("range", "confidences is not a list of numbers from 0 to 1")
    if spans is not None and not _is_list_of(spans, lambda span: span is None or _is_span(span)):
        raise VerificationError("span", "spans is not a list of null or [start, end] with 0 <= start <= end")
    if answer["value"] is not None:
        _check_lengths(answer, ("confidences", "spans"), len(answer["value"]))


def _check_lengths(answer: dict[str, Any], names: tuple[str, ...], expected_length: int) -> None:
    for name in names:
        items = answer.get(name)
        if items is not None and (type(items) is not list or len(items) != expected_length):
            raise VerificationError("coverage", f"{name} is not a list of {expected_length} items")


def _check_estimate(estimate: dict[str, Any]) -> None:
    statistics = {name: estimate[name] for name in _STATISTIC_FIELDS if estimate.get(name) is not None}
    quantiles = [] if estimate.get("quantiles") is None else estimate["quantiles"]
    for values in (list(statistics.values()), quantiles):
        if not _is_list_of(values, _is_number_or_text):
            raise VerificationError("value", "a statistic or quantile is neither a number nor a string")
    for values in ([statistics[name] for name in _PERCENTILE_FIELDS if name in statistics], quantiles):
        # ISO dates sort as text. The schema gives no format for other strings.
        is_comparable = all(map(_is_number, values)) or all(map(_is_date, values))
        if is_comparable and any(lower > upper for lower, upper in pairwise(values)):
            raise VerificationError("quantiles", "p10, median and p90, or the quantiles, are not in ascending order")


def _check_forecast(question: Extraction, answer: dict[str, Any]) -> None:
    if type(horizon := question.settings.get("horizon")) is not int:
        lists = (items for name in ("value", "steps", *_STATISTIC_FIELDS) if type(items := answer.get(name)) is list)
        horizon = len(next(lists, ()))
    _check_lengths(answer, ("value", "steps", *_STATISTIC_FIELDS), horizon)
    columns = {name: answer[name] for name in _STATISTIC_FIELDS if answer.get(name) is not None}
    for row in zip(*columns.values(), strict=False):
        _check_estimate(dict(zip(columns, row, strict=True)))
    for step in answer.get("steps") or ():
        if type(step) is not dict:
            raise VerificationError("value", "an item of steps is not an object")
        _check_probabilities(step)
        _check_estimate(step)
