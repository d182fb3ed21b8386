"""Request options that belong to one provider: Perplexity's search fields, and the AI SDK's `providerOptions`."""

import pytest

from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.hosts import start_gateway_with_host
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, get_error_message

LONG_CONTEXT_HEADER = "typesafe-danger-zone-long-context"
PERPLEXITY_PATH = "/perplexity/v1/decisions"
SEARCH_OPTIONS = {"mode": "web_grounding", "max_staleness": 60}
OPENAI_OPTIONS = {"openai": {"safetyIdentifier": "user-1", "promptCacheKey": "key-1"}}


async def post_options(gateway, options, headers=None):
    return await gateway.post("ai-sdk", build_request_body("ai-sdk", providerOptions=options), headers=headers)


@pytest.mark.parametrize("caller_headers", [{}, {"x-title": "App"}])
@pytest.mark.parametrize(("value", "expected_header"), [(True, "true"), (False, None)])
@use_virtual_clock
async def test_long_context_is_sent_as_its_header(value, expected_header, caller_headers):
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        for _ in range(3):  # the third request reuses the cached request template
            await post_options(gateway, {"typesafe": {"longContext": value}}, caller_headers)
    sent_headers = [request.headers.get(LONG_CONTEXT_HEADER) for request in gateway["typesafe"].requests]
    assert sent_headers == [expected_header] * 3


@use_virtual_clock
async def test_long_context_does_not_exclude_other_providers():
    async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
        response = await post_options(gateway, {"typesafe": {"longContext": True}})
    assert response.is_success
    assert LONG_CONTEXT_HEADER not in gateway["openai"].requests[0].headers


@use_virtual_clock
async def test_openai_options_select_a_target_that_accepts_them():
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai")}) as gateway:
        await post_options(gateway, OPENAI_OPTIONS)
    assert gateway.call_counts == {"openai": 1}
    assert gateway["openai"].bodies[0]["safety_identifier"] == "user-1"
    assert gateway["openai"].bodies[0]["prompt_cache_key"] == "key-1"


@use_virtual_clock
async def test_ignored_openai_options_are_not_sent():
    async with start_gateway_in_process(
        {"m": build_alias(build_target("typesafe", ignore=["safety_identifier", "prompt_cache"]))}
    ) as gateway:
        await post_options(gateway, OPENAI_OPTIONS)
    assert list(gateway["typesafe"].bodies[0]) == ["model", "state", "questions"]


@pytest.mark.parametrize(
    ("provider", "name", "value"),
    [("typesafe", "longContext", "false"), ("openai", "safetyIdentifier", 1), ("perplexity", "maxStaleness", -1)],
)
@use_virtual_clock
async def test_invalid_option_value_is_named(provider, name, value):
    async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
        response = await post_options(gateway, {provider: {name: value}})
    assert response.headers["x-probity-error"] == "invalid_request"
    assert f"providerOptions.{provider}.{name}" in get_error_message(response.json())


@use_virtual_clock
async def test_ai_sdk_search_options_reach_perplexity():
    async with start_gateway_with_host("perplexity") as (gateway, host):
        await post_options(gateway, {"perplexity": {"mode": "web_grounding", "maxStaleness": 60}})
    assert SEARCH_OPTIONS.items() <= host.bodies[0].items()


@use_virtual_clock
async def test_search_options_reach_perplexity_and_results_reach_the_caller():
    results = [{"id": 1, "title": "A page"}]
    body = build_request_body("typesafe", **SEARCH_OPTIONS)
    setup = start_gateway_with_host("perplexity", edit_reply=lambda reply: reply.update(search_results=results))
    async with setup as (gateway, host):
        response = await gateway.post("typesafe", body, path=PERPLEXITY_PATH)
    assert host.bodies == [body | {"model": "a-model"}]
    assert response.json()["search_results"] == results


@use_virtual_clock
async def test_search_options_exclude_hosts_that_do_not_search():
    async with start_gateway_in_process({"m": build_alias("typesafe", "openrouter")}) as gateway:
        response = await gateway.post(
            "typesafe", build_request_body("typesafe", **SEARCH_OPTIONS), path=PERPLEXITY_PATH
        )
    assert response.headers["x-probity-error"] == "unsupported_request"


@use_virtual_clock
async def test_cache_key_includes_search_options():
    models = {"m": build_alias(build_target("typesafe", ignore=["mode"]), cache={"ttl": 60})}
    async with start_gateway_in_process(models) as gateway:
        await gateway.post("typesafe", path=PERPLEXITY_PATH)
        response = await gateway.post(
            "typesafe", build_request_body("typesafe", mode="web_grounding"), path=PERPLEXITY_PATH
        )
    assert response.headers["x-probity-cache"] == "miss"
