"""Shadow calls: sampling, metrics and isolation from live traffic."""

import asyncio
import time

import httpx
import pytest

from probity.gateway.stores.backend import get_date
from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import respond_after_delay, use_virtual_clock
from tests.support.wire_formats import build_response_body, parse_answers

PRICE_SETTINGS = {"usd_per_million_input_tokens": 100}


def build_shadow_models(sample=1):
    return {
        "m": build_alias(build_target("typesafe", **PRICE_SETTINGS), shadow={"to": "next", "sample": sample}),
        "next": build_alias(build_target("gemini", **PRICE_SETTINGS)),
    }


@use_virtual_clock
async def test_shadow_call_records_metrics_without_delaying_the_response():
    async def respond_with_other_probabilities(request_body):
        await asyncio.sleep(3)
        return build_response_body("gemini", request_body, lambda _count, _index: [0.7, 0.2, 0.1])

    keys = {"a": {"key": "a", "daily_budget_usd": 1}}
    async with start_gateway_in_process(build_shadow_models(), keys=keys) as gateway:
        gateway["gemini"].respond, started = respond_with_other_probabilities, time.monotonic()
        response = await gateway.post("openai", key="a")
        assert parse_answers(response.json()) == wire_formats.TICKET_ANSWERS
        assert time.monotonic() - started == 0
        await asyncio.sleep(4)
        assert gateway.app.pipeline.services.ledger.get_own_spend("a", get_date()) == pytest.approx(0.01)
    assert [gateway.get_metric("shadow_answers_total", result=result) for result in ("agree", "disagree")] == [2, 1]
    assert gateway.get_metric("shadow_distance_sum") == pytest.approx(0.6)
    assert gateway.get_metric("shadow_duration_seconds_sum", side="shadow") == pytest.approx(3)
    assert gateway.get_metric("shadow_cost_usd_total", side="shadow") == pytest.approx(0.01)


@use_virtual_clock
async def test_shadow_calls_are_dropped_under_load_and_do_not_affect_breakers():
    async with start_gateway_in_process(build_shadow_models(), limits={"max_shadow_calls": 8}) as gateway:
        gateway["gemini"].respond = respond_after_delay(1, httpx.Response(500))
        for _ in range(20):
            await gateway.post("openai")
        await asyncio.sleep(5)
    assert gateway["gemini"].call_count == 8
    assert gateway.get_metric("shadow_calls_total", result="dropped") == 12
    assert gateway.get_metric("breaker_state") == 0
    assert gateway.get_metric("attempts_total", outcome="unavailable") == 0


@use_virtual_clock
async def test_sample_of_zero_makes_no_shadow_call():
    async with start_gateway_in_process(build_shadow_models(sample=0)) as gateway:
        await gateway.post("openai")
        await asyncio.sleep(1)
    assert gateway.call_counts == {"typesafe": 1}
