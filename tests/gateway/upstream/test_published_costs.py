"""Charging calls at published prices, with and without a budget."""

from datetime import UTC, datetime
from unittest import mock

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock

JEV_CALL_USD = 100 * 0.042 / 1e6
BUDGETED_KEYS = {name: {"key": name, "daily_budget_usd": 2.5 * JEV_CALL_USD} for name in "abc"}


def get_cost(gateway):
    return gateway.get_metric("cost_usd_total")


@pytest.mark.parametrize(
    ("model_version", "expected_usd"),
    [("jev-1.16.0", JEV_CALL_USD / 2), ("jev-99", JEV_CALL_USD), ("x" * 10_000, JEV_CALL_USD), (7, JEV_CALL_USD)],
    ids=["listed", "unlisted", "too long", "not a string"],
)
@use_virtual_clock
async def test_version_that_answered_is_charged_or_else_the_requested_model(model_version, expected_usd):
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].mutate_reply(lambda body: body.update(model=model_version))
        with mock.patch("time.time", datetime(2026, 12, 20, tzinfo=UTC).timestamp):
            await gateway.post("typesafe")
        assert get_cost(gateway) == pytest.approx(expected_usd)


@use_virtual_clock
async def test_cached_tokens_are_charged_at_their_own_rate():
    async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
        with mock.patch("time.time", datetime(2026, 12, 20, tzinfo=UTC).timestamp):
            await gateway.post("openai")
        assert get_cost(gateway) == pytest.approx((90 * 0.1 + 10 * 0.01) / 1e6)


@use_virtual_clock
async def test_reported_cost_wins():
    async with start_gateway_in_process({"m": build_alias("openrouter")}) as gateway:
        await gateway.post("openrouter")
        assert get_cost(gateway) == 0.002


@use_virtual_clock
async def test_budgets_hold_when_no_answering_version_is_listed():
    async with start_gateway_in_process({"m": build_alias("typesafe")}, keys=BUDGETED_KEYS) as gateway:
        gateway["typesafe"].mutate_reply(lambda body: body.update(model=f"jev-99.{gateway['typesafe'].call_count}"))
        statuses = [[(await gateway.post("typesafe", key=key)).status_code for key in "abc"] for _ in range(4)]
    assert statuses == [[200] * 3] * 3 + [[402] * 3]


@pytest.mark.parametrize(
    ("model", "key", "expected_status"),
    [("jev-latest", "a", 200), ("jev-99", "a", 403), ("escalating", "a", 403), ("jev-99", "unlimited", 200)],
)
@use_virtual_clock
async def test_budgeted_key_cannot_name_a_model_with_no_price(model, key, expected_status):
    models = {
        "jev-*": {"targets": [{"upstream": "typesafe"}]},
        "escalating": build_alias(build_target("typesafe"), escalate={"below": 0.01, "to": "jev-99"}),
    }
    async with start_gateway_in_process(models, keys=BUDGETED_KEYS | {"unlimited": {"key": "unlimited"}}) as gateway:
        response = await gateway.post("typesafe", wire_formats.build_request_body("typesafe", model=model), key=key)
    assert response.status_code == expected_status
