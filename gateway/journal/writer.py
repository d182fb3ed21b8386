"""Writes entries in a background thread. A slow or failed database can drop entries, but never delays a response."""

import logging
import math
import threading
import time
from collections import Counter

from ..config.schema import Config
from ..core.interface import RequestRecord
from ..stores.connection import HEALTH_CHECK_SECONDS, StoreHealth, StoreUnavailableError, describe_error
from ..telemetry.metrics import Metrics
from .database import JournalDatabase, RowRejectedError
from .entry import StoredOutcome
from .entry_queue import EntryQueue, Loss
from .entry_row import EntryRow, estimate_bytes

MAX_QUEUED_BYTES = 64 * 2**20
"""The limit for all caller keys together. One key can use about half of it."""

_BATCH_INTERVAL_SECONDS, _PRUNE_INTERVAL_SECONDS, _CLOSE_TIMEOUT_SECONDS = 0.25, 60, 5
_LOSS_LOG_INTERVAL_SECONDS = 10
_MAX_BATCH_ROW_COUNT = 2000
_LOSS_DESCRIPTIONS: dict[Loss, str] = {
    "content": "kept without their content",
    "questions": "kept without their content, questions and answers",
    "entry": "dropped",
}

_logger = logging.getLogger("probity")


class JournalWriter:
    def __init__(self, config: Config, metrics: Metrics) -> None:
        assert config.journal
        self.database = JournalDatabase(config)
        self._prune_after_bytes = config.journal.max_bytes // 100
        self._health = StoreHealth(
            "The journal", metrics, degraded_behavior="entries wait in memory, and may be dropped"
        )
        self._on_drop = metrics.dropped("journal").inc
        self._queue = EntryQueue(MAX_QUEUED_BYTES)
        self._losses: Counter[tuple[str, Loss]] = Counter()
        self._losses_lock, self._next_loss_log_time = threading.Lock(), -math.inf
        self._next_prune_time, self._unpruned_bytes = -math.inf, 0
        self._wake_event, self._closing_event = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True)
        self._thread.start()

    def add(self, record: RequestRecord, cost: float | None, outcome: StoredOutcome) -> None:
        if loss := self._queue.add(record, cost, outcome):
            with self._losses_lock:
                self._losses[record.key_name, loss] += 1
            if loss == "entry":
                self._on_drop()
        if not self._wake_event.is_set():
            self._wake_event.set()

    def get_queue_position(self) -> int:
        return self._queue.count_appended()

    def has_written(self, queue_position: int) -> bool:
        """Return whether the entries that were queued at `get_queue_position` have left the queue."""
        return self._queue.removed_count >= queue_position

    def wait_until_written(self, timeout_seconds: float) -> None:
        """Block until the entries that are now queued are written, or for `timeout_seconds`."""
        queue_position, deadline = self.get_queue_position(), time.monotonic() + timeout_seconds
        while not self.has_written(queue_position) and time.monotonic() < deadline:
            time.sleep(_BATCH_INTERVAL_SECONDS / 10)

    def close(self) -> None:
        self._closing_event.set()
        self._wake_event.set()
        self._thread.join(_CLOSE_TIMEOUT_SECONDS)
        self._log_losses()
        if self._queue:
            _logger.error("%d journal entries could not be written", len(self._queue))

    def _write_until_closed(self) -> None:
        while True:
            self._wake_event.clear()
            is_closing = self._closing_event.is_set()
            try:
                if not is_closing:
                    self._prune_if_due()  # first, since a write may need the space
                self._write_queue()
                self._health.record_status(None)
            except Exception as error:  # no database error may terminate the thread
                self._health.record_status(
                    str(error) if isinstance(error, StoreUnavailableError) else describe_error(error)
                )
                self._next_prune_time = -math.inf
            if is_closing:
                break
            if self._losses and time.monotonic() >= self._next_loss_log_time:
                self._log_losses()
            wake_time = min(self._next_prune_time, self._next_loss_log_time if self._losses else math.inf)
            self._wake_event.wait(max(0, wake_time - time.monotonic()))
            self._closing_event.wait(HEALTH_CHECK_SECONDS if self._health.error else _BATCH_INTERVAL_SECONDS)
        self.database.close()

    def _write_queue(self) -> None:
        """Write the queued rows, removing each only after its commit. Raises StoreUnavailableError."""
        remaining_count, max_rows = len(self._queue), _MAX_BATCH_ROW_COUNT
        while remaining_count:
            step_bytes = self.database.get_step_bytes()
            batch = self._queue.peek_batch(min(remaining_count, max_rows), step_bytes)
            try:
                self._write_batch(batch)
            except RowRejectedError as error:
                # A retry cannot fix a rejected row, so bisect the batch to isolate it and drop only that row.
                if max_rows := len(batch) // 2:
                    continue
                _logger.error("A journal entry could not be stored (%s), and was dropped", error)
                self._on_drop()
            max_rows = min(2 * max_rows or 1, _MAX_BATCH_ROW_COUNT)
            self._queue.remove_oldest(len(batch))
            remaining_count -= len(batch)
            self._unpruned_bytes += estimate_bytes(batch)
            if self._unpruned_bytes > min(self._prune_after_bytes, step_bytes):
                self._next_prune_time = -math.inf
            if not self._closing_event.is_set():
                self._prune_if_due()

    def _write_batch(self, batch: list[EntryRow]) -> None:
        try:
            self.database.write(batch)
        except RowRejectedError as error:
            if len(batch) > 1 or not batch[0].content:
                raise
            self.database.write([batch[0].omit_content()])
            _logger.warning("A journal entry was kept without its content (%s)", error)

    def _prune_if_due(self) -> None:
        """Prune for at most one batch interval, so that writes continue. Pruning stays due until it completes."""
        if time.monotonic() < self._next_prune_time:
            return
        deadline = time.monotonic() + _BATCH_INTERVAL_SECONDS
        while self.database.prune():
            if time.monotonic() > deadline:
                return
        self._next_prune_time, self._unpruned_bytes = time.monotonic() + _PRUNE_INTERVAL_SECONDS, 0

    def _log_losses(self) -> None:
        with self._losses_lock:
            losses, self._losses = self._losses, Counter()
        self._next_loss_log_time = time.monotonic() + _LOSS_LOG_INTERVAL_SECONDS
        for (key, loss), entry_count in losses.items():
            _logger.warning(
                "%d journal entries of key %r were %s, because the key's share of the write queue was full",
                entry_count,
                key,
                _LOSS_DESCRIPTIONS[loss],
            )
