"""A key pool is at least as available as its only valid key."""

import asyncio
import json
from collections import Counter

import httpx
import pytest

from probity.gateway.core.caller import ANONYMOUS_CALLER
from probity.gateway.datasets.requests import read_request
from probity.gateway.jobs.session import JobSession
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body

POOLS = [["revoked", "valid"], ["valid", "revoked"], [*(f"revoked-{index}" for index in range(19)), "valid"]]


def start_gateway(keys, models=None):
    return start_gateway_in_process(models or {"m": build_alias("typesafe")}, upstreams={"typesafe": {"api_key": keys}})


def mock_provider(gateway, respond_to_valid_key, rejection_status=401):
    """Reject every key but "valid", and return a counter of the calls by key."""
    call_counts = Counter()

    def respond(request_body):
        key = gateway["typesafe"].requests[-1].headers["authorization"].removeprefix("Bearer ")
        call_counts[key] += 1
        if key != "valid":
            return httpx.Response(rejection_status, json={})
        return respond_to_valid_key(call_counts[key], request_body)

    gateway["typesafe"].respond = respond
    return call_counts


def fail_once(call_number, status=429, headers=None):
    return lambda count, _request_body: (
        httpx.Response(status, json={}, headers=headers) if count == call_number else None
    )


async def collect_statuses(keys, respond_to_valid_key):
    async with start_gateway(keys) as gateway:
        mock_provider(gateway, respond_to_valid_key)
        tasks = []
        for _ in range(40):
            tasks.append(asyncio.create_task(gateway.post("typesafe")))
            await asyncio.sleep(0.25)
        return Counter(response.status_code for response in await asyncio.gather(*tasks))


@pytest.mark.parametrize("keys", POOLS)
@pytest.mark.parametrize("call_number", [1, 10])
@pytest.mark.parametrize(("status", "headers"), [(429, {}), (429, {"retry-after": "2"}), (402, {})])
@use_virtual_clock
async def test_pool_answers_as_many_requests_as_its_valid_key(keys, call_number, status, headers):
    expected = await collect_statuses(["valid"], fail_once(call_number, status, headers))
    assert await collect_statuses(keys, fail_once(call_number, status, headers)) == expected


@pytest.mark.parametrize("keys", POOLS)
@use_virtual_clock
async def test_run_does_not_stop_after_a_429_on_the_valid_key(keys):
    request = read_request(json.dumps(build_request_body("typesafe")).encode(), None)
    async with start_gateway(keys) as gateway:
        mock_provider(gateway, fail_once(5))
        session = JobSession(gateway.app.pipeline, ANONYMOUS_CALLER)
        decisions = [await session.decide(session.pipeline.table.find_alias("m"), request) for _ in range(20)]
    assert {decision.error_code for decision in decisions} == {None}


@use_virtual_clock
async def test_retry_after_of_the_valid_key_reaches_the_caller_and_is_obeyed():
    async with start_gateway(["valid", "revoked"]) as gateway:
        call_counts = mock_provider(gateway, fail_once(1, headers={"retry-after": "90"}))
        first = await gateway.post("typesafe")
        await asyncio.sleep(70)
        second = await gateway.post("typesafe")
    assert first.status_code == 429
    assert first.headers["retry-after"] == "90"
    assert second.status_code == 429
    assert call_counts["valid"] == 1


@use_virtual_clock
async def test_retry_after_for_one_model_does_not_block_the_key_for_another():
    models = {"jev-*": {"targets": [{"upstream": "typesafe"}]}}
    async with start_gateway(["revoked", "valid"], models) as gateway:
        mock_provider(gateway, fail_once(1, headers={"retry-after": "90"}))
        responses = [
            await gateway.post("typesafe", build_request_body("typesafe", model=name)) for name in ("jev-a", "jev-b")
        ]
    assert [response.status_code for response in responses] == [429, 200]


@use_virtual_clock
async def test_403_that_the_caller_may_have_caused_is_retried_with_another_key():
    async with start_gateway(["revoked", "valid"], {"jev-*": {"targets": [{"upstream": "typesafe"}]}}) as gateway:
        mock_provider(gateway, lambda *_: None, rejection_status=403)
        responses = [await gateway.post("typesafe", build_request_body("typesafe", model="jev-a")) for _ in range(6)]
        assert gateway.get_metric("keys_set_aside_total") == 0
    assert {response.status_code for response in responses} == {200}


@use_virtual_clock
async def test_pool_of_revoked_keys_is_a_configuration_error():
    async with start_gateway(["revoked-1", "revoked-2"]) as gateway:
        mock_provider(gateway, None)
        responses = [await gateway.post("typesafe") for _ in range(3)]
    assert {response.headers["x-probity-error"] for response in responses} == {"upstream_misconfigured"}


@use_virtual_clock
async def test_a_key_that_lacks_the_model_does_not_hide_a_recovered_key():
    def respond(_request_body):
        if gateway["typesafe"].requests[-1].headers["authorization"] != "Bearer valid":
            return httpx.Response(
                400, json={"detail": {"error_type": "api_usage_error", "message": "Unknown model: m"}}
            )
        return failures.pop() if failures else None

    failures = [httpx.Response(402, json={})]
    async with start_gateway(["restricted", "valid"]) as gateway:
        gateway["typesafe"].respond = respond
        statuses = Counter([(await gateway.post("typesafe")).status_code for _ in range(30)])
    assert statuses == {200: 29, 502: 1}
