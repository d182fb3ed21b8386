"""Maps Probity's error codes to the codes that each provider sends for the same failure.

An application's error handling matches on its own provider's codes, whichever upstream failed. A code with no
equivalent is sent unchanged, and the `x-probity-error` header always has Probity's code.
"""

from collections.abc import Mapping

from msgspec import Struct

from ..decision.errors import DecisionError, ErrorCode

_REJECTION_CODES: tuple[ErrorCode, ...] = (
    "invalid_request",
    "unsupported_request",
    "unsupported_usage",
    "upstream_client_error",
)
_RATE_LIMIT_CODES: tuple[ErrorCode, ...] = ("rate_limited", "upstream_rate_limited")


class NativeErrors(Struct, frozen=True, kw_only=True):
    by_code: Mapping[ErrorCode, str]
    by_cause: Mapping[str, str] = {}
    """For a rejected request, keyed by `DecisionError.causes`. The first match overrides `by_code`."""
    message_prefixes: Mapping[ErrorCode, str] = {}
    """For failures that the provider identifies only in its message text."""

    def get_code(self, error: DecisionError, default: str | None = None) -> str:
        if error.code in _REJECTION_CODES:
            for cause, native_code in self.by_cause.items():
                if cause in error.causes:
                    return native_code
        return self.by_code.get(error.code, default or error.code)

    def format_message(self, error: DecisionError) -> str:
        prefix = self.message_prefixes.get(error.code)
        return f"{prefix} {error.message}" if prefix else error.message


def _index_by_cause(**causes_by_code: tuple[str, ...]) -> dict[str, str]:
    """Map each cause to its native code. A code maps to itself too, so a same-provider upstream keeps its code."""
    return {cause: code for code, causes in causes_by_code.items() for cause in (code, *causes)}


OPENAI_ERRORS = NativeErrors(
    by_code={
        "unauthorized": "invalid_api_key",
        "budget_exceeded": "insufficient_quota",
        **dict.fromkeys(_RATE_LIMIT_CODES, "rate_limit_exceeded"),
    },
    by_cause=_index_by_cause(
        missing_required_parameter=("missing", "union_tag_not_found"),
        unknown_parameter=("extra_forbidden",),
        invalid_type=("string_type", "dict_type", "list_type", "bool_type", "int_type", "float_type"),
        invalid_value=("literal_error", "union_tag_invalid", "unknown_item"),
        empty_array=("empty",),
        array_below_min_length=("too_short",),
        array_above_max_length=("too_long", "max_questions", "options", "levels"),
    ),
    message_prefixes={"context_length_exceeded": "The input exceeds the token limit."},
)

GEMINI_ERRORS = NativeErrors(
    by_code={
        **dict.fromkeys((*_REJECTION_CODES, "context_length_exceeded"), "invalid_request"),
        "unauthorized": "authentication",
        "budget_exceeded": "payment_required",
        "forbidden": "permission_denied",
        "model_not_found": "not_found",
        "upstream_refusal": "content_blocked",
        **dict.fromkeys(_RATE_LIMIT_CODES, "rate_limit_exceeded"),
        "internal_error": "api_error",
        "upstream_protocol_error": "api_error",
        "upstream_misconfigured": "api_error",
        "upstream_unavailable": "service_unavailable",
        "overloaded": "service_unavailable",
        "ledger_unavailable": "service_unavailable",
        "timeout": "deadline_exceeded",
    },
    by_cause=_index_by_cause(parameter_unknown=("extra_forbidden",)),
    message_prefixes={
        "unauthorized": "API key not valid.",
        "context_length_exceeded": "The input token count exceeds the maximum number of tokens allowed.",
    },
)

TYPESAFE_ERRORS = NativeErrors(
    by_code={
        **dict.fromkeys((*_REJECTION_CODES, "model_not_found"), "api_usage_error"),
        "context_length_exceeded": "max_tokens_exceeded",
        "unauthorized": "authentication_error",
        "forbidden": "authentication_error",
        "budget_exceeded": "billing_error",
    },
    message_prefixes={"model_not_found": "Unknown model."},
)

OPENROUTER_ERRORS = NativeErrors(
    by_code={
        **dict.fromkeys(_REJECTION_CODES, "invalid_request"),
        "unauthorized": "authentication",
        "budget_exceeded": "payment_required",
        "forbidden": "permission_denied",
        "model_not_found": "not_found",
        "request_timeout": "timeout",
        "request_too_large": "payload_too_large",
        "upstream_refusal": "refusal",
        **dict.fromkeys(_RATE_LIMIT_CODES, "rate_limit_exceeded"),
        "internal_error": "server",
        "ledger_unavailable": "server",
        "upstream_protocol_error": "provider_unavailable",
        "upstream_misconfigured": "provider_unavailable",
        "upstream_unavailable": "provider_unavailable",
        "overloaded": "provider_overloaded",
    },
    by_cause=_index_by_cause(
        image_too_large=("max_image_bytes", "max_total_image_bytes", "max_image_pixels", "max_image_side"),
        image_too_small=("min_image_pixels", "min_image_side"),
        unsupported_image_format=("image_types",),
        invalid_image=(),
        image_not_found=(),
        image_download_failed=(),
    ),
    # OpenRouter quotes Jev's code in its message, and its own `error_type` for an overflow equals Probity's code.
    message_prefixes={"context_length_exceeded": "The input exceeds the maximum context length (max_tokens_exceeded)."},
)

AI_SDK_ERRORS = NativeErrors(
    by_code={
        "unauthorized": "authentication_error",
        "budget_exceeded": "quota_for_entity_exceeded",
        "forbidden": "forbidden",
        "model_not_found": "model_not_found",
        "not_found": "not_found",
        **dict.fromkeys(_RATE_LIMIT_CODES, "rate_limit_exceeded"),
    },
)
