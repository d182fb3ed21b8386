"""The size limit, content type and content encoding of request bodies."""

import gzip
import json
import tracemalloc

import pytest

from probity.gateway.runtime.compression import zstd
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.invalid_requests import post_invalid_request
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, get_error_message


@pytest.mark.parametrize("dialect", wire_formats.DIALECTS)
@use_virtual_clock
async def test_oversized_body_returns_413(dialect):
    async def stream_endless_body():
        while True:
            yield b" " * 500

    for body in (build_request_body(dialect, content="x" * 2000), stream_endless_body()):
        response = await post_invalid_request(dialect, body, limits={"max_body_bytes": 2000})
        assert response.status_code == 413
        assert get_error_message(response.json()) == "The body is over the limit of 2000 bytes."


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
@use_virtual_clock
async def test_compressed_bodies(encoding, compress):
    headers = {"content-encoding": encoding}
    async with start_gateway_in_process({"m": build_alias("gemini")}) as gateway:
        for dialect in wire_formats.DIALECTS:
            raw = json.dumps(build_request_body(dialect, content="é" * 2000)).encode()
            assert (await gateway.post(dialect, compress(raw[:50]) + compress(raw[50:]), headers=headers)).is_success
    for corrupt_body in (compress(raw)[:-3], raw, compress(raw) + b"junk"):
        assert "cannot be decompressed" in get_error_message(
            (await post_invalid_request("openai", corrupt_body, headers)).json()
        )

    bomb = compress(b" " * 60_000_000)
    tracemalloc.start()
    response = await post_invalid_request("typesafe", bomb, headers, limits={"max_body_bytes": 1_000_000})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert response.status_code == 413
    assert peak < 10_000_000


@pytest.mark.parametrize(
    "headers", [{"content-type": "text/plain"}, {"content-type": "multipart/form-data"}, {"content-encoding": "br"}]
)
@use_virtual_clock
async def test_unsupported_content_type_or_encoding_returns_415(headers):
    assert (await post_invalid_request("openai", None, headers)).status_code == 415
