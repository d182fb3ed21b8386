"""Several workers share one ledger file, and spend stays within the overshoot that docs/state.md states."""

import asyncio
import sqlite3
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple
from unittest import mock

import httpx
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from probity.gateway.stores.sqlite_backend import SqliteBackend, SqliteReader
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import run_on_virtual_clock
from tests.support.wire_formats import build_request_body, build_response_body

BUDGET_USD, CALL_USD, TOKEN_COUNT = 0.02, 0.001, 1000
RECOVERY_SECONDS = 1.2
MODELS = {"m": build_alias(build_target("openai", usd_per_million_input_tokens=1))}
KEYS = {
    "daily": {"key": "daily", "daily_budget_usd": BUDGET_USD},
    "monthly": {"key": "monthly", "monthly_budget_usd": BUDGET_USD},
}


class Burst(NamedTuple):
    start: float
    key: str
    request_count: int
    state_count: int
    disconnect_after: float | None


class Outage(NamedTuple):
    start: float
    duration: float
    is_readable: bool


times = st.integers(0, 80).map(lambda tenths: tenths / 10)
bursts = st.builds(
    Burst,
    times,
    st.sampled_from(list(KEYS)),
    st.integers(1, 24),
    st.sampled_from([1, 1, 6]),
    st.sampled_from([None, None, 0.05]),
)
outages = st.builds(Outage, times, st.sampled_from([0.3, 2, 1000]), st.booleans())


async def simulate(state_directory, worker_count, latency, all_bursts, all_outages):
    """Return the start time of each billed call, by key, as the upstream counts them."""
    call_times, origin = {key: [] for key in KEYS}, float("inf")

    async def respond(request):
        request_body = httpx.Response(200, content=await request.aread()).json()
        call_times[next(key for key in KEYS if key in str(request_body["input"]))].append(time.monotonic() - origin)
        await asyncio.sleep(latency)
        body = build_response_body("openai", request_body)
        body["usage"] |= {"input_tokens": TOKEN_COUNT, "output_tokens": 0, "total_tokens": TOKEN_COUNT}
        return httpx.Response(200, json=body)

    def fail_during_outages(method, is_read):
        def run(self, commands):
            for outage in all_outages:
                if 0 <= time.monotonic() - origin - outage.start < outage.duration and not (
                    is_read and outage.is_readable
                ):
                    raise sqlite3.OperationalError
            return method(self, commands)

        return run

    async def send(worker, key, state_count, disconnect_after=None):
        # The padding gives all calls the same size.
        body, path = build_request_body("typesafe", content=key.ljust(3000)), None
        if state_count > 1:
            body, path = {"states": [body.pop("state")] * state_count, **body}, "/v1/systemone/batch"
        with suppress(TimeoutError):
            await asyncio.wait_for(worker.post("typesafe", body, key, path), disconnect_after)

    async def send_burst(burst):
        await asyncio.sleep(burst.start)
        await asyncio.gather(
            *(
                send(workers[index % worker_count], burst.key, burst.state_count, burst.disconnect_after)
                for index in range(burst.request_count)
            )
        )

    with (
        mock.patch.object(
            SqliteBackend, "_execute_blocking", fail_during_outages(SqliteBackend._execute_blocking, False)
        ),
        mock.patch.object(SqliteReader, "_read", fail_during_outages(SqliteReader._read, True)),
    ):
        async with AsyncExitStack() as stack:
            config = {"keys": KEYS, "state_dir": state_directory, "server": {"workers": worker_count}}
            transport = httpx.MockTransport(respond)
            workers = [
                await stack.enter_async_context(start_gateway_in_process(MODELS, transport=transport, **config))
                for _ in range(worker_count)
            ]
            for worker in workers:  # an abandoned call is charged correctly only once a similar one was measured
                await send(worker, "daily", 1)
            await asyncio.sleep(1)
            origin = time.monotonic()
            await asyncio.gather(*map(send_burst, all_bursts))
    return call_times


@pytest.mark.slow
@settings(max_examples=30, phases=[Phase.generate])
@given(
    st.integers(1, 4),
    st.sampled_from([0.01, 0.4, 3]),
    st.lists(bursts, min_size=4, max_size=10),
    st.lists(outages, max_size=2),
)
def test_spend_stays_within_the_budget_plus_the_stated_overshoot(worker_count, latency, all_bursts, all_outages):
    with tempfile.TemporaryDirectory() as state_directory:
        call_times = run_on_virtual_clock(simulate(state_directory, worker_count, latency, all_bursts, all_outages))
    recovery_times = [outage.start + outage.duration for outage in all_outages if worker_count > 1]
    for key_times in call_times.values():
        unsynchronized_count = sum(
            any(0 <= start - end <= RECOVERY_SECONDS for end in recovery_times) for start in key_times
        )
        assert len(key_times) <= BUDGET_USD / CALL_USD + worker_count + unsynchronized_count
