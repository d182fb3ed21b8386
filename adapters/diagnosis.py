"""Classifies an upstream's error as a `Fault`.

Classifying an error as a refusal or a client error ends a request that another target could have answered.
Classifying it as a target failure can open the circuit breaker for every caller. Both therefore require positive
evidence, which is checked in this order:

1. Structured fields: codes, types and metadata. Request content cannot appear in them.
2. The message text, unless the request contains the matched phrase, since errors often echo the request.
3. The HTTP status.

Each host's `ErrorPattern`s are in `error_patterns.py`.
"""

import re
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from ..decision.content import RawContent
from ..decision.jsontext import dump_segments
from ..decision.request import Request
from .error_reply import ErrorReply


class Fault(StrEnum):
    UNREACHABLE = "unreachable"
    STALE_CONNECTION = "stale_connection"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    RATE_LIMITED = "rate_limited"
    AT_LIMIT = "at_limit"
    NO_KEY = "no_key"
    BAD_KEY = "bad_key"
    NO_CREDIT = "no_credit"
    ACCOUNT = "account"
    WRONG_URL = "wrong_url"
    UNKNOWN_MODEL = "unknown_model"
    CALLERS_MODEL = "callers_model"
    FORBIDDEN = "forbidden"
    FIREWALL = "firewall"
    OVERFLOW = "overflow"
    DECLINED = "declined"
    BAD_REQUEST = "bad_request"
    BLOCKED = "blocked"
    REFUSED = "refused"
    CUT = "cut"
    STALLED = "stalled"
    INVALID = "invalid"
    OVER_BUDGET = "over_budget"
    NOT_ALLOWED = "not_allowed"
    OVERLOADED = "overloaded"


class ErrorPattern(Struct, frozen=True):
    """Identifies one fault. An error matches if any of `codes`, `fields` or `message_regex` matches."""

    fault: Fault
    statuses: tuple[int, ...] = ()
    """The HTTP statuses to which the pattern applies. Empty means any status."""
    codes: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    message_regex: str | None = None
    """Matched against each message. If it has a group, only that group is checked for an echo of the request."""


class Diagnosis(Struct, frozen=True):
    fault: Fault
    code: str | None = None
    """The upstream's error code, if it is a known one. Any other string could be an echo of a key or of content."""
    is_request_specific: bool = False
    """True if this request may have caused the error, so that it must not count against the target."""


_MAX_SEARCHED_BYTES = 2**17
_FAULT_BY_STATUS = {
    401: Fault.BAD_KEY,
    402: Fault.NO_CREDIT,
    403: Fault.BAD_KEY,
    404: Fault.WRONG_URL,
    405: Fault.WRONG_URL,
    407: Fault.UNREACHABLE,  # from the proxy
    408: Fault.UNAVAILABLE,
    410: Fault.WRONG_URL,
    421: Fault.WRONG_URL,
    426: Fault.WRONG_URL,
    429: Fault.RATE_LIMITED,
    451: Fault.FORBIDDEN,
    499: Fault.UNAVAILABLE,
}

_EXCEEDS_TOKEN_RATE_REGEX = re.compile("request too large", re.IGNORECASE)


def diagnose_error(
    error: ErrorReply, patterns: Sequence[ErrorPattern], request: Request, *, is_authority: bool, is_callers_model: bool
) -> Diagnosis:
    """Classify `error`, using the host's `patterns`.

    `is_authority` is true if the host defines the caller's dialect and received the request unmodified. Its 400 is then
    a client error, with two exceptions: an error in another format means that the URL points to a different server,
    whose limits may be lower; and a rejected `native_type` may only mean that this model lacks the question type.
    """
    is_authority = is_authority and error.format == request.dialect and not request.native_type
    patterns = [
        pattern for pattern in patterns if not (pattern.statuses and error.status) or error.status in pattern.statuses
    ]
    field_fault = next(
        (
            pattern.fault
            for pattern in patterns
            if error.codes & {*pattern.codes} or error.field_names & {*pattern.fields}
        ),
        None,
    )
    message_fault, may_be_echo = (None, False) if field_fault else _classify_by_message(error, patterns, request)
    fault = field_fault or message_fault or _classify_by_status(error, patterns, is_authority and not may_be_echo)
    if is_callers_model and (fault is Fault.UNKNOWN_MODEL or (fault is Fault.WRONG_URL and error.is_json)):
        fault = Fault.CALLERS_MODEL
    known_codes = sorted(error.codes & {*_COMMON_CODES, *(code for pattern in patterns for code in pattern.codes)})
    is_request_specific = may_be_echo or (
        not field_fault and _can_request_cause_status(error.status, request, is_callers_model)
    )
    if fault is Fault.UNKNOWN_MODEL and _can_request_cause_status(error.status, request, False):
        is_request_specific = True  # unsatisfiable routing constraints are reported as a missing model
    if fault is Fault.RATE_LIMITED and _EXCEEDS_TOKEN_RATE_REGEX.search(error.messages):
        is_request_specific = True  # this request alone exceeds a token rate limit, so other callers need not wait
    return Diagnosis(fault, known_codes[0] if known_codes else None, is_request_specific)


def _classify_by_message(
    error: ErrorReply, patterns: Sequence[ErrorPattern], request: Request
) -> tuple[Fault | None, bool]:
    """Return the fault that a message matches, if any, and whether the match may be an echo of the request."""
    matches = [
        (pattern, re.search(pattern.message_regex, error.messages, re.MULTILINE))
        for pattern in patterns
        if pattern.message_regex
    ]
    phrases = [(pattern.fault, match[match.lastindex or 0]) for pattern, match in matches if match]
    for fault, phrase in phrases:
        # Skip the echo check for OVERFLOW, BLOCKED and REFUSED: they do not affect the circuit breaker, and request
        # content must not reclassify a block as a fault that allows fallback.
        if fault in (Fault.OVERFLOW, Fault.BLOCKED, Fault.REFUSED):
            return fault, False
        # A request above `_MAX_SEARCHED_BYTES` is not searched, so the match is reported as a possible echo.
        if (is_too_large := request.text_bytes > _MAX_SEARCHED_BYTES) or not _contains_phrase(request, phrase):
            return fault, is_too_large
    return None, bool(phrases)


def _contains_phrase(request: Request, phrase: str) -> bool:
    """Search `request` for `phrase`, ignoring letter case and differences in whitespace."""
    phrase_regex = re.compile(rb"(?:\s|\\[nrt])+".join(map(re.escape, phrase.encode().split())))
    content = request.content.as_text() if isinstance(request.content, RawContent) else None
    segments = dump_segments((request.original, content))
    return any(phrase_regex.search(segment.lower()) for segment in segments if isinstance(segment, bytes))


def _classify_by_status(error: ErrorReply, patterns: Sequence[ErrorPattern], is_authority: bool) -> Fault:
    status = error.status
    if not status and any(code.startswith("invalid") for code in error.codes):
        return Fault.DECLINED
    if status >= 500 or not status:
        return Fault.UNAVAILABLE
    if status < 400:
        return Fault.WRONG_URL
    if status == 403 and not error.is_json:
        return Fault.FIREWALL
    # A pattern that has only `statuses` overrides the default fault for those statuses.
    host_default = next(
        (pattern.fault for pattern in patterns if not (pattern.codes or pattern.fields or pattern.message_regex)), None
    )
    if fault := host_default or _FAULT_BY_STATUS.get(status):
        return fault
    if error.is_html and status not in (409, 413):
        return Fault.FIREWALL
    return Fault.BAD_REQUEST if is_authority and status in (400, 422) else Fault.DECLINED


def _can_request_cause_status(status: int, request: Request, is_callers_model: bool) -> bool:
    """Check whether `request` alone could cause a `status` that normally indicates a host or config problem."""
    if status == 501:  # the host lacks the requested model or feature
        return True
    restricts_routing = request.native_field is not None or bool(request.native_type)
    if status == 503:  # no provider satisfies the routing constraints
        return restricts_routing
    # Unsatisfiable routing constraints, a model that the account may not use, or a URL that cannot be fetched.
    has_url = any(isinstance(media.source, str) for media in request.media)
    return status in (400, 403, 404, 422) and (restricts_routing or is_callers_model or has_url)


_COMMON_CODES = (
    "api_usage_error",
    "array_above_max_length",
    "array_below_min_length",
    "authentication_error",
    "billing_error",
    "empty_array",
    "invalid_argument",
    "invalid_request",
    "invalid_type",
    "invalid_value",
    "missing_required_parameter",
    "not_found",
    "permission_denied",
    "rate_limit_exceeded",
    "resource_exhausted",
    "unknown_parameter",
)
