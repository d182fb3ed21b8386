"""Runs one fit at a time for a worker, under the alias's lease, and records its outcome."""

import logging
import time
from functools import partial

from ...analysis.calibration.fit_schedule import record_fit_failure
from ...journal.calibration_store import LEASE_SECONDS, CalibrationStore
from ...stores.connection import describe_error
from ...telemetry.metrics import Metrics
from .fit_process import FitJob, FitProcess, FitResult

_logger = logging.getLogger("probity")


class FitRunner:
    """Every method raises StoreUnavailableError if the journal fails. A lease that is not released then expires."""

    def __init__(self, store: CalibrationStore, metrics: Metrics) -> None:
        self._store, self._metrics = store, metrics
        self._process: FitProcess | None = None
        self._renewed_at = 0.0

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self, job: FitJob) -> None:
        """`job.lease_holder` must have just acquired the lease."""
        try:
            self._process, self._renewed_at = FitProcess(job), time.monotonic()
        except OSError as error:
            self._record_result(job, FitResult("failed", describe_error(error)), 0)

    def poll(self) -> None:
        """Renew the lease of a running fit, or record the outcome of a finished one."""
        if not (process := self._process):
            return
        job, result = process.job, process.poll()
        if not result and time.monotonic() - self._renewed_at > LEASE_SECONDS / 5:
            self._renewed_at = time.monotonic()
            if not self._store.acquire_lease(job.key, job.lease_holder):
                result = FitResult("failed", "the lease expired")
        if result:
            self._process = None
            process.close()
            self._record_result(job, result, time.monotonic() - process.started_at)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.close()
            self._store.release_lease(process.job.key, process.job.lease_holder)

    def _record_result(self, job: FitJob, result: FitResult, seconds: float) -> None:
        self._metrics.calibration_fits(job.key.alias, result.outcome).inc()
        if result.error:
            _logger.error("The calibration fit of %s failed (%s), and its last maps stay", job.key.alias, result.error)
            self._store.update(job.key, partial(record_fit_failure, error=result.error), lease_holder=job.lease_holder)
        else:
            _logger.info("Fitted the calibration of %s in %.1f s", job.key.alias, seconds)
        self._store.release_lease(job.key, job.lease_holder)
