"""A reload parses and validates off the event loop, and only one runs at a time."""

import asyncio
import gc
import threading
from contextlib import asynccontextmanager, closing
from unittest import mock

from probity.gateway.core.caller import Caller
from probity.gateway.server.reloader import ConfigReloader
from tests.support.harness import build_alias, build_config, load_config, start_gateway_in_process


class BlockingSource:
    """A source whose `reload` reads `alias_name`, then blocks until `unblocked` is set."""

    def __init__(self):
        self.loaded_files, self.alias_name, self.load_count = {}, "first", 0
        self.unblocked = threading.Event()

    def reload(self, _current_config):
        config = load_config(build_config({self.alias_name: build_alias("openai")}, keys={"app": {"key": "app-key"}}))
        self.load_count += 1
        assert self.unblocked.wait(10)
        return config


async def wait_until_async(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.002)


@asynccontextmanager
async def start_blocked_reload():
    source = BlockingSource()
    async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
        with closing(ConfigReloader(source, gateway.app)) as reloader:
            reloader.reload()
            await wait_until_async(lambda: source.load_count)
            yield gateway, source, reloader


def test_requests_are_served_on_the_old_config_while_the_new_one_loads():
    async def run_scenario():
        async with start_blocked_reload() as (gateway, source, _):
            assert (await gateway.post("openai")).status_code == 200
            source.unblocked.set()
            await wait_until_async(lambda: gateway.get_metric("config_reloads_total", result="ok"))
            assert (await gateway.post("openai")).status_code == 401

    asyncio.run(run_scenario())


def test_signals_during_a_reload_cause_one_more_reload_of_the_latest_config():
    async def run_scenario():
        async with start_blocked_reload() as (gateway, source, reloader):
            source.alias_name = "latest"
            for _ in range(5):
                reloader.reload()
                reloader.poll()
            source.unblocked.set()
            await wait_until_async(lambda: "latest" in gateway.app.pipeline.config.models)
            await asyncio.sleep(0.02)
            assert source.load_count == 2

    asyncio.run(run_scenario())


def test_a_reload_in_progress_at_shutdown_is_discarded():
    async def run_scenario():
        async with start_blocked_reload() as (gateway, source, reloader):
            reloader.close()
            source.unblocked.set()
            reloader.reload()
            await asyncio.sleep(0.05)
            assert list(gateway.app.pipeline.config.models) == ["m"]

    asyncio.run(run_scenario())


def test_full_collections_are_deferred_only_while_a_config_loads():
    original_thresholds = gc.get_threshold()

    async def run_scenario():
        with mock.patch("gc.set_threshold", wraps=gc.set_threshold) as set_threshold:
            async with start_blocked_reload() as (gateway, source, _):
                assert set_threshold.call_args.args[2] > 10**6
                source.unblocked.set()
                await wait_until_async(lambda: gateway.get_metric("config_reloads_total", result="ok"))

    asyncio.run(run_scenario())
    assert gc.get_threshold() == original_thresholds


def test_keys_are_indexed_off_the_event_loop():
    thread_ids, create_caller = [], Caller.from_config

    def record_thread(*arguments):
        thread_ids.append(threading.get_ident())
        return create_caller(*arguments)

    async def run_scenario():
        async with start_blocked_reload() as (gateway, source, _):
            source.unblocked.set()
            await wait_until_async(lambda: gateway.get_metric("config_reloads_total", result="ok"))

    with mock.patch.object(Caller, "from_config", record_thread):
        asyncio.run(run_scenario())
    assert len(thread_ids) == 1
    assert threading.get_ident() not in thread_ids
