"""Accuracy by model version, for the questions page. The scan is bounded, since it shares a CPU with live requests."""

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cachetools import TLRUCache
from msgspec import Struct, structs

from ..analysis.serialization import to_json_object
from ..journal.rollups import Rollup, RollupSeries
from ..journal.scanned_outcome import ScanScope

if TYPE_CHECKING:
    from ..journal.database import JournalDatabase

_MAX_LABEL_COUNT = 20_000
_MAX_UNLABELLED_COUNT = 50_000
_MAX_GROUP_COUNT = 20
_MAX_CACHED_SCOPE_COUNT = 64
_CACHE_SECONDS_PER_CPU_SECOND = 100


class AccuracySection(Struct, frozen=True):
    groups: list[list[dict[str, object]]] = []
    """For each labelled question group, its rows of `probity journal accuracy --json`, without their curves."""
    group_count: int = 0
    notes: list[str] = []


class AccuracyReader:
    """Caches a section in proportion to its cost, so that polling takes about 1% of a CPU."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cache: TLRUCache[ScanScope, tuple[AccuracySection, float]] = TLRUCache(
            _MAX_CACHED_SCOPE_COUNT, lambda _, item, now: now + item[1] * _CACHE_SECONDS_PER_CPU_SECOND
        )

    def read_section(
        self,
        database: "JournalDatabase",
        key: str | None,
        alias: str | None,
        rollups: Sequence[tuple[RollupSeries, Rollup]],
    ) -> AccuracySection:
        """`rollups` are the page's answer rollups. Raises StoreUnavailableError."""
        scope = ScanScope(
            key=key, alias=alias, max_label_count=_MAX_LABEL_COUNT, max_unlabelled_count=_MAX_UNLABELLED_COUNT
        )
        with self._lock:
            if cached := self._cache.get(scope):
                return cached[0]
            started = time.thread_time()
            section = _build_section(database, scope, rollups)
            self._cache[scope] = section, time.thread_time() - started
            return section


def _build_section(
    database: "JournalDatabase", scope: ScanScope, rollups: Sequence[tuple[RollupSeries, Rollup]]
) -> AccuracySection:
    # These import SQLAlchemy, which a gateway without a journal does not load.
    from ..analysis.live_accuracy.report import AccuracyOptions, build_accuracy_report
    from ..journal.label_table import has_labels

    with database.open_connection() as connection:
        if not has_labels(connection):
            return AccuracySection()
    report = build_accuracy_report(database, scope, AccuracyOptions(), rollups)
    groups = [labelled for rows in report.list_groups() if (labelled := [row for row in rows if row.label_count])]
    return AccuracySection(
        [
            [to_json_object(structs.replace(row, reliability=[], error_by_coverage=[])) for row in rows]
            for rows in groups[:_MAX_GROUP_COUNT]
        ],
        len(groups),
        report.notes,
    )
