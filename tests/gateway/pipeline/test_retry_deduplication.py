"""No target bills an SDK's automatic retries of one request more than twice."""

import asyncio

import pytest

from probity.gateway.simulator.corruptions import CORRUPTIONS
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, get_error_message

SDK_CASES = [
    ("gemini", {"x-goog-api-client": "google-genai-sdk/3.12.0 gl-python/3.11.7"}, 502),
    ("typesafe", {"x-typesafe-sdk": "typesafe-sdk/0.7.6"}, 502),
    ("openrouter", {"user-agent": "speakeasy-sdk/python 1.3.277 2.950.13 1.0.0 openrouter"}, 424),
    ("openrouter", {"user-agent": "speakeasy-sdk/typescript 1.3.19 2.914.0 1.0.0 @openrouter/sdk"}, 424),
    *((dialect, {"user-agent": "ai/7.1.21 ai-sdk-provider-utils/5.0.99"}, 502) for dialect in wire_formats.DIALECTS),
]
OPENROUTER_HEADERS = SDK_CASES[2][1]


@pytest.mark.parametrize(("caller", "headers", "status"), SDK_CASES)
@use_virtual_clock
async def test_corrupt_reply_is_billed_at_most_twice_in_two_minutes(caller, headers, status):
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].mutate_reply(CORRUPTIONS["phantom"])
        responses = [await gateway.post(caller, headers=headers) for _ in range(5)]
        assert [response.status_code for response in responses] == [502, 502, *[status] * 3]
        assert gateway.call_counts == {"typesafe": 2}
        assert all("rule sum" in get_error_message(response.json()) for response in responses)
        assert responses[-1].headers["x-probity-trail"].endswith("reason=already_paid")
        gateway["typesafe"].respond = None
        await asyncio.sleep(121)
        assert (await gateway.post(caller, headers=headers)).is_success


@use_virtual_clock
async def test_retry_prefers_a_target_that_has_not_billed_the_request():
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai")}) as gateway:
        gateway["typesafe"].mutate_reply(CORRUPTIONS["phantom"])
        assert [(await gateway.post("openrouter", headers=OPENROUTER_HEADERS)).status_code for _ in range(2)] == [
            502,
            200,
        ]
        gateway["openai"].mutate_reply(CORRUPTIONS["phantom"])
        statuses = [(await gateway.post("openrouter", headers=OPENROUTER_HEADERS)).status_code for _ in range(6)]
    assert statuses == [502] * 4 + [424] * 2
    assert gateway.call_counts == {"typesafe": 3, "openai": 3}


@use_virtual_clock
async def test_unavailable_fallback_does_not_prolong_sdk_retries():
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai")}) as gateway:
        gateway["typesafe"].mutate_reply(CORRUPTIONS["phantom"])
        gateway["openai"].fail(503)
        statuses = [(await gateway.post("openrouter", headers=OPENROUTER_HEADERS)).status_code for _ in range(3)]
    assert statuses == [502, 502, 424]
    assert gateway["typesafe"].call_count == 2


@use_virtual_clock
async def test_other_clients_keys_and_content_are_unaffected():
    models = {"m": build_alias("typesafe")}
    keys = {"a": {"key": "a"}, "b": {"key": "b"}}
    async with start_gateway_in_process(models, keys=keys) as gateway:
        gateway["typesafe"].mutate_reply(CORRUPTIONS["phantom"])
        for _ in range(3):
            await gateway.post("openrouter", key="a", headers=OPENROUTER_HEADERS)
        gateway["typesafe"].respond = None
        responses = [
            await gateway.post("openrouter", key="a"),
            await gateway.post("openrouter", key="b", headers=OPENROUTER_HEADERS),
            await gateway.post(
                "openrouter", build_request_body("openrouter", content="other"), "a", headers=OPENROUTER_HEADERS
            ),
        ]
    assert [response.status_code for response in responses] == [200] * 3


@use_virtual_clock
async def test_unbilled_failure_is_not_stored():
    async with start_gateway_in_process({"m": build_alias("typesafe", max_attempts=1)}) as gateway:
        gateway["typesafe"].fail(503)
        assert {(await gateway.post("openrouter", headers=OPENROUTER_HEADERS)).status_code for _ in range(4)} == {503}
    assert gateway.call_counts == {"typesafe": 4}


@use_virtual_clock
async def test_invalid_provider_key_returns_a_non_retryable_status_to_openrouter_sdks():
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].fail(401)
        assert [(await gateway.post("openrouter", headers=OPENROUTER_HEADERS)).status_code for _ in range(2)] == [
            502,
            424,
        ]
        gateway["typesafe"].respond = None
        assert (await gateway.post("openrouter", headers=OPENROUTER_HEADERS)).is_success
