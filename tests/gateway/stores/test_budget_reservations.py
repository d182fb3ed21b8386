"""Budget reservations and cost estimates under concurrency and clock steps, within one process."""

import asyncio
import sqlite3
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from unittest import mock

import pytest

from probity.gateway.stores.backend import RATE_WINDOW_SECONDS, RETENTION_DAYS, get_date
from probity.gateway.stores.sqlite_backend import SqliteBackend
from probity.gateway.stores.sqlite_tables import LedgerTables
from tests.support import images
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import respond_after_delay, use_virtual_clock, wait_forever
from tests.support.wire_formats import build_request_body, build_response_body

MODELS = {"m": build_alias(build_target("openai", usd_per_million_input_tokens=1))}
KEYS = {"app": {"key": "a", "daily_budget_usd": 0.05}, "other": {"key": "b", "daily_budget_usd": 0.05}}
CALL_USD = 0.001


def respond_with_tokens(token_count, delay=1):
    async def respond(request_body):
        await asyncio.sleep(delay)
        body = build_response_body("openai", request_body)
        body["usage"] |= {"input_tokens": token_count, "output_tokens": 0, "total_tokens": token_count}
        return body

    return respond


async def count_statuses(requests):
    return Counter(response.status_code for response in await asyncio.gather(*requests))


@asynccontextmanager
async def start_workers(worker_count, state_directory, keys, token_count):
    config = {"keys": keys, "state_dir": str(state_directory), "server": {"workers": worker_count}}
    async with AsyncExitStack() as stack:
        workers = [
            await stack.enter_async_context(start_gateway_in_process(MODELS, **config)) for _ in range(worker_count)
        ]
        for worker in workers:
            worker["openai"].respond = respond_with_tokens(token_count)
        yield workers


@pytest.mark.parametrize("has_changing_questions", [False, True])
@use_virtual_clock
async def test_concurrent_requests_of_several_keys_spend_exactly_their_budgets(has_changing_questions):
    def build_body(index):
        return build_request_body(
            "openai", {"q": ("noul", f"Is it {index if has_changing_questions else 0:04}?", None)}
        )

    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        gateway["openai"].respond = respond_with_tokens(1000)
        statuses = await count_statuses(
            gateway.post("openai", build_body(index), key) for index in range(250) for key in "ab"
        )
    assert statuses == {200: 100, 402: 400}


@use_virtual_clock
async def test_concurrent_batches_share_one_budget():
    body = {"model": "m", "states": ["s"] * 16, "questions": build_request_body("typesafe")["questions"]}
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        gateway["openai"].respond = respond_with_tokens(1000)
        await asyncio.gather(*(gateway.post("typesafe", body, "a", "/v1/systemone/batch") for _ in range(30)))
    assert gateway["openai"].call_count == 50


@use_virtual_clock
async def test_request_is_rejected_immediately_when_reservations_fill_the_budget():
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        gateway["openai"].respond = respond_with_tokens(1000)
        await gateway.post("openai", key="a")
        in_flight = asyncio.gather(*(gateway.post("openai", key="a") for _ in range(49)))
        await asyncio.sleep(0.5)
        started = time.monotonic()
        assert (await gateway.post("openai", key="a")).status_code == 402
        assert time.monotonic() == started
        await in_flight


@use_virtual_clock
async def test_failed_call_releases_its_reservation():
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        gateway["openai"].fail(400, {"error": {"type": "invalid_request_error", "message": "Invalid."}})
        await count_statuses(gateway.post("openai", key="a") for _ in range(100))
        gateway["openai"].respond = respond_with_tokens(1000)
        assert await count_statuses(gateway.post("openai", key="a") for _ in range(60)) == {200: 50, 402: 10}


@use_virtual_clock
async def test_a_budget_far_from_its_limit_delays_no_call():
    async with start_gateway_in_process(MODELS, keys={"app": {"key": "a", "daily_budget_usd": 10}}) as gateway:
        gateway["openai"].respond, started = respond_after_delay(1), time.monotonic()
        assert await count_statuses(gateway.post("openai", key="a") for _ in range(200)) == {200: 200}
        assert time.monotonic() - started == pytest.approx(1)


@pytest.mark.parametrize(("measured_token_count", "expected_usd"), [(3000, 0.003), (None, CALL_USD)])
@use_virtual_clock
async def test_an_abandoned_image_call_is_charged_like_similar_calls(measured_token_count, expected_usd):
    body = build_request_body("openai", **images.build_image_fields("openai", images.build_image()))
    async with start_gateway_in_process(MODELS) as gateway:
        gateway["openai"].respond = respond_with_tokens(10)
        await gateway.post("openai")
        if measured_token_count:
            gateway["openai"].respond = respond_with_tokens(measured_token_count)
            await gateway.post("openai", body)
        gateway["openai"].respond = wait_forever
        for _ in range(30):
            with suppress(TimeoutError):
                await asyncio.wait_for(gateway.post("openai", body), 0.5)
        assert gateway.get_metric("estimated_cost_usd_total") == pytest.approx(30 * expected_usd, rel=0.2)


@pytest.mark.parametrize("step_days", [40, 2 * RETENTION_DAYS, -40])
@use_virtual_clock
async def test_a_clock_that_steps_away_and_back_loses_no_spend(tmp_path, step_days):
    async with start_gateway_in_process(MODELS, keys=KEYS, state_dir=str(tmp_path)) as gateway:
        gateway["openai"].respond = respond_with_tokens(20_000)
        await gateway.post("openai", key="a")
        await gateway.post("openai", key="a")
        with mock.patch("time.time", lambda now=time.time(): now + step_days * 86400):  # noqa: B008
            await gateway.post("openai", key="a")
            await asyncio.sleep(1)
        assert [(await gateway.post("openai", key="a")).status_code for _ in range(2)] == [200, 402]
    (account,) = LedgerTables.open(tmp_path / "ledger.db").read_accounts(get_date())
    assert account.usd == pytest.approx(0.06)


@pytest.mark.parametrize("step_seconds", [30, 3600])
@use_virtual_clock
async def test_no_wait_exceeds_the_window_after_the_clock_steps_back(tmp_path, step_seconds):
    keys = {"app": {"key": "a", "requests_per_minute": 1}, "other": {"key": "b"}}
    upstreams = {"openai": {"requests_per_minute": 1}}
    async with start_gateway_in_process(MODELS, keys=keys, upstreams=upstreams, state_dir=str(tmp_path)) as gateway:
        await gateway.post("openai", key="a")
        with mock.patch("time.time", lambda get_time=time.time: get_time() - step_seconds):
            for key in "ab":
                assert 0 < int((await gateway.post("openai", key=key)).headers["retry-after"]) <= RATE_WINDOW_SECONDS
            await asyncio.sleep(RATE_WINDOW_SECONDS)
            assert (await gateway.post("openai", key="a")).status_code == 200


@use_virtual_clock
async def test_workers_that_have_measured_no_call_overshoot_by_one_call_each(tmp_path):
    async with start_workers(4, tmp_path, {"app": {"key": "a", "daily_budget_usd": 0.2}}, 6000) as workers:
        statuses = await count_statuses(worker.post("openai", key="a") for worker in workers * 40)
    assert 0.2 <= statuses[200] * 0.006 <= 0.2 + 4 * 0.006


@use_virtual_clock
async def test_calls_in_flight_at_midnight_count_towards_the_month(tmp_path):
    offset = 20_000 * 86400 - 2.5 - time.time()
    with mock.patch("time.time", lambda get_time=time.time: get_time() + offset):
        async with start_workers(2, tmp_path, {"app": {"key": "a", "monthly_budget_usd": 0.05}}, 1000) as workers:
            await count_statuses(worker.post("openai", key="a") for worker in workers)
            await asyncio.sleep(1)
            first_burst = asyncio.gather(*(workers[0].post("openai", key="a") for _ in range(60)))
            await asyncio.sleep(0.7)
            await asyncio.gather(first_burst, *(workers[1].post("openai", key="a") for _ in range(60)))
    assert sum(worker["openai"].call_count for worker in workers) == 50


@use_virtual_clock
async def test_cost_estimates_of_one_key_do_not_affect_another():
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        gateway["openai"].respond = respond_with_tokens(8000)
        await gateway.post("openai", key="a")
        gateway["openai"].respond = respond_with_tokens(1000)
        assert await count_statuses(gateway.post("openai", key="b") for _ in range(30)) == {200: 30}


@pytest.mark.parametrize(("idle_seconds", "expected_status"), [(2, 429), (3600, 200)])
@use_virtual_clock
async def test_requests_during_an_outage_count_towards_the_rate_for_a_minute(tmp_path, idle_seconds, expected_status):
    keys = {"app": {"key": "a", "requests_per_minute": 10}}
    async with start_gateway_in_process(MODELS, keys=keys, state_dir=str(tmp_path)) as gateway:
        with mock.patch.object(SqliteBackend, "_execute_blocking", side_effect=sqlite3.OperationalError):
            assert await count_statuses(gateway.post("openai", key="a") for _ in range(10)) == {200: 10}
        await asyncio.sleep(idle_seconds)
        assert (await gateway.post("openai", key="a")).status_code == expected_status
