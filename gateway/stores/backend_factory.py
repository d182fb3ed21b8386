"""Opens the Redis and SQLite backends, for the server and for commands."""

from pathlib import Path
from typing import NamedTuple

from ..telemetry.metrics import Metrics
from .connection import StoreConnection
from .redis_backend import RedisBackend
from .sqlite_backend import SqliteBackend


class Backends(NamedTuple):
    redis: RedisBackend | None
    sqlite: SqliteBackend | None

    def list_connections(self, *, read_only: bool = False) -> list[StoreConnection]:
        """Return the connections whose `serve()` must run. With `read_only`, `ledger.db` is not created or written."""
        sqlite = self.sqlite.reader if self.sqlite and read_only else self.sqlite
        return [connection for connection in (self.redis, sqlite) if connection]


def open_backends(
    redis_url: str | None, state_directory: Path | None, metrics: Metrics, *, is_serving: bool = False
) -> Backends:
    """Create a backend for each of `redis_url` and `state_directory` that is set. Neither connects before `serve()`.

    With `is_serving`, this process is counted among those that divide each limit during a Redis outage.
    """
    return Backends(
        RedisBackend(redis_url, metrics, is_serving=is_serving) if redis_url else None,
        SqliteBackend(state_directory, metrics) if state_directory else None,
    )
