"""The request log's format, and its behaviour when the sink blocks."""

import itertools
import json
import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from probity.gateway.telemetry.log import LogWriter
from probity.gateway.telemetry.summary import RequestSummary
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock


@pytest.mark.parametrize("log_format", ["text", "json"])
@use_virtual_clock
async def test_each_request_logs_one_line(tmp_path, log_format):
    models = {"m": build_alias("typesafe", build_target("openai", usd_per_million_input_tokens=100))}
    with (tmp_path / "log").open("wb") as sink:
        async with start_gateway_in_process(models, sink.fileno(), log_format, keys={"app": {"key": "k"}}) as gateway:
            gateway["typesafe"].fail(500)
            await gateway.post("gemini", key="k", headers={"x-request-id": "one"})
            await gateway.post("gemini", headers={"x-request-id": "two"})
    lines = (tmp_path / "log").read_text().splitlines()
    if log_format == "json":
        first, second = ({name: str(value) for name, value in list(json.loads(line).items())[3:]} for line in lines)
    else:
        first, second = (dict(pair.split("=") for pair in line.split()[3:]) for line in lines)
    assert first == {
        "id": "one",
        "model": "gpt-6-luna-1",
        "dialect": "gemini",
        "status": "200",
        "ms": "0.0",
        "key": "app",
        "alias": "m",
        "attempts": "2",
        "trail": "typesafe/jev-latest:unavailable,openai/gpt-6-luna:ok",
        "tokens": "100",
        "usd": "0.01",
    }
    assert second == {"id": "two", "dialect": "gemini", "status": "401", "ms": "0.0", "error": "unauthorized"}


@use_virtual_clock
async def test_an_internal_error_is_a_500_and_its_message_is_not_logged(tmp_path):
    with (tmp_path / "log").open("wb") as sink:
        async with start_gateway_in_process({"m": build_alias("openai")}, sink.fileno()) as gateway:
            gateway["openai"].respond = KeyError("a caller's content")
            response = await gateway.post("openai")
    log = (tmp_path / "log").read_text()
    assert response.status_code == 500
    assert "KeyError at decisions.py" in log
    assert "content" not in log + response.text


def test_a_blocked_sink_drops_lines_and_memory_stays_bounded():
    read_descriptor, write_descriptor = os.pipe()
    drop_counter = itertools.count()
    log = LogWriter(write_descriptor, "json", on_drop=lambda: next(drop_counter))
    summary = RequestSummary(id="id", dialect="openai", started=0)
    tracemalloc.start()
    for _ in range(50_000):
        log.log_request(summary)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert next(drop_counter) > 39_000
    assert allocated_bytes < 3_000_000
    os.close(read_descriptor)
    log.close()
    os.close(write_descriptor)


@pytest.mark.slow
def test_close_waits_for_a_paused_sink():
    read_descriptor, write_descriptor = os.pipe()
    log = LogWriter(write_descriptor, "json", on_drop=pytest.fail)
    for _ in range(2000):
        log.log_request(RequestSummary(id="id", dialect="openai", started=0))
    with ThreadPoolExecutor() as pool, open(read_descriptor, "rb") as sink:
        lines = pool.submit(lambda: time.sleep(1.5) or sink.readlines())
        log.close()
        os.close(write_descriptor)
        assert len(lines.result()) == 2000
