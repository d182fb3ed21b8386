"""Starts a worker's `Calibrator` when a config first has `calibration: auto`. Until then it imports nothing."""

from typing import TYPE_CHECKING

import anyio.to_thread

from ...pipeline.pipeline import Pipeline

if TYPE_CHECKING:
    from .calibrator import Calibrator


class CalibratorLauncher:
    def __init__(self) -> None:
        self._calibrator: Calibrator | None = None

    def configure(self, pipeline: Pipeline) -> None:
        indexes, services = pipeline.table.auto_calibration_indexes, pipeline.services
        if indexes and services.journal and not self._calibrator:
            from .calibrator import Calibrator

            self._calibrator = Calibrator(pipeline.config, services.journal.database, services.metrics)
        if self._calibrator:
            self._calibrator.configure(indexes)

    async def wait_until_loaded(self) -> None:
        if self._calibrator:
            await anyio.to_thread.run_sync(self._calibrator.wait_until_loaded)

    async def close(self) -> None:
        if self._calibrator:
            await anyio.to_thread.run_sync(self._calibrator.close)
