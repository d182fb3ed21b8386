"""Charging and rejecting a caller key that has a budget."""

import asyncio
from unittest import mock

import httpx
import pytest

from probity.gateway.simulator.corruptions import CORRUPTIONS
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock, wait_forever

ONE_CENT_PER_CALL = {"usd_per_million_input_tokens": 100}


@pytest.mark.parametrize(
    ("upstream", "configure_upstream", "expected_call_count"),
    [
        ("openai", lambda _upstream: None, 3),
        ("openai", lambda upstream: upstream.mutate_reply(CORRUPTIONS["phantom"]), 3),
        ("openrouter", lambda _upstream: None, 13),
        (
            "openai",
            lambda upstream: setattr(upstream, "respond", lambda _request_body: httpx.Response(200, text="?")),
            2,
        ),
    ],
    ids=["the target's price", "billed but invalid", "the provider's cost", "no count, so estimated"],
)
@use_virtual_clock
async def test_exhausted_budget_rejects_the_key(upstream, configure_upstream, expected_call_count):
    keys = {"app": {"key": "a", "daily_budget_usd": 0.025}}
    models = {"m": build_alias(build_target(upstream, **ONE_CENT_PER_CALL))}
    async with start_gateway_in_process(models, keys=keys) as gateway:
        configure_upstream(gateway[upstream])
        responses = [await gateway.post("openai", key="a") for _ in range(15)]
    assert gateway.call_counts == {upstream: expected_call_count}
    assert responses[-1].status_code == 402
    assert responses[-1].headers["x-probity-error"] == "budget_exceeded"


@use_virtual_clock
async def test_daily_budget_renews_at_midnight():
    models = {"m": build_alias(build_target("openai", **ONE_CENT_PER_CALL))}
    keys = {"app": {"key": "a", "daily_budget_usd": 0.01}}
    async with start_gateway_in_process(models, keys=keys) as gateway:
        for now, status in ((86400, 200), (2 * 86400 - 1, 402), (2 * 86400, 200)):
            with mock.patch("time.time", lambda now=now: now):
                assert (await gateway.post("openai", key="a")).status_code == status


@use_virtual_clock
async def test_disconnect_after_the_upstream_status_200_is_charged():
    async def stream_without_end():
        yield b"{"
        await wait_forever()

    async with start_gateway_in_process({"m": build_alias(build_target("openai", **ONE_CENT_PER_CALL))}) as gateway:
        gateway["openai"].respond = lambda _request_body: httpx.Response(200, content=stream_without_end())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(gateway.post("openai"), 1)
    assert gateway.get_metric("cost_usd_total") > 0.01
