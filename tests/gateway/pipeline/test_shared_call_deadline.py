"""Requests that share one call keep their own deadlines. The clock is virtual."""

import asyncio

from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import (
    respond_after_delay,
    use_virtual_clock,
    wait_forever,
)


@use_virtual_clock
async def test_a_request_that_joins_a_shared_call_late_has_its_own_deadline():
    async with start_gateway_in_process({"m": build_alias("typesafe", timeout=10, cache={"ttl": 60})}) as gateway:
        gateway["typesafe"].respond = wait_forever
        first_task = asyncio.create_task(gateway.post("openai"))
        await asyncio.sleep(9.9)
        gateway["typesafe"].respond = respond_after_delay(5)
        assert (await gateway.post("openai")).status_code == 200
        assert (await first_task).status_code == 504


@use_virtual_clock
async def test_a_steady_stream_of_one_request_recovers_from_a_hung_shared_call():
    async with start_gateway_in_process({"m": build_alias("typesafe", timeout=10, cache={"ttl": 60})}) as gateway:
        gateway["typesafe"].respond, requests = wait_forever, []
        for _ in range(60):
            requests.append(asyncio.create_task(gateway.post("openai")))
            await asyncio.sleep(0.2)
            gateway["typesafe"].respond = respond_after_delay(0.5)
        statuses = [response.status_code for response in await asyncio.gather(*requests)]
    assert statuses == [504] * 3 + [200] * 57
    assert gateway.call_counts == {"typesafe": 2}
