"""Replicas that share limits, budgets and the cache through a real Redis, which may fail."""

import asyncio
import json
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import pytest
import redis

from probity.gateway.stores.redis_backend import RedisBackend
from probity.gateway.stores.sqlite_backend import SqliteBackend
from probity.gateway.telemetry.metrics import Metrics
from tests.support import wire_formats
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import find_free_port, start_gateway_process, start_redis_server, wait_until, write_config
from tests.support.wire_formats import build_request_body

pytestmark = pytest.mark.slow

PATH = wire_formats.PATHS["openai"]
BODY = build_request_body("openai")
ONE_USD_PER_TOKEN = {"usd_per_million_input_tokens": 1e6}
MODELS = {
    "m": build_alias(build_target("openai", **ONE_USD_PER_TOKEN)),
    "slow": build_alias(build_target("openai", model="gpt-6-luna+slow", **ONE_USD_PER_TOKEN)),
    "cached": build_alias(build_target("openai", **ONE_USD_PER_TOKEN), cache={"ttl": 60}),
}
KEYS = {
    "rated": {"key": "rated", "requests_per_minute": 30},
    "single": {"key": "single", "requests_per_minute": 1},
    "large-budget": {"key": "large-budget", "daily_budget_usd": 1e9, "admin": True},
    "monthly": {"key": "monthly", "monthly_budget_usd": 1},
    "idle": {"key": "idle"},
    "small-budget": {"key": "small-budget", "daily_budget_usd": 1},
}


class Cluster:
    def __init__(self, stack, directory, simulator_url):
        self._stack, self._directory, self.port = stack, directory, find_free_port()
        self._settings = build_config(MODELS, simulator_url, keys=KEYS, redis_url=f"redis://127.0.0.1:{self.port}")
        self.redis = redis.Redis("127.0.0.1", self.port)
        self.start_redis()

    def start_redis(self):
        self.server = self._stack.enter_context(start_redis_server(self.port))

    def start_replica(self, **sections):
        """Start a gateway with its own `state_dir`, as on a separate machine, unless `sections` sets one."""
        defaults = {"state_dir": f"state-{find_free_port()}"}
        return self._stack.enter_context(start_gateway_process(self._directory, self._settings | defaults | sections))

    def get_spend(self, key):
        return sum(
            float(value) for name in self.redis.keys(f"probity:v1:spend:{key}:*") for value in self.redis.hvals(name)
        )


@pytest.fixture
def cluster(tmp_path, simulator):
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path, simulator.url)


def get_cost_usd(response):
    return response.json()["usage"]["input_tokens"]


def test_two_replicas_share_a_rate_limit_and_a_budget(cluster):
    first, second = cluster.start_replica(), cluster.start_replica()
    started = time.monotonic()
    statuses = [replica.post(PATH, BODY, "rated").status_code for replica in [first, second] * 20]
    refilled_count = (time.monotonic() - started) // 2
    assert 30 <= statuses.count(200) <= 30 + refilled_count
    assert set(statuses) == {200, 429}

    assert first.post(PATH, BODY, "small-budget").is_success
    wait_until(lambda: cluster.get_spend("small-budget"))
    assert second.post(PATH, BODY, "small-budget").status_code == 402


def test_budget_counters_stored_by_another_process_are_read(cluster):
    cluster.redis.hset(
        f"probity:v1:spend:small-budget:{time.strftime('%Y-%m-%d', time.gmtime())}",
        mapping={"a": "0.75", "b": "2.5e-01"},
    )
    assert cluster.start_replica().post(PATH, BODY, "small-budget").status_code == 402


def test_spend_stored_by_release_0_1_0_is_read_and_its_ttl_extended(cluster):
    today = time.strftime("%Y-%m-%d", time.gmtime())
    names = [f"probity:v1:spend:{key}:{day}" for key, day in (("monthly", f"{today[:8]}01"), ("removed", today))]
    for name in names:
        cluster.redis.hset(name, mapping={"a": "0.75", "b": "2.5e-01"})
        cluster.redis.expire(name, 259200)
    replica = cluster.start_replica()
    assert replica.post(PATH, BODY, "monthly").status_code == 402
    rows = json.loads(replica.run_command("spend", "--json").stdout)["rows"]
    assert {row["key"]: row["usd"] for row in rows} == {"monthly": 1, "removed": 1}
    wait_until(lambda: cluster.redis.ttl(names[1]) > 399 * 86400)


def test_flushall_loses_no_spend_of_idle_keys_or_stopped_processes(cluster):
    stopped_replica = cluster.start_replica(state_dir="kept")
    usd_by_key = {key: get_cost_usd(stopped_replica.post(PATH, BODY, key)) for key in ("idle", "small-budget")}
    stopped_replica.process.terminate()
    stopped_replica.process.wait()
    replica, other_replica = cluster.start_replica(state_dir="kept"), cluster.start_replica()
    usd_by_key["idle"] += get_cost_usd(replica.post(PATH, BODY, "idle"))
    for _ in range(2):
        wait_until(lambda: {key: cluster.get_spend(key) for key in usd_by_key} == usd_by_key)
        cluster.redis.flushall()
    wait_until(lambda: cluster.get_spend("small-budget"))
    assert other_replica.post(PATH, BODY, "small-budget").status_code == 402


def test_wrong_password_fails_the_live_check_and_is_not_printed(tmp_path, simulator):
    with start_redis_server(port := find_free_port(), "--requirepass", "right"):
        for password, status in (("right", 0), ("hunter2", 1)):
            url = f"redis://:{password}@127.0.0.1:{port}"
            write_config(
                tmp_path / "probity.yaml",
                build_config(MODELS, simulator.url, redis_url=url) | {"models": {"m": MODELS["m"]}},
            )
            result = run_cli("check", "--live", cwd=tmp_path)
            assert result.returncode == status
            assert "hunter2" not in result.stdout + result.stderr
    assert "AuthenticationError" in result.stdout


def test_slow_redis_is_bypassed_until_it_recovers(cluster):
    replica, is_done = cluster.start_replica(), threading.Event()

    def pause_repeatedly():
        while not is_done.is_set():
            cluster.redis.client_pause(350)
            time.sleep(0.35)

    with ThreadPoolExecutor() as pool:
        pool.submit(pause_repeatedly)
        try:
            wait_until(
                lambda: replica.post(PATH, BODY, "large-budget").raise_for_status() and "Redis failed" in replica.log
            )
        finally:
            is_done.set()
    wait_until(lambda: "Redis is back" in replica.log)


@pytest.mark.parametrize("store_name", ["redis", "sqlite"])
def test_processes_share_a_providers_keys_and_never_exceed_their_rate(cluster, simulator, store_name):
    pool = {"provider": "openai", "url": simulator.url, "api_key": ["one", "two"], "requests_per_minute": 4}
    config = {"upstreams": {"openai": pool}} | (
        {"redis_url": None, "state_dir": "both"} if store_name == "sqlite" else {}
    )
    replicas = [cluster.start_replica(**config) for _ in range(2)]
    assert [replica.post(PATH, BODY, "idle").status_code for replica in replicas * 5] == [200] * 8 + [429] * 2
    assert Counter(request.headers["authorization"] for request in simulator.received_requests) == {
        "Bearer one": 4,
        "Bearer two": 4,
    }


@pytest.mark.parametrize("store_name", ["redis", "sqlite"])
def test_redis_and_sqlite_apply_the_same_rate_rules(cluster, tmp_path, store_name):
    async def run():
        url = f"redis://127.0.0.1:{cluster.port}"
        store = RedisBackend(url, Metrics()) if store_name == "redis" else SqliteBackend(tmp_path, Metrics())
        serve_task = asyncio.create_task(store.serve())
        cases = [(0, True)] * 3 + [(0, False)] * 19 + [(70, False)]
        slots = [await store.take_slot(["a", "b"], 10, max_wait, is_backfill) for max_wait, is_backfill in cases]
        refill_times = [await store.take_from_bucket("k", 25) for _ in range(3)]
        serve_task.cancel()
        await asyncio.wait([serve_task])
        return [slot.key_index for slot in slots], [slot.wait_seconds for slot in slots], refill_times

    keys, slot_waits, refill_seconds = asyncio.run(run())
    assert keys == [0, 1, None, *[0, 1] * 9, None, 0]
    assert slot_waits == pytest.approx([0, 0, 6.5, *[0] * 18, 61, 61], abs=1)
    assert refill_seconds == pytest.approx([25, 50, 75], abs=1)


@pytest.mark.parametrize("failure", ["killed", "hung"])
def test_outage_makes_limits_per_process_and_spend_is_reconciled_exactly(cluster, failure):
    replica = cluster.start_replica()
    total = get_cost_usd(replica.post(PATH, BODY, "large-budget"))
    wait_until(lambda: cluster.get_spend("large-budget") == total)
    cluster.server.send_signal(signal.SIGKILL if failure == "killed" else signal.SIGSTOP)

    total += sum(get_cost_usd(replica.post(PATH, BODY, "large-budget")) for _ in range(3))
    assert [replica.post(PATH, BODY, "single").status_code for _ in range(2)] == [200, 429]
    assert [replica.post(PATH, BODY, "small-budget").status_code for _ in range(2)] == [200, 402]
    assert replica.get_metric("redis_down", "large-budget") == 1
    wait_until(lambda: "Redis failed" in replica.log)

    if failure == "killed":
        cluster.start_redis()
    else:
        cluster.server.send_signal(signal.SIGCONT)
    wait_until(
        lambda: cluster.get_spend("large-budget") == total and replica.get_metric("redis_down", "large-budget") == 0
    )


def test_a_call_that_is_drained_has_its_spend_recorded(cluster, simulator):
    replica = cluster.start_replica()
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(replica.post, PATH, BODY | {"model": "slow"}, "large-budget")
        wait_until(lambda: simulator.call_counts["openai"])
        replica.process.terminate()
        assert replica.process.wait(30) == 0
    assert cluster.get_spend("large-budget") == get_cost_usd(in_flight.result())


def test_cache_is_shared_bounded_and_stores_no_content(cluster):
    limits = {"max_cache_bytes": 6000}
    first, second = cluster.start_replica(limits=limits), cluster.start_replica(limits=limits)
    body = BODY | {"model": "cached"}
    cases = ((first, "large-budget"), (second, "large-budget"), (second, "rated"))
    assert [replica.post(PATH, body, key).headers["x-probity-cache"] for replica, key in cases] == [
        "miss",
        "hit",
        "miss",
    ]
    for index in range(20):
        first.post(PATH, body | {"input": f"invoice {index}"}, "large-budget")
    entries = cluster.redis.keys("probity:v1:cache:*")
    assert 0 < sum(map(cluster.redis.strlen, entries)) <= 6000
    assert all(len(bytes.fromhex(name.decode().rpartition(":")[2])) == 32 for name in entries)
    assert not any(b"invoice" in cluster.redis.get(name) for name in entries)


def test_billed_failure_is_shared_between_replicas(cluster, simulator):
    first, second = cluster.start_replica(), cluster.start_replica()
    simulator.faults["openai"] = "phantom"
    sdk_headers = {"user-agent": "speakeasy-sdk/python openrouter"}
    path, body = wire_formats.PATHS["openrouter"], build_request_body("openrouter")
    statuses = [replica.post(path, body, "large-budget", **sdk_headers).status_code for replica in (first, second) * 2]
    assert statuses == [502, 502, 424, 424]
    assert simulator.call_counts == {"openai": 2}


def test_a_cached_result_that_was_tampered_with_is_not_served(cluster, simulator):
    replica, body = cluster.start_replica(), build_request_body("gemini", model="cached")
    original = replica.post(wire_formats.PATHS["gemini"], body, "large-budget")
    assert replica.post(wire_formats.PATHS["gemini"], body, "large-budget").content == original.content
    (name,) = cluster.redis.keys("probity:v1:cache:*")
    stored = msgspec.msgpack.decode(cluster.redis.get(name))
    stored["findings"]["answers"][0]["probability"] = 1.5
    cluster.redis.set(name, msgspec.msgpack.encode(stored))
    assert replica.post(wire_formats.PATHS["gemini"], body, "large-budget").content == original.content
    assert simulator.call_counts == {"openai": 2}
