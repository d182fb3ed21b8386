"""A worker's thread for `calibration: auto`. Every second it loads changed state, counts new samples and starts fits.

No worker is a leader: any of them counts, under the row's lock, and the one that acquires the lease fits.
"""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from ...config.schema import StateConfig
from ...journal.database import JournalDatabase
from ...routing.calibration_index import CalibrationIndex
from ...stores.connection import StoreUnavailableError, describe_error
from ...telemetry.metrics import Metrics
from .alias_synchronizer import AliasSynchronizer
from .fit_runner import FitRunner

POLL_SECONDS = 1.0

_FIT_POLL_SECONDS = 0.2
_MAX_COUNTING_SECONDS = 1.0  # in one pass, so that a backlog does not delay a lease's renewal
_LOAD_TIMEOUT_SECONDS, _CLOSE_TIMEOUT_SECONDS = 10, 2

_logger = logging.getLogger("probity")


class Calibrator:
    def __init__(self, config: StateConfig, database: JournalDatabase, metrics: Metrics) -> None:
        self._config, self._database, self._metrics = config, database, metrics
        self._runner = FitRunner(database.calibrations, metrics)
        self._aliases: list[AliasSynchronizer] = []
        self._has_tables = self._is_closing = False
        self._wake_event, self._loaded_event = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_until_closed, name="calibrator", daemon=True)

    def configure(self, indexes: Mapping[str, CalibrationIndex]) -> None:
        """Set the automatic aliases, by name. The first call starts the thread."""
        existing = {alias.index: alias for alias in self._aliases}
        self._aliases = [
            existing.get(index) or AliasSynchronizer(name, index, self._database, self._metrics)
            for name, index in indexes.items()
        ]
        self._wake_event.set()
        if self._thread.ident is None:
            self._thread.start()

    def wait_until_loaded(self) -> None:
        """Block until the stored maps are in use, or reading them has failed or timed out."""
        self._loaded_event.wait(_LOAD_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._is_closing = True
        self._wake_event.set()
        self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _run_until_closed(self) -> None:
        while True:
            self._wake_event.clear()
            if self._is_closing:
                break
            self._update_aliases(self._aliases)
            self._wake_event.wait(_FIT_POLL_SECONDS if self._runner.is_running else POLL_SECONDS)
        with suppress(StoreUnavailableError):
            self._runner.close()

    def _update_aliases(self, aliases: list[AliasSynchronizer]) -> None:
        failed_aliases: set[AliasSynchronizer] = set()
        with self._record_errors(aliases, failed_aliases):
            self._runner.poll()
            self._load_changes(aliases)
        self._loaded_event.set()
        deadline = time.monotonic() + _MAX_COUNTING_SECONDS
        for alias in (alias for alias in aliases if alias not in failed_aliases):
            with self._record_errors([alias], failed_aliases):
                alias.update_row(deadline)
                if not (self._runner.is_running or self._is_closing):
                    alias.start_fit_if_due(self._runner, self._config)
                alias.has_error = False

    def _load_changes(self, aliases: list[AliasSynchronizer]) -> None:
        store = self._database.calibrations
        self._has_tables = self._has_tables or store.is_migrated()
        headers = store.read_headers([alias.key.alias for alias in aliases]) if aliases and self._has_tables else {}
        for alias in aliases:
            alias.load_changes(headers.get(alias.key))

    @contextmanager
    def _record_errors(self, aliases: list[AliasSynchronizer], failed: set[AliasSynchronizer]) -> Iterator[None]:
        """On any error, pause the sampling of `aliases`, and add them to `failed`. Their maps stay in use."""
        try:
            yield
        except Exception as error:  # no error may terminate the thread
            reason = str(error) if isinstance(error, StoreUnavailableError) else describe_error(error)
            self._has_tables = False
            failed.update(aliases)
            for alias in aliases:
                self._metrics.calibration_load_failures(alias.key.alias, "journal_unavailable").inc()
                if not alias.has_error:
                    message = "The calibration of %s cannot be updated (%s): its last maps stay, and sampling pauses"
                    _logger.warning(message, alias.key.alias, reason)
                alias.has_error, alias.index.pair_demand = True, None
