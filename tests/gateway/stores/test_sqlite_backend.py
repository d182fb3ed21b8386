"""The persistent state of a gateway process without Redis, across restarts and failures of its SQLite files."""

import csv
import json
import resource
import shutil
import signal
import sqlite3
import stat
import sys
import time
from contextlib import closing
from datetime import datetime

import pytest

from tests.support import wire_formats
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import build_raw_request, run_cli_process, start_gateway_process, wait_until, write_config
from tests.support.wire_formats import build_request_body

pytestmark = pytest.mark.slow

PATH, BODY = wire_formats.PATHS["openai"], build_request_body("openai")
ONE_USD_PER_TOKEN = {"usd_per_million_input_tokens": 1e6}
MODELS = {"m": build_alias(build_target("openai", **ONE_USD_PER_TOKEN))}
KEYS = {
    "rated": {"key": "rated", "requests_per_minute": 3},
    "daily": {"key": "daily", "daily_budget_usd": 1},
    "monthly": {"key": "monthly", "monthly_budget_usd": 1},
    "free": {"key": "free", "admin": True},
}


def collect_statuses(gateway, key, count=1):
    return [gateway.post(PATH, BODY, key).status_code for _ in range(count)]


def read_spend_rows(gateway, *options):
    result = run_cli("spend", "--json", *options, "--config", gateway.config, cwd=gateway.config.parent)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["rows"]


def test_budgets_rate_limits_and_spend_survive_sigkill(tmp_path, simulator):
    config = build_config(MODELS, simulator.url, keys=KEYS)
    with start_gateway_process(tmp_path, config) as gateway:
        assert [collect_statuses(gateway, key, 3) for key in KEYS] == [
            [200] * 3,
            [200, 402, 402],
            [200, 402, 402],
            [200] * 3,
        ]
        token_count = gateway.post(PATH, BODY, "free").json()["usage"]["input_tokens"]
        time.sleep(1)  # a crash may lose the last second
        gateway.process.kill()
    with start_gateway_process(tmp_path, config) as gateway:
        assert [collect_statuses(gateway, key) for key in ("rated", "daily", "monthly")] == [[429], [402], [402]]
        assert "monthly budget of 1 USD" in gateway.post(PATH, BODY, "monthly").text
    totals_by_key = {
        row["key"]: (row["requests"], row["refused_requests"], row["usd"] / token_count)
        for row in read_spend_rows(gateway)
    }
    assert totals_by_key == {"daily": (1, 3, 1), "free": (4, 0, 4), "monthly": (1, 4, 1), "rated": (3, 0, 3)}
    assert {stat.S_IMODE(item.stat().st_mode) for item in (tmp_path / ".probity").glob("*.db*")} == {0o600}


@pytest.mark.parametrize(("workers", "stop_signal"), [(1, signal.SIGTERM), (2, signal.SIGTERM), (1, signal.SIGINT)])
def test_repeated_signal_loses_no_spend_entry_or_log_line(tmp_path, simulator, workers, stop_signal):
    with start_gateway_process(
        tmp_path, build_config(MODELS, simulator.url, journal={}, server={"workers": workers})
    ) as gateway:
        assert collect_statuses(gateway, None, 10) == [200] * 10
        while gateway.process.poll() is None:
            gateway.process.send_signal(stop_signal)
            time.sleep(0.001)
    assert gateway.log.count(" request ") == 10
    assert sum(row["requests"] for row in read_spend_rows(gateway)) == 10
    assert "Wrote 10 " in gateway.run_command("journal", "export", "-o", "all.csv").stderr
    assert "Traceback" not in gateway.log


def test_second_sigint_cancels_a_call_and_records_it(tmp_path, simulator):
    simulator.faults["openai"] = "hang"
    with (
        start_gateway_process(tmp_path, build_config(MODELS, simulator.url, journal={})) as gateway,
        gateway.connect() as caller,
    ):
        caller.sendall(build_raw_request(BODY, PATH))
        wait_until(lambda: simulator.call_counts["openai"])
        gateway.process.send_signal(signal.SIGINT)
        wait_until(lambda: "Draining" in gateway.log)
        gateway.process.send_signal(signal.SIGINT)
        assert gateway.process.wait(30) == 0
    (row,) = read_spend_rows(gateway)
    assert row["requests"] == 1
    assert row["usd"] > 0
    assert "Wrote 1 " in gateway.run_command("journal", "export", "-o", "all.csv").stderr
    assert "status=499" in gateway.log
    assert "Traceback" not in gateway.log


def test_two_workers_share_a_rate_limit_and_a_budget(tmp_path, simulator):
    with start_gateway_process(
        tmp_path, build_config(MODELS, simulator.url, keys=KEYS, server={"workers": 2})
    ) as gateway:
        wait_until(lambda: gateway.log.count("Listening") == 2)
        assert collect_statuses(gateway, "rated", 20).count(200) == 3
        assert collect_statuses(gateway, "daily") == [200]
        wait_until(lambda: any(row["key"] == "daily" for row in read_spend_rows(gateway)))
        assert set(collect_statuses(gateway, "daily", 20)) == {402}


def test_hashed_secret_added_by_a_reload_shares_the_spend_of_its_key(tmp_path, simulator):
    output = run_cli("keys", "new", "daily", cwd=tmp_path).stdout
    secret, hashed = (
        next(word for word in output.split() if word.startswith(start)) for start in ("probity-", "sha256:")
    )
    config = build_config(MODELS, simulator.url, keys=KEYS, server={"drain_delay": 0})
    with start_gateway_process(tmp_path, config) as gateway:
        assert collect_statuses(gateway, "daily") == [200]
        assert collect_statuses(gateway, secret) == [401]
        write_config(gateway.config, config | {"keys": KEYS | {"daily": KEYS["daily"] | {"key": ["daily", hashed]}}})
        wait_until(lambda: "config was reloaded" in gateway.log)
        assert [collect_statuses(gateway, key) for key in ("daily", secret, hashed)] == [[402], [402], [401]]


def test_budgets_renew_at_midnight_and_at_the_months_end(tmp_path, simulator):
    offset_path = tmp_path / "clock"
    script = (
        "import pathlib, time; get_time = time.time;"
        f"time.time = lambda: get_time() + float(pathlib.Path({str(offset_path)!r}).read_text());"
        "from probity.gateway.cli.main import main; main()"
    )

    def set_clock(utc_time):
        (tmp_path / "next").write_text(str(datetime.fromisoformat(f"{utc_time}Z").timestamp() - time.time()))
        (tmp_path / "next").replace(offset_path)

    def collect_budget_statuses(gateway):
        return collect_statuses(gateway, "daily") + collect_statuses(gateway, "monthly")

    config, program = build_config(MODELS, simulator.url, keys=KEYS), [sys.executable, "-c", script]
    set_clock("2028-02-28T23:58")
    with start_gateway_process(tmp_path, config, program=program) as gateway:
        assert collect_budget_statuses(gateway) == [200, 200]
        assert collect_budget_statuses(gateway) == [402, 402]
        set_clock("2028-02-29T00:00:01")
        assert collect_budget_statuses(gateway) == [200, 402]
    set_clock("2028-02-29T23:58")
    with start_gateway_process(tmp_path, config, program=program) as gateway:
        assert collect_budget_statuses(gateway) == [402, 402]
        set_clock("2028-03-01T00:00:01")
        assert collect_budget_statuses(gateway) == [200, 200]
    days = [
        (row["day"], row["requests"] + row["refused_requests"])
        for month in ("02", "03")
        for row in read_spend_rows(gateway, "--by=day", f"--month=2028-{month}")
    ]
    assert days == [("2028-02-28", 4), ("2028-02-29", 4), ("2028-03-01", 2)]


def test_commands_and_shadow_calls_are_charged_to_reserved_key_names(tmp_path, simulator):
    models = {
        "=m": MODELS["m"] | {"shadow": {"to": "other"}},
        "other": build_alias(build_target("gemini", **ONE_USD_PER_TOKEN)),
    }
    (tmp_path / "in.jsonl").write_text(json.dumps(BODY | {"model": "=m"}))
    with start_gateway_process(tmp_path, build_config(models, simulator.url)) as gateway:
        gateway.post(PATH, BODY | {"model": "=m"})
        for command in (("run", "in.jsonl"), ("compare", "in.jsonl", "=m", "other"), ("check", "--live")):
            assert gateway.run_command(*command).returncode == 0
    rows = list(
        csv.DictReader(gateway.run_command("spend", "--csv", "--by", "key", "--by", "alias").stdout.splitlines())
    )
    assert [(row["key"], row["alias"], row["requests"]) for row in rows] == [
        ("(check)", "'=m", "1"),
        ("(check)", "other", "1"),
        ("(compare)", "'=m", "1"),
        ("(compare)", "other", "1"),
        ("(none)", "'=m", "1"),
        ("(run)", "'=m", "1"),
        ("(shadow)", "other", "1"),
    ]
    assert "total" in gateway.run_command("spend").stdout


@pytest.mark.parametrize(
    ("sections", "expected_message"),
    [({}, None), ({"keys": KEYS}, "a budget"), ({"journal": {"keep_days": 1}}, "the journal")],
)
def test_unwritable_state_dir_fails_only_configs_that_require_it(tmp_path, simulator, sections, expected_message):
    (tmp_path / "file").touch()
    config = build_config(MODELS, simulator.url, state_dir="file/state", **sections)
    if expected_message:
        result = run_cli_process(
            "serve", "--config", write_config(tmp_path / "c.yaml", config), "--port", 0, cwd=tmp_path
        )
        assert result.returncode == 1
        assert f"{expected_message} is stored there" in result.stderr
        return
    with start_gateway_process(tmp_path, config) as gateway:
        assert gateway.post(PATH, BODY).status_code == 200
        assert gateway.run_command("check", "--live").returncode == 1
        write_config(gateway.config, config | {"keys": KEYS, "server": {"drain_delay": 0}})
        wait_until(lambda: "was not reloaded" in gateway.log and "state_dir cannot be written" in gateway.log)


@pytest.mark.parametrize("store", ["ledger", "journal"])
@pytest.mark.parametrize("failure_mode", ["corrupt", "one table", "newer", "locked", "full"])
def test_failed_database_rejects_only_unknown_budgets_and_loses_no_data_after_recovery(
    tmp_path, simulator, store, failure_mode
):
    path, config = tmp_path / ".probity" / f"{store}.db", build_config(MODELS, simulator.url, keys=KEYS, journal={})
    with start_gateway_process(tmp_path, config) as gateway:
        assert gateway.run_command("check", "--live").returncode == 0
    intact_bytes = path.read_bytes()
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        if failure_mode == "corrupt":
            path.write_bytes(b"not a database" * 1000)
        elif failure_mode == "one table":
            query = "SELECT rootpage FROM sqlite_schema WHERE name IN ('accounts', 'probity_entries')"
            start = 4096 * (database.execute(query).fetchone()[0] - 1)
            database.close()
            path.write_bytes(intact_bytes[:start] + b"\xff" * 4096 + intact_bytes[start + 4096 :])
        elif failure_mode == "newer":
            database.execute(
                "PRAGMA user_version = 99" if store == "ledger" else "UPDATE probity_journal SET version = 99"
            )
        elif failure_mode == "locked":
            database.execute("BEGIN IMMEDIATE")
        with start_gateway_process(tmp_path, config) as gateway:
            if failure_mode == "full":  # no file may grow, except the log, up to 4,000 bytes
                wait_until(lambda: path.with_suffix(".db-wal").exists())
                resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
            assert collect_statuses(gateway, "rated", 4) == [200, 200, 200, 429]
            is_spend_readable = store == "journal" or failure_mode in (
                "locked",
                "full",
                "one table",
            )  # its index is intact
            assert collect_statuses(gateway, "daily", 2) == ([200, 402] if is_spend_readable else [503, 503])
            wait_until(lambda: f"The {store} failed" in gateway.log)
            assert gateway.get_metric(f'store_failures_total{{store="{store}"', "free") > 0
            if failure_mode == "full":
                resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            else:
                check_result = gateway.run_command("check", "--live", "--json")
                failed_stores = [item["store"] for item in json.loads(check_result.stdout)["stores"] if not item["ok"]]
                assert check_result.returncode == 1
                assert failed_stores == [store]
                database.close()
            if failure_mode in ("corrupt", "one table", "newer"):
                (tmp_path / "whole").write_bytes(intact_bytes)
                (tmp_path / "whole").replace(path)
            wait_until(lambda: f"The {store} is back" in gateway.log)
            assert gateway.get_metric(f'store_down{{store="{store}"', "free") == 0
    assert sum(row["requests"] + row["refused_requests"] for row in read_spend_rows(gateway) if row["key"] in KEYS) == 5
    assert "Wrote 5 entries" in gateway.run_command("journal", "export", "-o", "out.jsonl").stderr


def test_removed_state_dir_is_recreated(tmp_path, simulator):
    with start_gateway_process(tmp_path, build_config(MODELS, simulator.url, journal={})) as gateway:
        gateway.post(PATH, BODY)
        wait_until(lambda: "Wrote 1 " in gateway.run_command("journal", "export", "-o", f"{time.time()}.csv").stderr)
        shutil.rmtree(tmp_path / ".probity")
        gateway.post(PATH, BODY)
        wait_until(lambda: "The ledger is back" in gateway.log and "The journal is back" in gateway.log)
    assert read_spend_rows(gateway)[0]["requests"] == 2
    assert "Wrote 1 entries" in gateway.run_command("journal", "export", "-o", "out.csv").stderr


def test_unstored_spend_is_logged_at_shutdown(tmp_path, simulator):
    with start_gateway_process(tmp_path, build_config(MODELS, simulator.url, keys=KEYS)) as gateway:
        assert gateway.run_command("check", "--live").returncode == 0
        with closing(sqlite3.connect(tmp_path / ".probity/ledger.db", isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            token_count = gateway.post(PATH, BODY, "free").json()["usage"]["input_tokens"]
            gateway.process.terminate()
            gateway.process.wait()
    assert f"${token_count}.000000 that key free spent" in gateway.log


def test_reading_spend_and_the_journal_needs_no_providers_secret(tmp_path, simulator):
    config = build_config(MODELS, simulator.url, journal={})
    with start_gateway_process(tmp_path, config) as gateway:
        gateway.post(PATH, BODY)
    config["upstreams"]["openai"]["api_key"] = "${A_KEY_THAT_IS_NOT_SET}"
    write_config(gateway.config, config)
    assert read_spend_rows(gateway)[0]["requests"] == 1
    assert gateway.run_command("journal", "drift").returncode == 0
