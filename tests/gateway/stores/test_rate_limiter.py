"""The rate limit of a caller key, within one process."""

import asyncio

from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock


@use_virtual_clock
async def test_token_bucket_holds_one_minute_of_requests():
    keys = {"app": {"key": "a", "requests_per_minute": 30}, "other": {"key": "b", "requests_per_minute": 30}}
    async with start_gateway_in_process({"m": build_alias("openai")}, keys=keys) as gateway:
        responses = [await gateway.post("openai", key="a") for _ in range(31)]
        assert [response.status_code for response in responses] == [200] * 30 + [429]
        assert responses[-1].headers["x-probity-error"] == "rate_limited"
        assert responses[-1].headers["retry-after"] == "2"
        assert (await gateway.post("openai", key="b")).is_success
        await asyncio.sleep(2)
        assert [(await gateway.post("openai", key="a")).status_code for _ in range(2)] == [200, 429]
        await asyncio.sleep(600)
        assert sum([(await gateway.post("openai", key="a")).is_success for _ in range(40)]) == 30
