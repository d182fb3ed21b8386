"""Budgets and rate limits under load and store failures, observed from outside real gateway processes."""

import json
import math
import re
import select
import socket
import socketserver
import sqlite3
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import date, datetime, timedelta
from http.client import HTTPResponse
from itertools import cycle

import pytest
import redis

from probity.gateway.server.sockets import raise_open_file_limit
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import (
    REPOSITORY_ROOT,
    build_raw_request,
    find_free_port,
    start_gateway_process,
    start_redis_server,
    wait_until,
)
from tests.support.small_disk import fill_disk, mount_small_disk
from tests.support.wire_formats import build_request_body

pytestmark = pytest.mark.slow

PATH, BODY = wire_formats.PATHS["typesafe"], build_request_body("typesafe")
BATCH_BODY = {"model": "m", "questions": BODY["questions"], "states": [wire_formats.TEXT] * 16}
USD_PER_TOKEN = 1e-5
MODELS = {"m": build_alias(build_target("typesafe", usd_per_million_input_tokens=USD_PER_TOKEN * 1e6))}
BUDGET_USD = 0.05
KEYS = {
    "unlimited": {"key": "unlimited", "admin": True},
    "budgeted": {"key": "budgeted", "monthly_budget_usd": BUDGET_USD},
    "one-request": {"key": "one-request", "monthly_budget_usd": USD_PER_TOKEN},
    "rated": {"key": "rated", "requests_per_minute": 120},
}


class Deployment:
    """Starts processes that end with the test."""

    def __init__(self, stack, directory, simulator_url):
        self._stack, self._directory = stack, directory
        self.base_config = build_config(MODELS, simulator_url, keys=KEYS)

    def start_redis(self, *options):
        """Return a client, and the port. The gateways that start later use this server."""
        self._stack.enter_context(start_redis_server(port := find_free_port(), "--dir", self._directory, *options))
        self.base_config["redis_url"] = f"redis://127.0.0.1:{port}"
        return self._stack.enter_context(redis.Redis("127.0.0.1", port)), port

    def start_gateway(self, state_dir="state", worker_count=1, day=None, **sections):
        config = self.base_config | {"state_dir": state_dir, "server": {"workers": worker_count}} | sections
        options = {}
        if day:
            timestamp = datetime.fromisoformat(f"{day}T12:00Z").timestamp()
            options["program"] = [sys.executable, REPOSITORY_ROOT / "tests/support/run_at.py", str(timestamp)]
        gateway = self._stack.enter_context(start_gateway_process(self._directory, config, **options))
        wait_until(lambda: gateway.log.count("Listening") == worker_count)
        return gateway


@pytest.fixture
def deployment(tmp_path, simulator):
    raise_open_file_limit()
    with ExitStack() as stack:
        yield Deployment(stack, tmp_path, simulator.url)


def send_concurrently(gateways, keys, body=BODY, path=PATH):
    """Send one request for each of `keys` before reading any response. Return the count of each status."""
    with ExitStack() as stack:
        connections = [stack.enter_context(gateway.connect()) for gateway, _ in zip(cycle(gateways), keys)]
        for connection, key in zip(connections, keys, strict=True):
            connection.sendall(build_raw_request(body, path, f"authorization: Bearer {key}\r\n".encode()))
        responses = [stack.enter_context(HTTPResponse(connection)) for connection in connections]
        for response in responses:
            response.begin()
            response.read()
        return Counter(response.status for response in responses)


def stop_gateway(gateway):
    gateway.process.terminate()
    gateway.process.wait(30)


def read_spend_by_key(gateway):
    result = gateway.run_command("spend", "--json")
    assert result.returncode == 0, result.stderr
    return {row["key"]: row for row in json.loads(result.stdout)["rows"]}


def get_request_cost(response):
    return response.raise_for_status().json()["usage"]["input_tokens"] * USD_PER_TOKEN


def get_redis_spend(client, key):
    return sum(float(usd) for name in client.keys(f"probity:v1:spend:{key}:*") for usd in client.hvals(name))


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_thousand_keys_over_their_monthly_budget_are_all_rejected_after_a_restart(deployment, store):
    if store == "redis":
        deployment.start_redis()
    names = [f"key-{index}" for index in range(1000)]
    gateway = deployment.start_gateway(day="2027-01-01", keys={name: {"key": name} for name in names})
    for start in range(0, len(names), 100):
        assert send_concurrently([gateway], names[start : start + 100]) == {200: 100}
    stop_gateway(gateway)

    keys = {name: {"key": name, "monthly_budget_usd": USD_PER_TOKEN} for name in names}
    state_dir = "state" if store == "sqlite" else "empty-state"
    restarted = deployment.start_gateway(state_dir, day="2027-01-28", keys=keys)
    assert send_concurrently([restarted], names) == {402: 1000}


@pytest.mark.parametrize(
    ("request_count", "body", "path"), [(500, BODY, PATH), (30, BATCH_BODY, f"{PATH}/batch")], ids=["single", "batch"]
)
@pytest.mark.parametrize(
    ("replica_count", "worker_count"), [(1, 1), (1, 4), (2, 1)], ids=["one-worker", "four-workers", "two-replicas"]
)
def test_concurrent_requests_overshoot_a_budget_by_at_most_one_request_for_each_worker(
    deployment, simulator, replica_count, worker_count, request_count, body, path
):
    if replica_count > 1:
        deployment.start_redis()
    gateways = [deployment.start_gateway(f"state-{index}", worker_count) for index in range(replica_count)]
    simulator.latency = 0.5
    statuses = send_concurrently(gateways, ["budgeted"] * request_count, body, path)
    call_count, simulator.latency = simulator.call_counts["typesafe"], 0

    # Measured afterwards, so that the gateways have no cost measurement during the burst.
    request_cost = get_request_cost(gateways[0].post(PATH, BODY, "unlimited"))
    affordable_count = math.ceil(BUDGET_USD / request_cost)
    assert statuses.keys() <= {200, 402}
    assert call_count <= affordable_count + replica_count * worker_count
    assert call_count >= affordable_count / 2
    for gateway in gateways:
        stop_gateway(gateway)
    assert read_spend_by_key(gateways[0])["budgeted"]["usd"] == pytest.approx(call_count * request_cost)


def evict_volatile_keys(client):
    """One pipeline lowers and restores `maxmemory`, so that no gateway's write fails in between."""
    pipeline = client.pipeline(transaction=False)
    pipeline.config_set("maxmemory", 1).ping().config_set("maxmemory", 0).keys("probity:v1:spend:*")
    assert pipeline.execute()[-1] == []


def delete_spend_keys(client):
    """LRU eviction can remove these and leave the other keys that have a TTL."""
    assert client.delete(*client.keys("probity:v1:spend:*"))


@pytest.mark.parametrize("evict", [evict_volatile_keys, delete_spend_keys])
def test_spend_that_redis_evicts_is_logged_and_restored(deployment, evict):
    client, _ = deployment.start_redis("--maxmemory-policy", "volatile-lru", "--maxmemory-eviction-tenacity", "100")
    first, second = deployment.start_gateway("first"), deployment.start_gateway("second")
    cost = get_request_cost(first.post(PATH, BODY, "one-request"))
    wait_until(lambda: get_redis_spend(client, "one-request") == pytest.approx(cost))
    epoch = client.get("probity:v1:epoch")

    evict(client)
    assert client.get("probity:v1:epoch") == epoch
    wait_until(lambda: get_redis_spend(client, "one-request") == pytest.approx(cost))
    assert second.post(PATH, BODY, "one-request").status_code == 402
    wait_until(lambda: re.search(r"Redis.*(lost|evict|missing)", first.log + second.log))


class ForwardingHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.backend_port)) as backend:
            peers = {self.request: backend, backend: self.request}
            while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[source].sendall(data)


@contextmanager
def start_tcp_proxy(backend_port):
    """Like a managed service's DNS name: a change of `backend_port` applies only to new connections."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ForwardingHandler) as proxy:
        proxy.backend_port, proxy.daemon_threads = backend_port, True
        threading.Thread(target=proxy.serve_forever, args=(0.05,)).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def test_a_readonly_reply_after_a_failover_leads_to_a_new_connection(deployment):
    (old_primary, old_port), (new_primary, new_port) = deployment.start_redis(), deployment.start_redis()
    with start_tcp_proxy(old_port) as proxy:
        gateway = deployment.start_gateway(redis_url=f"redis://127.0.0.1:{proxy.server_address[1]}")
        cost = get_request_cost(gateway.post(PATH, BODY, "budgeted"))
        wait_until(lambda: get_redis_spend(old_primary, "budgeted") == pytest.approx(cost))

        proxy.backend_port = new_port
        old_primary.replicaof("127.0.0.1", new_port)
        cost += get_request_cost(gateway.post(PATH, BODY, "budgeted"))
        wait_until(lambda: get_redis_spend(new_primary, "budgeted") == pytest.approx(cost))


def limit_provider_rate(deployment, requests_per_minute):
    deployment.base_config["upstreams"]["typesafe"] |= {"requests_per_minute": requests_per_minute, "max_wait": 0}


@pytest.mark.parametrize("limit_owner", ["caller", "provider"])
def test_each_worker_enforces_its_share_of_a_rate_limit_while_the_ledger_is_locked(deployment, tmp_path, limit_owner):
    if limit_owner == "provider":
        limit_provider_rate(deployment, 120)
    gateway, key = deployment.start_gateway(worker_count=4), "rated" if limit_owner == "caller" else "unlimited"
    with closing(sqlite3.connect(tmp_path / "state/ledger.db", timeout=30, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        start_time, statuses = time.monotonic(), Counter()
        while time.monotonic() < start_time + 1 or statuses.total() < 600:
            statuses += send_concurrently([gateway], [key] * 100)
        # A caller's token bucket refills continuously; a provider's slots are held for a minute.
        refilled_count = (time.monotonic() - start_time) * 120 / 60 if limit_owner == "caller" else 0
    assert statuses.keys() == {200, 429}
    assert statuses[200] <= 120 + refilled_count
    assert statuses[200] >= 120 / 4


def seed_redis_spend(client, key_names, last_day, day_count):
    """Write release 0.2.0's format. On each day, the key at index N has spent N + 1 cents."""
    for age in range(day_count):
        day, process, pipeline = last_day - timedelta(days=age), f"{age:016x}", client.pipeline(transaction=False)
        accounts = {}
        for index, name in enumerate(key_names):
            usd = (index + 1) / 100
            pipeline.hset(f"probity:v1:spend:{name}:{day}", process, usd)
            accounts[f"{process} {name}"] = f'1 [["m","typesafe/jev-latest",1,100,7,{usd},0.0]]'
        pipeline.hset(f"probity:v1:ledger:{day}", mapping=accounts).execute()


def test_the_status_page_totals_the_month_of_a_thousand_keys_in_redis(deployment):
    client, _ = deployment.start_redis()
    names = [f"key-{index}" for index in range(1000)]
    seed_redis_spend(client, names, date(2027, 1, 28), day_count=35)
    gateway = deployment.start_gateway(day="2027-01-28", keys=KEYS | {name: {"key": name} for name in names})
    rows = wait_until(lambda: gateway.get("/console/status", "unlimited").json()["keys"])
    totals = {row["name"]: row["month_usd"] for row in rows if row["name"] not in KEYS}
    assert totals == pytest.approx({name: 28 * (index + 1) / 100 for index, name in enumerate(names)})


def test_spend_counts_rejected_requests_separately(deployment):
    gateway = deployment.start_gateway()
    assert [gateway.post(PATH, BODY, "one-request").status_code for _ in range(3)] == [200, 402, 402]
    stop_gateway(gateway)
    row = read_spend_by_key(gateway)["one-request"]
    assert row["requests"] == 1
    assert row["refused_requests"] == 2


def test_spend_shows_no_price_for_an_unpriced_target_and_zero_for_a_free_one(deployment):
    models = {
        "unpriced": build_alias(build_target("typesafe", model="unlisted")),
        "free": build_alias(build_target("openai", usd_per_million_input_tokens=0)),
    }
    gateway = deployment.start_gateway(models=models, keys={})
    for name in models:
        gateway.post(PATH, BODY | {"model": name}).raise_for_status()
    stop_gateway(gateway)
    lines = {line.split()[0]: line for line in gateway.run_command("spend", "--by=alias").stdout.splitlines() if line}
    assert "no price" in lines["unpriced"]
    assert "0.000000" not in lines["unpriced"]
    assert "no price" not in lines["free"]
    assert "0.000000" in lines["free"]


@pytest.mark.parametrize("is_killed", [False, True], ids=["stopped", "killed"])
def test_a_restart_on_a_full_disk_does_not_grant_a_spent_budget_again(deployment, tmp_path, is_killed):
    with mount_small_disk(tmp_path / "disk", 4 * 2**20) as disk:
        gateway = deployment.start_gateway("disk")
        cost = get_request_cost(gateway.post(PATH, BODY, "one-request"))
        wait_until(lambda: "one-request" in read_spend_by_key(gateway))
        if is_killed:
            gateway.process.kill()
        stop_gateway(gateway)
        fill_disk(disk)

        assert read_spend_by_key(gateway)["one-request"]["usd"] == pytest.approx(cost)
        restarted = deployment.start_gateway("disk")
        assert restarted.post(PATH, BODY, "one-request").status_code == 402
        assert restarted.post(PATH, BODY, "unlimited").status_code == 200


def test_only_keys_with_a_budget_are_rejected_when_redis_is_down_from_the_start(deployment):
    gateway = deployment.start_gateway(redis_url=f"redis://127.0.0.1:{find_free_port()}")
    response = gateway.post(PATH, BODY, "budgeted")
    assert response.status_code == 503
    assert response.headers["x-probity-error"] == "ledger_unavailable"
    assert [gateway.post(PATH, BODY, key).status_code for key in ("unlimited", "rated")] == [200, 200]


@pytest.mark.parametrize("limit_owner", ["caller", "provider"])
def test_no_wait_exceeds_the_window_after_the_clock_of_redis_steps_back(deployment, limit_owner):
    """Simulate a backward step of one hour by storing times that are one hour ahead."""
    client, _ = deployment.start_redis()
    limit_provider_rate(deployment, 1)
    gateway = deployment.start_gateway()
    gateway.post(PATH, BODY, "rated").raise_for_status()
    future = client.time()[0] + 3600
    if limit_owner == "caller":
        client.set("probity:v1:rate:rated", future + 60, xx=True)
    else:
        (slots_key,) = client.keys("probity:v1:slots:*")
        client.lset(slots_key, 0, f"{future} {future}")
        client.set("probity:v1:slot-clock", f"{future} 0")

    response = gateway.post(PATH, BODY, "rated")
    assert response.status_code == 429
    assert ("This key is limited" in response.text) == (limit_owner == "caller")
    assert float(response.headers["retry-after"]) <= 61
