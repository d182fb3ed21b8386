"""The upstream HTTP transport: wreq, with all of its automatic behaviour disabled.

It follows no redirect, stores no cookie, retries no sent request and reads no proxy variable. It verifies certificates.
Connections are not capped: admission control bounds the load, and a queue here would hide an unresponsive upstream.
"""

import asyncio
import math
import os
import sys
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any
from weakref import WeakSet

import wreq

from ...adapters.diagnosis import Fault
from ..routing.table import ConnectionSettings, Route
from .failures import Failure
from .keep_alive import KeepAlivePolicy
from .transport import UpstreamRequest
from .trust_store import load_trust_store

MAX_CONNECTION_AGE = 60.0
"""Seconds after which a connection is not reused, so that DNS changes take effect."""

_IDLE_TIMEOUT, _CLOSE_TIMEOUT = 30, 2
_MAX_STALE_FAILURE_SECONDS = 1.0  # a call on a stale connection fails in one round trip
# wreq's exceptions have no common base class.
_WREQ_ERRORS = tuple(getattr(wreq.exceptions, name) for name in wreq.exceptions.__all__)


class WreqTransport:
    def __init__(self) -> None:
        self._pools: dict[ConnectionSettings, _ConnectionPool] = {}
        self._upload_tasks: WeakSet[object] = WeakSet()

    async def send(self, route: Route, request: UpstreamRequest) -> "_WreqResponse":
        now = time.monotonic()
        pool = self._pools.get(route.connection)
        if pool is None or now >= pool.expires_at or (pool.is_keep_alive and now < pool.keep_alive.disabled_until):
            pool = self._replace_pool(route.connection, now)
        may_be_stale = pool.is_keep_alive and now < pool.last_response_at + _IDLE_TIMEOUT
        # Only a streamed body reveals whether it was sent. Streaming is slower, so a small body is streamed only if
        # the host may be unreachable, since a call that was never sent must not be charged.
        request.is_sent = request.joined_body is not None and pool.is_reachable
        try:
            if request.is_sent:
                response = await pool.client.post(request.url, body=request.joined_body, headers=request.headers)
            else:
                headers = {"content-length": str(len(request.joined_body or b""))} | request.headers
                response = await pool.client.post(request.url, body=self._iter_upload_chunks(request), headers=headers)
        except BaseException as error:
            pool.is_reachable = False
            if not isinstance(error, _WREQ_ERRORS):
                raise
            cause = str(error).partition(" source: ")[2]  # the text before it contains the URL
            if may_be_stale and _is_connection_closed(cause) and time.monotonic() < now + _MAX_STALE_FAILURE_SECONDS:
                pool.keep_alive.record_reset(route.target.upstream, time.monotonic())
                pool.expires_at = now  # its other idle connections may be closed too, so the retry gets a new pool
                raise Failure(Fault.STALE_CONNECTION) from None
            raise _build_failure(cause) from None
        pool.is_reachable, pool.last_response_at = True, time.monotonic()
        pool.keep_alive.reply_count += pool.is_keep_alive
        wrapped_response = _WreqResponse(response)
        if wrapped_response.status == 413:
            pool.expires_at = now  # the host may have stopped reading this connection, without closing it
        return wrapped_response

    async def close(self) -> None:
        """Wait until wreq has released the tasks of its uploads.

        It does so in its own threads. Before Python 3.14, the process crashes if one is still running at exit.
        """
        self._pools.clear()
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        while self._upload_tasks and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
            wreq.HeaderMap()  # any wreq call frees the objects that those threads have released

    async def _iter_upload_chunks(self, request: UpstreamRequest) -> AsyncIterator[bytes]:
        self._upload_tasks.add(asyncio.current_task())
        async for chunk in request.iter_chunks():
            yield chunk

    def _replace_pool(self, settings: ConnectionSettings, now: float) -> "_ConnectionPool":
        previous_pool = self._pools.get(settings)
        self._pools = {key: pool for key, pool in self._pools.items() if now < pool.expires_at + _IDLE_TIMEOUT}
        # A DNS lookup blocks one of a runtime's threads, so each upstream has its own runtime.
        runtime = previous_pool.runtime if previous_pool else _start_runtime()
        keep_alive = previous_pool.keep_alive if previous_pool else KeepAlivePolicy()
        pool = self._pools[settings] = _ConnectionPool(settings, runtime, keep_alive, now)
        return pool


class _ConnectionPool:
    """The connections to one upstream, used for new calls until `expires_at`. Calls in flight outlive it."""

    def __init__(
        self, settings: ConnectionSettings, runtime: wreq.Runtime, keep_alive: KeepAlivePolicy, now: float
    ) -> None:
        self.runtime, self.keep_alive = runtime, keep_alive
        self.is_keep_alive = now >= keep_alive.disabled_until
        self.expires_at = now + MAX_CONNECTION_AGE if self.is_keep_alive else keep_alive.disabled_until
        self.last_response_at, self.is_reachable = -math.inf, False
        proxy_options: dict[str, Any] = (
            {"proxies": [wreq.Proxy.all(settings.proxy)]} if settings.proxy else {"no_proxy": True}
        )
        self.client = wreq.Client(
            runtime=runtime,
            headers=dict(settings.headers),
            redirect=wreq.Policy.none(),
            http1_only=True,
            tls_verify=load_trust_store(settings.certificates),
            dns_options=wreq.DnsOptions(system_dns=True),
            pool_idle_timeout=timedelta(seconds=_IDLE_TIMEOUT),
            pool_max_idle_per_host=2**16 if self.is_keep_alive else 0,
            # wreq would decompress with no size limit, so `read_body` does it.
            gzip=False,
            zstd=False,
            brotli=False,
            deflate=False,
            **proxy_options,
        )


def _start_runtime() -> wreq.Runtime:
    """Start wreq's thread under SCHED_BATCH. Otherwise, on one core, it preempts the event loop for every call."""
    with ExitStack() as stack:
        with suppress(OSError):
            if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # a new thread inherits it
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        return wreq.Runtime(workers=1, work_steal=False, max_blocking_threads=32)


# wreq reports a failure's cause only in its message. test_wreq_transport.py checks these substrings.
def _is_connection_closed(cause: str) -> bool:
    return "kind: SendRequest" in cause and "Error(Parse(" not in cause


def _build_failure(cause: str) -> Failure:
    if _is_connection_closed(cause):
        # A host may close the connection because the body is too large, which is not a sign of bad health.
        return Failure(Fault.UNREACHABLE, "it closed the connection", is_caller_specific="BodyWrite" in cause)
    if "Error(Parse(" in cause:
        return Failure(Fault.CUT, "malformed HTTP")
    return Failure(Fault.UNREACHABLE, "TLS failed" if "Ssl(" in cause else "no such host" if "dns" in cause else "")


class _WreqResponse:
    __slots__ = ("_response", "content_encoding", "content_length", "status")

    def __init__(self, response: wreq.Response) -> None:
        self._response, self.status, self.content_length = response, response.status.as_int(), response.content_length
        encoding = response.headers.get("content-encoding")
        self.content_encoding = str(encoding, "latin-1") if encoding else None

    def get_headers(self) -> Mapping[str, str]:
        return {str(name, "latin-1").lower(): str(value, "latin-1") for name, value in self._response.headers}

    async def read(self) -> bytes:
        try:
            return bytes(await self._response.bytes())
        except _WREQ_ERRORS:
            raise Failure(Fault.CUT, "truncated or corrupt") from None

    async def iter_chunks(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.stream():
                if isinstance(chunk, memoryview):  # skip trailers
                    yield bytes(chunk)
        except _WREQ_ERRORS:
            raise Failure(Fault.CUT, "truncated or corrupt") from None
