"""The HTTP transport interface, which `wreq_transport.py` implements. The attempt loop enforces the deadlines."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Protocol

from msgspec import Struct

from ...adapters.diagnosis import Fault
from ...adapters.serialization import BodySegments, SerializedRequest
from ...decision.errors import DecompressionError, SizeLimitError
from ...decision.request import Request
from ..routing.table import Route
from ..runtime.compression import decompress
from .failures import Failure

_MAX_ERROR_BYTES, _ERROR_BODY_TIMEOUT = 2**18, 2
# Joining the segments is fastest, but copies them, so each part of a split request would hold the whole content.
_MAX_JOINED_BYTES, _MAX_JOINED_PART_BYTES = 2**20, 2**15


class UpstreamRequest(Struct, gc=False):
    url: str
    segments: BodySegments
    headers: dict[str, str]
    """Sent in addition to the route's connection headers."""
    joined_body: bytes | None
    """The concatenated `segments`. None if the body is large or has media."""
    is_sent: bool = False
    """The transport has consumed the whole body, so the provider may bill for it."""

    @classmethod
    def build(cls, route: Route, request: Request, serialized: SerializedRequest) -> "UpstreamRequest":
        segments, size, headers = serialized.segments, 0, {}
        for segment in segments:
            size += len(segment) if isinstance(segment, bytes) else segment.base64_size
        for name, value in request.headers:
            if name in route.adapter.forwarded_headers and name not in dict(route.connection.headers):
                headers[name] = value
        if serialized.headers:
            headers.update(serialized.headers)
        select_url = route.adapter.select_url
        url = select_url(route.url, request) if select_url else route.url
        if request.media or size > (_MAX_JOINED_PART_BYTES if request.is_question_subset else _MAX_JOINED_BYTES):
            return cls(url, segments, headers | {"content-length": str(size)}, None)
        return cls(url, segments, headers, b"".join(segments))  # type: ignore[arg-type]

    async def iter_chunks(self) -> AsyncIterator[bytes]:
        """Yield the body without copying its content or media in full, and set `is_sent` before the last byte."""
        *segments, last_segment = [self.joined_body] if self.joined_body else self.segments
        assert isinstance(last_segment, bytes)
        # The transport reads two chunks ahead of the socket, and does not resume the iterator after the last byte.
        for segment in (*segments, last_segment[:-1], b"", b""):
            for chunk in [segment] if isinstance(segment, bytes) else segment.iter_base64_chunks():
                yield chunk
        self.is_sent = True
        yield last_segment[-1:]


class UpstreamResponse(Protocol):
    """A response whose headers have arrived. Dropping it closes its connection, unless its body was read."""

    status: int
    content_length: int | None
    content_encoding: str | None

    def get_headers(self) -> Mapping[str, str]:
        """Return the headers, with lowercase names."""

    async def read(self) -> bytes:
        """Raises Failure."""

    def iter_chunks(self) -> AsyncIterator[bytes]:
        """Raises Failure."""


class UpstreamTransport(Protocol):
    async def send(self, route: Route, request: UpstreamRequest) -> UpstreamResponse:
        """Raises Failure."""

    async def close(self) -> None: ...


async def read_body(
    response: UpstreamResponse, max_bytes: int, reserve_bytes: Callable[[int], None] | None = None
) -> bytes:
    """Read and decompress the body. Raises Failure.

    `reserve_bytes` is called with each size that the body is about to reach, and may raise Failure.
    """

    def check_size(size: int) -> None:
        if size > max_bytes:
            raise SizeLimitError
        if reserve_bytes:
            reserve_bytes(size)

    try:
        if response.content_length is not None:
            check_size(response.content_length)
            body = await response.read()
        else:
            chunks, size = [], 0
            async for chunk in response.iter_chunks():
                check_size(size := size + len(chunk))
                chunks.append(chunk)
            body = b"".join(chunks)
        if response.content_encoding and response.content_encoding.lower() != "identity":
            body = await decompress(body, response.content_encoding.lower(), max_bytes)
            check_size(len(body))
    except SizeLimitError:
        # A reply repeats the caller's options and levels, so the caller can make it large.
        raise Failure(Fault.CUT, f"over {max_bytes} bytes", is_caller_specific=True) from None
    except DecompressionError:
        raise Failure(Fault.CUT, "truncated or corrupt") from None
    return body


async def read_error_body(response: UpstreamResponse) -> bytes:
    """Return the body, or no bytes if it is slow or unreadable, since the status is enough to classify an error."""
    with suppress(TimeoutError, Failure):
        async with asyncio.timeout(_ERROR_BODY_TIMEOUT):
            return await read_body(response, _MAX_ERROR_BYTES)
    return b""
