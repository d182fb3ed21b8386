"""The steps that keep one alias's row in the journal, and its `CalibrationIndex` in a worker, up to date."""

import math
import time
from functools import partial

from msgspec import structs

from ...analysis.calibration.fit_schedule import is_fit_due
from ...analysis.calibration.pair_counting import SampleBatch
from ...config.schema import StateConfig
from ...journal.calibration_store import CalibrationHeader, CalibrationKey
from ...journal.database import JournalDatabase
from ...pipeline.stored_calibration import load_state
from ...routing.calibration_index import CalibrationIndex
from ...routing.calibration_state import CalibrationProgress, CalibrationState
from ...telemetry.metrics import Metrics
from .fit_process import build_fit_job
from .fit_runner import FitRunner

VERIFY_INTERVAL_SECONDS = 30
"""Damage changes no revision, so the maps are also read this often."""


class AliasSynchronizer:
    """Its methods raise StoreUnavailableError."""

    def __init__(self, name: str, index: CalibrationIndex, database: JournalDatabase, metrics: Metrics) -> None:
        self.key, self.index = CalibrationKey(name, index.calibration.reference_target), index
        self._store, self._samples, self._metrics = database.calibrations, database.samples, metrics
        self._loaded_header: CalibrationHeader | None = None
        self._maps_read_at = -math.inf
        self.has_error = False

    @property
    def state(self) -> CalibrationState:
        return self.index.state or CalibrationState(self.index.calibration)

    def load_changes(self, header: CalibrationHeader | None) -> None:
        loaded = self._loaded_header
        if header is None:
            self.index.replace_state(CalibrationState(self.index.calibration))
        elif time.monotonic() - self._maps_read_at >= VERIFY_INTERVAL_SECONDS:
            self._load(reads_maps=True)
        elif not (loaded and loaded.revision == header.revision and self.index.pair_demand):
            self._load(reads_maps=not loaded or loaded.maps_digest != header.maps_digest or self.state.is_damaged)
        self._loaded_header = header

    def update_row(self, deadline: float) -> None:
        """Create or repair the row, and count new samples until `deadline`."""
        if not (header := self._loaded_header):
            self._store.create(self.key)
        self._restore_maps(is_missing=not (header and header.maps_digest))
        while header and (snapshot := self.state.progress).counted_sequence < header.last_sequence:
            if not (page := self._samples.read_page_after(self.key.alias, snapshot.counted_sequence)).sequences:
                return
            batch = SampleBatch(page.entries, self.key.reference_target)
            self._store.update(self.key, partial(_count_batch, batch, snapshot, page.sequences[-1]))
            self._samples.delete(batch.failed_sequences)
            self._load(reads_maps=False)
            if time.monotonic() > deadline:
                return

    def start_fit_if_due(self, runner: FitRunner, config: StateConfig) -> None:
        if not ((header := self._loaded_header) and is_fit_due(self.state, header.now)):
            return
        job = build_fit_job(config, self.key, header.now)
        if self._store.acquire_lease(self.key, job.lease_holder):
            # Another worker may have just fitted. This also finds damage before the fit builds on the stored maps.
            self._load(reads_maps=True)
            self._restore_maps(is_missing=False)
            if is_fit_due(self.state, header.now):
                runner.start(job)
            else:
                self._store.release_lease(self.key, job.lease_holder)

    def _load(self, *, reads_maps: bool) -> None:
        was_damaged = self.state.is_damaged
        load_state(self._store, self.key, self.index, reads_maps=reads_maps)
        if reads_maps:
            self._maps_read_at = time.monotonic()
        if self.state.is_damaged and not was_damaged:
            self._metrics.calibration_load_failures(self.key.alias, "damaged").inc()

    def _restore_maps(self, *, is_missing: bool) -> None:
        """Store this worker's maps if the journal has lost them."""
        if self.index.calibration.maps and (is_missing or self.state.is_damaged):
            self._store.update(self.key, lambda progress, _now: progress, maps=self.index.calibration)
            self._load(reads_maps=True)


def _count_batch(
    batch: SampleBatch, snapshot: CalibrationProgress, end: int, progress: CalibrationProgress, _now: float
) -> CalibrationProgress:
    """Add `batch`, the samples from `snapshot` to the sequence number `end`, unless they were counted or erased."""
    if (progress.counted_sequence, progress.erasure_count) != (snapshot.counted_sequence, snapshot.erasure_count):
        return progress
    return structs.replace(batch.apply_to(progress), counted_sequence=end)
