"""One call to one target: serialize the request, send it, verify the reply, and charge its cost."""

import time
from typing import Any
from urllib.parse import unquote, urlsplit

from ...adapters.diagnosis import Fault, diagnose_error
from ...adapters.error_patterns import ANY_HOST
from ...adapters.error_reply import is_error_body, parse_error_reply
from ...adapters.serialization import SerializedRequest, serialize_request
from ...adapters.truncation import has_truncation_flag, is_context_window_full
from ...decision.answers import Refusal
from ...decision.errors import DecisionError, VerificationError
from ...decision.jsonscan import exceeds_value_limit
from ...decision.jsontext import dump_json, parse_json
from ...decision.request import Request
from ...decision.usage import Usage
from ...decision.verifier import UnverifiedReply, Verified, verify_reply
from ...decision.workload import MAX_REPLY_VALUES, estimate_reply_bytes
from ...dialects.registry import DIALECTS
from ..config.hosts import is_loopback
from ..core.interface import Budget, Context, CostEstimate
from ..core.simulation import NO_ANSWER_HEADER
from ..routing.table import Route
from ..runtime.cohort_scheduling import yield_to_cohort
from .attempt_state import AttemptState, Send
from .cost_estimator import CostEstimator
from .failures import Failure
from .transport import UpstreamRequest, UpstreamResponse, UpstreamTransport, read_body, read_error_body
from .upstream_policy import UpstreamPolicy

_MAX_INLINE_REPLY_BYTES = 2**17
_MAX_INLINE_REPLY_BYTES_FOR_LARGE_REQUEST = 2**12
_MAX_UNRESERVED_REPLY_BYTES = 2**12
_NEGLIGIBLE_WAIT_SECONDS = 0.05


def build_sender(
    transport: UpstreamTransport, policy: UpstreamPolicy, cost_estimator: CostEstimator, max_reply_bytes: int
) -> Send:
    """Return the innermost `Send`, which makes one call over `transport`."""
    return lambda context, attempt, request: _Call(context, attempt, request, cost_estimator).send(
        transport, policy, max_reply_bytes
    )


class _Call:
    _usage: Usage | None = None
    _model_version: str | None = None
    _budget_reservation: CostEstimate | None = None
    _is_error = _has_reply = _is_cost_final = False
    _extra_reply_bytes = 0

    def __init__(
        self, context: Context, attempt: AttemptState, request: Request, cost_estimator: CostEstimator
    ) -> None:
        self._context, self._attempt, self._request, self._cost_estimator = context, attempt, request, cost_estimator

    async def send(self, transport: UpstreamTransport, policy: UpstreamPolicy, max_reply_bytes: int) -> Verified:
        context, attempt, request = self._context, self._attempt, self._request
        route = attempt.route
        arguments = (route.adapter, request, route.model, route.capabilities, attempt.shared_segments)
        serialized = (
            await attempt.run_in_worker_thread(serialize_request, *arguments)
            if context.requires_worker_thread
            else serialize_request(*arguments)
        )
        upstream_request = UpstreamRequest.build(route, request, serialized)
        if context.key_header:
            upstream_request.headers.update([context.key_header])
        await yield_to_cohort()  # calls that are sent together also wake the transport's thread only once
        if context.budget:
            await self._reserve_budget(context.budget)
        started = time.monotonic()
        try:
            allowed_upstreams = policy.get_allowed_upstreams(context)  # after every wait, in case of a reload
            if allowed_upstreams is not None and route.target.upstream not in allowed_upstreams:
                raise Failure(Fault.NOT_ALLOWED)
            if attempt.registered_calls is not None:
                attempt.register_call(upstream_request, lambda: self._finalize_cost(upstream_request))
            attempt.calls_awaiting_headers += 1
            try:
                response = await transport.send(route, upstream_request)
            except Failure as failure:
                # The status of a malformed HTTP response is unknown, and may have been 200.
                self._has_reply = failure.fault is Fault.CUT
                self._is_error = failure.fault in (Fault.UNREACHABLE, Fault.STALE_CONNECTION)
                attempt.reply_count += self._has_reply
                raise
            finally:
                attempt.calls_awaiting_headers -= 1
            if response.status >= 300:
                self._is_error = True
                return _read_error(route, request, serialized, response, await read_error_body(response))

            self._has_reply = True
            attempt.reply_count += 1
            body = await read_body(response, max_reply_bytes, self._reserve_reply_bytes)
            attempt.upstream_seconds += time.monotonic() - started
            is_large_request = context.requires_worker_thread
            if len(body) > (_MAX_INLINE_REPLY_BYTES_FOR_LARGE_REQUEST if is_large_request else _MAX_INLINE_REPLY_BYTES):
                return await attempt.run_in_worker_thread(self._read_reply, serialized, response, body)
            result = self._read_reply(serialized, response, body)
            await yield_to_cohort()
            return result
        except VerificationError as error:
            raise Failure.from_violation(error, request) from None
        finally:
            self._finalize_cost(upstream_request)

    async def _reserve_budget(self, budget: Budget) -> None:
        """Reserve the call's cost. A wait counts towards the hedge delay, but not as the target's latency."""
        attempt, was_delayed, started = self._attempt, self._attempt.was_delayed_locally, time.monotonic()
        attempt.was_delayed_locally = True
        self._budget_reservation = await budget.reserve(self._estimate_cost)
        if time.monotonic() - started < _NEGLIGIBLE_WAIT_SECONDS:
            attempt.was_delayed_locally = was_delayed

    def _estimate_cost(self) -> CostEstimate:
        return self._cost_estimator.estimate_reservation(self._context.caller, self._attempt.route, self._request)

    def _finalize_cost(self, upstream_request: UpstreamRequest) -> None:
        """Charge the call and release its reservation, once: when it ends, or when its attempt is detached."""
        if self._is_cost_final:
            return
        self._is_cost_final, attempt, cost = True, self._attempt, None
        if self._is_error:
            attempt.reply_count -= self._has_reply
        elif self._has_reply or upstream_request.is_sent:
            attempt.abandoned_count += not self._has_reply
            cost = self._charge()
        if self._budget_reservation and (budget := self._context.budget):
            budget.release(self._budget_reservation, cost or 0)

    def _charge(self) -> float | None:
        """Add the call's cost to the attempt, even for an invalid or abandoned reply. With no count, estimate it."""
        attempt, route, usage, caller = self._attempt, self._attempt.route, self._usage, self._context.caller
        input_tokens, output_tokens = (usage.input_tokens, usage.output_tokens or 0) if usage else (None, 0)
        attempt.input_tokens += input_tokens or 0
        attempt.output_tokens += output_tokens
        cost = usage.cost if usage else None
        if usage and cost is None and input_tokens is not None:
            cost = self._compute_token_cost(usage)
        elif usage and usage.is_cost_partial:  # the reply reports only a router's fee
            cost = (cost or 0) + (self._compute_token_cost(usage) or 0)
        if cost is not None:
            self._cost_estimator.record(caller, route, self._request, cost)
        elif (
            input_tokens is None
            and (cost := self._cost_estimator.estimate_charge(caller, route, self._request)) is not None
        ):
            if output_tokens:
                cost += route.compute_cost(0, output_tokens) or 0
            attempt.estimated_cost += cost
        else:
            return None
        attempt.cost = (attempt.cost or 0) + cost
        return cost

    def _compute_token_cost(self, usage: Usage) -> float | None:
        if not (price := self._attempt.route.find_price(self._model_version)):
            return None
        return price.compute_cost(
            usage.input_tokens or 0, usage.output_tokens or 0, usage.cached_tokens or 0, usage.cache_write_tokens or 0
        )

    def _reserve_reply_bytes(self, size: int) -> None:
        """Grow the request's reservation if a reply of `size` bytes exceeds twice the size that its questions imply."""
        if size > _MAX_UNRESERVED_REPLY_BYTES and (reservation := self._context.reservation):
            extra_bytes = max(0, size - 2 * estimate_reply_bytes(self._request) - self._extra_reply_bytes)
            try:
                reservation.add_bytes(2 * extra_bytes)  # once as received, and once as rendered for the caller
            except DecisionError:
                raise Failure(Fault.OVERLOADED) from None
            self._extra_reply_bytes += extra_bytes

    def _read_reply(self, serialized: SerializedRequest, response: UpstreamResponse, body: bytes) -> Verified:
        route, reply = self._attempt.route, _parse_reply(body)
        if is_error_body(reply):
            self._is_error = True
            return _read_error(route, self._request, serialized, response, body)
        if envelope := route.upstream.preset.envelope:
            reply = _unwrap_envelope(reply, envelope)
            body = dump_json(reply)
        if type(model_version := reply.get("model")) is str:
            self._model_version = model_version
        self._usage = usage = route.adapter.read_usage(reply, route.upstream.provider)
        return _read_answers(self._attempt, self._request, serialized, reply, body, usage)


def _read_answers(
    attempt: AttemptState,
    request: Request,
    serialized: SerializedRequest,
    reply: dict[str, Any],
    body: bytes,
    usage: Usage,
) -> Verified:
    route, dialect = attempt.route, DIALECTS[request.dialect]
    if (b"truncated" in body and has_truncation_flag(reply)) or is_context_window_full(usage, route.capabilities):
        if not route.upstream.allow_truncation:
            raise Failure(Fault.OVERFLOW, "it truncated the input")
        attempt.truncated = True
    answers = route.adapter.read_answers(reply, serialized.sent_questions)
    unverified = UnverifiedReply(reply.get("model", route.model), answers, usage)
    result = verify_reply(
        serialized.sent_questions, unverified, route.tolerance, body if serialized.is_passthrough else None
    )
    required_counts = dialect.reported_usage_counts if route.has_strict_usage else dialect.required_usage_counts
    is_blocked = isinstance(answers[0], Refusal) and answers[0].block_reason  # a content block needs no token counts
    if required_counts and not is_blocked and (missing_counts := usage.find_missing_counts(required_counts)):
        raise VerificationError(
            "usage",
            f"the reply lacks {missing_counts[0]}, which the caller's usage schema requires",
            is_caller_specific=True,
        )
    return result


def _parse_reply(body: bytes) -> dict[str, Any]:
    if exceeds_value_limit(body, MAX_REPLY_VALUES):
        raise VerificationError("json", f"the body has over {MAX_REPLY_VALUES:,} values")
    try:
        reply = parse_json(body)
    except ValueError:
        raise VerificationError("json", "the body is not JSON, or has a duplicate key") from None
    if type(reply) is not dict:
        raise VerificationError("json", "the body is not a JSON object")
    return reply


def _unwrap_envelope(reply: dict[str, Any], envelope: str) -> dict[str, Any]:
    """Return `reply[envelope]`, recursively, since Cloudflare wraps the replies of third-party models twice."""
    result = reply.get(envelope)
    if reply.get("success") is False or type(result) is not dict:
        raise VerificationError("json", "the reply has success: false, or has no result")
    return _unwrap_envelope(result, envelope) if envelope in result and "answers" not in result else result


def _read_error(
    route: Route, request: Request, serialized: SerializedRequest, response: UpstreamResponse, body: bytes
) -> Verified:
    """Return refusals if the error means that the content was blocked. Raise Failure for any other error."""
    headers, upstream = response.get_headers(), route.upstream
    if NO_ANSWER_HEADER in headers and is_loopback(urlsplit(route.url).hostname or ""):
        # Another target must not hide that the local simulator has no answer.
        raise Failure(Fault.BAD_REQUEST, unquote(headers[NO_ANSWER_HEADER]).removesuffix("."))
    error = parse_error_reply(response.status, headers, body)
    diagnosis = diagnose_error(
        error,
        (*upstream.preset.error_patterns, *ANY_HOST),
        request,
        is_authority=serialized.is_passthrough and upstream.provider == request.dialect,
        is_callers_model=route.is_callers_model,
    )
    fault, code = diagnosis.fault, diagnosis.code
    # A refusal of one of several questions does not identify the question, so it cannot be converted to answers.
    if fault is not Fault.BLOCKED and (fault is not Fault.REFUSED or len(serialized.sent_questions) > 1):
        detail = f"HTTP {error.status or response.status}" + (f", {code}" if code else "")
        raise Failure(fault, detail, is_caller_specific=diagnosis.is_request_specific, error=error)
    answers = [Refusal.from_block_reason(code)] * len(serialized.sent_questions)
    unverified = UnverifiedReply(route.model, answers, route.adapter.read_usage({}, upstream.provider))
    return verify_reply(serialized.sent_questions, unverified, route.tolerance)
