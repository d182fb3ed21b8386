"""When a circuit breaker opens, probes and closes. The clock is virtual."""

import asyncio

import httpx
import pytest

from probity.gateway.simulator.errors import ERRORS_BY_FAULT
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target, load_config, start_gateway_in_process
from tests.support.virtual_clock import (
    respond_after_delay,
    use_virtual_clock,
)


@use_virtual_clock
async def test_breaker_opens_allows_one_probe_and_closes():
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai")}) as gateway:
        gateway["typesafe"].respond = httpx.ConnectError("refused")
        assert [(await gateway.post("openai")).status_code for _ in range(100)] == [200] * 100
        assert gateway["typesafe"].call_count == 5
        assert gateway.get_metric("breaker_state") == 2

        await asyncio.sleep(5.1)
        gateway["typesafe"].respond = respond_after_delay(1, httpx.Response(500))
        await asyncio.gather(*(gateway.post("openai") for _ in range(20)))
        await asyncio.sleep(5.1)
        await gateway.post("openai")
        assert gateway["typesafe"].call_count == 6

        await asyncio.sleep(5)
        gateway["typesafe"].respond = None
        assert [(await gateway.post("openai")).headers["x-probity-upstream"] for _ in range(3)] == ["typesafe"] * 3


@use_virtual_clock
async def test_breaker_opens_when_half_of_the_replies_are_invalid():
    replies = iter([{"answers": {}}, None] * 50)
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai")}) as gateway:
        gateway["typesafe"].respond = lambda _request_body: next(replies)
        for _ in range(50):
            await gateway.post("openai")
    assert gateway["typesafe"].call_count == 19


@use_virtual_clock
async def test_a_target_with_an_open_breaker_is_still_the_last_resort():
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai")}) as gateway:
        gateway["typesafe"].fail(500)
        for _ in range(8):
            await gateway.post("openai")
        assert gateway["typesafe"].call_count == 5
        gateway["typesafe"].respond = None
        gateway["openai"].fail(500)
        assert (await gateway.post("openai")).headers["x-probity-upstream"] == "typesafe"


@pytest.mark.parametrize(
    "response",
    [
        httpx.Response(400, json={}),
        httpx.Response(403, text="<html>Blocked</html>"),
        httpx.Response(400, json=ERRORS_BY_FAULT["overflow"]["typesafe"][1]),
        httpx.Response(400, json=ERRORS_BY_FAULT["unknown-model"]["typesafe"][1]),
    ],
    ids=["bad request", "firewall", "overflow", "mistyped model"],
)
@use_virtual_clock
async def test_one_caller_cannot_open_a_breaker(response):
    async with start_gateway_in_process(
        {"*": {"targets": [{"upstream": "typesafe"}, build_target("openai")]}}
    ) as gateway:
        gateway["typesafe"].respond = lambda _request_body: response
        for _ in range(20):
            await gateway.post("typesafe")
    assert gateway["typesafe"].call_count == 20
    assert gateway.get_metric("breaker_state") == 0


@use_virtual_clock
async def test_a_reload_keeps_a_breaker_unless_its_upstream_changed():
    models = {"m": build_alias("typesafe", "openai")}
    async with start_gateway_in_process(models) as gateway:
        gateway["typesafe"].fail(401)
        for _ in range(5):
            await gateway.post("openai")
        gateway.app.reconfigure(load_config(build_config(models | {"new": build_alias("gemini")})))
        assert gateway.get_metric("breaker_state") == 2
        gateway.app.reconfigure(load_config(build_config(models, upstreams={"typesafe": {"api_key": "corrected"}})))
        assert gateway.get_metric("breaker_state") == 0


@pytest.mark.parametrize(
    ("dialect", "fields", "status", "message"),
    [
        ("openrouter", {"provider": {"only": ["nobody"]}}, 503, "No eligible provider"),
        ("openrouter", {"provider": {"only": ["nobody"]}}, 404, "No endpoints found"),
        ("gemini", {"content": {"type": "image", "uri": "https://127.0.0.1:9/gone.png"}}, 403, "No permission"),
        ("openai", {"unknown model": 1}, 400, "Unknown parameter: 'unknown model'"),
        ("openai", {"content_filter": 1}, 400, "Unknown parameter: 'content_filter'"),
        ("typesafe", {}, 501, "Not implemented"),
    ],
)
@use_virtual_clock
async def test_an_error_that_a_callers_own_fields_can_cause_opens_no_breaker(dialect, fields, status, message):
    async with start_gateway_in_process({"m": build_alias(dialect)}) as gateway:
        gateway[dialect].fail(status, {"error": {"message": message}})
        responses = [await gateway.post(dialect, wire_formats.build_request_body(dialect, **fields)) for _ in range(20)]
    assert all(response.is_error for response in responses)
    assert gateway.get_metric("breaker_state") == 0
