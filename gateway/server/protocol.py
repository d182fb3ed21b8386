"""uvicorn's HTTP/1.1 protocol, with the limits that it lacks.

uvicorn buffers headers, pipelined requests and unread responses without a limit, drops the body of a request with an
Upgrade header, and can pause reading a connection and so miss a disconnect. Two more changes are for speed: a
response's head and body are sent in one write, and no idle timer is set for each response.
"""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..api.connection import CONNECTION_STATE_KEY, ClientConnection
from ..core.admission import Admission

_MAX_HEADER_BYTES = 65536
_MAX_PIPELINED_REQUESTS, _MAX_PIPELINED_BYTES = 64, 2**20
_FIRST_REQUEST_TIMEOUT_SECONDS = 1
# Longer than the 60 s after which common load balancers drop an idle connection, so they always close first.
_IDLE_TIMEOUT_SECONDS = 75


class _CoalescingTransport:
    """Buffers a response head until its body is written, if the handler has set `body_follows_head`."""

    def __init__(self, transport: asyncio.Transport, connection: ClientConnection) -> None:
        self._transport, self._connection, self._pending_head = transport, connection, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._connection.body_follows_head:
            self._connection.body_follows_head, self._pending_head = False, data
        else:
            head, self._pending_head = self._pending_head, b""
            if not self._transport.is_closing():
                self._transport.write(head + data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class GatewayHttpProtocol(HttpToolsProtocol):
    def __init__(self, admission: Admission, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._admission, self._connection = admission, ClientConnection()
        self._header_bytes = self._unread_bytes = 0
        self._unread_timer: asyncio.TimerHandle | None = None
        self._is_pipeline_full = False
        self._last_state: object = None
        self._idle_since = 0.0
        self.app_state = {CONNECTION_STATE_KEY: self._connection}

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.set_write_buffer_limits(high=0)  # `pause_writing` is then called for any buffered response
        self.transport = cast(asyncio.Transport, _CoalescingTransport(transport, self._connection))

    def eof_received(self) -> None:
        self._connection.mark_disconnected()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connection.mark_disconnected()
        self._release_unread_bytes()

    def data_received(self, data: bytes) -> None:
        if self._is_pipeline_full:
            return
        self._header_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._reject_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP.")
        if self._header_bytes > _MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over {_MAX_HEADER_BYTES} bytes.")

    def on_message_begin(self) -> None:
        self._connection.is_receiving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= _MAX_PIPELINED_REQUESTS:
            # The last response has `Connection: close`, so the client resends the remaining requests.
            self._is_pipeline_full, self.cycle.keep_alive = True, False
        elif not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if not self._is_pipeline_full:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        if not (self._is_pipeline_full or self.parser.should_upgrade()):
            self._connection.is_receiving = False
            super().on_message_complete()
        # Keep reading, because a disconnect is not detected while reading is paused.
        if not self.pipeline or sum(len(cycle.body) for cycle, _ in self.pipeline) <= _MAX_PIPELINED_BYTES:
            self.flow.resume_reading()

    def _reject_upgrade(self, remaining_data: bytes) -> None:
        """Parse the request again without its Upgrade header, because httptools stops at the head of such a request."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self.send_400_response("This is not a proxy.")
            return
        lines = [b"%b %b HTTP/%b" % (method, self.url, self.parser.get_http_version().encode())]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets it
        self.data_received(b"\r\n".join((*lines, b"", remaining_data)))

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread_bytes = self.transport.get_write_buffer_size()
        self._admission.bytes.used += self._unread_bytes
        self._unread_timer = self.loop.call_later(self._admission.transfer_timeout, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._release_unread_bytes()

    def _release_unread_bytes(self) -> None:
        if self._unread_timer:
            self._unread_timer.cancel()
            self._admission.bytes.used -= self._unread_bytes
            self._unread_timer = None

    def shutdown(self) -> None:
        """Give a new connection time to send its first request. uvicorn would close it immediately."""
        if self.cycle is None:
            self.deadline = 0  # the first response closes the connection
            self.loop.call_later(_FIRST_REQUEST_TIMEOUT_SECONDS, super().shutdown)
        else:
            super().shutdown()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()  # no idle timer is set: `close_if_idle` replaces it

    def close_if_idle(self, now: float) -> None:
        """Close the connection if it is idle, or stalled within a request's headers. Call this periodically."""
        is_receiving = self._connection.is_receiving
        if (self.cycle, is_receiving) != self._last_state or (self.cycle and not self.cycle.response_complete):
            self._last_state, self._idle_since = (self.cycle, is_receiving), now
        elif now - self._idle_since > (self._admission.transfer_timeout if is_receiving else _IDLE_TIMEOUT_SECONDS):
            self.transport.close()
