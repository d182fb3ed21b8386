"""The attempt loop: the innermost `Decide`. It executes the steps that `schedule.choose_next_step` returns.

The scheduler (`_schedule_attempts`) runs each attempt in its own task. Nearly every request is answered by its first
attempt, though, and skipping the task and the timer saves about a third of a small call's CPU time. So the first
attempt runs inline, in the request's task (`_run_inline`). If it fails, that task goes on to run the scheduler. If it
is slow, an alarm starts the scheduler in a second task, which cancels the inline attempt when the request is decided.

Every attempt is charged before the decision is returned. Every attempt has also ended, except that one overtaken
attempt may be detached to measure its latency. That needs a task, so a detachable attempt never runs inline.
"""

import asyncio
import time

from ...decision.request import Request
from ..core.interface import Context, Decide, Decision, build_cancelled_error
from ..core.randomness import RANDOM
from ..routing.candidates import build_no_candidate_error, describe_disallowed_routes, find_excluded_routes, rank_routes
from ..routing.table import Alias
from ..runtime.tasks import CancelScope, cancel_and_wait, raise_first_error, start_task
from . import outcomes
from .attempt_state import AttemptState, Send
from .detached_attempts import DetachedAttempts
from .failures import Failure
from .loop_monitor import LoopMonitor
from .schedule import AttemptPlan, Finish, Start, Wait, choose_next_step
from .timeouts import MIN_FAILBACK_DELAY, AttemptTimeouts
from .trail import TrailBuilder
from .upstream_policy import UpstreamPolicy

MAX_BILLED_ATTEMPTS = 2
"""The maximum number of billed attempts at one target for a request that an SDK keeps retrying."""

_DEFAULT_MAX_ATTEMPTS = 3


def build_attempt_loop(
    alias: Alias,
    send: Send,
    policy: UpstreamPolicy,
    loop_monitor: LoopMonitor,
    detached: DetachedAttempts | None = None,
) -> Decide:
    """Return a `Decide` that tries the targets of `alias` with `send`. If `detached` is None, none is detached."""
    return lambda context, request: _AttemptLoop(alias, send, policy, loop_monitor, detached, context, request).run()


class _AttemptLoop:
    """Runs the attempts of one request."""

    # These are class-level defaults because a request that its inline attempt answers never sets them.
    _scheduler_task: asyncio.Task[Finish] | None = None
    _scheduler_wakeup: asyncio.Event | None = None
    _attempt_tasks: tuple[tuple[AttemptState, asyncio.Task[None]], ...] = ()

    def __init__(
        self,
        alias: Alias,
        send: Send,
        policy: UpstreamPolicy,
        loop_monitor: LoopMonitor,
        detached: DetachedAttempts | None,
        context: Context,
        request: Request,
    ) -> None:
        self._alias, self._send, self._loop_monitor = alias, send, loop_monitor
        self._context, self._request = context, request
        alias_config = alias.config
        ranked_routes = rank_routes(alias, RANDOM.random)
        mismatches = find_excluded_routes(alias, request, policy.get_allowed_upstreams(context))
        candidates = [route for route in ranked_routes if route not in mismatches] if mismatches else ranked_routes
        if billed_counts := context.billed_attempt_counts:
            candidates = [route for route in candidates if billed_counts.get(route.label, 0) < MAX_BILLED_ATTEMPTS]
            candidates.sort(key=lambda route: billed_counts.get(route.label, 0))
        self._affects_health = not context.caller.is_background
        self._timeouts = AttemptTimeouts.from_request(alias_config, request)
        self._attempts: list[AttemptState] = []
        self._trail = TrailBuilder(alias.name, ranked_routes, mismatches, billed_counts, context.caller.name)
        self._inline_scope = CancelScope()
        is_adaptive = len(candidates) > 1 and self._affects_health and not alias_config.attempt_timeout
        self._detached = detached if is_adaptive else None
        self._plan = AttemptPlan(
            candidates=candidates,
            caller_name=context.caller.name,
            failback_timeouts=self._timeouts if is_adaptive else None,
            deadline=context.deadline,
            max_attempts=alias_config.max_attempts or max(_DEFAULT_MAX_ATTEMPTS, len(ranked_routes)),
            falls_back_on_invalid=alias_config.on_invalid == "fallback",
            falls_back_at_limit=not context.caller.is_low_priority,
            max_retry_delay=self._timeouts.default_hedge_delay if self._affects_health else None,
            jitter=RANDOM.random(),
        )

    async def run(self) -> Decision:
        finish, now = None, time.monotonic()
        self._loop_monitor.add_subscriber(now)
        try:
            step = choose_next_step(self._plan, self._attempts, now)
            if isinstance(step, Start):
                first_attempt = self._create_attempt(step, now)
                if first_attempt.is_detachable:
                    self._start_attempt_task(first_attempt)
                else:
                    finish = await self._run_inline(first_attempt, now)
            elif isinstance(step, Finish):
                finish = step
            finish = finish or await self._schedule_attempts()
        except asyncio.CancelledError:
            pass  # a `Decide` returns its cancellation as an error
        finally:
            has_child_tasks = bool(self._scheduler_task or self._attempt_tasks)
            if self._scheduler_task:
                await cancel_and_wait(self._scheduler_task)
                self._scheduler_task = None  # a cancelled task's traceback refers to `self`, which would be a cycle
            tasks = await self._stop_attempt_tasks(finish) if self._attempt_tasks else None
            self._loop_monitor.remove_subscriber()
            for attempt in self._attempts:
                if attempt.ended is None:
                    now = time.monotonic()
                    outcomes.classify_unfinished_attempt(attempt, finish, self._plan, now)
                    self._end_attempt(attempt, now)
            if tasks:
                raise_first_error(tasks)
        if has_child_tasks and (task := asyncio.current_task()) and task.cancelling():
            finish = None  # the cancellation arrived while the child tasks were stopping, and must still be reported
        return self._build_decision(finish)

    async def _run_inline(self, attempt: AttemptState, now: float) -> Finish | None:
        """Run the first attempt in the current task. Returns None if it failed before the scheduler was started."""
        plan, start_scheduler = self._plan, self._start_scheduler_task
        alarm_time = min(attempt.hedge_time, plan.deadline) if len(plan.candidates) > 1 else plan.deadline
        if attempt.route is not plan.candidates[0] and plan.failback_timeouts:  # a preferred target was skipped
            alarm_time = min(alarm_time, now + MIN_FAILBACK_DELAY)
        self._loop_monitor.set_alarm(start_scheduler, alarm_time, now)
        try:
            with self._inline_scope:
                await self._run_attempt(attempt)
        finally:
            self._loop_monitor.clear_alarm(start_scheduler)
        if self._scheduler_task:
            return await self._scheduler_task
        return Finish(attempt) if attempt.result else None

    def _start_scheduler_task(self) -> None:
        self._scheduler_task = asyncio.create_task(self._schedule_attempts())

    async def _schedule_attempts(self) -> Finish:
        """Start attempts until the request is decided. Then cancel those that cannot be detached."""
        try:
            while not isinstance(step := self._choose_next_step(), Finish):
                if isinstance(step, Wait):
                    await self._wait_for_attempt(step.until)
                else:
                    self._start_attempt_task(self._create_attempt(step, time.monotonic()))
            return step
        finally:
            # `run` cannot do this until the inline attempt has ended, and by then these could have sent more calls.
            for attempt, task in self._attempt_tasks:
                if not attempt.is_detachable:
                    task.cancel()
            self._inline_scope.cancel()

    def _choose_next_step(self) -> Start | Wait | Finish:
        now = time.monotonic()
        for attempt in self._attempts:
            if attempt.ended is None:
                self._update_stall_seconds(attempt, now)
        return choose_next_step(self._plan, self._attempts, now)

    async def _wait_for_attempt(self, until: float) -> None:
        """Wait until an attempt ends, or until the monotonic time `until`. Re-raises an attempt's unexpected error."""
        wakeup = self._scheduler_wakeup = asyncio.Event()
        timer = asyncio.get_running_loop().call_later(until - time.monotonic(), wakeup.set)
        try:
            await wakeup.wait()
        finally:
            timer.cancel()
        raise_first_error(task for _, task in self._attempt_tasks)

    def _create_attempt(self, step: Start, now: float) -> AttemptState:
        route, health = step.route, step.route.health
        probes = health.breaker.acquire_probes(route.model, self._plan.caller_name, now) if self._affects_health else ()
        hedge_delay = 0.0  # a failback is an extra attempt, so it must not delay the next candidate
        if not step.is_failback:
            hedge_delay = self._timeouts.compute_hedge_delay(route, self._context.client_timeout, is_probe=bool(probes))
        attempt = AttemptState(
            route=route,
            started=now,
            hedge_delay=hedge_delay,
            stall_baseline=self._loop_monitor.get_stall_seconds(now),
            probed_breakers=probes,
            is_failback=step.is_failback,
        )
        if self._detached and health.latency.is_recently_overtaken(route.model, self._timeouts.size_class):
            attempt.registered_calls = []
        is_retry = False
        for previous in self._attempts:
            if previous.route is route:
                is_retry, attempt.parts, attempt.truncated = True, previous.parts, previous.truncated
        self._trail.add_attempt(attempt)
        self._attempts.append(attempt)
        if self._affects_health:
            health.retry_budget.record_attempt(now, is_retry=is_retry)
        return attempt

    async def _run_attempt(self, attempt: AttemptState) -> None:
        try:
            attempt.result = await self._send(self._context, attempt, self._request)
            attempt.outcome = "ok"
        except Failure as failure:
            attempt.failure, attempt.outcome = failure.detach_traceback(), failure.fault.value
        finally:
            if self._scheduler_wakeup:
                self._scheduler_wakeup.set()
        now = time.monotonic()
        if not attempt.is_detached:
            self._end_attempt(attempt, now)
        elif attempt.result:
            self._update_stall_seconds(attempt, now)
            outcomes.record_detached_answer(attempt, self._timeouts, self._plan.caller_name, now)

    def _start_attempt_task(self, attempt: AttemptState) -> None:
        self._attempt_tasks += ((attempt, start_task(self._run_attempt_task, attempt)),)

    async def _run_attempt_task(self, attempt: AttemptState) -> None:
        self._loop_monitor.add_subscriber(time.monotonic())  # a detached attempt outlives the request's subscription
        try:
            await self._run_attempt(attempt)
        finally:
            self._loop_monitor.remove_subscriber()
            attempt.registered_calls = None  # each call refers to the attempt, which would be a cycle

    async def _stop_attempt_tasks(self, finish: Finish | None) -> list[asyncio.Task[None]]:
        """Cancel the attempts' tasks, but try to detach the earliest detachable one. Returns all the tasks."""
        attempt_tasks, self._attempt_tasks = self._attempt_tasks, ()
        tasks = [task for _, task in attempt_tasks]
        for attempt, task in attempt_tasks:
            if attempt.is_detachable and not task.done():
                # It is detached last, so that it cannot run again before the trail is built.
                await cancel_and_wait(*(other_task for other_task in tasks if other_task is not task))
                if self._try_detach(attempt, task, finish):
                    return tasks
                break
        await cancel_and_wait(*tasks)
        return tasks

    def _try_detach(self, attempt: AttemptState, task: asyncio.Task[None], finish: Finish | None) -> bool:
        if not self._detached or attempt.was_delayed_locally or not outcomes.is_overtaken(attempt, finish):
            return False
        timeout = self._timeouts.get_detached_timeout(attempt.route, self._context.client_timeout)
        remaining_seconds = attempt.started + attempt.stall_seconds + timeout - time.monotonic()
        footprint = self._context.reservation.size if self._context.reservation else 0
        return self._detached.try_detach(attempt, task, remaining_seconds, footprint)

    def _end_attempt(self, attempt: AttemptState, now: float) -> None:
        attempt.ended = now
        self._update_stall_seconds(attempt, now)
        if self._affects_health:
            outcomes.update_health(attempt, self._timeouts, self._context, now)

    def _update_stall_seconds(self, attempt: AttemptState, now: float) -> None:
        attempt.update_stall_seconds(self._loop_monitor.get_stall_seconds(now), now)

    def _build_decision(self, finish: Finish | None) -> Decision:
        """`finish` is None if the request was cancelled."""
        if finish is None:
            return Decision(outcome=build_cancelled_error(), trail=self._trail.build())
        attempt = finish.deciding_attempt
        if attempt and attempt.result:
            return Decision(
                outcome=attempt.result,
                trail=self._trail.build(),
                upstream=attempt.route.target.upstream,
                upstream_dialect=attempt.route.adapter.dialect,
                target=attempt.route.label,
                truncated=attempt.truncated,
            )
        now = time.monotonic()
        if attempt is None:
            self._trail.add_remaining_routes(now)
        if len(self._trail.mismatches) == len(self._alias.routes):
            error = build_no_candidate_error(self._alias, self._trail.mismatches)
        else:
            timeout, disallowed = self._alias.config.timeout, describe_disallowed_routes(self._trail.mismatches)
            error = outcomes.build_final_error(self._attempts, attempt, self._plan, timeout, now, disallowed)
        return Decision(outcome=error, trail=self._trail.build())
