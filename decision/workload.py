"""Limits on the work that one request can cause, and estimates of its memory use while it is in flight.

The body size bounds neither: a small body can contain very many JSON values, or apply to 256 states a question whose
levels every reply repeats. Each limit is far above what a model accepts, and is checked before any upstream call.
"""

from collections.abc import Collection, Sequence

from msgspec import Struct

from .content import RawContent
from .errors import DecisionError
from .jsonscan import count_bytes_outside_ascii_strings, count_values, has_long_number
from .jsontext import dump_json
from .media import Blob, Media
from .request import Choice, MultiChoice, Question, Request, Score

MIB = 2**20
MAX_VALUES = 1_000_000
"""The maximum count of JSON values in a body."""
MAX_PARSED_VALUES, MAX_PARSED_BYTES = 100_000, 6 * MIB
"""Limits on the parsed part of a body, which excludes `RawContent` and media."""
MAX_DIGITS = 256
"""The maximum length of a number in the parsed part. Enforced only above 1 MiB, where parsing time is significant."""
MAX_QUESTIONS, MAX_PROBABILITIES = 10_000, 50_000
MAX_BATCH_QUESTION_BYTES, MAX_BATCH_REPLY_BYTES = 32 * MIB, 8 * MIB
"""Limits on the state count times the size of the questions, and times the estimated size of one reply."""
MAX_REPLY_VALUES = 400_000
"""The largest valid reply has four JSON values for each probability, and repeats the levels."""

_ANSWER_BYTES, _PROBABILITY_BYTES = 48, 24
# Bytes of memory per unit. A Python string takes up to four bytes per character, and is serialized again for a call.
# JSON that is sent as text can double in size. A reply is held three times: raw, parsed and rendered.
_PER_VALUE, _PER_PARSED_BYTE, _PER_RAW_JSON_BYTE, _PER_REPLY_BYTE = 300, 6, 3, 4


class _ReplyEstimate(Struct, frozen=True):
    probability_count: int
    size_bytes: int


def build_too_large_error(reason: str) -> DecisionError:
    return DecisionError("request_too_large", f"The request is too large: {reason}.")


def check_parsable(text: bytes) -> int:
    """Return the value count of `text`. Raises DecisionError if a scan shows that parsing it would exceed a limit."""
    if (value_count := count_values(text, MAX_PARSED_VALUES)) > MAX_PARSED_VALUES:
        raise build_too_large_error(
            f"it has over {MAX_PARSED_VALUES:,} JSON values in its questions, messages or parts"
        )
    if len(text) > MAX_PARSED_BYTES:
        check_parsed_bytes(count_bytes_outside_ascii_strings(text))
    if len(text) > MIB and has_long_number(text, MAX_DIGITS):
        raise build_too_large_error(f"it has a number of over {MAX_DIGITS} digits")
    return value_count


def check_parsed_bytes(size: int) -> None:
    """Raise DecisionError if `size` exceeds `MAX_PARSED_BYTES`."""
    if size > MAX_PARSED_BYTES:
        raise build_too_large_error(
            f"it has over {MAX_PARSED_BYTES // MIB} MiB of text in its questions, messages or parts"
        )


def check_questions(request: Request) -> None:
    """Raise DecisionError if `request` exceeds `MAX_QUESTIONS` or `MAX_PROBABILITIES`."""
    if len(request.questions) > MAX_QUESTIONS:
        raise build_too_large_error(f"it has over {MAX_QUESTIONS:,} questions")
    if _get_reply_estimate(request).probability_count > MAX_PROBABILITIES:
        raise build_too_large_error(f"its questions have over {MAX_PROBABILITIES:,} options and levels in all")


def check_batch_limits(request: Request, state_count: int, question_bytes: int) -> None:
    """Raise DecisionError if `state_count` copies of the questions or of the reply exceed their limit."""
    max_state_count = max(
        1, min(MAX_BATCH_QUESTION_BYTES // question_bytes, MAX_BATCH_REPLY_BYTES // estimate_reply_bytes(request))
    )
    if state_count > max_state_count:
        raise build_too_large_error(
            f"each state repeats the questions and the reply, so with these a batch takes {max_state_count} at most"
        )


def estimate_reply_bytes(request: Request) -> int:
    """Return the approximate size of a valid reply to `request`."""
    return _get_reply_estimate(request).size_bytes


def estimate_parsed_memory(value_count: int, parsed_bytes: int, media: Collection[Media]) -> int:
    """Return the estimated memory, in bytes, for the parsed part of a body and its media."""
    size = _PER_VALUE * value_count + _PER_PARSED_BYTE * parsed_bytes
    for item in set(media) if media else ():
        size += len(item.source.payload) if isinstance(item.source, Blob) else 0
    return size


def estimate_state_memory(request: Request) -> int:
    """Return the estimated memory, in bytes, that each state of a batch adds: its raw content and its reply."""
    content, size = request.content, _PER_REPLY_BYTE * estimate_reply_bytes(request)
    if isinstance(content, RawContent):
        size += len(content.text) * (_PER_RAW_JSON_BYTE if content.is_json else 1)
    return size


def _get_reply_estimate(request: Request) -> _ReplyEstimate:
    return request.derived_cache.get_or_compute(_estimate_reply, request.questions)


def _estimate_reply(questions: Sequence[Question]) -> _ReplyEstimate:
    echoed_values: list[object] = []  # the names, options and labels that a reply repeats
    for question in questions:
        echoed_values.append(question.name)
        if isinstance(question, Choice | MultiChoice):
            echoed_values += question.options
        elif isinstance(question, Score):
            echoed_values += question.labels
    probability_count = len(echoed_values) - len(questions)
    size_bytes = _ANSWER_BYTES * len(questions) + _PROBABILITY_BYTES * probability_count + len(dump_json(echoed_values))
    return _ReplyEstimate(probability_count, size_bytes)
