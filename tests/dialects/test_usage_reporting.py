"""Usage counts in translated replies, under each `usage_policy`."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body


@pytest.mark.parametrize(
    ("upstream", "usage"),
    [
        (
            "typesafe",
            {
                "input_tokens": 100,
                "output_tokens": 7,
                "total_tokens": 107,
                "probity": {"provider": "typesafe", "input_tokens_basis": "billable_input"},
            },
        ),
        (
            "openrouter",
            {
                "input_tokens": 100,
                "output_tokens": 7,
                "total_tokens": 107,
                "probity": {
                    "provider": "openrouter",
                    "input_tokens_basis": "provider_reported",
                    "provider_cost": 0.002,
                },
            },
        ),
        (
            "gemini",
            {
                "input_tokens": 100,
                "output_tokens": 0,
                "total_tokens": 100,
                "probity": {
                    "provider": "gemini",
                    "input_tokens_basis": "total_input_tokens",
                    "input_tokens_by_modality": [{"modality": "text", "tokens": 100}],
                },
            },
        ),
    ],
)
@use_virtual_clock
async def test_unreported_counts_are_flagged_zeros_or_omitted(upstream, usage):
    async with start_gateway_in_process(
        {"m": build_alias(upstream), "n": build_alias(upstream, usage_policy="reported")}
    ) as gateway:
        assert (await gateway.post("openai", build_request_body("openai", model="n"))).json()["usage"] == usage
        assert (await gateway.post("openai")).json()["usage"] == usage | {
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
            "probity": usage["probity"] | {"unreported": ["cached_tokens", "cache_write_tokens", "reasoning_tokens"]},
        }


@use_virtual_clock
async def test_passthrough_reply_gains_detail_counts_and_keeps_extra_fields():
    def remove_detail_counts(reply):
        reply["provider_metadata"] = reply["usage"]["input_tokens_details"]["image_tokens"] = 1
        del reply["usage"]["output_tokens_details"], reply["usage"]["input_tokens_details"]["cache_write_tokens"]

    async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
        gateway["openai"].mutate_reply(remove_detail_counts)
        reply = (await gateway.post("openai")).json()
    assert reply["usage"].pop("probity")["unreported"] == ["cache_write_tokens", "reasoning_tokens"]
    assert reply.pop("provider_metadata") == reply["usage"]["input_tokens_details"].pop("image_tokens") == 1
    assert reply == wire_formats.build_response_body("openai", build_request_body("openai"))


@use_virtual_clock
async def test_totals_are_never_filled_in():
    async with start_gateway_in_process({"m": build_alias("gemini")}) as gateway:
        gateway["gemini"].mutate_reply(lambda reply: reply.pop("usage"))
        usage = (await gateway.post("openai")).json()["usage"]
    assert set(usage) == {"input_tokens_details", "output_tokens_details", "probity"}


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_geminis_total_may_include_internal_tokens(caller):
    counts = {"total_input_tokens": 10, "total_output_tokens": 0, "total_tokens": 12}
    async with start_gateway_in_process({"m": build_alias("gemini")}) as gateway:
        gateway["gemini"].mutate_reply(lambda reply: reply.update(usage=counts))
        usage = (await gateway.post(caller)).json()["usage"]
    assert usage.get("total_tokens", 12) == 12
    assert usage.get("input_tokens", 10) == 10
    assert usage.get("output_tokens", 0) == 0


@pytest.mark.parametrize(("caller", "policy"), [("openrouter", "compatible"), ("typesafe", "strict")])
@use_virtual_clock
async def test_a_count_that_only_some_callers_need_opens_no_breaker(caller, policy):
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai", usage_policy=policy)}) as gateway:
        gateway["typesafe"].mutate_reply(lambda reply: reply["usage"].pop("output_tokens"))
        assert {(await gateway.post(caller)).status_code for _ in range(10)} == {502}
    assert gateway.call_counts == {"typesafe": 10}
    assert gateway.get_metric("breaker_state") == 0


@use_virtual_clock
async def test_a_missing_count_fails_only_callers_whose_sdk_would_raise():
    async with start_gateway_in_process({"m": build_alias("gemini")}) as gateway:
        gateway["gemini"].mutate_reply(lambda reply: reply.pop("usage"))
        statuses = {caller: (await gateway.post(caller)).status_code for caller in wire_formats.DIALECTS}
    assert statuses == {"openai": 200, "gemini": 200, "typesafe": 200, "openrouter": 502}


@use_virtual_clock
async def test_strict_usage_excludes_targets_before_any_call():
    models = {
        "m": build_alias("gemini", "openai", usage_policy="strict"),
        "none": build_alias("gemini", usage_policy="strict"),
    }
    async with start_gateway_in_process(models) as gateway:
        await gateway.post("openai")
        response = await gateway.post("openai", build_request_body("openai", model="none"))
    assert response.status_code == 400
    assert response.headers["x-probity-error"] == "unsupported_usage"
    assert gateway.call_counts == {"openai": 1}
