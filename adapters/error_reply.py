"""Parses an upstream's error reply, with its HTTP status and headers, into the fields that `diagnosis.py` classifies.

The upstream's message text is used only for classification, and is never returned or logged.
"""

import email.utils
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from ..decision.jsontext import parse_json
from .error_formats import find_error_format

# Only these fields are read. Others, such as `input` and `flagged_input`, repeat the caller's content.
_SECTION_FIELDS = ("error", "errors", "detail", "details", "metadata", "innererror")
_CODE_FIELDS = ("code", "type", "error_type", "status", "reason", "limit_source")
_MESSAGE_FIELDS = ("message", "msg", "raw")
_MAX_LIST_ITEMS, _MAX_MESSAGE_CHARS = 20, 2000

_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class ErrorReply(Struct, frozen=True, kw_only=True):
    status: int
    """The HTTP status, or 0 for an error in a 200 response whose body has no status code."""
    is_json: bool = False
    is_html: bool = False
    format: str | None = None
    """The provider whose error format the body has."""
    codes: frozenset[str] = frozenset()
    """The lowercase values of the code fields."""
    field_names: frozenset[str] = frozenset()
    """The names of the fields that have a non-empty value."""
    messages: str = ""
    """The lowercase messages, one per line."""
    retry_after: float | None = None
    limit_reset_seconds: float | None = None
    """Seconds until an exhausted rate limit is fully reset. Individual calls may succeed much earlier."""
    should_retry: bool = True


def parse_error_reply(status: int, headers: Mapping[str, str], body: bytes) -> ErrorReply:
    """Parse the error reply in `body`. A 2xx `status` is replaced by the status code in the body."""
    try:
        value, is_json = parse_json(body), True
    except ValueError:
        value, is_json = None, False
    fields = list(_iter_fields(value))
    if status < 300:
        status = next((code for name, code in fields if name == "code" and code in range(400, 600)), 0)
    messages = (text for name, text in fields if type(text) is str and name in (*_MESSAGE_FIELDS, *_SECTION_FIELDS))
    delays = (_parse_duration(text) for name, text in fields if name == "retryDelay")
    header_delay = _parse_retry_after(headers)
    return ErrorReply(
        status=int(status),
        is_json=is_json,
        format=find_error_format(value),
        is_html=body.lstrip().startswith(b"<"),
        codes=frozenset(
            str(code).lower() for name, code in fields if name in _CODE_FIELDS and type(code) in (str, int)
        ),
        field_names=frozenset(name for name, _ in fields),
        messages="\n".join(text[:_MAX_MESSAGE_CHARS].replace("\n", " ").lower() for text in messages),
        retry_after=next(delays, None) if header_delay is None else header_delay,
        limit_reset_seconds=_parse_limit_reset(headers) if status == 429 else None,
        should_retry=headers.get("x-should-retry", "").lower() != "false",
    )


def is_error_body(reply: dict[str, Any]) -> bool:
    """Check whether the body of a 2xx response holds an error and no result."""
    has_result = reply.get("answers") or reply.get("result") or reply.get("prompt_feedback")
    return not has_result and any(map(reply.get, ("error", "errors", "detail", "code")))


def _iter_fields(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        for item in value[:_MAX_LIST_ITEMS]:
            yield from _iter_fields(item)
    elif isinstance(value, dict):
        for name, child in value.items():
            if child:
                yield name, child
            if name in _SECTION_FIELDS:
                yield from _iter_fields(child)


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _parse_limit_reset(headers: Mapping[str, str]) -> float | None:
    """Return the seconds until all exhausted limits reset. Defaults to the request limit if none is identified."""
    limits = ("requests", "tokens", "project-tokens")
    exhausted_limits = [limit for limit in limits if headers.get(f"x-ratelimit-remaining-{limit}") == "0"]
    if not exhausted_limits and "x-ratelimit-remaining-requests" in headers:
        exhausted_limits = ["tokens"]  # the request limit has capacity, so the token limit was exceeded
    delays = (_parse_duration(headers.get(f"x-ratelimit-reset-{limit}")) for limit in exhausted_limits or ["requests"])
    return max(filter(None, delays), default=None)


def _parse_duration(text: object) -> float | None:
    """Convert a duration such as 39s, 20ms or 6m0s to seconds. Return None if `text` is not a duration."""
    if not isinstance(text, str) or len(text) > 32 or not text or _DURATION_PART.sub("", text):
        return None
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
