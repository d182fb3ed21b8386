"""The daily cap on calibration samples, within one worker and across workers, replicas and restarts."""

import asyncio
from contextlib import AsyncExitStack
from unittest import mock

import pytest

from probity.gateway.journal.sample_counters import SampleCounters
from probity.gateway.stores.connection import StoreUnavailableError
from tests.support.journal_fixtures import journal_config, postgres_server, postgres_url  # noqa: F401
from tests.support.processes import find_free_port, start_gateway_process, start_redis_server, wait_until
from tests.support.sampling import build_sampled_models, post_requests, set_pair_count, start_sampling_gateway
from tests.support.socket_upstream import serve_upstream
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body

MODELS = build_sampled_models(max_calls_per_day=20)


async def count_samples(state_directories, **settings):
    """Run a gateway in each of `state_directories` concurrently, and return the total number of their samples."""
    async with AsyncExitStack() as stack:
        gateways = [
            await stack.enter_async_context(start_sampling_gateway(directory, MODELS, **settings))
            for directory in state_directories
        ]
        await asyncio.gather(*(post_requests(gateway, 15, interval=0.01) for gateway in gateways))
    return sum(gateway["openai"].call_count for gateway in gateways)


@use_virtual_clock
async def test_cap_counts_all_targets_and_resets_on_the_next_day(tmp_path):
    models = build_sampled_models("typesafe", "openai", "gemini", max_calls_per_day=10)
    async with start_sampling_gateway(tmp_path, models) as gateway:
        await post_requests(gateway, 8, interval=1)
        assert gateway.call_counts == {"typesafe": 8, "openai": 5, "gemini": 5}
        assert gateway.get_metric("calibration_capped_total") == 6
        with mock.patch("probity.gateway.pipeline.sample_cap.get_date", return_value="2999-01-01"):
            await post_requests(gateway, 8, interval=1)
    assert gateway.call_counts == {"typesafe": 16, "openai": 10, "gemini": 10}


@use_virtual_clock
async def test_cap_counts_each_part_of_a_split_sample(tmp_path):
    models = build_sampled_models(max_calls_per_day=10, split=True)
    upstreams = {"openai": {"capabilities": {"max_questions": 1}}}
    async with start_sampling_gateway(tmp_path, models, upstreams=upstreams) as gateway:
        await post_requests(gateway, 8, interval=1)
    assert gateway["openai"].call_count == 10


@use_virtual_clock
async def test_one_key_leaves_a_quarter_of_the_cap_to_the_others(tmp_path):
    async with start_sampling_gateway(tmp_path, MODELS, keys={"a": {"key": "a"}, "b": {"key": "b"}}) as gateway:
        await post_requests(gateway, 30, key="a")
        assert gateway["openai"].call_count == 15
        await post_requests(gateway, 30, key="b")
    assert gateway["openai"].call_count == 20


@use_virtual_clock
async def test_only_application_key_can_use_the_whole_cap(tmp_path):
    keys = {"a": {"key": "a"}, "operator": {"key": "o", "admin": True}, "other": {"key": "b", "models": []}}
    async with start_sampling_gateway(tmp_path, MODELS, keys=keys) as gateway:
        await post_requests(gateway, 30, key="a")
    assert gateway["openai"].call_count == 20


@use_virtual_clock
async def test_full_groups_leave_a_quarter_of_the_cap_to_groups_that_lack_pairs(tmp_path):
    models = build_sampled_models(sample=1, max_calls_per_day=20)
    async with start_sampling_gateway(tmp_path, models, pair_count=500) as gateway:
        await post_requests(gateway, 30)
        assert gateway["openai"].call_count == 15
        set_pair_count(gateway, 0)
        await post_requests(gateway, 30)
    assert gateway["openai"].call_count == 20


@use_virtual_clock
async def test_no_sample_is_sent_while_the_journal_cannot_count_it(tmp_path):
    async with start_sampling_gateway(tmp_path, MODELS) as gateway:
        with mock.patch.object(SampleCounters, "count_calls", side_effect=StoreUnavailableError):
            await post_requests(gateway, 30, interval=1)
        assert gateway["openai"].call_count == 0
        assert gateway.get_metric("calibration_samples_total", outcome="dropped") == 30
        await asyncio.sleep(5)
        await post_requests(gateway, 30)
    assert gateway["openai"].call_count == 20


def test_cap_holds_across_gateways_that_share_a_journal_and_across_a_restart(tmp_path, journal_config):  # noqa: F811
    directories = [tmp_path / (name if journal_config else "shared") for name in "abc"]
    assert asyncio.run(count_samples(directories, journal=journal_config)) == 20
    assert asyncio.run(count_samples(directories[:1], journal=journal_config)) == 0


@pytest.mark.slow
def test_cap_holds_across_replicas_that_share_only_redis(tmp_path):
    redis_url = f"redis://127.0.0.1:{(port := find_free_port())}"
    with start_redis_server(port):
        assert asyncio.run(count_samples([tmp_path / name for name in "abc"], redis_url=redis_url)) == 20
        assert asyncio.run(count_samples([tmp_path / "new"], redis_url=redis_url)) == 0


def test_no_sample_is_sent_while_redis_is_down(tmp_path):
    assert asyncio.run(count_samples([tmp_path], redis_url=f"redis://127.0.0.1:{find_free_port()}")) == 0


@pytest.mark.slow
def test_cap_holds_across_worker_processes_and_a_restart(tmp_path):
    with serve_upstream(idle_timeout=30) as reference, serve_upstream(idle_timeout=30) as fallback:
        config = {
            "server": {"workers": 2},
            "state_dir": str(tmp_path / "state"),
            "journal": {},
            "upstreams": {
                "reference": {"provider": "typesafe", "url": reference.url},
                "fallback": {"provider": "typesafe", "url": fallback.url},
            },
            "models": build_sampled_models({"upstream": "reference"}, {"upstream": "fallback"}, max_calls_per_day=20),
        }
        for expected_capped_count in (30, 50):
            with start_gateway_process(tmp_path, config) as gateway:
                for _ in range(50):
                    gateway.post("/v1/systemone", build_request_body("typesafe"))
                series = 'calibration_capped_total{alias="m"}'
                wait_until(lambda: gateway.get_metric(series) == expected_capped_count)  # noqa: B023
                wait_until(lambda: len(fallback.received) >= 20)
    assert len(fallback.received) == 20
