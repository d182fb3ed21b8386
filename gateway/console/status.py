"""The status page: traffic over time, by alias and by target, and spend."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct, field, structs

from ...decision.errors import DecisionError
from ..journal.entry import SUCCESS_RESULTS
from ..journal.rollups import DAY, HOUR, MINUTE, Rollup, RollupKind, RollupSeries, merge_rollups
from ..pipeline.pipeline import Pipeline
from ..runtime.worker_thread import run_in_worker_thread
from ..stores.connection import StoreUnavailableError
from ..telemetry.summary import RequestSummary
from .health import (
    HEALTH_WINDOW_SECONDS,
    RollupRows,
    TargetHealth,
    classify_client_timeouts,
    classify_health,
    is_failure,
    merge_successes,
)
from .journal_reader import RollupLimiter, read_journal
from .recent import build_recent_rollups
from .spend import KeySpend, SpendReader


class TimeRange(NamedTuple):
    bucket_seconds: int
    """The length of one time bucket, in seconds."""
    bucket_count: int


RANGES = {
    "1h": TimeRange(MINUTE, 60),
    "24h": TimeRange(HOUR, 24),
    "7d": TimeRange(HOUR, 168),
    "30d": TimeRange(DAY, 30),
}

_GroupKey = TypeVar("_GroupKey")
_RollupQuery = Callable[[RollupKind, int, float], Iterable[tuple[RollupSeries, Rollup]]]


class RequestTotals(Struct):
    """`cost_usd` includes shadow calls, and the counts do not. The latency is that of successful requests."""

    request_count: int = field(name="requests")
    fallback_count: int = field(name="fallbacks")
    error_count: int = field(name="errors")
    cost_usd: float
    p50_ms: float | None
    p95_ms: float | None


class BucketTotals(RequestTotals):
    start: int
    """Unix time in seconds."""


class AliasStatus(RequestTotals):
    name: str
    policies: Sequence[str] | None
    """None if the alias is no longer in the config."""


class TargetStatus(Struct, kw_only=True):
    target: str
    breaker: str | None
    """The circuit breaker's state in this worker, or None if the target is no longer in the config."""
    today_usd: float | None
    """None if the target has no price."""
    health: TargetHealth
    recent_call_count: int
    """The successes and failures in the health window."""
    recent_failure_count: int
    last_failure: str | None
    model: str | None
    call_count: int = field(name="calls")
    failure_count: int = field(name="failures")
    p50_ms: float | None
    p95_ms: float | None


class Traffic(RequestTotals):
    bucket_seconds: int = field(name="span")
    is_partial: bool
    buckets: list[BucketTotals] = field(name="series")
    aliases: list[AliasStatus]
    targets: list[TargetStatus]


class StatusPage(Traffic):
    journal: Literal["on", "off", "down"]
    worker_pid: int = field(name="worker")
    worker_count: int = field(name="workers")
    redis: Literal["up", "down"] | None
    keys: list[KeySpend] | None
    """None if the ledger is unavailable."""


async def build_status_page(
    pipeline: Pipeline, spend_reader: SpendReader, summaries: Sequence[RequestSummary], range_name: str
) -> StatusPage:
    """An unavailable store is reported in the page. Without the journal, traffic is computed from `summaries`."""
    services, traffic = pipeline.services, None
    keys: list[KeySpend] | None
    try:
        keys, usd_by_target = await spend_reader.read_spend()
    except StoreUnavailableError:
        keys, usd_by_target = None, {}
    summarize = partial(_summarize_traffic, pipeline, usd_by_target, RANGES[range_name])
    if services.journal:
        with suppress(DecisionError):
            traffic = await read_journal(services.journal, lambda database: summarize(database.iter_rollups))
    is_journal_up = traffic is not None
    if traffic is None:
        traffic = await run_in_worker_thread(
            lambda: summarize(partial(_select_rollups, build_recent_rollups(summaries)))
        )
    return StatusPage(
        journal=("on" if is_journal_up else "down") if services.journal else "off",
        worker_pid=os.getpid(),
        worker_count=pipeline.config.server.workers,
        redis=("up" if services.redis.is_up else "down") if services.redis else None,
        keys=keys,
        **structs.asdict(traffic),
    )


def _select_rollups(
    rollups: Mapping[RollupSeries, Rollup], kind: RollupKind, bucket_seconds: int, since: float
) -> RollupRows:
    return [
        (series, rollup)
        for series, rollup in rollups.items()
        if series.kind == kind and series.span == bucket_seconds and series.start > since - bucket_seconds
    ]


def _summarize_traffic(
    pipeline: Pipeline, usd_by_target: Mapping[str, float], time_range: TimeRange, query: _RollupQuery
) -> Traffic:
    now, (bucket_seconds, bucket_count) = time.time(), time_range
    since = (int(now) // bucket_seconds - bucket_count + 1) * bucket_seconds
    limiter = RollupLimiter()
    requests = limiter.limit_rollups(query("requests", bucket_seconds, since))
    attempts = limiter.limit_rollups(query("attempts", bucket_seconds, since))
    recent_attempts = limiter.limit_rollups(query("attempts", MINUTE, now - HEALTH_WINDOW_SECONDS))
    requests_by_start = _group_rows(requests, lambda series: series.start)
    return Traffic(
        bucket_seconds=bucket_seconds,
        is_partial=limiter.is_partial,
        buckets=[
            BucketTotals(start=start, **structs.asdict(_sum_requests(requests_by_start[start])))
            for start in range(since, since + bucket_seconds * bucket_count, bucket_seconds)
        ],
        aliases=_summarize_aliases(pipeline, requests),
        targets=_summarize_targets(pipeline, usd_by_target, attempts, recent_attempts),
        **structs.asdict(_sum_requests(requests)),
    )


def _summarize_aliases(pipeline: Pipeline, requests: RollupRows) -> list[AliasStatus]:
    """Aliases that were removed from the config are included, so that the rows sum to the totals."""
    policies = {name: alias_config.policies for name, alias_config in pipeline.config.models.items()}
    requests_by_alias = _group_rows(requests, lambda series: series.alias)
    aliases = [
        AliasStatus(name=name, policies=policies.get(name), **structs.asdict(_sum_requests(requests_by_alias[name])))
        for name in dict.fromkeys([*policies, *filter(None, requests_by_alias)])
    ]
    return sorted(aliases, key=lambda alias: -alias.request_count)


def _summarize_targets(
    pipeline: Pipeline, usd_by_target: Mapping[str, float], attempts: RollupRows, recent_attempts: RollupRows
) -> list[TargetStatus]:
    """Targets that were removed from the config are included, so that the rows sum to the totals."""
    routes = pipeline.table.list_routes()
    breaker_states = {route.label: route.health.breaker.get_state(time.monotonic()) for route in routes}
    attempts_by_target = _group_rows(attempts, lambda series: series.subject)
    recent_attempts_by_target = _group_rows(recent_attempts, lambda series: series.subject)
    # A target with no price is still priced if its provider reported a cost.
    unpriced_targets = {route.label for route in routes if not route.find_price()}
    unpriced_targets -= {series.subject for series, rollup in attempts if rollup.cost}
    targets = []
    for name in dict.fromkeys([*breaker_states, *attempts_by_target, *usd_by_target]):
        rows: RollupRows = sorted(attempts_by_target[name], key=lambda row: -row[1].last_timestamp)
        call_count, successes = sum(rollup.count for _, rollup in rows), merge_successes(rows)
        p95_ms = successes.compute_duration_quantile(0.95)
        rows = classify_client_timeouts(rows, p95_ms)
        recent_rows = classify_client_timeouts(recent_attempts_by_target[name], p95_ms)
        targets.append(
            TargetStatus(
                target=name,
                breaker=breaker_states.get(name),
                today_usd=usd_by_target.get(name) or (None if name in unpriced_targets else 0),
                health=classify_health(recent_rows, is_breaker_open=breaker_states.get(name) == "open"),
                recent_call_count=_count_outcomes(recent_rows, lambda outcome: outcome != "cancelled"),
                recent_failure_count=_count_outcomes(recent_rows, is_failure),
                last_failure=next((series.outcome for series, _ in rows if is_failure(series.outcome)), None),
                model=next((series.model for series, _ in rows if series.model), None),
                call_count=call_count,
                failure_count=_count_outcomes(rows, is_failure),
                p50_ms=successes.compute_duration_quantile(0.5),
                p95_ms=p95_ms,
            )
        )
    return sorted(targets, key=lambda target: -target.call_count)


def _sum_requests(rows: RollupRows) -> RequestTotals:
    successes = merge_rollups(rollup for series, rollup in rows if series.outcome in SUCCESS_RESULTS)
    return RequestTotals(
        request_count=_count_outcomes(rows, lambda result: result != "shadow"),
        fallback_count=_count_outcomes(rows, lambda result: result == "fallback"),
        error_count=_count_outcomes(rows, lambda result: result not in (*SUCCESS_RESULTS, "shadow")),
        cost_usd=sum(rollup.cost for _, rollup in rows),
        p50_ms=successes.compute_duration_quantile(0.5),
        p95_ms=successes.compute_duration_quantile(0.95),
    )


def _group_rows(
    rows: RollupRows, get_key: Callable[[RollupSeries], _GroupKey]
) -> defaultdict[_GroupKey, list[tuple[RollupSeries, Rollup]]]:
    groups = defaultdict(list)
    for series, rollup in rows:
        groups[get_key(series)].append((series, rollup))
    return groups


def _count_outcomes(rows: RollupRows, predicate: Callable[[str], bool]) -> int:
    return sum(rollup.count for series, rollup in rows if predicate(series.outcome))
