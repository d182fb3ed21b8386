"""The recorded cost of a call whose host reports `usage.cost`."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock

PRICED_COST = 0.01  # of the 100 input tokens in each mock reply


async def post_with_usage(provider, usage):
    """Return the response, and the spend that was recorded for it."""
    models = {"m": build_alias(build_target(provider, usd_per_million_input_tokens=100))}
    async with start_gateway_in_process(models, keys={"a": {"key": "a", "daily_budget_usd": 5}}) as gateway:
        gateway[provider].mutate_reply(lambda body: body["usage"].update(usage))
        response = await gateway.post("typesafe", key="a")
        return response, gateway.get_metric("cost_usd_total")


@pytest.mark.parametrize(
    ("usage", "expected_cost"),
    [
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 1.0}}, 1),
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1.0}}, 1.05),
        ({"cost": None, "is_byok": True, "cost_details": {"upstream_inference_cost": 1.0}}, 1),
        ({"cost": 1.0, "is_byok": False, "cost_details": {"upstream_inference_cost": 1.0}}, 1),
        ({"cost": 1.0, "cost_details": {"upstream_inference_cost": 1.0}}, 1),
        ({"cost": 0, "is_byok": True, "cost_details": None}, PRICED_COST),
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": None}}, 0.05 + PRICED_COST),
    ],
)
@use_virtual_clock
async def test_byok_cost_includes_the_providers_charge(usage, expected_cost):
    _, cost = await post_with_usage("openrouter", usage)
    assert cost == pytest.approx(expected_cost)


@pytest.mark.parametrize(("fee", "inference_cost"), [(2, -1), (-1, 2), (0, "1.0"), (True, 1)])
@use_virtual_clock
async def test_an_invalid_byok_amount_fails_verification(fee, inference_cost):
    usage = {"cost": fee, "is_byok": True, "cost_details": {"upstream_inference_cost": inference_cost}}
    response, _ = await post_with_usage("openrouter", usage)
    assert "rule=usage" in response.headers["x-probity-trail"]


@pytest.mark.parametrize("provider", wire_formats.DIALECTS)
@use_virtual_clock
async def test_any_hosts_reported_cost_replaces_the_configured_price(provider):
    _, cost = await post_with_usage(provider, {"cost": 0.25})
    assert cost == 0.25


@pytest.mark.parametrize("value", [{"total": 1}, "1", -1, True, None])
@pytest.mark.parametrize("provider", ["openai", "gemini", "typesafe"])
@use_virtual_clock
async def test_a_cost_field_that_is_not_an_amount_is_ignored(provider, value):
    response, cost = await post_with_usage(provider, {"cost": value})
    assert response.status_code == 200
    assert cost == pytest.approx(PRICED_COST)


@use_virtual_clock
async def test_byok_spend_exhausts_a_budget():
    usage = {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 1.0}}
    models = {"m": build_alias(build_target("openrouter", usd_per_million_input_tokens=1))}
    async with start_gateway_in_process(models, keys={"a": {"key": "a", "daily_budget_usd": 1}}) as gateway:
        gateway["openrouter"].mutate_reply(lambda body: body["usage"].update(usage))
        statuses = [(await gateway.post("openrouter", key="a")).status_code for _ in range(2)]
    assert statuses == [200, 402]
