"""One key or one model affects only its own circuit breaker. The clock is virtual."""

import asyncio
from collections import Counter

import httpx
import pytest

from probity.gateway.routing.breaker import MAX_BREAKERS_PER_TARGET, ScopedBreakers
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.trail import get_answering_upstream
from tests.support.virtual_clock import use_virtual_clock, wait_forever

CHAIN = {"m": build_alias("typesafe", "openai")}
PATTERN = {"jev-*": {"targets": [{"upstream": "typesafe"}, build_target("openai")]}}
KEYS = {f"key{index}": {"key": f"key{index}"} for index in range(40)}
FAULTS = {
    "500": lambda _request_body: httpx.Response(500),
    "429": lambda _request_body: httpx.Response(429),
    "invalid": lambda _request_body: {"answers": {}},
    "hang": wait_forever,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("failing_key_count", [1, 4])
@use_virtual_clock
async def test_failing_keys_open_no_breaker_for_other_keys(fault, failing_key_count):
    async with start_gateway_in_process(CHAIN, keys=KEYS) as gateway:
        gateway["typesafe"].respond = lambda request_body: (
            FAULTS[fault](request_body) if request_body["state"] == "fails" else None
        )
        upstreams = set()
        for index in range(3):
            failing_keys = [f"key{number}" for number in range(failing_key_count)] * 6
            await asyncio.gather(*(get_answering_upstream(gateway, key, content="fails") for key in failing_keys))
            upstreams.add(await get_answering_upstream(gateway, f"key{10 + index % 2}"))
    assert upstreams == {"typesafe"}


@use_virtual_clock
async def test_a_failing_key_skips_the_target_while_another_key_succeeds():
    async with start_gateway_in_process(CHAIN, keys=KEYS) as gateway:
        gateway["typesafe"].respond = lambda request_body: (
            httpx.Response(500) if request_body["state"] == "fails" else None
        )
        for _ in range(20):
            await get_answering_upstream(gateway, "key0", content="fails")
            await get_answering_upstream(gateway, "key1")
        assert gateway.get_metric("breaker_state") == 0
    assert gateway["typesafe"].call_count == 5 + 20


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("key_count", "model_count"), [(40, 1), (1, 40), (40, 40)], ids=["many keys", "many models", "many of both"]
)
@use_virtual_clock
async def test_an_outage_is_detected_after_five_failures(fault, key_count, model_count):
    async with start_gateway_in_process(PATTERN, keys=KEYS) as gateway:
        gateway["typesafe"].respond = FAULTS[fault]
        for index in range(40):
            await get_answering_upstream(gateway, f"key{index % key_count}", model=f"jev-{index % model_count}")
        assert gateway.get_metric("breaker_state") == 2
    assert gateway["typesafe"].call_count == 5


@pytest.mark.parametrize("fault", [*FAULTS, "retry-after"])
@pytest.mark.parametrize("key_count", [1, 20])
@use_virtual_clock
async def test_a_failing_model_opens_no_breaker_for_other_models(fault, key_count):
    fail = FAULTS.get(fault, lambda _request_body: httpx.Response(429, headers={"retry-after": "30"}))
    async with start_gateway_in_process(PATTERN, keys=KEYS) as gateway:
        gateway["typesafe"].respond = lambda request_body: (
            fail(request_body) if request_body["model"] == "jev-fails" else None
        )
        for index in range(20):
            await get_answering_upstream(gateway, f"key{index % key_count}", model="jev-fails")
        assert await get_answering_upstream(gateway, "key0", model="jev-works") == "typesafe"
    assert Counter(body["model"] for body in gateway["typesafe"].bodies)["jev-fails"] <= 5


@use_virtual_clock
async def test_one_key_with_many_failing_models_opens_no_breaker_for_other_keys():
    async with start_gateway_in_process(PATTERN, keys=KEYS) as gateway:
        gateway["typesafe"].respond = lambda request_body: (
            None if request_body["model"] == "jev-works" else httpx.Response(500)
        )
        await asyncio.gather(*(get_answering_upstream(gateway, "key0", model=f"jev-{index}") for index in range(50)))
        assert await get_answering_upstream(gateway, "key1", model="jev-works") == "typesafe"


@use_virtual_clock
async def test_a_key_that_still_fails_after_an_outage_does_not_prolong_it_for_other_keys():
    async with start_gateway_in_process(CHAIN, keys=KEYS) as gateway:
        gateway["typesafe"].fail(500)
        for index in range(5):
            await get_answering_upstream(gateway, f"key{index}")
        await asyncio.sleep(5.1)
        gateway["typesafe"].respond = lambda request_body: (
            httpx.Response(500) if request_body["state"] == "fails" else None
        )
        await get_answering_upstream(gateway, "key0", content="fails")
        assert await get_answering_upstream(gateway, "key1") == "typesafe"


def test_the_number_of_breakers_is_bounded():
    breakers, models = ScopedBreakers(), [f"jev-{index}" for index in range(3 * MAX_BREAKERS_PER_TARGET)]
    for model in models:
        breakers.record_rate_limit(model, "app", 60, now=0)
        breakers.record_success("jev-works", "app", started=1, now=1)
    assert 0 < sum(not breakers.allows_request(model, "app", now=2) for model in models) <= MAX_BREAKERS_PER_TARGET
    assert not breakers.allows_request(models[-1], "app", now=2)


@pytest.mark.parametrize("key_count", [1, 5, 8])
@use_virtual_clock
async def test_failed_probes_reopen_the_breaker_for_any_number_of_keys(key_count):
    async with start_gateway_in_process(CHAIN, keys=KEYS) as gateway:
        gateway["typesafe"].respond = FAULTS["invalid"]
        for index in range(150):
            await get_answering_upstream(gateway, f"key{index % key_count}")
            await asyncio.sleep(2)
    assert gateway["typesafe"].call_count <= 13


@use_virtual_clock
async def test_a_429_for_a_request_that_is_too_large_pauses_no_other_key():
    async with start_gateway_in_process(CHAIN, keys=KEYS) as gateway:
        gateway["typesafe"].fail(429, {"error": {"message": "Request too large for this model"}}, retry_after="20")
        await get_answering_upstream(gateway, "key0")
        gateway["typesafe"].respond = None
        assert await get_answering_upstream(gateway, "key1") == "typesafe"
