"""The state that persists across config reloads: connections, counters, stores and background tasks."""

import logging
from collections.abc import AsyncIterator, Collection, Hashable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio.to_thread

from ..config.loader import check_state_directory_optional
from ..config.schema import Config, LimitsConfig
from ..core.admission import Admission
from ..credentials.key_refresh import RefreshingKeyRegistry
from ..stores.backend_factory import open_backends
from ..stores.budget_monitor import BudgetMonitor
from ..stores.budgets import Budgets
from ..stores.connection import run_background_tasks
from ..stores.failure_memory import FailureMemory
from ..stores.ledger import Ledger
from ..stores.rate_limiter import RateLimiter, SharedStore
from ..stores.reply_cache import ReplyCache
from ..stores.state_directory import find_write_error
from ..telemetry.metrics import Metrics
from ..upstream.cost_estimator import CostEstimator
from ..upstream.detached_attempts import DetachedAttempts
from ..upstream.loop_monitor import LoopMonitor
from ..upstream.transport import UpstreamTransport
from ..upstream.upstream_policy import UpstreamPolicy
from ..upstream.wreq_transport import WreqTransport
from .shadow import ShadowTasks

if TYPE_CHECKING:
    from ..journal.writer import JournalWriter

_FLUSH_TIMEOUT_SECONDS = 2


class Services:
    def __init__(self, config: Config, metrics: Metrics, client: UpstreamTransport, *, is_serving: bool) -> None:
        """`is_serving` is false for a command, which has no journal and no shadow calls (it exports no metrics)."""
        self.metrics, self.client = metrics, client
        self.admission, self.loop_monitor = Admission(), LoopMonitor()
        self.detached_attempts, self.cost_estimator = DetachedAttempts(self.admission), CostEstimator()
        self.shadow_tasks = ShadowTasks(self.admission) if is_serving else None
        self.state_directory_error = find_write_error(config.state_dir) if config.state_dir else None
        state_directory = None if self.state_directory_error else config.state_dir
        self.backends = open_backends(config.redis_url, state_directory, metrics, is_serving=is_serving)
        self.redis, self.sqlite = self.backends
        self.ledger, self.failure_memory = Ledger(self.redis, self.sqlite), FailureMemory(self.redis)
        self._worker_count = config.server.workers
        self.budgets = Budgets(self.ledger, self._count_processes)
        self.budget_monitor = BudgetMonitor(self.ledger, metrics.budgets)
        stores = [SharedStore(self.redis, lambda: 1)] if self.redis else []
        if self.sqlite:
            stores.append(SharedStore(self.sqlite, lambda: self._count_processes() / self._worker_count))
        self.rate_limiter = RateLimiter(stores, self._count_processes)
        self.cache = ReplyCache(self.redis, config.limits.max_cache_bytes)
        self.refreshing_keys = RefreshingKeyRegistry()
        self.upstream_policy = UpstreamPolicy()
        self.journal: JournalWriter | None = None
        self.is_serving = is_serving
        self.check_state_directory(config)
        if self.state_directory_error:
            message = "state_dir cannot be written (%s), so without Redis, spend and limits are kept only in memory"
            logging.getLogger("probity").warning(message, self.state_directory_error)
        if config.journal and is_serving:
            self.journal = _open_journal(config, metrics)

    def _count_processes(self) -> int:
        """Return how many processes divide each limit while their store is down."""
        return max(self._worker_count, self.redis.process_count if self.redis else 0)

    def check_state_directory(self, config: Config) -> None:
        """Raise ConfigError if a server's `config` requires `state_dir` and the directory is not writable."""
        if self.state_directory_error and self.is_serving:
            check_state_directory_optional(config, self.state_directory_error)

    def get_store_errors(self) -> dict[str, str | None]:
        """Return the latest error of Redis and of `ledger.db`, or None for a store that is healthy."""
        errors = {"redis": self.redis.health.error} if self.redis else {}
        return errors | {"ledger": self.sqlite.health.error if self.sqlite else self.state_directory_error}

    def configure(self, limits: LimitsConfig, upstream_groups: Collection[Hashable]) -> None:
        self.admission.configure(limits, upstream_groups)
        if self.cache.max_bytes != limits.max_cache_bytes:
            self.cache = ReplyCache(self.redis, limits.max_cache_bytes)
        if self.shadow_tasks:
            self.shadow_tasks.max_count = limits.max_shadow_calls

    async def flush(self) -> None:
        """Store the spend and the journal entries so far, waiting at most `_FLUSH_TIMEOUT_SECONDS` for the journal."""
        await self.ledger.flush()
        if journal := self.journal:
            await anyio.to_thread.run_sync(journal.wait_until_written, _FLUSH_TIMEOUT_SECONDS)

    async def close(self) -> None:
        self.refreshing_keys.close()
        if self.shadow_tasks:
            await self.shadow_tasks.close()
        await self.detached_attempts.close()
        await self.budget_monitor.close()
        await self.ledger.close()
        if self.journal:
            await anyio.to_thread.run_sync(self.journal.close)
        await self.client.close()


def _open_journal(config: Config, metrics: Metrics) -> "JournalWriter":
    from ..journal.writer import JournalWriter  # deferred, because SQLAlchemy costs start-up time and memory

    return JournalWriter(config, metrics)


@asynccontextmanager
async def open_services(
    config: Config, metrics: Metrics, client: UpstreamTransport | None = None, *, is_serving: bool = True
) -> AsyncIterator[Services]:
    services = Services(config, metrics, client or WreqTransport(), is_serving=is_serving)
    ledger, budgets = services.ledger, services.budgets
    background_tasks = [connection.serve() for connection in services.backends.list_connections()]
    if background_tasks:
        background_tasks += [ledger.run_flush_loop(), budgets.run_publish_loop(), budgets.run_renewal_loop()]
    if services.redis:
        background_tasks.append(ledger.run_redis_restore_loop())
        if is_serving:
            background_tasks.append(budgets.run_refresh_loop(services.redis))
    async with run_background_tasks(background_tasks):
        try:
            yield services
        finally:
            await services.close()
