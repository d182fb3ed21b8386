"""The daily counters of calibration samples. `redis_scripts.COUNT_SAMPLE_CALLS` is their counterpart in Redis."""

from collections import Counter
from collections.abc import Mapping, Sequence

import sqlalchemy as sql

from ..stores.backend import get_date
from .calibration_store import ConnectionOpener
from .tables import SAMPLE_COUNTERS

_RETENTION_DAYS = 7

_INCREMENT = sql.text(
    "INSERT INTO probity_sample_counters (day, alias, name, call_count) VALUES (:day, :alias, :name, :call_count)"
    " ON CONFLICT (day, alias, name) DO UPDATE"
    " SET call_count = probity_sample_counters.call_count + excluded.call_count"
)
_SELECT = sql.text("SELECT name, call_count FROM probity_sample_counters WHERE day = :day AND alias = :alias")


class SampleCounters:
    def __init__(self, open_connection: ConnectionOpener) -> None:
        self._open_connection = open_connection

    def read_total(self, day: str, alias: str) -> int:
        """Return the number of calls of `alias` on `day`. Raises StoreUnavailableError."""
        with self._open_connection() as connection:
            if not sql.inspect(connection).has_table(SAMPLE_COUNTERS.name):  # only a write migrates the journal
                return 0
            rows = connection.execute(_SELECT, {"day": day, "alias": alias})
            return sum(row.call_count for row in rows if row.name == "total")

    def count_calls(self, day: str, alias: str, calls: Sequence[Mapping[str, int]]) -> list[bool]:
        """Count each of `calls` whose counters are all under their limits, and return which were counted.

        A call maps the name of each of its counters to that counter's limit. Raises StoreUnavailableError.
        """
        scope, increments, results = {"day": day, "alias": alias}, Counter[str](), []
        with self._open_connection(writes=True) as connection:
            connection.execute(_INCREMENT, scope | {"name": "", "call_count": 0})  # its lock serializes the workers
            counts = Counter({row.name: row.call_count for row in connection.execute(_SELECT, scope)})
            if not counts.total():
                old_days = SAMPLE_COUNTERS.c.day < get_date(_RETENTION_DAYS)
                connection.execute(SAMPLE_COUNTERS.delete().where(old_days))
            for limits in calls:
                results.append(all(counts[name] + increments[name] < limit for name, limit in limits.items()))
                if results[-1]:
                    increments.update(limits.keys())
            if increments:
                rows = [scope | {"name": name, "call_count": count} for name, count in increments.items()]
                connection.execute(_INCREMENT, rows)
                connection.commit()
        return results
