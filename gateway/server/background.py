"""uvicorn's settings, and a server that runs as a background task for the demo, the simulator and tests."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from ..core.admission import Admission
from .protocol import GatewayHttpProtocol
from .sockets import LISTEN_BACKLOG, get_listener_url


def build_uvicorn_config(app: ASGIApp, admission: Admission | None = None, **settings: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=cast(type[GatewayHttpProtocol], partial(GatewayHttpProtocol, admission or Admission())),
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        workers=1,
        backlog=LISTEN_BACKLOG,
        **settings,
    )


class _EmbeddedServer(uvicorn.Server):
    """A server that leaves signal handling to the program that embeds it."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


@asynccontextmanager
async def serve_in_background(app: ASGIApp, listener: socket.socket) -> AsyncIterator[str]:
    """Serve `app` on `listener` until the block exits, and yield the server's URL."""
    server = _EmbeddedServer(build_uvicorn_config(app, timeout_graceful_shutdown=1))
    url = get_listener_url(listener)
    server_task = asyncio.create_task(server.serve([listener]))
    try:
        yield url
    finally:
        server.should_exit = True
        await server_task
