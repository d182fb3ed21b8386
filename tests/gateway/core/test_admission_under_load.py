"""Admission control through the whole application: requests in flight and buffered bytes."""

import asyncio
import time
from collections import Counter

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import respond_after_delay, use_virtual_clock, wait_forever
from tests.support.wire_formats import build_request_body


def build_batch_body(state_count, questions):
    body = build_request_body("typesafe", questions)
    return {"states": [body.pop("state")] * state_count, **body}


@use_virtual_clock
async def test_overload_rejects_excess_requests_immediately_and_does_not_delay_admitted_ones():
    async def measure_request():
        started = time.monotonic()
        response = await gateway.post("openai")
        return response.status_code, response.headers.get("retry-after"), round(time.monotonic() - started, 3)

    async with start_gateway_in_process({"m": build_alias("openai")}, limits={"max_in_flight": 16}) as gateway:
        gateway["openai"].respond = respond_after_delay(2)
        for _ in range(2):
            assert Counter(await asyncio.gather(*(measure_request() for _ in range(64)))) == {
                (200, None, 2): 16,
                (503, "1", 0): 48,
            }


@pytest.mark.parametrize("limits", [{"max_in_flight": 16}, {"max_body_bytes": 10_000, "max_buffered_bytes": 200_000}])
@use_virtual_clock
async def test_a_hung_upstream_cannot_starve_other_aliases(limits):
    models = {"a": build_alias("openai"), "b": build_alias("openai", cache={"ttl": 5}), "m": build_alias("gemini")}
    async with start_gateway_in_process(models, limits=limits) as gateway:
        gateway["openai"].respond = wait_forever
        pending_requests = [
            asyncio.create_task(gateway.post("openai", build_request_body("openai", model=name))) for name in "ab" * 50
        ]
        await asyncio.sleep(1)
        assert (await gateway.post("openai")).is_success
        assert {response.headers["x-probity-error"] for response in await asyncio.gather(*pending_requests)} == {
            "overloaded",
            "timeout",
        }
        assert gateway.get_metric("in_flight") == 0
        assert gateway.get_metric("buffered_bytes") == 0


@use_virtual_clock
async def test_large_replies_count_as_buffered_bytes_but_a_single_request_always_fits():
    limits = {"max_body_bytes": 100_000, "max_buffered_bytes": 1_000_000}
    models = {"m": build_alias("typesafe"), "other": build_alias("openai")}
    async with start_gateway_in_process(models, limits=limits) as gateway:
        gateway["typesafe"].mutate_reply(lambda reply: reply.update(padding="x" * 100_000))
        body = build_batch_body(10, wire_formats.TICKET_QUESTIONS)
        assert (await gateway.post("typesafe", body, path="/v1/systemone/batch")).text.count("padding") == 10
        gateway["openai"].respond = respond_after_delay(1)
        concurrent_request = asyncio.create_task(gateway.post("openai", build_request_body("openai", model="other")))
        await asyncio.sleep(0.1)
        rows = (await gateway.post("typesafe", body, path="/v1/systemone/batch")).json()["results"]
        assert Counter(row.get("error", {}).get("code") for row in rows) == {None: 4, "overloaded": 6}
        await concurrent_request
        assert gateway.get_metric("buffered_bytes") == 0
        assert gateway.get_metric("breaker_state") == 0


@use_virtual_clock
async def test_shadow_call_reserves_buffered_bytes_for_its_request():
    models = {"m": build_alias("typesafe", shadow={"to": "other"}), "other": build_alias("openai")}
    async with start_gateway_in_process(models) as gateway:
        gateway["openai"].respond = respond_after_delay(5)
        await gateway.post("typesafe", build_request_body("typesafe", content="x" * 10**6))
        await asyncio.sleep(1)
        assert gateway.get_metric("in_flight") == 0
        assert gateway.get_metric("buffered_bytes") > 10**6
        await asyncio.sleep(5)
        assert gateway.get_metric("buffered_bytes") == 0
