"""The wreq transport against loopback sockets."""

import socket
import sys
import time

import psutil
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import (
    build_raw_request,
    find_free_port,
    start_gateway_process,
    wait_until,
)
from tests.support.socket_upstream import RAW_RESPONSES, build_config_with_alias_per_upstream, serve_upstream

PATH, BODY = wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe")


def test_transport_ignores_redirects_cookies_proxy_variables_and_idle_closed_sockets(tmp_path):
    proxy_environment = dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), f"http://127.0.0.1:{find_free_port()}")
    with serve_upstream() as server:
        config = build_config_with_alias_per_upstream(
            m={"url": server.url}, redirect={"url": f"{server.url}/redirect"}, drop={"url": f"{server.url}/drop"}
        )
        with start_gateway_process(tmp_path, config, **proxy_environment) as gateway:
            assert gateway.post(PATH, BODY).is_success
            time.sleep(0.5)
            statuses = [gateway.post(PATH, BODY | {"model": name}).status_code for name in ("m", "drop", "redirect")]
    assert statuses == [200, 503, 502]
    assert server.received == [(PATH, None), (PATH, None), ("/drop", None), ("/redirect", None)]


def test_call_is_not_retried_once_a_200_may_have_started(tmp_path):
    with serve_upstream() as server:
        config = build_config_with_alias_per_upstream(
            **{name: {"url": f"{server.url}/{name}"} for name in RAW_RESPONSES}
        )
        config["models"] = {name: {"targets": [{"upstream": name}]} for name in RAW_RESPONSES}
        with start_gateway_process(tmp_path, config) as gateway:
            statuses = {name: gateway.post(PATH, BODY | {"model": name}).status_code for name in RAW_RESPONSES}
    for name, (_, status, call_count) in RAW_RESPONSES.items():
        assert statuses[name] == status, name
        assert server.received.count((f"/{name}", None)) == call_count, name


def build_fallback_config(url, simulator):
    return build_config({"m": build_alias("typesafe", "openai")}, simulator.url, {"typesafe": {"url": url}})


def test_a_host_that_closes_silently_after_each_reply_keeps_its_traffic(tmp_path, simulator):
    with (
        serve_upstream() as server,
        start_gateway_process(tmp_path, build_fallback_config(f"{server.url}/closes-silently", simulator)) as gateway,
    ):
        responses = [gateway.post(PATH, BODY) for _ in range(60)]
    assert {response.headers["x-probity-upstream"] for response in responses} == {"typesafe"}
    assert len(server.received) == 60
    trails = [response.headers["x-probity-trail"] for response in responses if "x-probity-trail" in response.headers]
    assert len(trails) < 10
    assert all(trail.startswith("typesafe;outcome=stale_connection") for trail in trails)


@pytest.mark.parametrize("size", [900_000, 20_000_000])
def test_early_413_from_a_host_that_stops_reading_is_reported(tmp_path, size):
    with (
        serve_upstream() as server,
        start_gateway_process(
            tmp_path, build_config_with_alias_per_upstream(m={"url": f"{server.url}/too-large"})
        ) as gateway,
    ):
        for _ in range(2):
            response = gateway.post(PATH, BODY | {"state": "x" * size})
            assert response.status_code == 400
            assert "HTTP 413" in response.text


def test_a_503_with_stray_bytes_falls_back(tmp_path, simulator):
    with (
        serve_upstream() as server,
        start_gateway_process(tmp_path, build_fallback_config(f"{server.url}/stray-bytes", simulator)) as gateway,
    ):
        assert [gateway.post(PATH, BODY).headers["x-probity-upstream"] for _ in range(3)] == ["openai"] * 3


@pytest.mark.slow
def test_busy_connection_is_replaced_at_max_connection_age(tmp_path):
    script = (
        "from probity.gateway.upstream import wreq_transport; wreq_transport.MAX_CONNECTION_AGE = 1; "
        "from probity.gateway.cli.main import main; main()"
    )
    with (
        serve_upstream(idle_timeout=5) as server,
        start_gateway_process(
            tmp_path,
            build_config_with_alias_per_upstream(m={"url": server.url}),
            program=[sys.executable, "-c", script],
        ) as gateway,
    ):
        wait_until(lambda: gateway.post(PATH, BODY).raise_for_status() and len(server.connections) == 3)
    assert len(server.received) > 6


def test_a_call_that_never_connected_is_not_charged(tmp_path, simulator):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        price = {"usd_per_million_input_tokens": 1}
        models = {
            "unreachable": build_alias(build_target("typesafe", **price), "openai", attempt_timeout=0.2),
            "hung": build_alias(build_target("gemini", model="gemini+hang", **price), "openai", attempt_timeout=0.2),
        }
        upstreams = {"typesafe": {"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}}
        with start_gateway_process(tmp_path, build_config(models, simulator.url, upstreams)) as gateway:
            trails = [gateway.post(PATH, BODY | {"model": name}).headers["x-probity-trail"] for name in [*models] * 2]
    assert ["cost=estimated" in trail for trail in trails] == [False, True] * 2


def test_a_large_call_that_the_host_never_read_is_not_charged(tmp_path, simulator):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        models = {"m": build_alias(build_target("typesafe", usd_per_million_input_tokens=1), timeout=0.5)}
        with start_gateway_process(
            tmp_path, build_config(models, f"http://127.0.0.1:{listener.getsockname()[1]}")
        ) as gateway:
            body = {"questions": BODY["questions"], "model": "m", "state": "x" * 20_000_000}
            assert gateway.post(PATH, body).status_code == 504
            assert gateway.get_metric("cost_usd") == 0


def test_a_proxy_is_set_for_each_upstream(tmp_path):
    upstream_url = f"http://127.0.0.1:{find_free_port()}"
    with serve_upstream() as proxy:
        config = build_config_with_alias_per_upstream(
            m={"url": upstream_url, "proxy": proxy.url.replace("//", "//user:p%40ss@")}
        )
        with start_gateway_process(tmp_path, config, NO_PROXY="*", no_proxy="*") as gateway:
            assert gateway.post(PATH, BODY).is_success
    assert proxy.received == [(upstream_url + PATH, None)]
    assert [handler.headers["proxy-authorization"] for handler in proxy.connections] == ["Basic dXNlcjpwQHNz"]


def open_request(gateway, body):
    connection = gateway.connect()
    connection.sendall(build_raw_request(body))
    return connection


def test_client_disconnects_cancel_upstream_calls_and_open_no_breaker(tmp_path, simulator):
    with start_gateway_process(tmp_path, build_config({"m": build_alias("typesafe")}, simulator.url)) as gateway:
        simulator.faults["typesafe"] = "hang"
        callers = [open_request(gateway, BODY) for _ in range(50)]
        wait_until(lambda: simulator.call_counts["typesafe"] == 50)
        for caller in callers:
            caller.close()
        wait_until(lambda: gateway.get_metric('attempts_total{outcome="cancelled"') == 50)
        upstream_connections = [
            connection
            for connection in psutil.Process(gateway.process.pid).net_connections()
            if connection.raddr and str(connection.raddr.port) in simulator.url[-5:]
        ]
        simulator.faults.clear()
        assert gateway.post(PATH, BODY).status_code == 200
        assert gateway.get_metric("breaker_state") == 0
        assert gateway.get_metric("in_flight") == 0
    assert len(upstream_connections) <= 1
    assert gateway.log.count("status=499") == 50
