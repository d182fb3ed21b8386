"""Probity as an ASGI application, for another server or to mount in an application of your own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ..config.embedded import ConfigArgument, load_embedded_config
from ..telemetry.log import LogFormat
from .app_factory import open_embedded_app


class Probity:
    """The gateway for `config`, a path or a dict. It starts and stops on ASGI lifespan events.

    Frameworks do not forward those events to a mounted application, so pass `lifespan` to the parent application.
    """

    def __init__(self, config: ConfigArgument = None, log_format: LogFormat = "text") -> None:
        self._config, self._log_format = load_embedded_config(config), log_format
        self._app: ASGIApp | None = None

    @asynccontextmanager
    async def lifespan(self, _parent: object = None) -> AsyncIterator[None]:
        try:
            async with open_embedded_app(self._config, log_format=self._log_format, exports_otel=True) as self._app:
                yield
        finally:
            self._app = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=self.lifespan)(scope, receive, send)
        elif self._app is None:
            raise RuntimeError("Probity is not started: enable the server's lifespan, or pass Probity.lifespan")
        else:
            await self._app(scope, receive, send)
