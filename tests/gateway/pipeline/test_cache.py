"""The reply cache, and the coalescing of identical requests in flight."""

import asyncio

import pytest

from probity.gateway.simulator.corruptions import CORRUPTIONS
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target, load_config, start_gateway_in_process
from tests.support.images import build_image, build_image_fields
from tests.support.virtual_clock import respond_after_delay, use_virtual_clock, wait_forever
from tests.support.wire_formats import build_request_body, parse_answers

CACHE_SETTINGS = {"cache": {"ttl": 300}}
PRICE_SETTINGS = {"usd_per_million_input_tokens": 100}


async def get_cache_status(gateway, *arguments):
    return (await gateway.post(*arguments)).headers["x-probity-cache"]


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_identical_request_hits_until_the_ttl_expires(caller):
    async with start_gateway_in_process({"m": build_alias("typesafe", **CACHE_SETTINGS)}) as gateway:
        first, second = await gateway.post(caller), await gateway.post(caller)
        bypassed = await gateway.post(caller, headers={"cache-control": "no-cache"})
        await asyncio.sleep(301)
        expired = await gateway.post(caller)
    assert [response.headers["x-probity-cache"] for response in (first, second, bypassed, expired)] == [
        "miss",
        "hit",
        "bypass",
        "miss",
    ]
    assert second.content == first.content
    assert second.headers["x-probity-attempts"] == "0"
    assert gateway.call_counts == {"typesafe": 3}


@use_virtual_clock
async def test_different_content_alias_key_dialect_or_config_misses():
    models = {"m": build_alias("gemini", **CACHE_SETTINGS), "n": build_alias("gemini", **CACHE_SETTINGS)}
    keys = {"a": {"key": "a"}, "b": {"key": "b"}}

    def build_body(state, **changes):
        return build_request_body("typesafe", content=state, **changes)

    variants = [
        ("typesafe", build_body({"id": 1, "x": 2}), "a"),
        ("typesafe", build_body({"id": 2, "x": 2}), "a"),
        ("typesafe", build_body({"x": 2, "id": 1}), "a"),
        ("typesafe", build_body({"id": 1, "x": 2}, model="n"), "a"),
        ("typesafe", build_body({"id": 1, "x": 2}), "b"),
        ("openrouter", build_body({"id": 1, "x": 2}), "a"),
        *(
            ("typesafe", build_request_body("typesafe", **build_image_fields("typesafe", build_image(seed=seed))), "a")
            for seed in (1, 2)
        ),
    ]
    async with start_gateway_in_process(models, keys=keys) as gateway:
        for expected in ("miss", "hit"):
            assert {await get_cache_status(gateway, *variant) for variant in variants} == {expected}
        gateway.app.reconfigure(
            load_config(build_config(models | {"m": build_alias("openai", **CACHE_SETTINGS)}, keys=keys))
        )
        assert await get_cache_status(gateway, *variants[0]) == "miss"
        assert await get_cache_status(gateway, *variants[3]) == "hit"


@use_virtual_clock
async def test_errors_are_not_cached():
    async with start_gateway_in_process({"m": build_alias("typesafe", **CACHE_SETTINGS)}) as gateway:
        gateway["typesafe"].mutate_reply(CORRUPTIONS["wrong-score"])
        assert (await gateway.post("openai")).status_code == 502
        gateway["typesafe"].respond = None
        assert (await gateway.post("openai")).headers["x-probity-cache"] == "miss"


@use_virtual_clock
async def test_cache_evicts_above_max_cache_bytes():
    models = {"m": build_alias("typesafe", **CACHE_SETTINGS)}
    limits = {"max_cache_bytes": 5000}
    async with start_gateway_in_process(models, limits=limits) as gateway:
        bodies = [build_request_body("openai", content=str(number)) for number in [*range(10), 9, 0]]
        statuses = [await get_cache_status(gateway, "openai", body) for body in bodies]
    assert statuses[-2:] == ["hit", "miss"]


@use_virtual_clock
async def test_hit_is_not_charged_to_the_budget():
    models = {"m": build_alias(build_target("openai", **PRICE_SETTINGS), **CACHE_SETTINGS)}
    keys = {"a": {"key": "a", "daily_budget_usd": 0.01}}
    async with start_gateway_in_process(models, keys=keys) as gateway:
        assert [(await gateway.post("openai", key="a")).status_code for _ in range(3)] == [200] * 3
        uncached_body = build_request_body("openai", content="new")
        assert (await gateway.post("openai", uncached_body, "a")).status_code == 402


@use_virtual_clock
async def test_shared_call_survives_cancellation_of_its_first_request():
    async with start_gateway_in_process({"m": build_alias("typesafe", **CACHE_SETTINGS)}) as gateway:
        gateway["typesafe"].respond = respond_after_delay(2)
        leader, *others = (asyncio.create_task(gateway.post("openai")) for _ in range(10))
        await asyncio.sleep(1)
        leader.cancel()
        responses = await asyncio.gather(*others)
    assert [parse_answers(response.json()) for response in responses] == [wire_formats.TICKET_ANSWERS] * 9
    assert gateway.call_counts == {"typesafe": 1}


@use_virtual_clock
async def test_shared_call_is_cancelled_with_its_last_waiter():
    async with start_gateway_in_process({"m": build_alias("typesafe", **CACHE_SETTINGS)}) as gateway:
        gateway["typesafe"].respond = wait_forever
        callers = [asyncio.create_task(gateway.post("openai")) for _ in range(3)]
        await asyncio.sleep(1)
        for caller in callers:
            caller.cancel()
        await asyncio.sleep(0.1)
        gateway["typesafe"].respond = None
        assert (await gateway.post("openai")).is_success
    assert gateway.get_metric("attempts_total", outcome="cancelled") == 1
