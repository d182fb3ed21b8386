"""The two loopback servers of a pytest session. They run in one thread, and each test replaces their applications."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

import uvicorn
from anyio.from_thread import BlockingPortal, start_blocking_portal
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.server import ServerState

from ..core.admission import Admission
from ..server.protocol import GatewayHttpProtocol
from ..server.sockets import create_listeners, get_listener_url

_NO_TEST_APP = PlainTextResponse("No running test uses the probity_gateway fixture.", 410)
# The fault `cut` truncates a response on purpose, which uvicorn logs as an error.
_SERVER_LOGGER = logging.getLogger("probity.testing")
_SERVER_LOGGER.addFilter(lambda record: "without completing" not in record.getMessage())


class _ConfigWithoutLogging(uvicorn.Config):
    def configure_logging(self) -> None:
        """Keep uvicorn's loggers as they are, since the application under test may use them."""


class LoopbackServer:
    """uvicorn's protocol without its `Server`, which would handle signals and write to the host's log."""

    def __init__(self) -> None:
        self.app: ASGIApp | None = None
        (self._listener,) = create_listeners("127.0.0.1", 0)
        self.url = get_listener_url(self._listener)
        self._state = ServerState()
        self._config = _ConfigWithoutLogging(
            self._dispatch, ws="none", interface="asgi3", lifespan="off", proxy_headers=False
        )

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[None]:
        server = await asyncio.get_running_loop().create_server(self._create_protocol, sock=self._listener)
        try:
            yield
        finally:
            server.close()
            await self.cancel_requests()
            for connection in list(self._state.connections):
                connection.transport.abort()
            await server.wait_closed()

    async def cancel_requests(self) -> None:
        """Disconnect the clients whose requests are in flight, which ends those requests."""
        for connection in list(self._state.connections):
            if (
                isinstance(connection, GatewayHttpProtocol)
                and connection.cycle
                and not connection.cycle.response_complete
            ):
                connection.transport.abort()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=1)

    def _create_protocol(self) -> GatewayHttpProtocol:
        protocol = GatewayHttpProtocol(Admission(), config=self._config, server_state=self._state, app_state={})
        protocol.logger, protocol.access_log = _SERVER_LOGGER, False
        return protocol

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self.app or _NO_TEST_APP)(scope, receive, send)


class SessionServers(NamedTuple):
    portal: BlockingPortal
    gateway: LoopbackServer
    simulator: LoopbackServer


@contextmanager
def start_servers() -> Iterator[SessionServers]:
    gateway, simulator = LoopbackServer(), LoopbackServer()
    with (
        start_blocking_portal(name="probity-fixture") as portal,
        portal.wrap_async_context_manager(simulator.serve()),
        portal.wrap_async_context_manager(gateway.serve()),
    ):
        yield SessionServers(portal, gateway, simulator)
