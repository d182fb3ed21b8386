"""`Dialect`: the routes, codec functions and SDK properties of one caller-facing wire format."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from msgspec import Raw, Struct

from ..decision.answers import Refusal
from ..decision.confidence import ConfidenceFormula
from ..decision.content import Content
from ..decision.errors import DecisionError
from ..decision.jsontext import Document, dump_json, parse_json
from ..decision.request import Request
from ..decision.verifier import Verified
from .sdks import AI_SDK_PROFILE, SdkProfile

RefusalScope = Literal["question", "request", "none"]
"""Which refusals a dialect's replies can represent: per question, of the whole request only, or none."""


def is_nonempty_json_string(value: Raw) -> bool:
    """Return whether `value` is a non-empty JSON string."""
    return len(value) > 2 and memoryview(value)[0] == ord('"')


def is_nonempty_json_array(value: Raw) -> bool:
    return len(value) > 2 and memoryview(value)[0] == ord("[")


def is_nonempty_string_or_container(value: Raw) -> bool:
    return len(value) > 2 and memoryview(value)[0] in b'"[{'


class BatchRoute(Struct, frozen=True, kw_only=True):
    """A route that accepts multiple content values (TypeSafe's `states`) with one set of questions."""

    path: str
    content_field: str
    read_requests: Callable[[Document], list[Request]]
    write_reply: Callable[[str, Sequence[bytes | DecisionError], int | None, int | None], bytes]
    """Takes the model name, each content value's rendered reply or error, and the total input and output tokens."""
    schemas: tuple[Any, Any, Any]


class Dialect(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    """The version of the provider's API."""
    paths: tuple[str, ...]
    path_pattern: re.Pattern[str] | None = None
    identifying_header: bytes | None = None
    """The header that identifies this dialect when its SDKs post to OpenAI's path."""
    model_header: bytes | None = None
    """The header that holds the model name, if the body does not."""
    batch: BatchRoute | None = None
    content_field: str
    can_keep_raw: Callable[[Raw], bool]
    """Returns whether a `content_field` value can stay unparsed, as `RawContent`."""
    unwrap_content: Callable[[Raw], Raw | None] | None = None
    """Returns the text or JSON inside a `content_field` wrapper, or None if the wrapper holds other parts."""
    wrap_content: Callable[[Content], Any] = lambda content: content
    """Converts text or JSON content to a value of `content_field`."""
    read_request: Callable[[Document], Request]
    """Validates the document and may mutate it. Raises DecisionError."""
    write_reply: Callable[[Request, Verified], Mapping[str, Any]]
    write_error: Callable[[DecisionError], tuple[int, Mapping[str, Any]]]
    compute_confidence: ConfidenceFormula
    refusal_scope: RefusalScope
    reported_usage_counts: tuple[str, ...]
    """The usage counts that this dialect's provider always reports."""
    required_usage_counts: tuple[str, ...] = ()
    """The usage totals whose absence makes this dialect's SDKs raise an exception."""
    usage_detail_counts: tuple[str, ...] = ()
    """The usage detail counts whose absence makes some clients raise an exception."""
    hints: tuple[str, ...] = ()
    """Optional fields with no equivalent in other dialects, which the config's `ignore` may drop."""
    read_hint_values: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda body: body
    """Extracts the hint values from the caller's body, keyed by upstream field name."""
    hints_by_header: Mapping[str, str] = {}
    """Maps a request header to the hint that it is equivalent to."""
    client_timeout: float = math.inf
    """The default timeout of this dialect's SDKs, in seconds."""
    timeout_headers: tuple[bytes, ...] = ()
    """The headers in which the SDKs send their timeout, in seconds."""
    retrying_sdks: tuple[SdkProfile, ...] = (AI_SDK_PROFILE,)
    request_id_headers: tuple[bytes, ...] = (b"x-request-id",)
    accepts_multipart: bool = False
    schemas: tuple[Any, Any, Any]
    """The request, reply and error schemas."""

    def detect_sdk(self, headers: Mapping[bytes, bytes]) -> SdkProfile | None:
        for sdk in self.retrying_sdks:
            if sdk.header in headers and sdk.header_substring in headers[sdk.header]:
                return sdk
        return None

    def get_client_timeout(self, headers: Mapping[bytes, bytes], sdk: SdkProfile | None) -> float:
        """Return the client timeout in seconds: from `headers`, else the default of `sdk`, else the dialect's."""
        for name in self.timeout_headers:
            if name in headers:
                with suppress(ValueError):
                    if (seconds := float(headers[name])) > 0:
                        return seconds
        return sdk.client_timeout if sdk and sdk.client_timeout else self.client_timeout

    def render_reply(self, request: Request, result: Verified, *, fill_details: bool = False) -> bytes:
        """Serialize `result`, for which `get_refusal_error` must have returned None.

        If `fill_details` is true, each missing count of `usage_detail_counts` is written as 0.
        """
        missing_count_names = (
            fill_details and self.usage_detail_counts and result.usage.find_missing_counts(self.usage_detail_counts)
        )
        if not missing_count_names:
            return result.verbatim or dump_json(self.write_reply(request, result))
        reply_fields = self.write_reply(request, result.with_zero_counts(missing_count_names))
        if result.verbatim is None:
            return dump_json(reply_fields)
        reply = parse_json(result.verbatim)  # preserves the upstream's extra fields
        usage = reply["usage"] = reply.get("usage") or {}
        for name, value in reply_fields["usage"].items():
            usage[name] = usage[name] | value if type(usage.get(name)) is type(value) is dict else value
        return dump_json(reply)

    def get_refusal_error(self, request: Request, result: Verified) -> DecisionError | None:
        """Return the error to send if `result` has a refusal that this dialect cannot represent, otherwise None."""
        if not result.has_refusal:
            return None
        refused_indexes = [index for index, answer in enumerate(result.answers) if isinstance(answer, Refusal)]
        is_representable = self.refusal_scope == "question" or (
            self.refusal_scope == "request" and len(refused_indexes) == len(result.answers)
        )
        if is_representable and not result.usage.find_missing_counts(self.required_usage_counts):
            return None
        descriptions = ", ".join(request.describe_question(index) for index in refused_indexes[:10])
        suffix = f" and {len(refused_indexes) - 10} more" if len(refused_indexes) > 10 else ""
        return DecisionError("upstream_refusal", f"The model refused to answer {descriptions}{suffix}.", final=True)
