"""A hanging `api_key_command` makes requests skip its target. The clock is virtual."""

import asyncio
import sys
from unittest import mock

from probity.gateway.credentials import key_refresh
from probity.gateway.credentials.tokens import COMMAND_TIMEOUT, CommandTimeoutError, Token
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import measure_duration, use_virtual_clock

UPSTREAMS = {"host": {"provider": "typesafe", "url": "http://127.0.0.1:9", "api_key_command": [sys.executable]}}
TARGET = {"upstream": "host", "model": "jev-latest"}


def mock_command(*run_seconds):
    """Each run takes the next of `run_seconds`, and the last one repeats."""
    remaining = list(run_seconds)

    async def run_command(*_args, **_kwargs):
        seconds = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        await asyncio.sleep(min(seconds, COMMAND_TIMEOUT))
        if seconds > COMMAND_TIMEOUT:
            raise CommandTimeoutError("api_key_command took too long")
        return Token("secret", None, is_oauth=True)

    return mock.patch.object(key_refresh, "anyio", mock.Mock(**{"to_thread.run_sync": run_command}))


@use_virtual_clock
async def test_only_the_first_request_waits_for_a_hanging_command():
    with mock_command(1000):
        async with start_gateway_in_process({"m": build_alias(TARGET, "openai")}, upstreams=UPSTREAMS) as gateway:
            await gateway.post("typesafe")
            results = []
            for _ in range(50):
                results.append(await measure_duration(gateway.post("typesafe")))
                await asyncio.sleep(2)
            assert gateway.get_metric("breaker_state") == 2
    assert {seconds for _, seconds in results} == {0}
    assert all(response.headers["x-probity-trail"].startswith("host;outcome=skipped") for response, _ in results)


@use_virtual_clock
async def test_target_is_used_again_once_the_command_finishes():
    with mock_command(1000, 1):
        async with start_gateway_in_process({"m": build_alias(TARGET, "openai")}, upstreams=UPSTREAMS) as gateway:
            await gateway.post("typesafe")
            await asyncio.sleep(COMMAND_TIMEOUT)
            assert (await gateway.post("typesafe")).headers["x-probity-upstream"] == "host"


@use_virtual_clock
async def test_only_target_waits_for_a_slow_command():
    with mock_command(8):
        async with start_gateway_in_process({"m": build_alias(TARGET)}, upstreams=UPSTREAMS) as gateway:
            first = asyncio.create_task(gateway.post("typesafe"))
            await asyncio.sleep(5)
            responses = await asyncio.gather(first, gateway.post("typesafe"))
    assert [response.status_code for response in responses] == [200, 200]


@use_virtual_clock
async def test_hanging_refresh_does_not_skip_a_target_whose_token_works():
    with mock_command(0, 1000):
        async with start_gateway_in_process({"m": build_alias(TARGET, "openai")}, upstreams=UPSTREAMS) as gateway:
            for _ in range(30):
                await gateway.post("typesafe")
                await asyncio.sleep(10)
    assert gateway.call_counts == {"typesafe": 30}


@use_virtual_clock
async def test_hanging_refresh_of_an_expired_token_delays_only_one_request():
    with mock_command(0, 1000):
        async with start_gateway_in_process({"m": build_alias(TARGET, "openai")}, upstreams=UPSTREAMS) as gateway:
            gateway["typesafe"].fail(401)
            await gateway.post("typesafe")
            durations = set()
            for _ in range(50):
                durations.add((await measure_duration(gateway.post("typesafe")))[1])
                await asyncio.sleep(2)
    assert durations == {0}
