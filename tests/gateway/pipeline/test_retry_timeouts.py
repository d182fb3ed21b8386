"""Retry deduplication discounts a billed timeout once its target has answered another request."""

import asyncio

from probity.gateway.simulator.corruptions import CORRUPTIONS
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock, wait_forever
from tests.support.wire_formats import build_request_body

MODELS = {"m": build_alias("typesafe", timeout=2), "unrelated": build_alias("openai")}


async def send_sdk_request(gateway):
    return (await gateway.post("typesafe", headers={"x-typesafe-sdk": "typesafe-sdk/0.7.6"})).status_code


async def send_other_request(gateway, model="m"):
    await asyncio.sleep(0.1)
    body = build_request_body("typesafe", content="other", model=model)
    (await gateway.post("typesafe", body)).raise_for_status()


@use_virtual_clock
async def test_timeout_is_discounted_only_after_its_own_target_succeeds():
    async with start_gateway_in_process(MODELS) as gateway:
        gateway["typesafe"].respond = wait_forever
        assert [await send_sdk_request(gateway) for _ in range(2)] == [504, 504]
        gateway["typesafe"].respond = None
        await send_other_request(gateway, "unrelated")
        assert await send_sdk_request(gateway) == 504
        await send_other_request(gateway)
        assert await send_sdk_request(gateway) == 200


@use_virtual_clock
async def test_request_that_always_times_out_at_a_healthy_target_is_sent_four_times():
    async with start_gateway_in_process(MODELS) as gateway:
        gateway["typesafe"].respond = lambda request_body: None if request_body["state"] == "other" else wait_forever()
        for _ in range(10):
            assert await send_sdk_request(gateway) == 504
            await send_other_request(gateway)
    assert sum(body["state"] != "other" for body in gateway["typesafe"].bodies) == 4


@use_virtual_clock
async def test_corrupt_reply_is_not_discounted_after_its_target_succeeds():
    async with start_gateway_in_process(MODELS) as gateway:
        gateway["typesafe"].mutate_reply(CORRUPTIONS["phantom"])
        assert [await send_sdk_request(gateway) for _ in range(2)] == [502, 502]
        gateway["typesafe"].respond = None
        await send_other_request(gateway)
        assert await send_sdk_request(gateway) == 502
