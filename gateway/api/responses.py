"""Builds the status, headers and body of a decision's HTTP response."""

import math
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote

from ...decision.errors import DecisionError
from ...decision.jsontext import dump_json
from ...decision.request import Request
from ...decision.verifier import Verified
from ...dialects.dialect import BatchRoute, Dialect
from ..core.interface import Attempt, Decision, build_cancelled_error
from ..pipeline.rendering import render_decision
from ..routing.table import Alias
from ..telemetry.summary import RequestSummary

Headers = list[tuple[bytes, bytes]]
HttpResponse = tuple[int, Headers, bytes]

EXPOSED_HEADERS = (
    "x-request-id",
    "x-typesafe-request-id",
    "x-should-retry",
    "retry-after",
    *(
        f"x-probity-{name}"
        for name in (
            "upstream",
            "model",
            "attempts",
            "trail",
            "error",
            "cache",
            "calibrated",
            "escalated",
            "escalation-error",
            "truncated",
        )
    ),
)

_MAX_MODEL_LENGTH = 256
_MAX_TRAIL_STEPS = 16


def build_request_id_headers(request_id: str, dialect: Dialect) -> Headers:
    value = request_id.encode()
    return [(name, value) for name in dialect.request_id_headers]


def build_decision_response(
    dialect: Dialect, alias: Alias, request: Request, decision: Decision, summary: RequestSummary
) -> HttpResponse:
    body = render_decision(dialect, alias, request, decision)
    if isinstance(body, DecisionError):
        return build_error_response(dialect, body, summary)
    assert isinstance(decision.outcome, Verified)
    return 200, _build_answer_headers(alias, decision.upstream, [decision.outcome], decision.truncated, summary), body


def build_batch_response(
    dialect: Dialect,
    batch: BatchRoute,
    alias: Alias,
    requests: Sequence[Request],
    decisions: Sequence[Decision],
    summary: RequestSummary,
) -> HttpResponse:
    rows = [
        render_decision(dialect, alias, request, decision)
        for request, decision in zip(requests, decisions, strict=True)
    ]
    outcomes = ["ok" if isinstance(row, bytes) else row.code for row in rows]
    summary.count_states(outcomes)
    if "cancelled" in outcomes:
        return build_error_response(dialect, build_cancelled_error(), summary)
    successful_decisions = [decision for decision, outcome in zip(decisions, outcomes, strict=True) if outcome == "ok"]
    results = [decision.outcome for decision in successful_decisions if isinstance(decision.outcome, Verified)]

    upstreams = ",".join(dict.fromkeys(decision.upstream for decision in successful_decisions))
    headers = _build_answer_headers(
        alias, upstreams, results, any(decision.truncated for decision in successful_decisions), summary
    )
    model = results[0].model if results else alias.name
    input_tokens = _sum_token_counts([result.usage.input_tokens for result in results])
    output_tokens = _sum_token_counts([result.usage.output_tokens for result in results])
    return 200, headers, batch.write_reply(model, rows, input_tokens, output_tokens)


def _sum_token_counts(counts: Sequence[int | None]) -> int | None:
    """Return None if any count is unreported."""
    return None if None in counts else sum(filter(None, counts))


def _build_answer_headers(
    alias: Alias, upstream: str, results: Sequence[Verified], truncated: bool, summary: RequestSummary
) -> Headers:
    model = results[0].model[:_MAX_MODEL_LENGTH] if results else alias.name
    headers = [(b"x-probity-upstream", upstream.encode()), (b"x-probity-model", _encode_header_value(model))]
    headers += _build_trail_headers(summary)
    if summary.cache:
        headers.append((b"x-probity-cache", summary.cache_result.replace("shared", "hit").encode()))
    if truncated:
        headers.append((b"x-probity-truncated", b"true"))
    if alias.is_calibrated:
        headers.append((b"x-probity-calibrated", b"%d" % sum(len(result.calibrated) for result in results)))
    if alias.config.escalate and results:
        escalations = [result.escalation for result in results if result.escalation]
        headers.append((b"x-probity-escalated", b"%d" % sum(len(escalation.positions) for escalation in escalations)))
        errors = [escalation.error for escalation in escalations if escalation.error]
        if errors:
            headers.append((b"x-probity-escalation-error", errors[0].encode()))
    return headers


def build_error_response(dialect: Dialect, error: DecisionError, summary: RequestSummary | None = None) -> HttpResponse:
    status, body = dialect.write_error(error)
    headers = [(b"x-probity-error", error.code.encode())]
    if summary:
        summary.error = error.code
        headers += _build_trail_headers(summary) if summary.trail else ()
    if error.final:
        headers.append((b"x-should-retry", b"false"))
    if error.retry_after is not None:
        # Whole seconds, because two of the SDKs ignore fractions. A float's rounding error must not add one.
        headers.append((b"retry-after", b"%d" % max(1, math.ceil(round(error.retry_after, 6)))))
    if error.code == "unauthorized":
        headers.append((b"www-authenticate", b"Bearer"))
    if error.code == "request_timeout":
        headers.append((b"connection", b"close"))
    return status, headers, dump_json(body)


def _build_trail_headers(summary: RequestSummary) -> Headers:
    trail = summary.trail
    if len(trail) == 1 and trail[0].outcome == "ok":
        return [(b"x-probity-attempts", b"1")]
    headers = [(b"x-probity-attempts", b"%d" % summary.attempt_count)]
    if steps := summary.select_trail_steps(_MAX_TRAIL_STEPS):
        headers.append((b"x-probity-trail", b", ".join(map(_format_trail_step, steps))))
    return headers


def _format_trail_step(attempt: Attempt) -> bytes:
    text = f"{attempt.upstream};outcome={attempt.outcome};ms={attempt.seconds * 1000:.0f};model=".encode()
    parameters = {
        "rule": attempt.rule,
        "reason": attempt.skip_reason,
        "cost": "estimated" if attempt.estimated_cost else None,
    }
    model = _encode_header_value(attempt.target.partition("/")[2])
    return text + model + "".join(f";{name}={value}" for name, value in parameters.items() if value).encode()


@lru_cache(maxsize=256)
def _encode_header_value(text: str) -> bytes:
    """Percent-encode `text`, which comes from an upstream, to prevent header injection."""
    return quote(text, safe="/:@+*").encode()
