"""Key selection from a provider key pool: cooldowns and rate limits."""

import asyncio
import json
import random
import time
from collections import Counter, defaultdict

import httpx
import pytest

from probity.gateway.core.caller import build_command_caller
from probity.gateway.datasets.requests import read_request
from probity.gateway.jobs.session import JobSession
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import measure_duration, respond_after_delay, use_virtual_clock
from tests.support.wire_formats import build_request_body

MODELS = {"m": build_alias("typesafe", "openai")}


def list_used_keys(gateway):
    return [request.headers["authorization"].removeprefix("Bearer ") for request in gateway["typesafe"].requests]


def start_gateway_with_pool(**settings):
    return start_gateway_in_process(MODELS, upstreams={"typesafe": {"api_key": ["one", "two"], **settings}})


@pytest.mark.parametrize(
    ("status", "headers", "cooldown_seconds"), [(401, {}, 60), (402, {}, 60), (429, {"retry-after": "20"}, 20)]
)
@use_virtual_clock
async def test_rejected_or_rate_limited_key_enters_cooldown_while_the_other_key_serves(
    status, headers, cooldown_seconds
):
    async with start_gateway_with_pool() as gateway:
        failure = httpx.Response(status, json={}, headers=headers)
        gateway["typesafe"].respond = lambda _request_body: failure if list_used_keys(gateway)[-1] == "one" else None
        responses = [await gateway.post("typesafe") for _ in range(10)]
        assert {response.headers["x-probity-upstream"] for response in responses} == {"typesafe"}
        assert {response.headers["x-probity-attempts"] for response in responses} == {"1"}
        assert Counter(list_used_keys(gateway)) == {"one": 1, "two": 10}
        assert gateway.get_metric("keys_set_aside_total", number="1") == 1
        gateway["typesafe"].respond = None
        await asyncio.sleep(cooldown_seconds + 1)
        for _ in range(2):
            await gateway.post("typesafe")
        assert set(list_used_keys(gateway)[-2:]) == {"one", "two"}


@use_virtual_clock
async def test_target_is_skipped_until_the_first_rate_limited_key_is_free():
    async with start_gateway_with_pool() as gateway:
        retry_after_by_key = {"one": "5", "two": "50"}
        gateway["typesafe"].respond = lambda _: httpx.Response(
            429, headers={"retry-after": retry_after_by_key[list_used_keys(gateway)[-1]]}
        )
        for _ in range(2):
            assert (await gateway.post("typesafe")).headers["x-probity-upstream"] == "openai"
        gateway["typesafe"].respond = None
        await asyncio.sleep(6)
        assert (await gateway.post("typesafe")).headers["x-probity-upstream"] == "typesafe"
        assert list_used_keys(gateway) == ["one", "two", "one"]


@use_virtual_clock
async def test_request_waits_up_to_max_wait_for_a_slot_before_fallback():
    async with start_gateway_with_pool(requests_per_minute=2) as gateway:
        for _ in range(4):
            await gateway.post("typesafe")
        response, duration = await measure_duration(gateway.post("typesafe"))
        assert response.headers["x-probity-trail"].split(";")[:2] == ["typesafe", "outcome=at_limit"]
        assert duration == 0
        gateway["typesafe"].respond = respond_after_delay(0.5)
        await asyncio.sleep(60.1)
        response, duration = await measure_duration(gateway.post("typesafe"))
        assert response.headers["x-probity-upstream"] == "typesafe"
        assert round(duration, 2) == 1.4
        assert gateway.call_counts == {"typesafe": 5, "openai": 1}
        assert gateway.get_metric("breaker_state") == 0


@use_virtual_clock
async def test_retry_after_gives_the_next_free_slot_when_there_is_no_fallback():
    models = {"m": build_alias("typesafe")}
    upstreams = {"typesafe": {"requests_per_minute": 1}}
    async with start_gateway_in_process(models, upstreams=upstreams) as gateway:
        first, second = [await gateway.post("typesafe") for _ in range(2)]
    assert first.status_code == 200
    assert second.status_code == 429
    assert second.headers["retry-after"] in ("61", "62")


@pytest.mark.slow
@use_virtual_clock
async def test_backfill_uses_only_spare_capacity():
    rng, call_times_by_key, live_requests, backfill_upstreams = random.Random(0), defaultdict(list), [], []

    async def respond(_request_body):
        call_times_by_key[list_used_keys(gateway)[0]].append(time.monotonic())
        gateway["typesafe"].requests.clear()
        await asyncio.sleep(0.2)

    async def backfill(session):
        request = read_request(json.dumps(build_request_body("typesafe")).encode(), None)
        while time.monotonic() < end_time:
            backfill_upstreams.append((await session.decide(session.pipeline.table.find_alias("m"), request)).upstream)

    async with start_gateway_with_pool(requests_per_minute=300) as gateway:
        gateway["typesafe"].respond, end_time = respond, time.monotonic() + 200
        session = JobSession(gateway.app.pipeline, build_command_caller("run", is_low_priority=True))
        workers = [asyncio.create_task(backfill(session)) for _ in range(16)]
        await asyncio.sleep(20)
        while time.monotonic() < end_time:
            live_requests.append(asyncio.create_task(gateway.post("typesafe")))
            await asyncio.sleep(rng.expovariate(0.8 * 600 / 60))
        upstream_counts = Counter(
            response.headers["x-probity-upstream"] for response in await asyncio.gather(*live_requests)
        )
        await asyncio.gather(*workers)
    assert upstream_counts["openai"] < 0.01 * len(live_requests)
    assert set(backfill_upstreams) == {"typesafe"}
    assert len(backfill_upstreams) > 250
    assert all(
        later - first > 60
        for times in call_times_by_key.values()
        for first, later in zip(times, times[300:], strict=False)
    )
