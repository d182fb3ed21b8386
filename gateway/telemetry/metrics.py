"""Prometheus metrics.

Cardinality is bounded: a label value is a constant, a name from the config, or one of a few model versions or
question groups.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Literal, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess
from prometheus_client.metrics import MetricWrapperBase

from ..core.interface import Attempt
from .budget_collector import BudgetCollector
from .deferred_calls import DeferredCalls
from .model_versions import ModelVersionTracker
from .readiness_collector import ReadinessCollector
from .summary import RequestSummary

_Metric = TypeVar("_Metric", bound=MetricWrapperBase)

LATENCY_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_OVERHEAD_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1)
_DISTANCE_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.7, 1)


class Metrics:
    """Each metric is a function that returns the series for its label values."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.readiness, self.budgets = ReadinessCollector(), BudgetCollector()
        self.registry.register(self.readiness)
        self.registry.register(self.budgets)
        self.deferred_calls, self._version_tracker = DeferredCalls(), ModelVersionTracker()
        counter, gauge, histogram = self._create_counter, self._create_gauge, self._create_histogram
        self.requests = counter("requests", "Decision requests", "dialect", "alias", "key", "status", "code")
        self.batch_states = counter("batch_states", "States of batches", "alias", "key", "outcome")
        self.latency = histogram("request_duration_seconds", "Time to reply", LATENCY_BUCKETS, "alias")
        self.overhead = histogram("overhead_seconds", "Time spent in the gateway itself", _OVERHEAD_BUCKETS)
        self.attempts = counter("attempts", "Attempts at targets", "target", "outcome")
        self.attempt_latency = histogram("attempt_duration_seconds", "Time in an attempt", LATENCY_BUCKETS, "target")
        self.fallbacks = counter("fallbacks", "Fallbacks from a failed or slow target to another", "alias")
        self.answers = counter("answers", "Attempts that were answered", "alias", "target", "version", "rank")
        self.key_cooldowns = counter("keys_set_aside", "Failures of a pool's keys", "upstream", "number", "outcome")
        self.store_failures = counter("store_failures", "Failed uses of Redis, the ledger or the journal", "store")
        self.store_down = gauge("store_down", "1 while the store is failing", "livemax", "store")
        self.skips = counter("skips", "Targets that were skipped", "target", "reason")
        self.violations = counter("verification_failures", "Replies that broke a rule", "target", "rule")
        self.tokens = counter("tokens", "Tokens that upstreams reported", "target", "direction")
        self.cost = counter("cost_usd", "Cost of upstream calls", "target", "key")
        self.estimated_cost = counter("estimated_cost_usd", "The part of the cost that is estimated", "target", "key")
        self.cache = counter("cache_requests", "Lookups in the cache", "alias", "result")
        self.escalations = counter("escalated_questions", "Questions asked again", "alias", "result")
        self.calibrated = counter("calibrated_answers", "Answers, by calibration map", "alias", "target", "map")
        self.calibration_samples = counter("calibration_samples", "Calls for calibration", "alias", "target", "outcome")
        self.calibration_capped = counter("calibration_capped", "Samples that max_calls_per_day prevented", "alias")
        self.calibration_fits = counter("calibration_fits", "Automatic fits", "alias", "outcome")
        self.calibration_load_failures = counter(
            "calibration_load_failures", "Failed loads of stored maps", "alias", "reason"
        )
        self.shadow_calls = counter("shadow_calls", "Sampled calls", "alias", "to", "result")
        self.shadow_answers = counter("shadow_answers", "Shadow answers by agreement", "alias", "to", "result")
        self.shadow_distance = histogram(
            "shadow_distance", "Distance between answers", _DISTANCE_BUCKETS, "alias", "to"
        )
        self.shadow_latency = histogram(
            "shadow_duration_seconds", "Time to answer", LATENCY_BUCKETS, "alias", "to", "side"
        )
        self.shadow_cost = counter("shadow_cost_usd", "Cost of compared calls", "alias", "to", "side")
        self.reloads = counter("config_reloads", "Reloads of the config", "result")
        for result in ("ok", "refused"):
            self.reloads(result)  # exported as 0, so that rate() sees the first increment
        self.dropped = counter("telemetry_dropped", "Lines, spans and entries that a slow sink lost", "sink")
        self.in_flight = gauge("in_flight", "Requests in flight", "livesum")
        self.buffered = gauge("buffered_bytes", "Bytes of bodies and unread replies held", "livesum")
        self.breaker = gauge("breaker_state", "0 closed, 1 half open, 2 open", "livemax", "target")
        self.redis_down = gauge("redis_down", "1 while Redis is failing", "livemax")

    def record_request(self, summary: RequestSummary) -> None:
        alias, key = summary.alias, summary.key
        self.requests(summary.dialect, alias, key, summary.status, summary.error).inc()
        self.latency(alias).observe(summary.seconds)
        if (overhead := summary.overhead) is not None:
            self.overhead().observe(overhead)
        for attempt in summary.trail:
            self._record_attempt(attempt)
            self.record_spend(key, attempt)
        for result in summary.cache:
            self.cache(alias, result).inc()
        for result, question_count in summary.escalations:
            self.escalations(alias, result).inc(question_count)
        for outcome, count in summary.states.items() if summary.states else ():
            self.batch_states(alias, key, outcome).inc(count)

    def record_spend(self, key: str, attempt: Attempt) -> None:
        target = attempt.target
        if attempt.cost:
            self.cost(target, key).inc(attempt.cost)
        if attempt.estimated_cost:
            self.estimated_cost(target, key).inc(attempt.estimated_cost)
        if attempt.input_tokens:
            self.tokens(target, "input").inc(attempt.input_tokens)
        if attempt.output_tokens:
            self.tokens(target, "output").inc(attempt.output_tokens)

    def _record_attempt(self, attempt: Attempt) -> None:
        target = attempt.target
        if attempt.skip_reason:
            self.skips(target, attempt.skip_reason).inc()
            return
        self.attempts(target, attempt.outcome).inc()
        self.attempt_latency(target).observe(attempt.seconds)
        if attempt.model_version is not None:
            rank = "first" if attempt.is_first_choice else "fallback"
            self.answers(attempt.alias, target, self._version_tracker.record_version(attempt), rank).inc()
        if attempt.follows_other_target:
            self.fallbacks(attempt.alias).inc()
        if attempt.rule:
            self.violations(target, attempt.rule).inc()

    def render_exposition(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self.registry)
        multiprocess_registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(multiprocess_registry)  # type: ignore[no-untyped-call]
        multiprocess_registry.register(self.readiness)
        multiprocess_registry.register(self.budgets)
        return generate_latest(multiprocess_registry)

    def _create_counter(self, name: str, description: str, *labels: str) -> Callable[..., Counter]:
        return _cache_series(Counter(f"probity_{name}", description, labels, registry=self.registry), labels)

    def _create_gauge(
        self, name: str, description: str, mode: Literal["livesum", "livemax"], *labels: str
    ) -> Callable[..., Gauge]:
        return _cache_series(
            Gauge(f"probity_{name}", description, labels, registry=self.registry, multiprocess_mode=mode), labels
        )

    def _create_histogram(
        self, name: str, description: str, buckets: tuple[float, ...], *labels: str
    ) -> Callable[..., Histogram]:
        return _cache_series(
            Histogram(f"probity_{name}", description, labels, registry=self.registry, buckets=buckets), labels
        )


def _cache_series(metric: _Metric, labels: tuple[str, ...]) -> Callable[..., _Metric]:
    """Memoize `labels()`, which takes a lock and validates its arguments on every call."""
    return cache(metric.labels) if labels else lambda: metric
