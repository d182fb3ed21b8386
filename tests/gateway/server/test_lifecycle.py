"""Reloads, shutdown and workers, with real processes."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import http_client, start_gateway_process, wait_until, write_config

PATH, BODY = wire_formats.PATHS["openai"], wire_formats.build_request_body("openai")
SLOW_ALIAS = build_alias(build_target("openai", model="gpt-6-luna+slow"))


def get_answering_upstream(gateway):
    return gateway.post(PATH, BODY).headers["x-probity-upstream"]


def has_stopped_listening(gateway):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", gateway.port)) != 0


@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.slow
def test_a_changed_file_is_reloaded_without_affecting_requests_in_flight(tmp_path, simulator, worker_count):
    with (
        start_gateway_process(
            tmp_path, build_config({"m": SLOW_ALIAS}, simulator.url), "--workers", str(worker_count)
        ) as gateway,
        ThreadPoolExecutor() as pool,
    ):
        wait_until(lambda: gateway.log.count("Listening") == worker_count)
        in_flight = pool.submit(get_answering_upstream, gateway)
        wait_until(lambda: simulator.call_counts["openai"])
        write_config(gateway.config, build_config({"m": build_alias("gemini")}, simulator.url))
        wait_until(lambda: gateway.log.count("config was reloaded") == worker_count)
        assert {get_answering_upstream(gateway) for _ in range(10)} == {"gemini"}
        assert in_flight.result() == "openai"
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: gateway.log.count("config was reloaded") == 2 * worker_count)


def test_a_rejected_reload_keeps_the_old_config(tmp_path, simulator):
    valid_config = build_config({"m": build_alias("gemini")}, simulator.url)
    with start_gateway_process(tmp_path, valid_config) as gateway:
        for invalid_settings, expected_message in (
            (valid_config | {"models": {}}, "models: is empty"),
            (valid_config | {"redis_url": "redis://127.0.0.1:9"}, "requires a restart"),
        ):
            write_config(gateway.config, invalid_settings)
            wait_until(lambda expected_message=expected_message: expected_message in gateway.log)
            assert get_answering_upstream(gateway) == "gemini"
        assert gateway.get_metric('config_reloads_total{result="refused"') == 2


@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.slow
def test_sigterm_fails_readiness_drains_and_exits(tmp_path, simulator, worker_count):
    config = build_config({"m": SLOW_ALIAS}, simulator.url, server={"drain_delay": 1, "workers": worker_count})
    with start_gateway_process(tmp_path, config) as gateway, ThreadPoolExecutor() as pool:
        wait_until(lambda: gateway.log.count("Listening") == worker_count)
        in_flight = pool.submit(get_answering_upstream, gateway)
        wait_until(lambda: simulator.call_counts["openai"])
        gateway.process.terminate()
        wait_until(lambda: http_client.get(f"{gateway.url}/ready").status_code == 503)
        assert in_flight.result() == "openai"
        assert gateway.process.wait(30) == 0
    assert "status=200" in gateway.log


@pytest.mark.slow
def test_orphaned_workers_fail_readiness_and_exit(tmp_path, simulator):
    config = build_config({"m": SLOW_ALIAS}, simulator.url, server={"drain_delay": 2, "workers": 2})
    with start_gateway_process(tmp_path, config) as gateway:
        wait_until(lambda: gateway.log.count("Listening") == 2)
        gateway.process.kill()
        wait_until(lambda: http_client.get(f"{gateway.url}/ready").status_code == 503)
        wait_until(lambda: has_stopped_listening(gateway))


def test_a_connection_accepted_just_before_shutdown_is_served(tmp_path, simulator):
    with start_gateway_process(tmp_path, build_config({"m": build_alias("openai")}, simulator.url)) as gateway:
        with socket.create_connection(("127.0.0.1", gateway.port), timeout=20) as connection:
            get_answering_upstream(gateway)  # by now the earlier connection has been accepted
            gateway.process.terminate()
            wait_until(lambda: has_stopped_listening(gateway))
            connection.sendall(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert gateway.process.wait(30) == 0


@pytest.mark.slow
def test_metrics_add_up_across_workers_and_a_dead_worker_is_replaced(tmp_path, simulator):
    with start_gateway_process(
        tmp_path, build_config({"m": build_alias("gemini")}, simulator.url), "--workers", "2"
    ) as gateway:
        wait_until(lambda: gateway.log.count("Listening") == 2)
        for _ in range(30):
            get_answering_upstream(gateway)
        worker_pids = {http_client.get(f"{gateway.url}/console/status").json()["worker"] for _ in range(30)}
        assert len(worker_pids) == 2
        assert {gateway.get_metric("requests_total") for _ in range(6)} == {30}

        gateway.config.write_text("half: written")
        psutil.Process(killed_pid := worker_pids.pop()).kill()
        wait_until(lambda: gateway.log.count("Listening") == 3)
        assert f"error Worker {killed_pid} was killed by signal 9" in gateway.log
        assert {get_answering_upstream(gateway) for _ in range(10)} == {"gemini"}
        wait_until(lambda: gateway.get_metric("requests_total") == 40)
