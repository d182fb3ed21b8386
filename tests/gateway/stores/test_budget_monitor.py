"""The gauge of each key's use of its budgets."""

import asyncio
import time
from contextlib import ExitStack, asynccontextmanager
from datetime import datetime

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from starlette.responses import Response
from starlette.routing import request_response

from probity.gateway.config.schema import KeyConfig
from probity.gateway.stores.backend import Account, AccountLine
from probity.gateway.stores.backend_factory import open_backends
from probity.gateway.stores.budget_monitor import BudgetMonitor
from probity.gateway.stores.connection import StoreUnavailableError, run_background_tasks
from probity.gateway.stores.ledger import Ledger
from probity.gateway.telemetry.metrics import Metrics
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target, start_gateway_in_process
from tests.support.processes import (
    find_free_port,
    serve_in_thread,
    start_gateway_process,
    start_redis_server,
    wait_until,
)
from tests.support.virtual_clock import use_virtual_clock

MODELS = {"m": build_alias(build_target("typesafe", usd_per_million_input_tokens=100))}
KEYS = {
    "ops": {"key": "ops", "admin": True},
    "app": {"key": "app", "daily_budget_usd": 1, "monthly_budget_usd": 10},
}
DAILY_SERIES = 'budget_used_ratio{key="app",period="day"}'


class MonitorUnderTest:
    def __init__(self, redis, sqlite):
        metrics, self.ledger = Metrics(), Ledger(redis, sqlite)
        self._collector, self._monitor = metrics.budgets, BudgetMonitor(self.ledger, metrics.budgets)
        self.configure(KEYS)

    def configure(self, keys):
        self._monitor.configure({name: KeyConfig(**settings) for name, settings in keys.items()})

    async def store_spend(self, day, usd, key="app", process="other", backend_index=0):
        account = Account(key, day, process, [AccountLine("m", "t", requests=1, usd=usd)])
        await self.ledger.backends[backend_index].store_account(account)

    async def read_ratios(self):
        await self._monitor.refresh()
        return {(usage.key, usage.period): usage.ratio for usage in self._collector.usages}


class StubBackend:
    """Reports that each key spent 0.01 USD on each day."""

    def __init__(self, delay_seconds=0, error=None):
        self.is_up, self.read_count, self._delay_seconds, self.error = True, 0, delay_seconds, error

    async def sum_by_key(self, _day, keys):
        self.read_count += 1
        await asyncio.sleep(self._delay_seconds)
        if self.error:
            raise self.error
        return [0.01] * len(keys)


@asynccontextmanager
async def open_monitor(redis_url, state_directory):
    backends = open_backends(redis_url, state_directory, Metrics(), is_serving=False)
    async with run_background_tasks(connection.serve() for connection in backends.list_connections()):
        yield MonitorUnderTest(*backends)


@pytest.fixture
def redis_url():
    with start_redis_server(port := find_free_port()):
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    """The arguments of `open_monitor`."""
    return (request.getfixturevalue("redis_url"), None) if request.param == "redis" else (None, tmp_path)


@pytest.fixture
def set_date(monkeypatch):
    def set_date(day):
        monkeypatch.setattr(time, "time", lambda: datetime.fromisoformat(f"{day}T12:00Z").timestamp())

    set_date("2027-03-30")
    return set_date


def build_keys(key_count):
    return {f"key-{index}": KEYS["app"] for index in range(key_count)}


@pytest.mark.parametrize(
    ("today", "daily_ratio", "monthly_ratio"),
    [("2027-03-30", 0.75, 0.275), ("2027-03-31", 0, 0.275), ("2027-04-01", 0, 0)],
)
def test_ratios_include_every_process_and_reset_with_their_period(store, set_date, today, daily_ratio, monthly_ratio):
    async def read_ratios():
        async with open_monitor(*store) as monitor:
            await monitor.store_spend("2027-02-28", 100)
            await monitor.store_spend("2027-03-01", 2)
            await monitor.store_spend("2027-03-30", 0.25, process="first")
            await monitor.store_spend("2027-03-30", 0.5, process="second")
            await monitor.read_ratios()
            set_date(today)
            return await monitor.read_ratios()

    assert asyncio.run(read_ratios()) == {("app", "day"): daily_ratio, ("app", "month"): monthly_ratio}


def test_each_of_many_keys_gets_its_own_ratio(store, set_date):
    async def read_ratios():
        async with open_monitor(*store) as monitor:
            monitor.configure(build_keys(600))
            for index in (0, 249, 250, 599):
                await monitor.store_spend("2027-03-30", index + 1, key=f"key-{index}")
            return await monitor.read_ratios()

    daily_ratios = {key: ratio for (key, period), ratio in asyncio.run(read_ratios()).items() if period == "day"}
    assert daily_ratios == dict.fromkeys(build_keys(600), 0) | {
        "key-0": 1,
        "key-249": 250,
        "key-250": 251,
        "key-599": 600,
    }


def test_spend_that_redis_has_lost_is_read_from_the_file(redis_url, tmp_path, set_date):
    async def read_ratios():
        async with open_monitor(redis_url, tmp_path) as monitor:
            await monitor.store_spend("2027-03-30", 0.5, backend_index=1)
            return await monitor.read_ratios()

    assert asyncio.run(read_ratios())["app", "day"] == 0.5


@use_virtual_clock
async def test_a_reload_replaces_the_series_and_a_zero_budget_is_fully_used():
    monitor = MonitorUnderTest(StubBackend(), None)
    await monitor.read_ratios()
    monitor.configure({"new": {"key": "k", "daily_budget_usd": 0.02}, "blocked": {"key": "k", "monthly_budget_usd": 0}})
    assert await monitor.read_ratios() == {("new", "day"): 0.5, ("blocked", "month"): 1}


@pytest.mark.parametrize(("attribute", "value"), [("error", StoreUnavailableError), ("is_up", False)])
@use_virtual_clock
async def test_there_is_no_series_while_the_store_fails(attribute, value):
    monitor = MonitorUnderTest(backend := StubBackend(), None)
    assert await monitor.read_ratios()
    setattr(backend, attribute, value)
    await asyncio.sleep(1)
    assert await monitor.read_ratios() == {}


@use_virtual_clock
async def test_a_slow_read_gives_no_series_and_serves_the_next_scrape():
    monitor = MonitorUnderTest(StubBackend(delay_seconds=1), None)
    monitor.configure(build_keys(5000))
    assert await monitor.read_ratios() == {}
    await asyncio.sleep(60)
    assert len(await monitor.read_ratios()) == 10_000


@use_virtual_clock
async def test_with_thousands_of_keys_the_next_scrape_reads_only_today():
    monitor = MonitorUnderTest(backend := StubBackend(), None)
    monitor.configure(build_keys(5000))
    await monitor.read_ratios()
    backend.read_count = 0
    await asyncio.sleep(15)
    await monitor.read_ratios()
    assert backend.read_count == 1


@use_virtual_clock
async def test_nothing_is_read_if_no_key_has_a_budget():
    monitor = MonitorUnderTest(backend := StubBackend(), None)
    monitor.configure({"ops": KEYS["ops"]})
    await monitor.read_ratios()
    assert backend.read_count == 0


@use_virtual_clock
async def test_a_gateway_without_a_store_reports_its_own_spend():
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        await gateway.post("typesafe", key="app")
        await gateway.client.get("/metrics", headers={"authorization": "Bearer ops"})
        assert gateway.get_metric("budget_used_ratio", period="day") == gateway.get_metric("cost_usd_total") > 0


def test_a_scrape_has_both_series_of_each_of_many_keys():
    async def scrape_metrics():
        keys = {name: settings | {"key": name} for name, settings in build_keys(300).items()}
        async with start_gateway_in_process(MODELS, keys=keys | {"ops": KEYS["ops"]}) as gateway:
            return await gateway.client.get("/metrics", headers={"authorization": "Bearer ops"})

    assert asyncio.run(scrape_metrics()).text.count("probity_budget_used_ratio{") == 600


def send_requests(gateway, request_count):
    """Return the cost of the requests."""
    for _ in range(request_count):
        gateway.post(wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe"), "app")
    wait_until(lambda: gateway.get_metric("requests_total", "ops") == request_count)
    return gateway.get_metric("cost_usd_total", "ops")


@pytest.mark.slow
def test_workers_and_replicas_agree_and_report_nothing_without_redis(tmp_path, simulator):
    port = find_free_port()
    config = build_config(MODELS, simulator.url, keys=KEYS, redis_url=f"redis://127.0.0.1:{port}")
    with ExitStack() as stack:
        redis_process = stack.enter_context(start_redis_server(port))
        replicas = [
            stack.enter_context(start_gateway_process(tmp_path, config | {"state_dir": name}, "--workers", "2"))
            for name in ("first", "second")
        ]
        expected_ratio = pytest.approx(sum(send_requests(replica, 6) for replica in replicas))
        wait_until(lambda: all(replica.get_metric(DAILY_SERIES, "ops") == expected_ratio for replica in replicas * 4))
        redis_process.kill()
        wait_until(lambda: all(DAILY_SERIES not in replica.get("/metrics", "ops").text for replica in replicas * 4))


@pytest.mark.slow
def test_after_a_restart_an_idle_key_is_scraped_and_pushed_over_otlp(tmp_path, simulator):
    pushed_ratios = []

    async def collect_metrics(request):
        (resource,) = ExportMetricsServiceRequest.FromString(await request.body()).resource_metrics
        for metric in resource.scope_metrics[0].metrics:
            if metric.name == "probity_budget_used_ratio":
                pushed_ratios.append(max(point.as_double for point in metric.gauge.data_points))
        return Response()

    config = build_config(MODELS, simulator.url, keys=KEYS)
    with start_gateway_process(tmp_path, config) as gateway:
        expected_ratio = pytest.approx(send_requests(gateway, 3))
    with serve_in_thread(request_response(collect_metrics)) as endpoint:
        environment = {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": endpoint, "OTEL_METRIC_EXPORT_INTERVAL": "200"}
        with start_gateway_process(tmp_path, config, **environment) as gateway:
            assert wait_until(lambda: pushed_ratios)[0] == expected_ratio
            assert gateway.get_metric(DAILY_SERIES, "ops") == expected_ratio
