"""Rollups: aggregates of the journal's entries by minute, hour and day.

They are updated in the transaction that inserts the entries, so the console and drift detection read a few hundred rows
regardless of the entry count. Their JSON names are persisted, so changing one requires a migration in `tables.py`.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from .answer_statistics import AnswerStatistics
from .entry import StoredOutcome, compute_duration_ms, get_result, sanitize_model_name
from .group_totals import GroupTotal

MINUTE, HOUR, DAY = 60, 3600, 86400
ALL_QUESTION_SETS = "0"
"""The subject of an "answers" series. Release 0.2.0 had a series for each question set, with its digest there."""

_BUCKETS_PER_OCTAVE = 8
_MINUTE_MICROSECONDS = MINUTE * 10**6

RollupKind = Literal["requests", "index", "attempts", "answers"]


class RollupSeries(NamedTuple):
    """The dimensions that identify a rollup. The field names are column names, and their order is hashed.

    | kind     | subject             | outcome         | other dimensions  | span |
    | requests |                     | result          | alias             | any  |
    | index    |                     | result          | alias, key, model | hour |
    | attempts | target              | attempt outcome | model             | any  |
    | answers  | ALL_QUESTION_SETS   | role            | alias, key, model | hour |

    A role is "ok", "fallback", "escalation" or "shadow ALIAS". An attempt has a duration if it succeeded, or was
    cancelled by a client's disconnect.
    """

    kind: RollupKind
    span: int
    """The period's length in seconds."""
    start: int
    """The period's start, as Unix time in seconds."""
    key: str = ""
    alias: str = ""
    subject: str = ""
    outcome: str = ""
    model: str = ""

    @property
    def role(self) -> str:
        """The role of an "answers" series, which is stored in the `outcome` column."""
        return self.outcome

    @property
    def is_shadow(self) -> bool:
        return self.role.startswith("shadow")


class Rollup(Struct, omit_defaults=True):
    count: int = 0
    cost: float = 0.0
    first_timestamp: int = field(default=2**62, name="first")
    last_timestamp: int = field(default=0, name="last")
    """This and `first_timestamp` are Unix times in microseconds."""
    duration_histogram: dict[int, int] = field(default_factory=dict, name="durations")
    """Counts by logarithmic bucket. Each bucket is about 9% wide."""
    answers: dict[int, AnswerStatistics] = {}
    """Only in a rollup of release 0.2.0. By question index, with counts by option index, "refused" or "failed"."""
    groups: list[GroupTotal] = []
    """`merge` appends to it, and `merge_totals` then restores its bounds."""

    def add(self, timestamp: int, cost: float | None = None, duration_ms: float | None = None) -> None:
        self.count += 1
        self.cost += cost or 0
        if timestamp < self.first_timestamp:
            self.first_timestamp = timestamp
        if timestamp > self.last_timestamp:
            self.last_timestamp = timestamp
        if duration_ms is not None:
            bucket = int(math.log2(1 + duration_ms) * _BUCKETS_PER_OCTAVE)
            self.duration_histogram[bucket] = self.duration_histogram.get(bucket, 0) + 1

    def merge(self, other: "Rollup") -> None:
        self.count += other.count
        self.cost += other.cost
        self.first_timestamp = min(self.first_timestamp, other.first_timestamp)
        self.last_timestamp = max(self.last_timestamp, other.last_timestamp)
        for bucket, count in other.duration_histogram.items():
            self.duration_histogram[bucket] = self.duration_histogram.get(bucket, 0) + count
        self.groups += other.groups

    def count_durations_above(self, duration_ms: float) -> int:
        bucket_position = math.log2(1 + duration_ms) * _BUCKETS_PER_OCTAVE
        return sum(count for bucket, count in self.duration_histogram.items() if bucket > bucket_position)

    def compute_duration_quantile(self, quantile: float) -> float | None:
        """Return the midpoint, in milliseconds, of the bucket that contains `quantile`, or None if there is no data."""
        remaining_count = quantile * sum(self.duration_histogram.values())
        for bucket, count in sorted(self.duration_histogram.items()):
            remaining_count -= count
            if remaining_count <= 0:
                return float(2 ** ((bucket + 0.5) / _BUCKETS_PER_OCTAVE) - 1)
        return None


def merge_rollups(rollups: Iterable[Rollup]) -> Rollup:
    total = Rollup()
    for rollup in rollups:
        total.merge(rollup)
    return total


class RollupBuilder:
    """Aggregates entries by minute. `build` then merges the minutes into every stored bucket length."""

    def __init__(self) -> None:
        # Keyed by a plain tuple, for speed: kind, minute, and the last five fields of RollupSeries.
        self._minute_rollups: defaultdict[tuple[Any, ...], Rollup] = defaultdict(Rollup)

    def add(self, timestamp: int, key: str, alias: str, cost: float | None, outcome: StoredOutcome) -> None:
        """Count one request or shadow call, and its attempts."""
        rollups, minute = self._minute_rollups, timestamp // _MINUTE_MICROSECONDS
        model = sanitize_model_name(outcome.model or "")
        if outcome.shadow:
            rollups["requests", minute, "", "", "", "shadow", ""].add(timestamp, cost)
        else:
            rollup = rollups["index", minute, key, alias, "", get_result(outcome), model]
            rollup.add(timestamp, cost, compute_duration_ms(outcome))
        for attempt in outcome.trail:
            if attempt.outcome != "skipped":
                is_success = attempt.outcome == "ok"
                attempt_model = sanitize_model_name(attempt.model or model) if is_success else ""
                rollup = rollups["attempts", minute, "", "", attempt.target, attempt.outcome, attempt_model]
                is_timed = is_success or (attempt.outcome == "cancelled" and get_result(outcome) == "cancelled")
                rollup.add(timestamp, attempt.cost_usd, attempt.duration_ms if is_timed else None)

    def build(self) -> dict[RollupSeries, Rollup]:
        rollups: defaultdict[RollupSeries, Rollup] = defaultdict(Rollup)
        for (kind, minute, *dimensions), rollup in self._minute_rollups.items():
            for series in _expand_series(RollupSeries(kind, MINUTE, minute * MINUTE, *dimensions)):
                rollups[series._replace(start=series.start // series.span * series.span)].merge(rollup)
        return rollups


def _expand_series(series: RollupSeries) -> Iterator[RollupSeries]:
    """Yield each stored series that the one-minute `series` contributes to, with `start` not yet aligned."""
    if series.kind == "index":
        yield series._replace(span=HOUR)
        series = series._replace(kind="requests", key="", model="")
    yield from (series._replace(span=bucket_seconds) for bucket_seconds in (MINUTE, HOUR, DAY))
