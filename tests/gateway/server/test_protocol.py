"""HTTP edge cases on a real process: pipelining, upgrades, disconnects and clients that do not read."""

import json
import sys
import time
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import psutil
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import PROBITY_COMMAND, build_raw_request, http_client, start_gateway_process, wait_until

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")

BODY = wire_formats.build_request_body("typesafe")
HEALTH_REQUEST = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"
MIB = 2**20


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, simulator_url):
    models = {
        "m": build_alias("typesafe"),
        "hung": build_alias(build_target("typesafe", model="jev-latest+hang"), "openai"),
    }
    directory, config = tmp_path_factory.mktemp("protocol"), build_config(models, simulator_url)
    with start_gateway_process(directory, config, program=PROBITY_COMMAND) as gateway:
        yield gateway


def read_response(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def read_until_closed(connection):
    return b"".join(iter(lambda: connection.recv(MIB), b""))


def test_pipelined_requests_are_answered_in_order(gateway, simulator):
    with gateway.connect() as connection:
        requests = [build_raw_request(BODY, headers=b"x-request-id: n%d\r\n" % index) for index in range(50)]
        connection.sendall(b"".join(requests) + build_raw_request(BODY, headers=b"connection: close\r\n"))
        responses = read_until_closed(connection).split(b"HTTP/1.1 ")[1:]
    assert [response[:3] for response in responses[:50]] == [b"200"] * 50
    for index, response in enumerate(responses[:50]):
        assert b"x-request-id: n%d\r" % index in response


def test_the_last_response_within_the_pipelining_limit_closes_the_connection(gateway):
    with gateway.connect() as connection:
        connection.sendall(HEALTH_REQUEST * 100)
        responses = read_until_closed(connection).split(b"HTTP/1.1 200")[1:]
    closing_indexes = [index for index, response in enumerate(responses) if b"connection: close" in response]
    assert len(responses) == 65
    assert closing_indexes == [64]


@pytest.mark.parametrize(
    "first_request", [HEALTH_REQUEST, build_raw_request(BODY | {"model": "hung"})], ids=["quick", "hung"]
)
def test_memory_is_bounded_under_unlimited_pipelining(gateway, simulator, first_request):
    initial_bytes = gateway.get_memory_bytes()
    with gateway.connect() as connection, suppress(OSError):
        connection.settimeout(1)
        connection.sendall(first_request)
        for _ in range(20):
            connection.sendall(HEALTH_REQUEST * 25_000)
    assert http_client.get(f"{gateway.url}/healthz").is_success
    assert gateway.get_memory_bytes("VmHWM") - initial_bytes < 10 * MIB


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("delay", [0, 0.1])
def test_an_upgrade_header_is_ignored_and_the_request_is_served(gateway, simulator, chunked, delay):
    upgrade_headers = (
        b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"
    )
    head, _, content = build_raw_request(BODY, headers=upgrade_headers).partition(b"\r\n\r\n")
    if chunked:
        head = head.rpartition(b"content-length")[0] + b"transfer-encoding: chunked"
        content = b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)
    with gateway.connect() as connection:
        for _ in range(2):
            connection.sendall(head + b"\r\n\r\n" + content[:10])
            time.sleep(delay)
            connection.sendall(content[10:])
            status, reply = read_response(connection)
            assert status == 200
            assert list(json.loads(reply)["answers"]) == list(wire_formats.TICKET_QUESTIONS)


@pytest.mark.slow
def test_an_idle_connection_is_kept_past_the_upload_timeout_and_then_closed(tmp_path):
    script = (
        "from probity.gateway.server import protocol; protocol._IDLE_TIMEOUT_SECONDS = 3;"
        "from probity.gateway.cli.main import main; main()"
    )
    config = build_config({"m": build_alias("typesafe")}, limits={"upload_timeout": 0.2})
    with (
        start_gateway_process(tmp_path, config, program=[sys.executable, "-c", script]) as gateway,
        gateway.connect() as connection,
    ):
        for delay in (0, 1.3):
            time.sleep(delay)
            connection.sendall(HEALTH_REQUEST)
            assert read_response(connection)[0] == 200
        assert connection.recv(1) == b""


def test_connect_is_rejected(gateway):
    with gateway.connect() as connection:
        connection.sendall(b"CONNECT 127.0.0.1:9 HTTP/1.1\r\nhost: localhost\r\n\r\n")
        assert read_response(connection)[0] == 400


@pytest.mark.parametrize(
    ("size", "pipelined_count"), [(1, 1), (2, 100), *((size, 0) for size in (70_000, 300_000, 600_000, MIB, 3 * MIB))]
)
def test_a_disconnect_is_detected_at_any_body_size(gateway, simulator, size, pipelined_count):
    with gateway.connect() as connection:
        connection.sendall(
            build_raw_request(BODY | {"model": "hung", "state": "x" * size}, headers=b"x-request-id: s%d\r\n" % size)
        )
        wait_until(lambda: simulator.call_counts["typesafe"])
        connection.sendall(HEALTH_REQUEST * pipelined_count)
    wait_until(lambda: f"id=s{size} dialect=typesafe status=499" in gateway.log.replace('"', ""), timeout=10)
    assert simulator.call_counts == {"typesafe": 1}
    assert " error " not in gateway.log


@pytest.mark.slow
def test_replies_that_are_never_read_are_counted_and_timed_out(tmp_path, simulator):
    large_request = build_raw_request(
        wire_formats.build_request_body("typesafe", {"q": ("score", "?", ["-" * 5 * MIB, "b"])})
    )  # the response repeats the level in its legend
    config = build_config({"m": build_alias("typesafe")}, simulator.url, limits={"upload_timeout": 3})
    with start_gateway_process(tmp_path, config) as gateway, ExitStack() as stack:

        def send_without_reading():
            stack.enter_context(gateway.connect(receive_buffer=4096)).sendall(large_request)
            wait_until(lambda: gateway.get_metric("in_flight") == 0 and gateway.get_metric("buffered_bytes") > MIB)

        send_without_reading()
        wait_until(lambda: gateway.get_metric("buffered_bytes") == 0, timeout=15)

        with gateway.connect(receive_buffer=4096) as slow_connection:
            slow_connection.sendall(large_request)
            wait_until(lambda: gateway.get_metric("in_flight") == 0 and gateway.get_metric("buffered_bytes") > MIB)
            assert len(read_response(slow_connection)[1]) > 5 * MIB
            assert gateway.get_metric("buffered_bytes") == 0

        send_without_reading()
        gateway.process.terminate()
        assert gateway.process.wait(30) == 0
