"""Creates the application with its services, and closes them in order: stores, then telemetry, then the log."""

import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from ..api.app import GatewayApp
from ..config.schema import Config
from ..pipeline.services import open_services
from ..stores.connection import run_background_tasks
from ..telemetry.log import EmbeddedRequestLog, LogFormat, LogWriter
from ..telemetry.metrics import Metrics
from ..telemetry.recorder import RequestRecorder
from ..upstream.transport import UpstreamTransport
from .calibration.launcher import CalibratorLauncher


@asynccontextmanager
async def open_app(
    config: Config,
    log_descriptor: int,
    log_format: LogFormat = "text",
    transport: UpstreamTransport | None = None,
    *,
    simulated: bool = False,
) -> AsyncIterator[GatewayApp]:
    """Open the application of a process that Probity owns. All of its logging goes to `log_descriptor`."""
    metrics = Metrics()
    log_writer = LogWriter(log_descriptor, log_format, metrics.dropped("log").inc)
    logging.getLogger().addHandler(log_writer)
    logging.getLogger("probity").setLevel(logging.INFO)
    try:
        async with _open_with_recorder(
            config, metrics, RequestRecorder(metrics, log_writer), transport, simulated=simulated
        ) as app:
            yield app
    finally:
        logging.getLogger().removeHandler(log_writer)
        log_writer.close()


def open_embedded_app(
    config: Config, *, log_format: LogFormat = "text", exports_otel: bool = False
) -> AbstractAsyncContextManager[GatewayApp]:
    """Open the application inside a host program, with no change to its logging configuration."""
    metrics = Metrics()
    recorder = RequestRecorder(metrics, EmbeddedRequestLog(log_format), exports_otel=exports_otel)
    return _open_with_recorder(config, metrics, recorder, None, simulated=False)


@asynccontextmanager
async def _open_with_recorder(
    config: Config, metrics: Metrics, recorder: RequestRecorder, transport: UpstreamTransport | None, *, simulated: bool
) -> AsyncIterator[GatewayApp]:
    try:
        async with open_services(config, metrics, transport) as services:
            launcher = CalibratorLauncher()
            try:
                app = GatewayApp(config, services, recorder, simulated=simulated, on_configure=launcher.configure)
                await launcher.wait_until_loaded()
                refresh_loops = [services.budget_monitor.run_refresh_loop()] if recorder.pushes_metrics else []
                async with run_background_tasks(refresh_loops):
                    yield app
            finally:
                await launcher.close()
    finally:
        await recorder.close()
