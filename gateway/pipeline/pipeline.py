"""Composes each alias of a config into one `Decide`. A request passes through the wrappers in this order:

    journal > ledger > retry deduplication > cache > budget > sampling > shadow > escalation > confidence
    > calibration > attempt loop > split > key selection > key refresh > call

A wrapper that the alias does not enable is omitted. The budget is inside the cache, because a cache hit costs nothing.
Escalation and shadow calls enter their alias at `sampling`, because the request has already been admitted. A
calibration sample enters at the attempt loop.
"""

import logging
import time
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from ...decision.request import Request
from ..config.schema import Config
from ..config.validation import list_config_warnings
from ..core.caller import Caller
from ..core.interface import Context, Decide, Decision
from ..routing.candidates import build_not_allowed_error
from ..routing.table import MAX_MATCHED_MODELS, Alias, RoutingTable
from ..upstream.attempt_loop import build_attempt_loop
from ..upstream.call import build_sender
from .batch import decide_concurrently
from .budget import build_unpriced_error, wrap_with_budget
from .cache import wrap_with_cache
from .calibration import wrap_with_calibration
from .confidence import wrap_with_dialect_confidence
from .escalation import wrap_with_escalation
from .key_refresh import wrap_with_key_refresh
from .key_selection import wrap_with_key_selection
from .recording import wrap_with_journal, wrap_with_ledger, wrap_with_shadow_journal
from .retry_deduplication import wrap_with_retry_deduplication
from .services import Services
from .shadow import wrap_with_shadow
from .shadow_comparison import ShadowComparison
from .split import wrap_with_split

if TYPE_CHECKING:
    from .sampling import Sampler


class Pipeline:
    """The composed aliases of one config. A reload creates a new instance; requests in flight keep the previous one."""

    def __init__(self, config: Config, services: Services, previous: "Pipeline | None" = None) -> None:
        """Raises ConfigError. Target health carries over from `previous`."""
        services.check_state_directory(config)
        self.config, self.services = config, services
        self.table: RoutingTable = RoutingTable(config, previous.table if previous else None)
        for warning in list_config_warnings(config):
            logging.getLogger("probity").warning("%s", warning)
        services.configure(config.limits, self.table.upstream_groups)
        services.upstream_policy.configure(config.keys)
        self._budget_keys = [name for name, key in config.keys.items() if key.has_budget]
        services.budgets.configure(self._budget_keys)
        services.budget_monitor.configure(config.keys)
        self._refreshing_keys = services.refreshing_keys.configure(config, prefetch=services.is_serving)
        for route in previous.table.list_routes() if previous else ():
            services.metrics.breaker(route.label).set(0)  # otherwise a removed target's gauge would stay at "open"
        self._get_sampler = cache(self._build_sampler)
        # A wildcard alias is composed once for each model name that matches it.
        self.get_decide = lru_cache(maxsize=len(config.models) + MAX_MATCHED_MODELS)(self._compose_wrappers)
        for alias in self.table.aliases.values():
            self.get_decide(alias)

    def _compose_wrappers(self, alias: Alias) -> Decide:
        alias_config, services = alias.config, self.services
        decide = self._compose_admitted(alias, use_dialect_confidence=alias_config.confidence == "dialect")
        if self._budget_keys:
            decide = wrap_with_budget(decide, services.budgets)
        if alias_config.cache:
            decide = wrap_with_cache(decide, alias, services.cache, alias_config.cache.ttl)
        decide = wrap_with_retry_deduplication(decide, alias, services.failure_memory)
        decide = wrap_with_ledger(decide, alias.name, services.ledger)
        return (
            wrap_with_journal(decide, alias, services.journal, self.config.get_journal_policy(alias.name))
            if services.journal
            else decide
        )

    def _compose_admitted(self, alias: Alias, *, use_dialect_confidence: bool) -> Decide:
        """Compose the wrappers from `sampling` inwards, for a request that has passed the cache and the budget."""
        alias_config, services = alias.config, self.services
        decide = self._compose_calls(alias)
        if alias.calibration_index:
            decide = wrap_with_calibration(
                decide, alias, alias.calibration_index, services.metrics, use_dialect_confidence=use_dialect_confidence
            )
        if use_dialect_confidence:  # outside calibration, which reports the provider's own confidence
            decide = wrap_with_dialect_confidence(decide)
        if alias_config.escalate:
            escalation_alias = self.table.find_alias(alias_config.escalate.to)
            decide_escalated = self._compose_admitted(escalation_alias, use_dialect_confidence=use_dialect_confidence)
            decide = wrap_with_escalation(decide, decide_escalated, alias_config.escalate)
        if alias_config.shadow and services.shadow_tasks:
            shadow_alias = self.table.find_alias(alias_config.shadow.to)
            decide_shadow = self._compose_admitted(shadow_alias, use_dialect_confidence=False)
            decide_shadow = wrap_with_ledger(decide_shadow, shadow_alias.name, services.ledger)
            if services.journal:
                decide_shadow = wrap_with_shadow_journal(decide_shadow, shadow_alias.name, services.journal)
            comparison = ShadowComparison(alias, shadow_alias, decide_shadow, services.shadow_tasks, services.metrics)
            decide = wrap_with_shadow(decide, comparison.start_copy)
        if sampler := self._get_sampler(alias.name):
            decide = wrap_with_shadow(decide, sampler.start_samples)
        return decide

    def _compose_calls(self, alias: Alias) -> Decide:
        """Compose the attempt loop and the wrappers inside it."""
        services = self.services
        send = build_sender(
            services.client, services.upstream_policy, services.cost_estimator, self.config.limits.max_reply_bytes
        )
        if any(route.target.upstream in self._refreshing_keys for route in alias.routes):
            send = wrap_with_key_refresh(send, self._refreshing_keys)
        if any(route.key_pool for route in alias.routes):
            send = wrap_with_key_selection(send, services.rate_limiter, services.metrics)
        return build_attempt_loop(
            alias,
            wrap_with_split(send) if alias.config.split else send,
            services.upstream_policy,
            services.loop_monitor,
            services.detached_attempts,
        )

    def _build_sampler(self, alias_name: str) -> "Sampler | None":
        alias, services = self.table.aliases[alias_name], self.services
        settings = alias.config.auto_calibration
        if not (settings and services.journal and services.shadow_tasks):
            return None
        # These are imported here, so that they add no start-up time to a gateway that does not sample.
        from .sample_cap import SampleCap
        from .sample_pacing import GroupQuotas
        from .sample_sender import SampleSender
        from .sampling import Sampler

        counters, quotas, senders = services.journal.database.sample_counters, GroupQuotas(), {}
        cap = SampleCap(self.config, alias_name, settings.max_calls_per_day, counters, services.redis)
        for route in alias.routes:
            single_target = alias.with_single_route(route)
            decide = self._compose_calls(single_target)
            senders[route.label] = SampleSender(single_target, decide, cap, quotas, services)
        return Sampler(alias, senders, quotas, services.shadow_tasks)

    def resolve_alias(self, caller: Caller, model: str | None) -> Alias:
        """Return the alias for `model`. Raises DecisionError if there is none, or if `caller` may not use it."""
        alias = self.table.find_alias(model)
        caller.require_model(alias.name, model or self.config.default_model)
        if caller.allowed_upstreams is not None and not caller.select_routes(alias.routes):
            raise build_not_allowed_error(alias)
        if caller.has_budget and (unpriced_routes := caller.select_routes(self.table.list_unpriced_routes(alias))):
            raise build_unpriced_error(unpriced_routes[0])
        return alias

    async def admit(self, caller: Caller, request_count: int) -> None:
        """Count `request_count` against the caller's rate limit, and refresh its spend. Raises DecisionError."""
        if caller.requests_per_minute:
            await self.services.rate_limiter.admit(caller.name, caller.requests_per_minute, request_count)
        if caller.has_budget:
            await self.services.budgets.get(caller.name).refresh()

    async def decide_batch(self, alias: Alias, context: Context, requests: Sequence[Request]) -> list[Decision]:
        """Decide each of `requests`. Raises DecisionError if the budget is exhausted and `alias` has no cache."""
        caller = context.caller
        needs_budget = caller.has_budget and not alias.config.cache
        if needs_budget and (error := self.services.budgets.get(caller.name).find_error(caller)):
            for _ in requests:
                self.services.ledger.record(caller, alias.name, Decision(outcome=error))
            raise error
        return await decide_concurrently(
            self.get_decide(alias), context, requests, self.config.limits.batch_concurrency
        )

    def update_metrics(self) -> None:
        """Flush deferred metric updates and set the gauges to their current values."""
        metrics, admission, now = self.services.metrics, self.services.admission, time.monotonic()
        metrics.deferred_calls.flush()
        metrics.readiness.aliases = self.table.aliases.values()
        metrics.in_flight().set(admission.requests.used)
        metrics.buffered().set(admission.bytes.used)
        metrics.redis_down().set(bool(self.services.redis and not self.services.redis.is_up))
        for route in self.table.list_routes():
            metrics.breaker(route.label).set(("closed", "half_open", "open").index(route.health.breaker.get_state(now)))
