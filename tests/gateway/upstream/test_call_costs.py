"""Charging abandoned calls, and stopping calls at a budget. The clock is virtual."""

import asyncio
import json
from contextlib import suppress

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import (
    measure_duration,
    respond_after_delay,
    use_virtual_clock,
)

PRICE = {"usd_per_million_input_tokens": 100}  # a cent for a reply's 100 tokens


@use_virtual_clock
async def test_abandoned_calls_are_charged_as_estimates(tmp_path):
    keys = {"app": {"key": "a", "daily_budget_usd": 0.05}}
    with (tmp_path / "log").open("wb") as log_file:
        async with start_gateway_in_process(
            {"m": build_alias(build_target("openai", **PRICE))}, log_file.fileno(), keys=keys
        ) as gateway:
            gateway["openai"].respond, statuses = respond_after_delay(30), []
            for _ in range(100):
                with suppress(TimeoutError):
                    statuses.append((await asyncio.wait_for(gateway.post("openai", key="a"), 5)).status_code)
    estimate = len(json.dumps(wire_formats.build_request_body("openai"))) // 4 / 10_000
    assert gateway.call_counts == {"openai": 4}
    assert statuses == [402] * 96
    assert (
        gateway.get_metric("cost_usd_total")
        == gateway.get_metric("estimated_cost_usd_total")
        == pytest.approx(4 * estimate)
    )
    assert (tmp_path / "log").read_text().count(f"usd={estimate} estimated_usd={estimate} error=cancelled") == 4


@pytest.mark.parametrize(("budget", "expected_call_count"), [(0.01, 1), (0.2, 20), (1000, 512)])
@use_virtual_clock
async def test_a_split_batch_stops_once_the_budget_is_spent(budget, expected_call_count):
    body = {
        "model": "m",
        "states": ["s"] * 16,
        "questions": wire_formats.build_request_body("typesafe", wire_formats.build_yes_no_questions(32))["questions"],
    }
    async with start_gateway_in_process(
        {"m": build_alias(build_target("typesafe", **PRICE), split=True)},
        upstreams={"typesafe": {"capabilities": {"max_questions": 1}}},
        keys={"app": {"key": "a", "daily_budget_usd": budget}},
    ) as gateway:
        gateway["typesafe"].respond = respond_after_delay(1)
        response, duration = await measure_duration(gateway.post("typesafe", body, "a", "/v1/systemone/batch"))
    codes = {response.get("error", {}).get("code") for response in response.json()["results"]}
    assert gateway["typesafe"].call_count == expected_call_count
    assert codes == {None if budget == 1000 else "budget_exceeded"}
    assert budget != 1000 or duration == pytest.approx(1)
