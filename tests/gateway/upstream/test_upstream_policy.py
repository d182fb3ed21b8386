"""`keys.NAME.upstreams`: skipped targets, the 403, policies, discovery, reloads and validation."""

import asyncio

import httpx
import pytest

from probity.gateway.config.loader import ConfigError
from tests.support.harness import build_alias, build_config, build_target, load_config, start_gateway_in_process
from tests.support.processes import build_auth_headers, start_gateway_process
from tests.support.sdks import decide_with_sdk
from tests.support.trail import get_answering_upstream, parse_trail
from tests.support.virtual_clock import respond_after_delay, use_virtual_clock, wait_forever
from tests.support.wire_formats import (
    DIALECTS,
    TICKET_ANSWERS,
    build_request_body,
    get_error_message,
    parse_answers,
)

FALLBACK_MODELS = {"m": build_alias("openai", "typesafe", "gemini")}
CACHED_MODELS = {"m": build_alias("openai", "typesafe", cache={"ttl": 60})}
ESCALATING_MODELS = {
    "m": build_alias("typesafe", escalate={"below": 1, "to": "other"}, cache={"ttl": 60}),
    "other": build_alias("gemini"),
}
BATCH_PATH = "/v1/systemone/batch"


def build_keys(*upstreams, **settings):
    """Return the key `eu`, which has a list, and the key `any`, which has none."""
    return {"eu": {"key": "eu", "upstreams": list(upstreams), **settings}, "any": {"key": "any"}}


def build_batch_body(state_count):
    states = [f"state {index}" for index in range(state_count)]
    return {"model": "m", "states": states, "questions": build_request_body("typesafe")["questions"]}


def reload_keys(gateway, models, keys, **sections):
    gateway.app.reconfigure(load_config(build_config(models, keys=keys, **sections)))


async def get_json(gateway, path, key):
    return (await gateway.client.get(path, headers=build_auth_headers(key))).json()


@use_virtual_clock
async def test_other_targets_are_skipped_only_for_the_key_with_the_list():
    async with start_gateway_in_process(FALLBACK_MODELS, keys=build_keys("typesafe")) as gateway:
        response = await gateway.post("openai", key="eu")
        assert parse_trail(response) == ["openai skipped not_allowed", "typesafe ok"]
        assert await get_answering_upstream(gateway, "any") == "openai"
    assert gateway.get_metric("skips_total", reason="not_allowed") == 1


@pytest.mark.parametrize(("is_failing", "expected_result"), [(False, "ok"), (True, "fallback")])
@use_virtual_clock
async def test_first_allowed_target_is_not_counted_as_a_fallback(is_failing, expected_result):
    async with start_gateway_in_process(FALLBACK_MODELS, keys=build_keys("typesafe", "gemini")) as gateway:
        if is_failing:
            gateway["typesafe"].fail(503)
        await gateway.post("openai", key="eu")
        page = await get_json(gateway, "/console/requests", "eu")
    assert [row["result"] for row in page["rows"]] == [expected_result]
    assert gateway.get_metric("answers_total", rank="fallback") == is_failing


@use_virtual_clock
async def test_slow_allowed_target_is_not_hedged_to_another_upstream():
    async with start_gateway_in_process(FALLBACK_MODELS, keys=build_keys("openai")) as gateway:
        gateway["openai"].respond = wait_forever
        response = await gateway.post("openai", key="eu")
    assert response.status_code == 504
    assert "typesafe/jev-latest is not allowed" in get_error_message(response.json())
    assert gateway.call_counts == {"openai": 1}


@pytest.mark.parametrize("upstreams", [[], ["openrouter"]])
@pytest.mark.parametrize("is_batch", [False, True])
@use_virtual_clock
async def test_request_with_no_allowed_target_gets_a_403(upstreams, is_batch):
    async with start_gateway_in_process(FALLBACK_MODELS, keys=build_keys(*upstreams)) as gateway:
        body, path = (build_batch_body(2), BATCH_PATH) if is_batch else (None, None)
        response = await gateway.post("typesafe", body, "eu", path)
    assert response.status_code == 403
    assert response.headers["x-should-retry"] == "false"
    assert "lists none of the model's upstreams (openai, typesafe, gemini)" in get_error_message(response.json())
    assert not gateway.call_counts


def test_sdks_do_not_retry_the_403(tmp_path, simulator):
    config = build_config(FALLBACK_MODELS, simulator.url, keys=build_keys())
    with start_gateway_process(tmp_path, config) as gateway:
        for dialect in DIALECTS:
            with pytest.raises(Exception, match="upstreams setting"):
                decide_with_sdk(dialect, gateway.url, "eu", retries=True)
    assert gateway.log.count("status=403") == len(DIALECTS)


@use_virtual_clock
async def test_error_gives_both_reasons_if_the_allowed_target_cannot_serve_the_request():
    upstreams = {"typesafe": {"capabilities": {"max_questions": 1}}}
    async with start_gateway_in_process(FALLBACK_MODELS, upstreams=upstreams, keys=build_keys("typesafe")) as gateway:
        response = await gateway.post("openai", key="eu")
    assert response.headers["x-probity-error"] == "unsupported_request"
    assert "openai/gpt-6-luna is not allowed" in get_error_message(response.json())


@use_virtual_clock
async def test_disallowed_escalation_is_skipped_without_an_error():
    async with start_gateway_in_process(ESCALATING_MODELS, keys=build_keys("typesafe")) as gateway:
        response, repeated = [await gateway.post("openai", key="eu") for _ in range(2)]
    assert parse_answers(response.json()) == TICKET_ANSWERS
    assert parse_trail(response) == ["typesafe ok", "gemini skipped not_allowed"]
    assert "x-probity-escalation-error" not in response.headers
    assert repeated.headers["x-probity-cache"] == "hit"
    assert gateway.get_metric("escalated_questions_total", result="not_allowed") == 3
    assert gateway.call_counts == {"typesafe": 1}


@use_virtual_clock
async def test_models_does_not_restrict_escalation():
    async with start_gateway_in_process(ESCALATING_MODELS, keys={"a": {"key": "a", "models": ["m"]}}) as gateway:
        await gateway.post("openai", key="a")
    assert gateway.call_counts == {"typesafe": 1, "gemini": 1}


@pytest.mark.parametrize(
    ("upstreams", "expected_result"), [(["typesafe"], "not_allowed"), (["typesafe", "gemini"], "ok")]
)
@use_virtual_clock
async def test_shadow_uses_the_list_of_the_live_key(upstreams, expected_result):
    models = {"m": build_alias("typesafe", shadow={"to": "other"}), "other": build_alias("openai", "gemini")}
    async with start_gateway_in_process(models, keys=build_keys(*upstreams)) as gateway:
        await gateway.post("openai", key="eu")
        await asyncio.sleep(1)
    assert gateway.call_counts == dict.fromkeys(upstreams, 1)
    assert gateway.get_metric("shadow_calls_total", result=expected_result) == 1


@use_virtual_clock
async def test_identical_requests_of_two_keys_do_not_share_a_call():
    async with start_gateway_in_process(CACHED_MODELS, keys=build_keys("typesafe")) as gateway:
        gateway["openai"].respond = gateway["typesafe"].respond = respond_after_delay(0.1)
        upstreams = await asyncio.gather(*(get_answering_upstream(gateway, key) for key in ("any", "eu", "eu")))
    assert upstreams == ["openai", "typesafe", "typesafe"]
    assert gateway.call_counts == {"openai": 1, "typesafe": 1}


@use_virtual_clock
async def test_reply_cached_under_another_list_is_not_served():
    async with start_gateway_in_process(CACHED_MODELS, keys=build_keys("openai", "typesafe")) as gateway:
        assert await get_answering_upstream(gateway, "eu") == "openai"
        reload_keys(gateway, CACHED_MODELS, build_keys("typesafe"))
        assert await get_answering_upstream(gateway, "eu") == "typesafe"


@pytest.mark.parametrize(
    ("initial_keys", "reloaded_keys", "expected_step"),
    [
        ({"eu": {"key": "eu"}}, build_keys("openai", "gemini"), "typesafe not_allowed"),
        (build_keys(*DIALECTS), build_keys("openai", "gemini"), "typesafe not_allowed"),
        (build_keys("openai", "gemini"), {"any": {"key": "any"}}, "typesafe skipped not_allowed"),
    ],
    ids=["list added", "list tightened", "key removed"],
)
@use_virtual_clock
async def test_request_in_flight_obeys_the_lists_before_and_after_a_reload(initial_keys, reloaded_keys, expected_step):
    async with start_gateway_in_process(FALLBACK_MODELS, keys=initial_keys) as gateway:

        def reload_and_fail(_request_body):
            reload_keys(gateway, FALLBACK_MODELS, reloaded_keys)
            return httpx.Response(503)

        gateway["openai"].respond = reload_and_fail
        response = await gateway.post("openai", key="eu")
    assert parse_trail(response) == ["openai unavailable", expected_step, "gemini ok"]
    assert gateway.call_counts == {"openai": 1, "gemini": 1}


@use_virtual_clock
async def test_reload_stops_the_remaining_states_of_a_batch():
    keys, limits = build_keys("openai"), {"batch_concurrency": 1}
    async with start_gateway_in_process(FALLBACK_MODELS, keys=keys, limits=limits) as gateway:
        gateway["openai"].respond = lambda _request_body: reload_keys(gateway, FALLBACK_MODELS, build_keys())
        await gateway.post("typesafe", build_batch_body(3), "eu", BATCH_PATH)
    assert gateway.call_counts == {"openai": 1}
    assert gateway.get_metric("batch_states_total", outcome="forbidden") == 2


@use_virtual_clock
async def test_reload_stops_a_shadow_call_that_has_not_started():
    models = {"m": build_alias("typesafe", shadow={"to": "other"}), "other": build_alias("gemini")}
    async with start_gateway_in_process(models, keys=build_keys("typesafe", "gemini")) as gateway:
        await gateway.post("openai", key="eu")
        reload_keys(gateway, models, build_keys("typesafe"))
        await asyncio.sleep(1)
    assert gateway.call_counts == {"typesafe": 1}
    assert gateway.get_metric("shadow_calls_total", result="not_allowed") == 1


@use_virtual_clock
async def test_discovery_offers_only_allowed_aliases_and_targets():
    models = FALLBACK_MODELS | {"other": build_alias("gemini"), "gpt-*": {"targets": [{"upstream": "openai"}]}}
    async with start_gateway_in_process(models, keys=build_keys("typesafe")) as gateway:
        (model,) = (await get_json(gateway, "/v1/models", "eu"))["data"]
        (alias,) = (await get_json(gateway, "/v1/decision-models", "eu"))["data"]
        assert await get_json(gateway, "/v1/models/m", "eu") == model
        assert "upstreams setting" in get_error_message(await get_json(gateway, "/v1/models/other", "eu"))
    assert model["description"] == "A Probity alias for jev-latest"
    assert [target["target"] for target in alias["targets"]] == ["typesafe/jev-latest"]


@pytest.mark.parametrize(
    ("upstreams", "expected_message"),
    [
        (["openai", "gemeni"], r"keys.eu.upstreams\[1\]: unknown upstream gemeni; did you mean gemini"),
        (None, "keys.eu.upstreams: has no value"),
        ("openai", "keys.eu.upstreams: "),
    ],
)
def test_invalid_list_is_a_config_error(upstreams, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load_config(build_config(FALLBACK_MODELS, keys={"eu": {"key": "eu", "upstreams": upstreams}}))


def test_budget_requires_a_price_only_for_allowed_targets():
    models = {"m": build_alias(build_target("openai", model="unlisted"), "typesafe")}
    keys = build_keys("typesafe", daily_budget_usd=1)
    assert load_config(build_config(models, keys=keys)).keys["eu"].has_budget
    with pytest.raises(ConfigError, match="has no price, but key any has a budget"):
        load_config(build_config(models, keys=keys | {"any": {"key": "any", "daily_budget_usd": 1}}))
