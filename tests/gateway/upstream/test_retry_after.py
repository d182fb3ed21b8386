"""How a provider's 429 and Retry-After affect retries and later requests. The clock is virtual."""

import asyncio

import httpx
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.trail import parse_trail
from tests.support.virtual_clock import (
    measure_duration,
    use_virtual_clock,
)

CHAIN = {"m": build_alias("typesafe", "openai")}


@pytest.mark.parametrize(
    ("headers", "expected_call_count", "expected_retry_after"),
    [
        ({"retry-after": "2"}, 2, None),
        ({"retry-after-ms": "2000"}, 2, None),
        ({"retry-after": "4.5"}, 1, "5"),
    ],
)
@use_virtual_clock
async def test_retry_waits_only_for_a_retry_after_within_the_hedge_delay(
    headers, expected_call_count, expected_retry_after
):
    replies = iter([httpx.Response(429, headers=headers), None])
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].respond = lambda _request_body: next(replies)
        response, duration = await measure_duration(gateway.post("typesafe"))
    assert gateway["typesafe"].call_count == expected_call_count
    assert response.headers.get("retry-after") == expected_retry_after
    assert (2 <= duration < 2.1) if expected_call_count == 2 else (duration == 0)


@pytest.mark.parametrize("headers", [{}, {"retry-after": "nan"}])
@use_virtual_clock
async def test_429_without_retry_after_is_retried_with_backoff(headers):
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].fail(429, **headers)
        response, duration = await measure_duration(gateway.post("typesafe"))
    assert gateway["typesafe"].call_count == 3
    assert response.headers["retry-after"] == "1"
    assert 0.15 <= duration <= 0.3


@pytest.mark.parametrize("status", [429, 503])
@use_virtual_clock
async def test_target_is_not_called_until_its_retry_after_expires(status):
    async with start_gateway_in_process(CHAIN | {"one": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].fail(status, retry_after="30")
        await gateway.post("openai")
        gateway["typesafe"].respond = None
        await asyncio.sleep(20)
        assert parse_trail(await gateway.post("openai")) == ["typesafe skipped retry_after", "openai ok"]
        single_target_response = await gateway.post("openai", wire_formats.build_request_body("openai", model="one"))
        assert single_target_response.status_code == status
        assert single_target_response.headers["retry-after"] == "10"
        assert single_target_response.headers["x-probity-attempts"] == "0"
        gateway["openai"].fail(401)
        assert (await gateway.post("openai")).status_code == status
        assert gateway["typesafe"].call_count == 1
        await asyncio.sleep(10.01)
        assert (await gateway.post("openai")).headers["x-probity-upstream"] == "typesafe"


@use_virtual_clock
async def test_retry_after_pauses_only_one_model_of_a_pattern():
    async with start_gateway_in_process({"*": {"targets": [{"upstream": "openai"}]}}) as gateway:
        rate_limit_response = httpx.Response(429, headers={"retry-after": "30"})
        gateway["openai"].respond = lambda request_body: rate_limit_response if request_body["model"] == "a" else None
        statuses = [
            (await gateway.post("openai", wire_formats.build_request_body("openai", model=name))).status_code
            for name in "aba"
        ]
    assert statuses == [429, 200, 429]
    assert gateway.call_counts == {"openai": 2}


@use_virtual_clock
async def test_rate_limit_reset_header_does_not_pause_the_only_target():
    async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
        gateway["openai"].fail(429, x_ratelimit_reset_requests="6m0s")
        await gateway.post("openai")
        gateway["openai"].respond = None
        assert (await gateway.post("openai")).is_success
