"""Converts this worker's recent requests to the journal's types, for when the journal is disabled or unavailable."""

import time
from collections.abc import Iterable

from ..core.interface import sum_costs
from ..journal.entry import EntryHeader, StoredOutcome, build_stored_attempts
from ..journal.rollups import Rollup, RollupBuilder, RollupSeries
from ..telemetry.summary import RequestSummary


def build_recent_entries(summaries: Iterable[RequestSummary]) -> list[tuple[EntryHeader, StoredOutcome]]:
    """Return one entry for each summary, newest first. A batch is a single entry."""
    clock_offset, entries = time.time() - time.monotonic(), []
    for summary in summaries:
        model = next((attempt.model_version for attempt in summary.trail if attempt.model_version), None)
        outcome = StoredOutcome(
            model=model,
            error={"code": summary.error, "status": summary.status, "message": ""} if summary.error else None,
            trail=build_stored_attempts(summary.trail, model),
            cache=summary.cache_result if summary.cache else "",
        )
        timestamp = int((clock_offset + summary.started) * 1000) * 1000
        header = EntryHeader(timestamp, summary.id, None, summary.key, summary.alias, sum_costs(summary.trail))
        entries.append((header, outcome))
    return sorted(entries, key=lambda entry: -entry[0].timestamp)


def build_recent_rollups(summaries: Iterable[RequestSummary]) -> dict[RollupSeries, Rollup]:
    builder = RollupBuilder()
    for header, outcome in build_recent_entries(summaries):
        builder.add(header.timestamp, header.key, header.alias, header.cost_usd, outcome)
    return builder.build()
