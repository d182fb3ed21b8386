"""Overtaken calls finish in the background, to measure their latency. The clock is virtual."""

import asyncio
import gc
import itertools
from contextlib import suppress

import httpx
import pytest

from probity.gateway.stores.backend import get_date
from probity.gateway.upstream.attempt_state import AttemptState
from probity.gateway.upstream.detached_attempts import MAX_DETACHED_ATTEMPTS, MAX_DETACHED_ATTEMPTS_PER_TARGET
from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import measure_duration, respond_after_delay, use_virtual_clock

CHAIN = {"m": build_alias("typesafe", "openai")}


class SlowResponder:
    def __init__(self, seconds, result=None):
        self.seconds, self.result, self.in_flight_count = seconds, result, 0

    async def __call__(self, _request_body):
        self.in_flight_count += 1
        try:
            await asyncio.sleep(self.seconds)
        finally:
            self.in_flight_count -= 1
        return self.result


async def send_requests(gateway, request_count):
    """Return the upstream that answered each request."""
    return [(await gateway.post("typesafe")).headers["x-probity-upstream"] for _ in range(request_count)]


@pytest.mark.parametrize("warm_up_count", [20, 300])
@use_virtual_clock
async def test_a_new_tail_is_learned(warm_up_count):
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = respond_after_delay(0.1), respond_after_delay(0.2)
        await send_requests(gateway, warm_up_count)
        latencies = itertools.cycle([0.1, 0.1, 0.1, 2])
        gateway["typesafe"].respond = lambda request_body: respond_after_delay(next(latencies))(request_body)
        await send_requests(gateway, 100)
    assert gateway["openai"].call_count <= 6


@pytest.mark.parametrize("split", [False, True])
@use_virtual_clock
async def test_a_target_that_is_always_slower_than_the_default_is_learned(split):
    upstreams = {"typesafe": {"capabilities": {"max_questions": 1}}} if split else None
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "openai", split=split)}, upstreams=upstreams
    ) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = respond_after_delay(6), respond_after_delay(0.2)
        assert (await send_requests(gateway, 100))[3:] == ["typesafe"] * 97


@use_virtual_clock
async def test_a_slow_target_is_learned_after_concurrent_requests_opened_its_breaker():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = respond_after_delay(6), respond_after_delay(0.2)
        await asyncio.gather(*(gateway.post("typesafe") for _ in range(50)))
        await asyncio.sleep(5)
        assert await send_requests(gateway, 1) == ["openai"]
        await asyncio.sleep(2)
        assert await send_requests(gateway, 5) == ["typesafe"] * 5


@pytest.mark.parametrize(("warm_up_count", "seconds"), [(0, 12), (20, 8)], ids=["past the SDK's timeout", "incident"])
@use_virtual_clock
async def test_a_target_that_is_too_slow_stays_hedged(warm_up_count, seconds):
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = respond_after_delay(0.1), respond_after_delay(0.5)
        await send_requests(gateway, warm_up_count)
        gateway["typesafe"].respond = respond_after_delay(seconds)
        assert set(await send_requests(gateway, 100)) == {"openai"}


@pytest.mark.parametrize(
    ("seconds", "result"),
    [(6, None), (6, httpx.Response(500)), (6, {"answers": {}}), (1000, None)],
    ids=["answer", "error", "invalid", "hang"],
)
@use_virtual_clock
async def test_a_detached_call_is_charged_once_and_does_not_delay_the_reply(seconds, result):
    models = {
        "m": build_alias(
            build_target("typesafe", usd_per_million_input_tokens=100),
            build_target("openai", usd_per_million_input_tokens=0),
        )
    }
    async with start_gateway_in_process(models, keys={"app": {"key": "a", "daily_budget_usd": 10}}) as gateway:
        ledger = gateway.app.pipeline.services.ledger
        responder = gateway["typesafe"].respond = SlowResponder(seconds, result)
        await gateway.post("typesafe", key="a")
        cancelled_call_cost = ledger.get_own_spend("app", get_date())
        _, latency = await measure_duration(gateway.post("typesafe", key="a"))
        assert latency == pytest.approx(4, abs=0.02)
        assert responder.in_flight_count == 1
        assert ledger.get_own_spend("app", get_date()) == pytest.approx(2 * cancelled_call_cost)
        await asyncio.sleep(5.1)
        assert responder.in_flight_count == 0
        assert ledger.get_own_spend("app", get_date()) == pytest.approx(2 * cancelled_call_cost)
        assert gateway.get_metric("cost_usd_total") == pytest.approx(2 * cancelled_call_cost)
        assert cancelled_call_cost > 0


@use_virtual_clock
async def test_a_detached_attempt_makes_no_call_with_the_next_provider_key():
    async with start_gateway_in_process(CHAIN, upstreams={"typesafe": {"api_key": ["first", "second"]}}) as gateway:
        gateway["typesafe"].respond = respond_after_delay(6, httpx.Response(401))
        await send_requests(gateway, 2)
        await asyncio.sleep(20)
    assert gateway["typesafe"].call_count == 2


@pytest.mark.parametrize(
    ("target_count", "expected_count"), [(1, MAX_DETACHED_ATTEMPTS_PER_TARGET), (10, MAX_DETACHED_ATTEMPTS)]
)
@use_virtual_clock
async def test_detached_calls_are_bounded_and_stop_at_shutdown(target_count, expected_count):
    models = {
        f"m{index}": build_alias(build_target("typesafe", model=f"jev-{index}"), "openai")
        for index in range(target_count)
    }
    bodies = [wire_formats.build_request_body("typesafe", model=name) for name in models]
    async with start_gateway_in_process(models) as gateway:
        responder = gateway["typesafe"].respond = SlowResponder(1000)
        for repeat_count in (1, 10):
            await asyncio.gather(*(gateway.post("typesafe", body) for body in bodies * repeat_count))
        assert responder.in_flight_count == expected_count
    assert responder.in_flight_count == 0


@use_virtual_clock
async def test_a_detached_call_reserves_buffered_bytes_until_it_ends_and_then_frees_its_request():
    async with start_gateway_in_process(CHAIN) as gateway:
        buffered = gateway.app.pipeline.services.admission.bytes
        gateway["typesafe"].respond = respond_after_delay(1000)
        body = wire_formats.build_request_body("typesafe", content="x" * 100_000)
        gc.collect()
        gc.disable()
        try:
            for _ in range(2):
                await gateway.post("typesafe", body)
            assert buffered.used >= 100_000
            await asyncio.sleep(10)
            assert buffered.used == 0
            assert not any(type(instance) is AttemptState and instance.is_detached for instance in gc.get_objects())
        finally:
            gc.enable()


@use_virtual_clock
async def test_a_disconnect_cancels_a_detachable_call():
    async with start_gateway_in_process(CHAIN) as gateway:
        responder = gateway["typesafe"].respond = SlowResponder(1000)
        await gateway.post("typesafe")
        with suppress(TimeoutError):
            await asyncio.wait_for(gateway.post("typesafe"), 2)
        assert responder.in_flight_count == 0
        assert gateway["typesafe"].call_count == 2
