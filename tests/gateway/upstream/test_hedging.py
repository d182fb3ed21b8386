"""Hedging is never worse than calling the first target directly. The clock is virtual."""

import asyncio
import random
from contextlib import suppress

import httpx
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.images import build_image, build_image_fields
from tests.support.trail import parse_trail
from tests.support.virtual_clock import (
    block_event_loop,
    measure_duration,
    respond_after_delay,
    use_virtual_clock,
    wait_forever,
)

PRICE = {"usd_per_million_input_tokens": 100}  # a cent for a reply's 100 tokens
CHAIN = {"m": build_alias("typesafe", "openai")}


async def send_timed_requests(gateway, caller, request_count, body=None):
    return [await measure_duration(gateway.post(caller, body)) for _ in range(request_count)]


@use_virtual_clock
async def test_two_slow_providers_answer_as_soon_as_one_would():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = gateway["openai"].respond = respond_after_delay(4.5)
        results = await send_timed_requests(gateway, "openrouter", 100)
    assert {(response.headers["x-probity-upstream"], round(duration, 3)) for response, duration in results} == {
        ("typesafe", 4.5)
    }
    assert parse_trail(results[0][0]) == ["typesafe ok", "openai cancelled"]
    assert gateway.call_counts == {"typesafe": 100, "openai": 1}
    assert gateway.get_metric("breaker_state") == 0


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_healthy_target_that_hangs_is_hedged_after_about_a_second(caller):
    rng = random.Random(1)
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = lambda _request_body: asyncio.sleep(0.3 * rng.lognormvariate(0, 0.4))
        await send_timed_requests(gateway, caller, 100)
        gateway["typesafe"].respond, gateway["openai"].respond = wait_forever, respond_after_delay(0.3)
        results = await send_timed_requests(gateway, caller, 200)
    assert all(response.is_success for response, _ in results)
    assert all(duration - 0.3 < 1.5 for _, duration in results)
    assert parse_trail(results[0][0]) == ["typesafe overtaken", "openai ok"]
    assert parse_trail(results[5][0]) == ["typesafe skipped breaker_open", "openai ok"]


@pytest.mark.parametrize(
    "fields", [build_image_fields("typesafe", build_image()), {"content": "x" * 500_000}], ids=["image", "500 KB"]
)
@use_virtual_clock
async def test_a_large_request_falls_back_within_typesafes_timeout(fields):
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = respond_after_delay(0.1)
        await send_timed_requests(gateway, "typesafe", 20)  # these have a different size class
        gateway["typesafe"].respond, gateway["openai"].respond = wait_forever, respond_after_delay(2)
        results = await send_timed_requests(
            gateway, "typesafe", 6, wire_formats.build_request_body("typesafe", **fields)
        )
    assert [round(duration, 2) for _, duration in results] == [7, 7, 7, 7, 7, 2]


@pytest.mark.parametrize(
    ("caller", "median", "sigma"),
    [("openai", 0.3, 0.5), ("openai", 2, 0.5), ("typesafe", 0.4, 1), ("openrouter", 1, 0.5)],
)
@pytest.mark.slow
@use_virtual_clock
async def test_normal_tail_latency_is_not_hedged(caller, median, sigma):
    rng = random.Random(2)
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = lambda _request_body: asyncio.sleep(median * rng.lognormvariate(0, sigma))
        gateway["openai"].respond = respond_after_delay(0.2)
        results = await send_timed_requests(
            gateway, caller, 1000, wire_formats.build_request_body(caller, wire_formats.build_yes_no_questions(1))
        )
    assert sum(response.headers["x-probity-upstream"] == "openai" for response, _ in results) < 20


@pytest.mark.slow
@use_virtual_clock
async def test_permanently_slower_target_regains_its_traffic():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = respond_after_delay(0.1)
        await send_timed_requests(gateway, "openai", 100)
        gateway["typesafe"].respond, gateway["openai"].respond = respond_after_delay(3), respond_after_delay(1)
        results = await send_timed_requests(gateway, "openai", 500)
    assert {response.headers["x-probity-upstream"] for response, _ in results[-50:]} == {"typesafe"}


@pytest.mark.parametrize(
    ("caller", "headers", "seconds"),
    [
        ("openai", {"x-stainless-read-timeout": "6.0"}, 3),
        ("openai", {"x-stainless-timeout": "6"}, 3),
        ("gemini", {"x-server-timeout": "6"}, 3),
        ("openai", {"x-stainless-read-timeout": "0.001"}, 1),
        *(
            ("openai", {"x-stainless-read-timeout": invalid_value}, 15)
            for invalid_value in ("None", "nan", "-1", "inf")
        ),
        ("openrouter", {"user-agent": "speakeasy-sdk/typescript 1.3.19 @openrouter/sdk"}, 4),
    ],
)
@use_virtual_clock
async def test_client_timeout_sets_the_hedge_delay_and_fails_no_request(caller, headers, seconds):
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = wait_forever, respond_after_delay(20)
        response, duration = await measure_duration(gateway.post(caller, headers=headers))
    assert response.status_code == 200
    assert duration - 20 == pytest.approx(seconds, abs=0.02)


@pytest.mark.parametrize(("typical_latency", "fallback_latency"), [(None, 3), (3.8, 1)])
@use_virtual_clock
async def test_hung_target_is_skipped_even_if_clients_time_out_before_the_fallback_answers(
    typical_latency, fallback_latency
):
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = respond_after_delay(typical_latency)
        gateway["openai"].respond = respond_after_delay(fallback_latency)
        answer_count = 0
        await send_timed_requests(gateway, "openai", 50 if typical_latency else 0)
        gateway["typesafe"].respond = wait_forever
        for _ in range(100):
            with suppress(TimeoutError):
                answer_count += (await asyncio.wait_for(gateway.post("openrouter"), 5)).is_success
    assert answer_count > 80


@use_virtual_clock
async def test_steady_target_slower_than_half_the_client_timeout_stops_being_hedged():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = respond_after_delay(3), respond_after_delay(0.3)
        results = await send_timed_requests(gateway, "openrouter", 100)
    assert {response.headers["x-probity-upstream"] for response, _ in results[25:]} == {"typesafe"}


@use_virtual_clock
async def test_one_callers_short_timeout_opens_no_breaker():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = respond_after_delay(1.5)
        for _ in range(10):
            response = await gateway.post("openai", headers={"x-stainless-read-timeout": "2"})
            assert parse_trail(response) == ["typesafe overtaken", "openai ok"]


@pytest.mark.parametrize("question_count", [1, 8])
@use_virtual_clock
async def test_nearly_spent_budget_does_not_delay_the_fallback(question_count):
    async with start_gateway_in_process(
        {"m": build_alias(build_target("typesafe", **PRICE), build_target("openai", **PRICE), split=True)},
        upstreams={"typesafe": {"capabilities": {"max_questions": 1}}},
        keys={"app": {"key": "a", "daily_budget_usd": 0.05}},
    ) as gateway:
        gateway["typesafe"].respond = wait_forever
        response, duration = await measure_duration(
            gateway.post(
                "typesafe",
                wire_formats.build_request_body("typesafe", wire_formats.build_yes_no_questions(question_count)),
                "a",
            )
        )
    assert response.status_code == 200
    assert round(duration) == 4
    assert gateway.call_counts == {"typesafe": 1, "openai": 1}


def build_invalid_reply(request_body):
    return wire_formats.build_response_body("openai", request_body, get_probability=lambda _index: 2)


def build_refusal_reply(request_body):
    reply = wire_formats.build_response_body("openai", request_body)
    reply["answers"][0] = {"type": "refusal", "name": "refund"}
    return reply


@pytest.mark.parametrize(
    ("respond", "status", "outcome"), [(build_invalid_reply, 502, "invalid range"), (build_refusal_reply, 422, "ok")]
)
@pytest.mark.parametrize("first_response", [None, httpx.Response(500)], ids=["answers", "fails"])
@use_virtual_clock
async def test_terminal_outcome_of_a_hedge_only_prevents_new_attempts(respond, status, outcome, first_response):
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "openai", "gemini", attempt_timeout=1)}
    ) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = respond_after_delay(5, first_response), respond
        response, duration = await measure_duration(gateway.post("typesafe"))
    assert response.status_code == (status if first_response else 200)
    assert round(duration, 3) == 5
    assert parse_trail(response) == ["typesafe unavailable" if first_response else "typesafe ok", f"openai {outcome}"]


@use_virtual_clock
async def test_terminal_failure_of_the_earliest_running_attempt_ends_the_request():
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai", attempt_timeout=1)}) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = (
            respond_after_delay(2, {"answers": {}}),
            respond_after_delay(5),
        )
        response, duration = await measure_duration(gateway.post("typesafe"))
    assert response.status_code == 502
    assert round(duration, 3) == 2
    assert parse_trail(response) == ["typesafe invalid answers", "openai cancelled"]


@use_virtual_clock
async def test_event_loop_stall_is_excluded_from_target_latency():
    async with start_gateway_in_process(CHAIN) as gateway:
        gateway["typesafe"].respond = respond_after_delay(0.2)
        await send_timed_requests(gateway, "openai", 10)

        async def respond_in_two_steps(
            _request_body,
        ):  # like a connection that is opened before the stall, and used after it
            await asyncio.sleep(0.1)
            await asyncio.sleep(0.1)

        gateway["typesafe"].respond = respond_in_two_steps
        request_tasks = [asyncio.create_task(gateway.post("openai")) for _ in range(20)]
        await asyncio.sleep(0.05)
        block_event_loop(6)
        await asyncio.gather(*request_tasks)
        assert gateway.call_counts == {"typesafe": 30}
        assert gateway.get_metric("breaker_state") == 0
        gateway["typesafe"].respond = wait_forever
        assert (await measure_duration(gateway.post("openai")))[1] == pytest.approx(1, abs=0.01)
