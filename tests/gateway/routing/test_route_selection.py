"""Selecting targets by capability, priority and weight. The clock is virtual."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import (
    use_virtual_clock,
)


@use_virtual_clock
async def test_targets_are_filtered_by_capability():
    twelve_level_body = wire_formats.build_request_body("typesafe", {"q": ("score", "?", list("abcdefghijkl"))})
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "gemini"), "none": build_alias("typesafe", "openai")}
    ) as gateway:
        await gateway.post("typesafe", twelve_level_body)
        rejected_response = await gateway.post("typesafe", twelve_level_body | {"model": "none"})
    assert gateway.call_counts == {"gemini": 1}
    assert rejected_response.status_code == 400
    assert (
        "typesafe/jev-latest takes 1 to 10 levels; openai/gpt-6-luna takes 2 to 10 levels"
        in wire_formats.get_error_message(rejected_response.json())
    )


@use_virtual_clock
async def test_weights_distribute_requests_within_a_priority():
    targets = (
        build_target("typesafe", priority=1),
        build_target("openai", priority=0, weight=3),
        build_target("gemini", priority=0),
    )
    async with start_gateway_in_process({"m": build_alias(*targets)}) as gateway:
        for _ in range(400):
            await gateway.post("openai")
    assert gateway.call_counts == {"openai": pytest.approx(300, abs=30), "gemini": pytest.approx(100, abs=30)}
