"""Applies a changed config and its calibration files atomically.

Parsing, validation and key indexing grow with the config's size, so they run in a thread while requests are served.
"""

import asyncio
import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import anyio.to_thread

from ..api.app import GatewayApp
from ..api.authentication import Authenticator
from ..config.loader import ConfigError, ConfigSource
from ..config.schema import Config

_logger = logging.getLogger("probity")


@contextmanager
def _disable_full_collections() -> Iterator[None]:
    """Disable full collections, which would hold the GIL while scanning the YAML parser's short-lived tree."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class ConfigReloader:
    def __init__(self, source: ConfigSource, app: GatewayApp) -> None:
        self._source, self._app = source, app
        self._last_polled_contents = dict(source.loaded_files)
        self._task: asyncio.Task[None] | None = None
        self._is_pending = self._is_closed = False

    def poll(self) -> None:
        """Reload if a file has changed and is the same on two polls, since a partly written file can be valid."""
        if self._task:  # the reload thread is writing `loaded_files`
            return
        contents = self._source.read_current_files()
        if contents == self._last_polled_contents != self._source.loaded_files:
            self.reload()
        self._last_polled_contents = contents

    def reload(self) -> None:
        """Start a reload in the background. Calls during a reload cause one more reload after it."""
        self._is_pending = True
        if not (self._task or self._is_closed):
            self._task = asyncio.create_task(self._reload_while_pending())

    def close(self) -> None:
        """Discard a reload in progress, so that no config is applied to closed services."""
        self._is_closed = True
        if self._task:
            self._task.cancel()

    async def _reload_while_pending(self) -> None:
        try:
            while self._is_pending:
                self._is_pending = False
                await self._reload_once()
        finally:
            self._task = None

    async def _reload_once(self) -> None:
        metrics = self._app.pipeline.services.metrics
        try:
            # Not the shared worker thread, where large requests would queue behind the reload.
            with _disable_full_collections():
                config, authenticator = await anyio.to_thread.run_sync(self._load_config, abandon_on_cancel=True)
            self._app.reconfigure(config, authenticator)
        except Exception as error:  # no error in the new config may stop the running gateway
            metrics.reloads("refused").inc()
            reason = "; ".join(str(error).splitlines()) if isinstance(error, ConfigError) else type(error).__name__
            _logger.error("The config was not reloaded, and the old one stays: %s", reason)
        else:
            metrics.reloads("ok").inc()
            _logger.info("The config was reloaded")

    def _load_config(self) -> tuple[Config, Authenticator]:
        config = self._source.reload(self._app.pipeline.config)
        return config, Authenticator(config)
