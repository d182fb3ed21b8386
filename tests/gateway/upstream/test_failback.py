"""A request on a slow fallback returns to a preferred target that has recovered. The clock is virtual."""

import asyncio
import time

import httpx
import pytest

from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import measure_duration, respond_after_delay, use_virtual_clock, wait_forever

CHAIN = {"m": build_alias("typesafe", "openai")}


def fail_until_recovery(seconds, response):
    recovers_at = time.monotonic() + seconds
    return lambda request_body: response if time.monotonic() < recovers_at else respond_after_delay(0.05)(request_body)


async def send_at_rate(gateway, request_count, interval, keys=(None,)):
    """Return the latency of each request, all of which must succeed."""
    tasks = []
    for index in range(request_count):
        tasks.append(asyncio.create_task(measure_duration(gateway.post("typesafe", key=keys[index % len(keys)]))))
        await asyncio.sleep(interval)
    results = await asyncio.gather(*tasks)
    assert {response.status_code for response, _ in results} == {200}
    return [seconds for _, seconds in results]


@pytest.mark.parametrize("status", [503, 429])
@pytest.mark.parametrize(("warm_up_count", "request_count", "key_count"), [(20, 60, 1), (0, 60, 3), (5, 300, 20)])
@use_virtual_clock
async def test_a_short_outage_adds_about_a_second_of_latency(status, warm_up_count, request_count, key_count):
    keys = [f"key{index}" for index in range(key_count)]
    async with start_gateway_in_process(CHAIN, keys={key: {"key": key} for key in keys}) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = respond_after_delay(0.05), respond_after_delay(8)
        for _ in range(warm_up_count):
            await gateway.post("typesafe", key=keys[0])
        gateway["typesafe"].respond = fail_until_recovery(0.5, httpx.Response(status))
        latencies = await send_at_rate(gateway, request_count, 3 / request_count, keys)
    assert max(latencies) < 1.2


@pytest.mark.parametrize("outage_seconds", [1.5, 2.5])
@use_virtual_clock
async def test_waiting_requests_return_within_about_a_second_of_the_recovery(outage_seconds):
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai", max_attempts=4)}) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = (
            fail_until_recovery(outage_seconds, httpx.Response(503)),
            wait_forever,
        )
        latencies = await send_at_rate(gateway, 60, 0.05)
    delayed_finish_times = [0.05 * index + seconds for index, seconds in enumerate(latencies) if seconds > 1.1]
    assert max(delayed_finish_times) < outage_seconds + 1.4


@use_virtual_clock
async def test_a_failback_waits_for_the_retry_after():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = fail_until_recovery(0.01, httpx.Response(503, headers={"retry-after": "2"}))
        gateway["openai"].respond = respond_after_delay(8)
        latencies = await send_at_rate(gateway, 2, 0.5)
    assert latencies == pytest.approx([2.05, 1.55], abs=0.05)


@use_virtual_clock
async def test_a_long_outage_gets_few_failbacks():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].fail(503)
        gateway["openai"].respond = respond_after_delay(2)
        latencies = await send_at_rate(gateway, 240, 0.25)
    assert max(latencies) == pytest.approx(2)
    assert gateway["typesafe"].call_count < 35


@use_virtual_clock
async def test_a_fast_fallback_gets_no_failback():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].fail(503)
        gateway["openai"].respond = respond_after_delay(0.9)
        await send_at_rate(gateway, 40, 0.1)
    assert gateway["typesafe"].call_count == 5


@use_virtual_clock
async def test_a_target_that_is_usually_slower_than_the_fallback_gets_no_failback():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = respond_after_delay(3), respond_after_delay(2)
        await gateway.post("typesafe")
        gateway["typesafe"].fail(503)
        await gateway.post("typesafe")
    assert gateway.call_counts == {"typesafe": 2, "openai": 1}


@pytest.mark.parametrize("max_attempts", [3, 4])
@use_virtual_clock
async def test_a_failback_neither_delays_nor_displaces_an_untried_target(max_attempts):
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "openai", "gemini", max_attempts=max_attempts)}
    ) as gateway:
        gateway["typesafe"].respond = lambda _request_body: (
            httpx.Response(503) if gateway["typesafe"].call_count == 1 else wait_forever()
        )
        gateway["openai"].respond = wait_forever
        response, seconds = await measure_duration(gateway.post("typesafe"))
    assert response.headers["x-probity-upstream"] == "gemini"
    assert seconds == pytest.approx(4, abs=0.02)
    assert gateway["typesafe"].call_count == max_attempts - 2


@use_virtual_clock
async def test_an_invalid_reply_to_a_failback_does_not_end_the_request():
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai", "gemini")}) as gateway:
        gateway["typesafe"].respond = lambda _request_body: {"answers": {}}
        for _ in range(5):
            await gateway.post("typesafe")
        gateway["openai"].respond = respond_after_delay(1.5, httpx.Response(503))
        assert (await gateway.post("typesafe")).headers.get("x-probity-upstream") == "gemini"
