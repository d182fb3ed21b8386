"""The root of Probity's exceptions, and the exceptions that several packages share.

    ProbityError
    ├── DecisionError              an error that is returned to the caller        decision
    ├── VerificationError          an upstream's reply failed verification        decision
    ├── SizeLimitError             data exceeds its size limit                    decision
    ├── DecompressionError         compressed data is corrupt                     decision
    ├── OffloadRequiredError       a body must be parsed in the worker thread     decision
    ├── Failure                    an attempt ended without an answer             gateway/upstream
    ├── TokenUnavailableError      a key file or command produced no token        gateway/credentials
    │   └── CommandTimeoutError    the key command timed out                      gateway/credentials
    ├── StoreUnavailableError      Redis or a database is unavailable             gateway/stores
    ├── NewerFormat                a database has a newer schema version          gateway/stores
    ├── RowRejectedError           the database rejected a journal row            gateway/journal
    ├── UnreleasedFormatError      a journal has a pre-release schema             gateway/journal
    ├── ConfigError                the config is invalid                          gateway/config
    ├── InputError                 a command's input file is invalid              gateway/datasets
    ├── OutputMismatchError        an output file holds unexpected rows           gateway/datasets
    └── ResumeError                an output file belongs to a different run      gateway/jobs

A DecisionError's code is stable, and determines the HTTP status. Its message may include a JSON path into the request,
but never a key, content, or an upstream's message text.
"""

from collections.abc import Collection
from typing import Final, Literal, Self

ErrorCode = Literal[
    "invalid_request",
    "unsupported_request",
    "unsupported_usage",
    "context_length_exceeded",
    "upstream_client_error",
    "unauthorized",
    "budget_exceeded",
    "forbidden",
    "model_not_found",
    "not_found",
    "method_not_allowed",
    "request_timeout",
    "journal_disabled",
    "request_too_large",
    "unsupported_media_type",
    "upstream_refusal",
    "rate_limited",
    "upstream_rate_limited",
    "cancelled",
    "internal_error",
    "upstream_protocol_error",
    "upstream_misconfigured",
    "upstream_unavailable",
    "overloaded",
    "journal_unavailable",
    "ledger_unavailable",
    "timeout",
]

HTTP_STATUS_BY_CODE: Final[dict[ErrorCode, int]] = {
    "invalid_request": 400,
    "unsupported_request": 400,
    "unsupported_usage": 400,
    "context_length_exceeded": 400,
    "upstream_client_error": 400,
    "unauthorized": 401,
    "budget_exceeded": 402,
    "forbidden": 403,
    "model_not_found": 404,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "journal_disabled": 409,
    "request_too_large": 413,
    "unsupported_media_type": 415,
    "upstream_refusal": 422,
    "rate_limited": 429,
    "upstream_rate_limited": 429,
    "cancelled": 499,  # nginx's status for a client disconnect; it appears only in logs and metrics
    "internal_error": 500,
    "upstream_protocol_error": 502,
    "upstream_misconfigured": 502,
    "upstream_unavailable": 503,
    "overloaded": 503,
    "journal_unavailable": 503,
    "ledger_unavailable": 503,
    "timeout": 504,
}

JsonPath = tuple[str | int, ...]
"""The keys and indexes that lead to a value in a JSON document."""


class ProbityError(Exception):
    def detach_traceback(self) -> Self:
        """Clear the traceback and context, whose frames would keep the whole request in memory, and return `self`."""
        self.__traceback__ = self.__context__ = None
        return self


class DecisionError(ProbityError):
    """An error that is returned to the caller.

    `final` means that the caller should not retry, because a retry would fail identically or be billed again.

    `causes` are identifiers more specific than `code`: a pydantic error type, a capability's name, or an upstream's
    error codes. They can hold upstream text, so they are only used as keys into `dialects/error_codes.py`.
    """

    request_id: str | None = None
    """The id of the failed request. Only the Python clients set it."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        path: JsonPath = (),
        retry_after: float | None = None,
        final: bool = False,
        status: int | None = None,
        causes: Collection[str] = (),
    ) -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.causes = causes
        self.status = status or HTTP_STATUS_BY_CODE[code]
        self.message, self.path, self.retry_after, self.final = message, path, retry_after, final

    def __reduce__(self) -> tuple[object, ...]:
        """Support `copy` and `pickle`, which would otherwise pass only the message to the constructor."""
        return type(self), (self.code, self.message), self.__dict__

    def as_json(self) -> dict[str, str | int]:
        """Return the dialect-independent form, for an error that is an item in a list of results."""
        return {"code": self.code, "status": self.status, "message": self.message}


class VerificationError(ProbityError):
    """An upstream's reply failed verification. `rule` comes from a small fixed set, so it can label a metric.

    `is_caller_specific` means that the reply is valid, but lacks something that this caller's dialect or policy
    requires.
    """

    def __init__(
        self, rule: str, detail: str, question_index: int | None = None, *, is_caller_specific: bool = False
    ) -> None:
        super().__init__(detail)
        self.rule, self.detail, self.question_index, self.is_caller_specific = (
            rule,
            detail,
            question_index,
            is_caller_specific,
        )


class SizeLimitError(ProbityError):
    """Data exceeds its size limit."""


class DecompressionError(ProbityError):
    """Compressed data is corrupt or incomplete."""


class OffloadRequiredError(ProbityError):
    """A body is too large to parse on the event loop, and must be parsed in the worker thread."""


def build_validation_error(path: JsonPath, problem: str, *causes: str) -> DecisionError:
    return DecisionError("invalid_request", f"{format_json_path(path)}: {problem}", path=path, causes=causes)


def format_json_path(path: JsonPath) -> str:
    components = (
        f"[{component}]" if isinstance(component, int) else f".{truncate_text(component)}" for component in path
    )
    return "".join(components).removeprefix(".") or "body"


def truncate_text(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
