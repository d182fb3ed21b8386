"""The part of a client that runs on its event loop: it reads a request, calls `Decide` and renders the decision."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from msgspec import Struct, structs

from ...decision.errors import DecisionError, OffloadRequiredError
from ...decision.jsontext import parse_json
from ...dialects.dialect import Dialect
from ...dialects.reader import ParsedBody, RequestReader
from ...dialects.registry import detect_dialect
from ..config.schema import Config
from ..core.admission import Reservation
from ..core.caller import Caller
from ..core.interface import Context, Decision
from ..jobs.session import JobSession
from ..pipeline.feedback import submit_feedback
from ..pipeline.pipeline import Pipeline
from ..pipeline.rendering import render_decision
from ..pipeline.services import open_services
from ..routing.table import Alias
from ..runtime.cohort_scheduling import BurstDetector, yield_to_cohort
from ..runtime.tasks import resume_cancellation
from ..runtime.worker_thread import MAX_INLINE_FOOTPRINT, run_in_worker_thread, run_in_worker_thread_if
from ..telemetry.log import log_internal_error
from ..telemetry.metrics import Metrics
from .messages import Reply, copy_with_request_id


class SerializedCall(Struct, frozen=True, gc=False):
    body: bytes
    dialect: Dialect | None
    """If None, it is detected from `body`."""
    request_id: str
    user: str | None


class CallGroup:
    """Calls that share a concurrency limit and, if `should_retry`, the retry state of `probity run`."""

    def __init__(self, concurrency: int, *, should_retry: bool = False) -> None:
        self.semaphore = asyncio.Semaphore(concurrency)
        self.should_retry = should_retry
        self.session: JobSession | None = None


class EmbeddedGateway:
    def __init__(self, pipeline: Pipeline, caller: Caller) -> None:
        self._pipeline, self._caller = pipeline, caller
        self._low_priority_caller = structs.replace(caller, is_low_priority=True)
        self._reader, self._burst_detector = RequestReader(), BurstDetector()

    async def decide(self, call: SerializedCall, group: CallGroup) -> Reply | DecisionError:
        async with group.semaphore:
            self._burst_detector.record_arrival(time.monotonic(), self._pipeline.services.admission.requests.used)
            try:
                return await self._process_call(call, group)
            except DecisionError as error:
                return copy_with_request_id(error.detach_traceback(), call.request_id)
            except Exception as error:  # a defect must not end `decide_many`, whose other replies are paid for
                log_internal_error(call.request_id, error)
                message = f"Internal error while processing request {call.request_id}; see the `probity` logger."
                return copy_with_request_id(DecisionError("internal_error", message), call.request_id)

    async def send_feedback(self, body: bytes) -> None:
        """Raises DecisionError."""
        await submit_feedback(self._pipeline.services.journal, self._caller, parse_json(body))

    async def flush(self) -> None:
        await self._pipeline.services.flush()

    async def _process_call(self, call: SerializedCall, group: CallGroup) -> Reply:
        if len(call.body) > (max_body_bytes := self._pipeline.config.limits.max_body_bytes):
            raise DecisionError("request_too_large", f"The request is over limits.max_body_bytes ({max_body_bytes}).")
        dialect = call.dialect or detect_dialect(call.body)
        try:
            parsed_body = self._reader.read(call.body, dialect, inline_only=True)
        except OffloadRequiredError:
            parsed_body = await run_in_worker_thread(self._reader.read, call.body, dialect)
        await yield_to_cohort()
        request = parsed_body.requests[0]
        alias = self._pipeline.resolve_alias(self._caller, request.model)
        if group.should_retry:
            caller = self._low_priority_caller
            group.session = group.session or JobSession(self._pipeline, caller)
            decide_once = partial(self._decide_once, call, parsed_body, alias, caller)
            decision = await group.session.retry(alias, partial(_wait_for_rate_limit, decide_once))
        else:
            decision = await self._decide_once(call, parsed_body, alias, self._caller)
        await yield_to_cohort()
        body = await run_in_worker_thread_if(
            parsed_body.footprint > MAX_INLINE_FOOTPRINT, render_decision, dialect, alias, request, decision
        )
        if isinstance(body, DecisionError):
            raise body
        reply = Reply(parse_json(body))
        reply.request_id, reply.target, reply.cost = call.request_id, decision.target, decision.cost
        return reply

    async def _decide_once(
        self, call: SerializedCall, parsed_body: ParsedBody, alias: Alias, caller: Caller
    ) -> Decision:
        try:
            with Reservation(self._pipeline.services.admission) as reservation:
                reservation.resize(parsed_body.footprint)
                if caller.is_limited:
                    await self._pipeline.admit(caller, 1)
                now = time.monotonic()
                context = Context(
                    request_id=call.request_id,
                    caller=caller,
                    started=now,
                    deadline=now + alias.config.timeout,
                    reservation=reservation,
                    requires_worker_thread=parsed_body.footprint > MAX_INLINE_FOOTPRINT,
                    user_id=call.user,
                )
                decision = await self._pipeline.get_decide(alias)(context, parsed_body.requests[0])
        except DecisionError as error:
            return Decision(outcome=error.detach_traceback())
        if decision.error_code == "cancelled":
            resume_cancellation()
        return decision


async def _wait_for_rate_limit(decide_once: Callable[[], Awaitable[Decision]]) -> Decision:
    """Call `decide_once` until the key's `requests_per_minute` admits it."""
    while isinstance(error := (decision := await decide_once()).outcome, DecisionError):
        if error.code != "rate_limited":
            break
        await asyncio.sleep(error.retry_after or 1)
    return decision


@asynccontextmanager
async def open_gateway(config: Config, caller: Caller) -> AsyncIterator[EmbeddedGateway]:
    """Raises ConfigError."""
    async with open_services(config, Metrics()) as services, AsyncExitStack() as stack:
        pipeline = Pipeline(config, services)
        if pipeline.table.auto_calibration_indexes:
            from ..server.calibration.launcher import CalibratorLauncher

            launcher = CalibratorLauncher()
            stack.push_async_callback(launcher.close)
            launcher.configure(pipeline)
            await launcher.wait_until_loaded()
        yield EmbeddedGateway(pipeline, caller)
