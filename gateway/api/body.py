"""Receives a request body within the size, time and memory limits, then decompresses and parses it."""

import asyncio
import time
from collections.abc import Mapping
from io import BytesIO

from starlette.types import Receive

from ...decision.errors import DecisionError, DecompressionError, OffloadRequiredError, SizeLimitError
from ...decision.jsontext import parse_document
from ...dialects.reader import ParsedBody, RequestReader
from ..config.schema import LimitsConfig
from ..core.admission import Reservation
from ..core.interface import build_cancelled_error
from ..runtime.cohort_scheduling import yield_to_cohort
from ..runtime.compression import DECOMPRESSORS, decompress
from ..runtime.worker_thread import run_in_worker_thread, run_in_worker_thread_if
from .multipart import split_multipart
from .request_head import RequestHead

_JSON_MEDIA_TYPE = b"application/json"
_MAX_INLINE_JSON_BYTES = 2**16
_PARSED_BYTES_PER_BYTE = 16  # an estimate for short strings in objects


class BodyReader:
    def __init__(self, limits: LimitsConfig) -> None:
        self._limits, self._reader = limits, RequestReader()

    async def read(self, head: RequestHead, receive: Receive, reservation: Reservation) -> ParsedBody:
        """Receive and parse the body, and resize `reservation` as it arrives. Raise DecisionError if it is invalid."""
        limits, headers, dialect, summary = self._limits, head.headers, head.dialect, head.summary
        content_type = headers.get(b"content-type", _JSON_MEDIA_TYPE)
        is_multipart = content_type != _JSON_MEDIA_TYPE and _is_multipart(content_type, dialect.accepts_multipart)
        encoding = _parse_content_encoding(headers[b"content-encoding"]) if b"content-encoding" in headers else None
        if int(headers.get(b"content-length", 0)) > limits.max_body_bytes:
            raise _build_too_large_error(limits)
        receive_body = _receive_body_with_timeout if head.connection.is_receiving else _receive_body
        body = await receive_body(receive, limits, reservation)
        summary.upload_seconds = time.monotonic() - summary.started
        if encoding:
            body = await _decompress_body(body, encoding, limits)
            reservation.resize(len(body))
        if is_multipart:
            return await run_in_worker_thread(self._read_multipart, head, content_type, body)
        await yield_to_cohort()
        try:
            return self._reader.read(body, dialect, head.batch, None, summary.key, inline_only=True)
        except OffloadRequiredError:
            pass
        return await run_in_worker_thread(self._reader.read, body, dialect, head.batch, None, summary.key)

    def _read_multipart(self, head: RequestHead, content_type: bytes, body: bytes) -> ParsedBody:
        json_text, files = split_multipart(content_type, body)
        return self._reader.read(json_text, head.dialect, head.batch, files, head.summary.key)


async def read_json_body(
    headers: Mapping[bytes, bytes], receive: Receive, limits: LimitsConfig, reservation: Reservation
) -> object:
    """Receive and parse a body that is not a decision's. Every value is built, so `limits` must be a few MiB."""
    _is_multipart(headers.get(b"content-type", _JSON_MEDIA_TYPE), accepts_multipart=False)  # rejects any type but JSON
    encoding = _parse_content_encoding(headers.get(b"content-encoding", b"identity"))
    if int(headers.get(b"content-length", 0)) > limits.max_body_bytes:
        raise _build_too_large_error(limits)
    body = await _receive_body_with_timeout(receive, limits, reservation)
    if encoding:
        body = await _decompress_body(body, encoding, limits)
    reservation.resize(_PARSED_BYTES_PER_BYTE * len(body))
    return (await run_in_worker_thread_if(len(body) > _MAX_INLINE_JSON_BYTES, parse_document, body)).value


def _parse_content_encoding(header: bytes) -> str | None:
    encoding = header.decode("latin-1").lower()
    if encoding != "identity" and encoding not in DECOMPRESSORS:
        raise DecisionError("unsupported_media_type", "Content-Encoding must be gzip or zstd, or absent.")
    return None if encoding == "identity" else encoding


def _is_multipart(content_type: bytes, accepts_multipart: bool) -> bool:
    media_type = content_type.partition(b";")[0].strip().lower()
    if media_type == _JSON_MEDIA_TYPE or media_type.endswith(b"+json"):
        return False
    if media_type == b"multipart/form-data" and accepts_multipart:
        return True
    alternative = " or multipart/form-data" if accepts_multipart else ""
    raise DecisionError("unsupported_media_type", f"Content-Type must be application/json{alternative}.")


async def _receive_body_with_timeout(receive: Receive, limits: LimitsConfig, reservation: Reservation) -> bytes:
    try:
        async with asyncio.timeout(limits.upload_timeout):
            return await _receive_body(receive, limits, reservation)
    except TimeoutError:
        raise DecisionError("request_timeout", f"The body did not arrive within {limits.upload_timeout:g} s.") from None


async def _receive_body(receive: Receive, limits: LimitsConfig, reservation: Reservation) -> bytes:
    body, size, has_more = None, 0, True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise build_cancelled_error()
        chunk: bytes = message.get("body", b"")
        size, has_more = size + len(chunk), message.get("more_body", False)
        if size > limits.max_body_bytes:
            raise _build_too_large_error(limits)
        # Reserve the bytes received, not Content-Length, so that a client that sends nothing holds no capacity.
        reservation.resize(size)
        if body is None and not has_more:
            return chunk
        body = body or BytesIO()  # joining chunks at the end would need twice the memory
        body.write(chunk)
    return body.getvalue() if body else b""


async def _decompress_body(compressed: bytes, encoding: str, limits: LimitsConfig) -> bytes:
    try:
        return await decompress(compressed, encoding, limits.max_body_bytes)
    except SizeLimitError:
        raise _build_too_large_error(limits) from None
    except DecompressionError as error:
        raise DecisionError("invalid_request", f"The body cannot be decompressed: {error}.") from None


def _build_too_large_error(limits: LimitsConfig) -> DecisionError:
    return DecisionError("request_too_large", f"The body is over the limit of {limits.max_body_bytes} bytes.")
