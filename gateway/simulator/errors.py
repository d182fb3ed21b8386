"""Error replies with each provider's real status, format and message text."""

from typing import Any

ErrorReply = tuple[int, Any]


def _build_openai_error(status: int, message: str, code: str | None = None) -> ErrorReply:
    return status, {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}


def _build_gemini_error(status: int, message: str, code: str = "invalid_request") -> ErrorReply:
    return status, {"error": {"message": message, "code": code}}


def _build_typesafe_error(status: int, message: str, code: str = "api_usage_error") -> ErrorReply:
    return status, {"detail": {"error_type": code, "message": message}}


def _build_openrouter_error(status: int, message: str) -> ErrorReply:
    return status, {"error": {"code": status, "message": message}}


def build_rejection(provider: str, status: int, message: str) -> ErrorReply:
    writers: dict[str, Any] = {
        "openai": _build_openai_error,
        "gemini": _build_gemini_error,
        "typesafe": _build_typesafe_error,
        "openrouter": _build_openrouter_error,
    }
    error: ErrorReply = writers[provider](status, message)
    return error


ERRORS_BY_FAULT: dict[str, dict[str, ErrorReply]] = {
    "down": {
        "openai": _build_openai_error(500, "Server error."),
        "gemini": _build_gemini_error(503, "The model is overloaded.", "unavailable"),
        "typesafe": _build_typesafe_error(529, "Overloaded.", "overloaded"),
        "openrouter": _build_openrouter_error(502, "Provider returned an error."),
    },
    "rate-limit": {
        "openai": _build_openai_error(429, "Rate limit reached.", "rate_limit_exceeded"),
        "gemini": _build_gemini_error(429, "Quota exceeded.", "resource_exhausted"),
        "typesafe": _build_typesafe_error(429, "Rate limit reached.", "rate_limit_error"),
        "openrouter": _build_openrouter_error(429, "Rate limit reached."),
    },
    "bad-key": {
        "openai": _build_openai_error(401, "Incorrect API key provided.", "invalid_api_key"),
        "gemini": _build_gemini_error(400, "API key not valid. Please pass a valid API key."),
        "typesafe": _build_typesafe_error(401, "Cannot authenticate with the server.", "authentication_error"),
        "openrouter": _build_openrouter_error(401, "No auth credentials found."),
    },
    "no-credit": {
        "openai": _build_openai_error(429, "You exceeded your current quota.", "insufficient_quota"),
        "gemini": _build_gemini_error(402, "No credit.", "payment_required"),
        "typesafe": _build_typesafe_error(402, "No credit.", "billing_error"),
        "openrouter": _build_openrouter_error(402, "Insufficient credits."),
    },
    "unknown-model": {
        "openai": _build_openai_error(
            404, "The model does not exist or you do not have access to it.", "model_not_found"
        ),
        "gemini": _build_gemini_error(404, "Requested model not found.", "not_found"),
        "typesafe": _build_typesafe_error(400, "Unknown model."),
        "openrouter": _build_openrouter_error(400, "That is not a valid model ID."),
    },
    "overflow": {
        "openai": _build_openai_error(400, "The input exceeds the token limit."),
        "gemini": _build_gemini_error(400, "The input token count exceeds the maximum number of tokens allowed."),
        "typesafe": (400, {"detail": {"error_type": "max_tokens_exceeded"}}),
        "openrouter": _build_openrouter_error(400, "The input exceeds this endpoint's maximum context length."),
    },
}
