"""Measures the CPU time of each key's first request after startup, by the number of keys in `ledger.db`."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import psutil

from benchmarks.measurement import wait_until_idle
from benchmarks.scenarios import Scenario
from benchmarks.subjects import BENCHMARK_COMMAND, SUBJECT_CORE_PREFIX, Subject, use_other_cores
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import REPOSITORY_ROOT, start_gateway_process

KEY_COUNTS = (100, 10_000)

# Late in a month, so that a monthly budget covers 28 days.
_NOW = datetime(2027, 1, 28, 12, tzinfo=UTC)
_DAY_COUNT, _USD_PER_ACCOUNT, _WARM_UP_REQUESTS = 400, 0.01, 300
_RELEASE_LEDGER = REPOSITORY_ROOT / "tests/fixtures/release_0_2_0/state/ledger.db"


def seed_ledger(path, key_names):
    """Write a version 1 ledger: an account for every key on each day of this month, and for 10% on earlier days."""
    lines = f'[["m","typesafe/jev-latest",1000,100000,7000,{_USD_PER_ACCOUNT},0.0]]'
    path.parent.mkdir(parents=True)
    path.write_bytes(_RELEASE_LEDGER.read_bytes())
    with closing(sqlite3.connect(path)) as database, database:
        for table in ("accounts", "buckets", "slots", "notes"):
            database.execute(f"DELETE FROM {table}")
        for age in reversed(range(_DAY_COUNT)):
            day, process = f"{_NOW - timedelta(days=age):%Y-%m-%d}", f"{age:016x}"
            active_names = key_names if age < _NOW.day else key_names[age % 10 :: 10]
            accounts = ((name, day, process, 1000, _USD_PER_ACCOUNT, lines) for name in active_names)
            database.executemany("INSERT INTO accounts VALUES (?, ?, ?, ?, ?, ?)", accounts)
        return database.execute("SELECT count(*) FROM accounts").fetchone()[0]


def measure_first_requests(testbed, key_count):
    """Every tenth key exceeds its budget by half a day's spend, so its 402 proves that the whole month was read."""
    directory = testbed.directory / f"budgets-{key_count}"
    expected_statuses = {f"key-{index:05}": 200 if index % 10 else 402 for index in range(key_count)}
    account_count = seed_ledger(directory / ".probity/ledger.db", list(expected_statuses))
    budgets = {200: 100, 402: (_NOW.day - 0.5) * _USD_PER_ACCOUNT}
    keys = {name: {"key": name, "monthly_budget_usd": budgets[status]} for name, status in expected_statuses.items()}
    keys["warm-up"] = {"key": "warm-up", "monthly_budget_usd": 100}
    models = {"m": build_alias(build_target("typesafe", usd_per_million_input_tokens=0.1))}
    config = build_config(models, testbed.prepare_upstream_url(scenario := Scenario("first requests")), keys=keys)
    program = [
        *SUBJECT_CORE_PREFIX,
        BENCHMARK_COMMAND[0],
        REPOSITORY_ROOT / "tests/support/run_at.py",
        str(_NOW.timestamp()),
    ]
    body, start_time = scenario.build_requests()[0], time.monotonic()
    with (
        start_gateway_process(directory, config, program=program) as gateway,
        httpx.Client(base_url=gateway.url, trust_env=False, timeout=60) as client,
        use_other_cores(),
    ):
        subject = Subject(gateway.url, psutil.Process(gateway.process.pid), time.monotonic() - start_time)

        def send_request(key):
            headers = {"authorization": f"Bearer {key}"}
            return client.post(wire_formats.PATHS["typesafe"], json=body, headers=headers).status_code

        for _ in range(_WARM_UP_REQUESTS):
            send_request("warm-up")
        wait_until_idle(subject)
        start_cpu_seconds = subject.read_cpu_seconds()
        statuses = {name: send_request(name) for name in expected_statuses}
        wait_until_idle(subject)
        cpu_seconds, peak_mb = subject.read_cpu_seconds() - start_cpu_seconds, subject.read_memory_mb("VmHWM")
    wrong_count = sum(statuses[name] != status for name, status in expected_statuses.items())
    assert not wrong_count, f"{wrong_count} of {key_count} keys got the wrong status"
    return {
        "account_count": account_count,
        "cpu_us": cpu_seconds / key_count * 1e6,
        "start_seconds": subject.start_seconds,
        "peak_mb": peak_mb,
    }
