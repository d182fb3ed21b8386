"""Limits on the size and the upload time of a request's headers."""

import socket

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import (
    start_gateway_process,
)

PATH, BODY = wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe")


def test_oversized_request_headers_are_rejected(tmp_path):
    with start_gateway_process(tmp_path, build_config({"m": build_alias("typesafe")})) as gateway:
        assert "x-title is over 2048" in gateway.post(PATH, BODY, **{"x-title": "x" * 3000}).text
        with socket.create_connection(("127.0.0.1", gateway.port), timeout=20) as connection:
            connection.sendall(b"POST /v1/systemone HTTP/1.1\r\nx-long: " + b"x" * 65536)
            assert connection.recv(12) == b"HTTP/1.1 400"


@pytest.mark.slow
def test_a_connection_that_never_finishes_its_headers_is_closed(tmp_path):
    with start_gateway_process(
        tmp_path, build_config({"m": build_alias("typesafe")}, limits={"upload_timeout": 0.2})
    ) as gateway:
        for partial_head in (b"", b"POST /v1/systemone HTTP/1.1\r\nhost: local"):
            with socket.create_connection(("127.0.0.1", gateway.port), timeout=20) as connection:
                connection.sendall(partial_head)
                assert connection.recv(1) == b""
