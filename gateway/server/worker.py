"""One server process: start-up, periodic maintenance, and graceful shutdown."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from types import FrameType
from typing import cast

import uvicorn

from ..api.app import GatewayApp
from ..config.loader import ConfigSource
from ..config.schema import Config
from ..runtime.event_loop import run_event_loop
from ..telemetry.log import LogFormat
from .allocator import configure_allocator
from .app_factory import open_app
from .background import build_uvicorn_config
from .protocol import GatewayHttpProtocol
from .reloader import ConfigReloader
from .sockets import get_listener_url

# libuv accepts one connection per listener in each loop iteration, and under load an iteration is long.
# With this many descriptors for the one socket, a burst of connections is accepted within a few iterations.
# Windows has no libuv loop, and cannot register one socket with its completion port twice.
_LISTENER_DESCRIPTOR_COUNT = 1 if sys.platform == "win32" else 64
_MAINTENANCE_INTERVAL_SECONDS = 0.5
_ABORT_TIMEOUT_SECONDS = 5
_GIL_SWITCH_INTERVAL_SECONDS = 0.001
if sys.platform == "win32":
    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_worker(
    source: ConfigSource,
    config: Config,
    listener: socket.socket,
    log_format: LogFormat,
    supervisor_pid: int | None = None,
) -> None:
    async def serve() -> None:
        async with open_app(config, sys.stdout.fileno(), log_format) as app:
            reloader = ConfigReloader(source, app)
            if sys.platform != "win32":
                asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.reload)
            gc.freeze()  # start-up objects are permanent, so collections need not scan them
            logging.getLogger("probity").info("Listening on %s, configured from %s", get_listener_url(listener), source)
            listeners = [listener, *(listener.dup() for _ in range(_LISTENER_DESCRIPTOR_COUNT - 1))]
            with closing(reloader):
                await _WorkerServer(app, reloader, supervisor_pid).serve(listeners)

    configure_allocator()
    # While the worker thread runs, a request waits this long for the GIL each time that it resumes.
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
    run_event_loop(serve())


class _WorkerServer(uvicorn.Server):
    def __init__(self, app: GatewayApp, reloader: ConfigReloader, supervisor_pid: int | None) -> None:
        super().__init__(build_uvicorn_config(app, app.pipeline.services.admission))
        self._app, self._reloader, self._supervisor_pid = app, reloader, supervisor_pid
        self._is_interrupted = False
        self._stop_event, self._loop = asyncio.Event(), asyncio.get_running_loop()

    async def main_loop(self) -> None:
        """Run periodic maintenance. uvicorn's loop wakes ten times a second, which would dominate idle CPU time."""
        while not await self.on_tick(0) and self._supervisor_pid in (None, os.getppid()):
            self._reloader.poll()
            self._app.pipeline.update_metrics()
            now = time.monotonic()
            for connection in list(self.server_state.connections):
                cast(GatewayHttpProtocol, connection).close_if_idle(now)
            with suppress(TimeoutError):
                async with asyncio.timeout(_MAINTENANCE_INTERVAL_SECONDS):
                    await self._stop_event.wait()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Ignore stop signals on exit. With uvicorn's defaults, a second one would kill a worker as it flushes."""
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, self.handle_exit)
        try:
            yield
        finally:
            for signal_number in _STOP_SIGNALS:
                signal.signal(signal_number, signal.SIG_IGN)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.force_exit |= self._is_interrupted and sig == signal.SIGINT
        self._is_interrupted |= sig == signal.SIGINT
        self.should_exit = True
        self._loop.call_soon_threadsafe(self._stop_event.set)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Fail readiness but keep listening until the requests in flight finish and `drain_delay` has passed."""
        self._app.is_draining = True
        logging.getLogger("probity").info("Draining")
        config = self._app.pipeline.config
        drain_timeout = max(alias.timeout for alias in config.models.values()) + config.limits.upload_timeout
        in_flight = set(self.server_state.tasks)
        with suppress(TimeoutError):
            async with asyncio.timeout(drain_timeout):
                while in_flight and not self.force_exit:
                    _, in_flight = await asyncio.wait(in_flight, timeout=0.1)
        self.config.timeout_lame_duck = 0 if self._is_interrupted else config.server.drain_delay
        self.config.timeout_graceful_shutdown = round(drain_timeout)
        # A connection that the kernel accepts while listeners are closing is lost, so close the duplicates first.
        duplicates: list[asyncio.Server | socket.socket] = [*self.servers[1:], *(sockets or [])[1:]]
        for duplicate in duplicates:
            duplicate.close()
        del self.servers[1:]
        await super().shutdown(sockets and sockets[:1])
        await self._abort_connections()

    async def _abort_connections(self) -> None:
        """End the requests left by a forced stop as disconnects, while the stores are still open to record them."""
        for connection in list(self.server_state.connections):
            cast(GatewayHttpProtocol, connection).transport.abort()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=_ABORT_TIMEOUT_SECONDS)
