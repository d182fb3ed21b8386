"""Decompresses gzip and zstd bodies, with a limit on the output size."""

import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...decision.errors import DecompressionError, SizeLimitError
from .worker_thread import run_in_worker_thread

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(wbits=zlib.MAX_WBITS | 16),
    "zstd": zstd.ZstdDecompressor,
}
_MAX_FRAMES = 64
_MAX_INLINE_BYTES = 2**19


async def decompress(data: bytes, encoding: str, max_bytes: int) -> bytes:
    """Raises SizeLimitError past `max_bytes`, and DecompressionError for invalid `data` or an unknown `encoding`."""
    if len(data) <= _MAX_INLINE_BYTES:
        with suppress(SizeLimitError):
            return _decompress(data, encoding, min(max_bytes, _MAX_INLINE_BYTES))
    return await run_in_worker_thread(_decompress, data, encoding, max_bytes)


def _decompress(data: bytes, encoding: str, max_bytes: int) -> bytes:
    if encoding not in DECOMPRESSORS:
        raise DecompressionError("its encoding is neither gzip nor zstd")
    frames = []
    for _ in range(_MAX_FRAMES):
        decompressor = DECOMPRESSORS[encoding]()
        try:
            frames.append(decompressor.decompress(data, max_bytes + 1))
        except (zlib.error, zstd.ZstdError):
            raise DecompressionError(f"it is not valid {encoding} data") from None
        max_bytes -= len(frames[-1])
        if max_bytes < 0:
            raise SizeLimitError
        if not decompressor.eof:
            raise DecompressionError(f"its {encoding} data is truncated")
        if not (data := decompressor.unused_data):
            return b"".join(frames)
    raise DecompressionError(f"it has more than {_MAX_FRAMES} {encoding} frames")
