"""Media types: images, audio, video and documents.

A payload keeps the encoding that it arrived in, base64 or raw. It is read in chunks, so one upstream call never copies
a large payload whole.
"""

import secrets
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import pybase64
from msgspec import Struct, field

MediaKind = Literal["image", "audio", "video", "document"]
ImageDetail = Literal["low", "medium", "high", "original"]

_RAW_CHUNK_BYTES = 3 * 2**17
_BASE64_CHUNK_BYTES = 4 * 2**17


class Blob(Struct, frozen=True, eq=False, dict=True):
    """Raw bytes, or base64 text that begins at offset `start`. It is serialized as base64 in JSON."""

    payload: bytes | str
    start: int = 0

    @property
    def size(self) -> int:
        if isinstance(self.payload, bytes):
            return len(self.payload)
        return self.base64_size // 4 * 3 - self.payload[-2:].count("=")

    @property
    def base64_size(self) -> int:
        if isinstance(self.payload, bytes):
            return (len(self.payload) + 2) // 3 * 4
        return len(self.payload) - self.start

    @cached_property
    def base64(self) -> bytes:
        """A cached complete copy, which concurrent calls share instead of each buffering chunks."""
        return b"".join(self.iter_base64_chunks())

    def iter_base64_chunks(self) -> Iterator[bytes]:
        payload = self.payload
        if isinstance(payload, bytes):
            for offset in range(0, len(payload), _RAW_CHUNK_BYTES):
                yield pybase64.b64encode(memoryview(payload)[offset : offset + _RAW_CHUNK_BYTES])
        else:
            for offset in range(self.start, len(payload), _BASE64_CHUNK_BYTES):
                yield payload[offset : offset + _BASE64_CHUNK_BYTES].encode()

    def iter_raw_chunks(self) -> Iterator[bytes]:
        """Yield the decoded payload. Raises ValueError if a text payload is not valid base64."""
        if isinstance(self.payload, bytes):
            for offset in range(0, len(self.payload), _RAW_CHUNK_BYTES):
                yield self.payload[offset : offset + _RAW_CHUNK_BYTES]
        else:
            for chunk in self.iter_base64_chunks():
                yield pybase64.b64decode(chunk, validate=True)


class Media(Struct, frozen=True, eq=False):
    kind: MediaKind
    source: Blob | str
    """The payload, or a URL for the upstream to fetch. The gateway never fetches it."""
    mime: str | None
    pixels: tuple[int, int] | None = None
    detail: ImageDetail | None = None
    name: str | None = None
    reference: str = field(default_factory=lambda: f"<image:{secrets.token_hex(16)}>")
    """The token that represents this media inside text, for upstreams that support asset references."""
