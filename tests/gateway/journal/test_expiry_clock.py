"""The journal when the wall clock steps."""

import time

import pytest

from probity.gateway.cli.journal import write_export
from tests.support.journals import list_request_ids, make_rows, open_database, prune_fully, write_journal_config

HOUR, DAY = 3600, 86400


@pytest.fixture
def step_clock(monkeypatch):
    times = [time.time()]
    monkeypatch.setattr(time, "time", lambda: times[-1])
    return lambda seconds: times.append(times[-1] + seconds)


@pytest.fixture
def config_path(tmp_path, step_clock):
    path = write_journal_config(tmp_path, keep_days=30, max_bytes=2**20)
    with open_database(path) as database:
        database.write(list(make_rows("app", range(100))))
        prune_fully(database)
    return path


def restart_and_prune(config_path, rows=()):
    with open_database(config_path) as database:
        if rows := list(rows):
            database.write(rows)
        prune_fully(database)
        return list_request_ids(database)


def count_requests(config_path, bucket_seconds):
    with open_database(config_path) as database:
        return sum(rollup.count for _, rollup in database.iter_rollups("requests", bucket_seconds, time.time() - HOUR))


def test_a_step_of_40_days_forward_and_back_deletes_nothing(config_path, step_clock, caplog):
    step_clock(40 * DAY)
    assert len(restart_and_prune(config_path)) == 100
    assert "The clock is 960.0 hours ahead" in caplog.text
    step_clock(-40 * DAY)
    assert len(restart_and_prune(config_path)) == 100
    assert count_requests(config_path, 60) == 100


def test_entries_expire_a_day_after_a_step_that_persists_and_that_is_logged(config_path, step_clock, caplog):
    step_clock(40 * DAY)
    for _ in range(24):
        assert len(restart_and_prune(config_path)) == 100
        step_clock(HOUR)
    assert restart_and_prune(config_path) == []
    assert "Deleting 100 journal entries that are older than journal.keep_days (30)" in caplog.text


def test_entries_expire_in_a_gateway_that_runs_only_occasionally(config_path, step_clock):
    for _ in range(6):
        step_clock(7 * DAY)
        request_ids = restart_and_prune(config_path)
    assert request_ids == []


def test_routine_expiry_is_not_logged(config_path, step_clock, caplog):
    restart_and_prune(config_path, make_rows("old", [30 * DAY - 10]))
    step_clock(60)
    assert len(restart_and_prune(config_path)) == 100
    assert caplog.text == ""


@pytest.mark.parametrize("step_seconds", [HOUR, 40 * DAY])
def test_expiry_and_totals_continue_after_a_step_back(config_path, step_clock, step_seconds):
    step_clock(-step_seconds)
    request_ids = restart_and_prune(config_path, make_rows("new", [31 * DAY, 1, 2]))
    assert request_ids[:2] == ["new-2", "new-1"]
    assert len(request_ids) == 102
    assert count_requests(config_path, 60) == 2


def test_entries_dated_in_the_future_are_evicted_before_new_ones(config_path, step_clock):
    step_clock(40 * DAY)
    restart_and_prune(config_path, make_rows("app", range(200, 400), content_bytes=10_000))
    step_clock(-40 * DAY)
    request_ids = restart_and_prune(config_path, make_rows("app", range(500, 550), content_bytes=10_000))
    assert request_ids[:50] == [f"app-{age}" for age in range(549, 499, -1)]


def test_an_export_includes_entries_dated_in_the_future(config_path, step_clock, tmp_path):
    step_clock(-40 * DAY)
    write_export(config_path=config_path, output=tmp_path / "all.jsonl", since=None, alias=None)
    assert len((tmp_path / "all.jsonl").read_text().splitlines()) == 100


def test_downtime_twice_a_day_does_not_suspend_expiry(config_path, step_clock):
    for _ in range(64):
        step_clock(12 * HOUR)
        request_ids = restart_and_prune(config_path)
    assert request_ids == []
