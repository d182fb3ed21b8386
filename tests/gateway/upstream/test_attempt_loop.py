"""Fallback after each kind of failure, retries and the deadline, on the virtual clock."""

import asyncio

import httpx
import pytest

from probity.gateway.simulator.errors import ERRORS_BY_FAULT
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import (
    measure_duration,
    respond_after_delay,
    use_virtual_clock,
    wait_forever,
)


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
@pytest.mark.parametrize(
    ("fault", "status", "code"),
    [
        ("down", 503, "upstream_unavailable"),
        ("rate-limit", 429, "upstream_rate_limited"),
        ("bad-key", 502, "upstream_misconfigured"),
        ("no-credit", 502, "upstream_misconfigured"),
        ("unknown-model", 502, "upstream_misconfigured"),
        ("overflow", 400, "context_length_exceeded"),
    ],
)
@use_virtual_clock
async def test_provider_errors_fall_back_immediately(upstream, fault, status, code):
    fallback = "gemini" if upstream == "openai" else "openai"
    async with start_gateway_in_process(
        {"m": build_alias(upstream, fallback), "one": build_alias(upstream, max_attempts=1)}
    ) as gateway:
        gateway[upstream].fail(*ERRORS_BY_FAULT[fault][upstream])
        fallback_response, seconds = await measure_duration(gateway.post(upstream))
        error_response = await gateway.post(upstream, wire_formats.build_request_body(upstream, model="one"))
    assert fallback_response.headers["x-probity-upstream"] == fallback
    assert fallback_response.headers["x-probity-attempts"] == "2"
    assert seconds == 0
    assert error_response.status_code == status
    assert error_response.headers["x-probity-error"] == code
    assert gateway.get_metric("fallbacks_total") == 1


@pytest.mark.parametrize(
    ("caller", "response", "falls_back", "code"),
    [
        ("openai", httpx.Response(408), True, "upstream_unavailable"),
        ("openai", httpx.Response(302, headers={"location": "http://127.0.0.1:9/"}), True, "upstream_misconfigured"),
        ("openai", httpx.Response(403, text="<html>Blocked</html>"), True, "upstream_misconfigured"),
        ("openai", httpx.Response(403, json={}), True, "upstream_misconfigured"),
        ("openai", httpx.Response(404, text="Not Found"), True, "upstream_misconfigured"),
        ("openai", httpx.Response(409), True, "upstream_client_error"),
        ("typesafe", httpx.Response(413), True, "upstream_client_error"),
        ("openai", httpx.Response(400, json={}), True, "upstream_client_error"),
        ("openai", httpx.Response(422, json={}), True, "upstream_client_error"),
        ("typesafe", httpx.Response(400, json={"detail": "Too many levels"}), False, "upstream_client_error"),
        (
            "typesafe",
            httpx.Response(422, json={"detail": [{"loc": ["body"], "msg": "bad", "input": "context length"}]}),
            False,
            "upstream_client_error",
        ),
        ("openai", httpx.Response(418), True, "upstream_client_error"),
    ],
)
@use_virtual_clock
async def test_http_status_determines_fallback_and_error_code(caller, response, falls_back, code):
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "gemini"), "one": build_alias("typesafe", max_attempts=1)}
    ) as gateway:
        gateway["typesafe"].respond = lambda _request_body: response
        assert (await gateway.post(caller)).is_success == falls_back
        error_response = await gateway.post(caller, wire_formats.build_request_body(caller, model="one"))
    assert error_response.headers["x-probity-error"] == code


@use_virtual_clock
async def test_unknown_model_chosen_by_the_caller_is_model_not_found():
    async with start_gateway_in_process({"jev-*": {"targets": [{"upstream": "typesafe"}]}}) as gateway:
        assert (await gateway.post("openai", wire_formats.build_request_body("openai", model="jev-1.14.0"))).is_success
        gateway["typesafe"].fail(*ERRORS_BY_FAULT["unknown-model"]["typesafe"])
        mistyped_response = await gateway.post("openai", wire_formats.build_request_body("openai", model="jev-9"))
        unmatched_response = await gateway.post("openai", wire_formats.build_request_body("openai", model="jev-a b"))
    assert [body["model"] for body in gateway["typesafe"].bodies] == ["jev-1.14.0", "jev-9"]
    assert [response.headers["x-probity-error"] for response in (mistyped_response, unmatched_response)] == [
        "model_not_found"
    ] * 2


@pytest.mark.parametrize(
    ("caller", "size", "seconds"),
    [("openrouter", 0, 2.5), ("typesafe", 0, 4), ("openai", 0, 15), ("openai", 131072, 17), ("typesafe", 131072, 5)],
)
@use_virtual_clock
async def test_default_hedge_delay_is_within_the_sdk_timeout(caller, size, seconds):
    async with start_gateway_in_process({"m": build_alias("typesafe", "gemini")}) as gateway:
        gateway["typesafe"].respond = wait_forever
        response, duration = await measure_duration(
            gateway.post(caller, wire_formats.build_request_body(caller, content="x" * size or "x"))
        )
    assert response.headers["x-probity-upstream"] == "gemini"
    assert duration == pytest.approx(seconds, abs=0.02)


@use_virtual_clock
async def test_last_candidate_runs_until_the_deadline():
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "gemini", timeout=30, attempt_timeout=2)}
    ) as gateway:
        gateway["typesafe"].respond, gateway["gemini"].respond = wait_forever, respond_after_delay(27)
        assert (await gateway.post("typesafe")).is_success
        gateway["gemini"].respond = wait_forever
        response, duration = await measure_duration(gateway.post("typesafe"))
    assert response.status_code == 504
    assert response.headers["x-probity-error"] == "timeout"
    assert duration == pytest.approx(30)


@use_virtual_clock
async def test_slow_body_after_a_200_is_not_hedged():
    async def iter_delayed_body(request_body):
        await asyncio.sleep(20)
        yield httpx.Response(200, json=wire_formats.build_response_body("typesafe", request_body)).content

    async with start_gateway_in_process({"m": build_alias("typesafe", "gemini")}) as gateway:
        gateway["typesafe"].respond = lambda request_body: httpx.Response(200, content=iter_delayed_body(request_body))
        assert (await gateway.post("typesafe")).is_success
    assert gateway.call_counts == {"typesafe": 1}


@use_virtual_clock
async def test_retry_budget_limits_load_during_an_outage():
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].fail(500)
        first_response = await gateway.post("openai")
        concurrent_responses = await asyncio.gather(*(gateway.post("openai") for _ in range(200)))
    assert first_response.headers["x-probity-attempts"] == "3"
    assert {response.status_code for response in concurrent_responses} == {503}
    assert gateway["typesafe"].call_count <= 201 * 1.2 + 11
