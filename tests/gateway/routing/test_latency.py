"""Latency samples are separate for each model and size class, and bounded. The clock is virtual."""

import asyncio

import pytest

from probity.gateway.routing.latency import MAX_SAMPLES_PER_TARGET, LatencyTracker
from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.trail import get_answering_upstream
from tests.support.virtual_clock import measure_duration, respond_after_delay, use_virtual_clock, wait_forever

CHAIN = {"m": build_alias("typesafe", "openai")}
PATTERN = {"jev-*": {"targets": [{"upstream": "typesafe"}, build_target("openai")]}}
KEYS = {f"key{index}": {"key": f"key{index}"} for index in range(40)}


@use_virtual_clock
async def test_requests_with_many_questions_have_their_own_latency_sample():
    async with start_gateway_in_process(CHAIN, keys=KEYS) as gateway:
        gateway["typesafe"].respond = lambda request_body: respond_after_delay(0.04 * len(request_body["questions"]))(
            request_body
        )
        for _ in range(50):
            await get_answering_upstream(gateway, "key0")
        await asyncio.gather(*(get_answering_upstream(gateway, "key1", question_count=40) for _ in range(20)))
    assert gateway.call_counts == {"typesafe": 70}


@use_virtual_clock
async def test_each_model_of_a_pattern_has_its_own_latency_sample():
    async with start_gateway_in_process(PATTERN) as gateway:
        gateway["typesafe"].respond = lambda request_body: respond_after_delay(
            3 if request_body["model"] == "jev-large" else 0.05
        )(request_body)
        for model in ["jev-small"] * 20 + ["jev-large"] * 20:
            await get_answering_upstream(gateway, model=model)
        assert gateway.call_counts == {"typesafe": 40}
        gateway["typesafe"].respond = wait_forever
        upstream, duration = await measure_duration(get_answering_upstream(gateway, model="jev-small"))
    assert upstream == "openai"
    assert duration == pytest.approx(1, abs=0.01)


@use_virtual_clock
async def test_latency_learned_from_callers_with_a_long_timeout_does_not_disable_hedging_for_others():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = respond_after_delay(12)
        for _ in range(10):
            await gateway.post(
                "openai", wire_formats.build_request_body("openai", wire_formats.build_yes_no_questions(1))
            )
        upstream, duration = await measure_duration(get_answering_upstream(gateway))
    assert upstream == "openai"
    assert duration == pytest.approx(4, abs=0.02)


@use_virtual_clock
async def test_callers_that_wait_past_their_default_timeout_are_not_hedged_on_every_request():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = gateway["openai"].respond = respond_after_delay(12)
        for _ in range(10):
            await get_answering_upstream(gateway)
    assert gateway.call_counts == {"typesafe": 10, "openai": 1}


def test_the_latency_samples_are_bounded_and_keep_the_models_in_use():
    latency, size_class, models = LatencyTracker(), (0, 0, None), [f"jev-{index}" for index in range(3000)]
    for model in models:
        latency.record_answer(model, size_class, 0.1)
        latency.record_answer("jev-busy", size_class, 0.1)
    assert sum(latency.get_thresholds(model, size_class) is not None for model in models) == MAX_SAMPLES_PER_TARGET - 1
    assert latency.get_thresholds("jev-busy", size_class).slow_seconds is not None
