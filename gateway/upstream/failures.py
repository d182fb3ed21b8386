"""The effect of each fault on the attempt loop, on the target's circuit breaker, and on the caller's error."""

from typing import Literal, NamedTuple

from ...adapters.diagnosis import Fault
from ...adapters.error_reply import ErrorReply
from ...decision.errors import ErrorCode, ProbityError, VerificationError
from ...decision.request import Request


class FaultPolicy(NamedTuple):
    action: Literal["repeat", "next", "stop"]
    """`next` tries another target. `repeat` does too, but allows a retry of this one when no other is left."""
    is_healthy: bool | None
    """None if a single caller could cause the fault, which must never open a breaker for other callers."""
    code: ErrorCode
    description: str


FAULT_POLICIES = {
    Fault.UNREACHABLE: FaultPolicy("repeat", False, "upstream_unavailable", "could not be reached"),
    Fault.STALE_CONNECTION: FaultPolicy("repeat", None, "upstream_unavailable", "had closed the connection"),
    Fault.TIMEOUT: FaultPolicy("repeat", False, "upstream_unavailable", "did not answer in time"),
    Fault.UNAVAILABLE: FaultPolicy("repeat", False, "upstream_unavailable", "is unavailable"),
    Fault.RATE_LIMITED: FaultPolicy("repeat", None, "upstream_rate_limited", "is rate limited"),
    Fault.AT_LIMIT: FaultPolicy("repeat", None, "upstream_rate_limited", "is at its requests_per_minute"),
    Fault.NO_KEY: FaultPolicy("next", None, "upstream_misconfigured", "has no key, as the gateway could not fetch one"),
    Fault.BAD_KEY: FaultPolicy("next", False, "upstream_misconfigured", "refused the gateway's key"),
    Fault.NO_CREDIT: FaultPolicy("next", False, "upstream_misconfigured", "has no credit left"),
    Fault.ACCOUNT: FaultPolicy("next", False, "upstream_misconfigured", "does not serve this account or region"),
    Fault.FORBIDDEN: FaultPolicy("next", None, "upstream_misconfigured", "forbade the request, with no stated reason"),
    Fault.WRONG_URL: FaultPolicy("next", False, "upstream_misconfigured", "has no decision API at its URL"),
    Fault.UNKNOWN_MODEL: FaultPolicy("next", False, "upstream_misconfigured", "does not know the configured model"),
    Fault.FIREWALL: FaultPolicy("next", None, "upstream_misconfigured", "answered with a firewall's page"),
    Fault.CALLERS_MODEL: FaultPolicy("next", None, "model_not_found", "does not know this model"),
    Fault.OVERFLOW: FaultPolicy("next", None, "context_length_exceeded", "rejected the input as too long"),
    Fault.DECLINED: FaultPolicy("next", None, "upstream_client_error", "declined the request"),
    Fault.BAD_REQUEST: FaultPolicy("stop", None, "upstream_client_error", "rejected the request"),
    Fault.BLOCKED: FaultPolicy("stop", None, "upstream_refusal", "blocked the content"),
    Fault.REFUSED: FaultPolicy("stop", None, "upstream_refusal", "refused to answer a question"),
    Fault.CUT: FaultPolicy("stop", False, "upstream_protocol_error", "sent a reply that could not be read"),
    Fault.STALLED: FaultPolicy("stop", False, "timeout", "did not finish its reply in time"),
    Fault.INVALID: FaultPolicy("stop", False, "upstream_protocol_error", "sent a reply that failed verification"),
    Fault.OVER_BUDGET: FaultPolicy("stop", None, "budget_exceeded", "was not called, as the key's budget is spent"),
    Fault.NOT_ALLOWED: FaultPolicy("next", None, "forbidden", "was not called, as the key's upstreams now exclude it"),
    Fault.OVERLOADED: FaultPolicy("stop", None, "overloaded", "sent a reply that the gateway had no memory for"),
}


class Failure(ProbityError):
    """An attempt ended without an answer. `detail` is the text of the gateway or its simulator, not a provider's."""

    def __init__(
        self,
        fault: Fault,
        detail: str = "",
        *,
        is_caller_specific: bool = False,
        rule: str | None = None,
        error: ErrorReply | None = None,
        retry_delay: float | None = None,
    ) -> None:
        super().__init__(fault)
        self.fault, self.detail, self.policy = fault, detail, FAULT_POLICIES[fault]
        self.is_caller_specific = is_caller_specific
        """The caller may have caused it, so it does not count against the target."""
        self.rule = rule
        """The verification rule that the reply broke."""
        self.is_unauthenticated = fault is Fault.BAD_KEY and not (error and error.status == 403)
        """The key is invalid, so a refreshed key may succeed. A 403 means a missing permission instead."""
        self.upstream_codes = error.codes if error else frozenset()
        self.retry_after = error.retry_after if error else None
        self.retry_delay = retry_delay or (
            error.limit_reset_seconds if error and self.retry_after is None else self.retry_after
        )
        """Seconds that the caller should wait before a retry. Unlike `retry_after`, it may be only a hint."""
        self.is_transient = self.policy.action == "repeat" and (
            error is None or (error.should_retry and error.status != 501)
        )

    @classmethod
    def from_violation(cls, error: VerificationError, request: Request) -> "Failure":
        location = "" if error.question_index is None else f"{request.describe_question(error.question_index)}, "
        detail = f"{location}rule {error.rule}: {error.detail}"
        return cls(Fault.INVALID, detail, is_caller_specific=error.is_caller_specific, rule=error.rule)

    def describe(self) -> str:
        return f"{self.policy.description} ({self.detail})" if self.detail else self.policy.description
