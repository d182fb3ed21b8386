"""The journal on a disk that it shares with the ledger, and that is small or full."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from probity.gateway.config.loader import ConfigSource
from probity.gateway.journal import sqlite_file
from probity.gateway.journal.entry import StoredOutcome
from probity.gateway.journal.writer import JournalWriter
from probity.gateway.stores.connection import StoreUnavailableError
from probity.gateway.telemetry.metrics import Metrics
from tests.support import wire_formats
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config
from tests.support.journals import (
    list_request_ids,
    make_rows,
    open_database,
    prune_fully,
    rollback_to_version_2,
    write_journal_config,
)
from tests.support.processes import start_gateway_process, wait_until
from tests.support.small_disk import fill_disk, mount_small_disk

MIB = 2**20
DISK_BYTES, RESERVED_BYTES = 16 * MIB, 4 * MIB

# Commits rows that extend the database, and exits without a checkpoint.
APPEND_TO_LOG = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.executescript("CREATE TABLE padding AS SELECT zeroblob(300000); UPDATE probity_entries SET alias = 'n'")
os._exit(0)
"""


@pytest.fixture
def disk(tmp_path):
    with mount_small_disk(tmp_path / "disk", DISK_BYTES) as directory:
        yield directory


@pytest.fixture(params=["closed", "log", "log without index"])
def log_state(request):
    return request.param


def create_full_disk(tmp_path, disk, *, is_version_2, log_state="closed"):
    """Write a journal of 8 MB, and then fill the disk. `log_state` is the state of SQLite's write-ahead log."""
    path = disk / "journal.db"
    with open_database(write_journal_config(tmp_path, disk)) as database:
        for age in range(80, 0, -1):
            database.write(list(make_rows("app", [age], content_bytes=100_000)))
        if is_version_2:
            rollback_to_version_2(database)
    if is_version_2:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript("PRAGMA auto_vacuum = NONE; PRAGMA journal_mode = MEMORY; VACUUM")
            connection.execute("PRAGMA journal_mode = WAL")
    if log_state != "closed":
        subprocess.run([sys.executable, "-c", APPEND_TO_LOG, path], check=True)
    if log_state == "log without index":
        (disk / "journal.db-shm").unlink()
    fill_disk(disk)


@pytest.mark.slow
@pytest.mark.parametrize("is_version_2", [False, True])
def test_a_restart_with_lower_max_bytes_shrinks_the_journal_on_a_full_disk(tmp_path, disk, is_version_2, log_state):
    create_full_disk(tmp_path, disk, is_version_2=is_version_2, log_state=log_state)
    with open_database(write_journal_config(tmp_path, disk, max_bytes=2 * MIB)) as database:
        prune_fully(database)
        database.write(list(make_rows("app", [0])))
        assert list_request_ids(database) == [f"app-{age}" for age in range(20, -1, -1)]
    assert shutil.disk_usage(disk).free > 5 * MIB
    assert (disk / "journal.db").stat().st_mode & 0o777 == 0o600


def test_a_journal_is_rebuilt_in_memory_without_a_temporary_directory(tmp_path, disk, monkeypatch, caplog):
    create_full_disk(tmp_path, disk, is_version_2=True, log_state="log")
    monkeypatch.setattr("tempfile.tempdir", str(disk))
    with open_database(write_journal_config(tmp_path, disk)) as database:
        prune_fully(database)
        assert 30 < len(list_request_ids(database)) < 50
    assert shutil.disk_usage(disk).free >= RESERVED_BYTES
    assert "was pruned and rebuilt" in caplog.text


def test_a_journal_that_cannot_be_copied_is_unmodified_and_the_error_names_the_remedy(tmp_path, disk, monkeypatch):
    create_full_disk(tmp_path, disk, is_version_2=True, log_state="log")
    monkeypatch.setattr("tempfile.tempdir", str(disk))
    monkeypatch.setattr(sqlite_file, "MAX_MEMORY_COPY_BYTES", MIB)
    with open_database(write_journal_config(tmp_path, disk)) as database:
        with pytest.raises(StoreUnavailableError, match="set TMPDIR"):
            database.prune()
        assert len(list_request_ids(database)) == 80


def test_reads_need_no_free_space_and_no_migration(tmp_path, disk, log_state):
    create_full_disk(tmp_path, disk, is_version_2=True, log_state=log_state)
    assert "Wrote 80 entries" in run_cli("journal", "export", "-o", "all.csv", cwd=tmp_path).stderr
    assert run_cli("journal", "drift", cwd=tmp_path).returncode == 0
    with open_database(tmp_path / "probity.yaml") as database:
        (entry,) = database.iter_entries(request_id="app-1")
    assert entry.alias == ("m" if log_state == "closed" else "n")


@pytest.mark.slow
def test_two_workers_recover_a_full_disk_and_keep_space_for_the_ledger(tmp_path, disk, simulator):
    create_full_disk(tmp_path, disk, is_version_2=True, log_state="log")
    sections = {"state_dir": str(disk), "journal": {"content": True}, "server": {"workers": 2}}
    with start_gateway_process(
        tmp_path, build_config({"m": build_alias("typesafe")}, simulator.url, **sections)
    ) as gateway:
        wait_until(lambda: "was pruned and rebuilt" in gateway.log)
        for _ in range(100):
            response = gateway.post("/v1/systemone", wire_formats.build_request_body("typesafe", content="c" * 100_000))
        wait_until(lambda: gateway.get(f"/v1/journal/{response.headers['x-request-id']}").is_success)
        assert shutil.disk_usage(disk).free > RESERVED_BYTES // 4
    assert json.loads(gateway.run_command("spend", "--json").stdout)["rows"][0]["requests"] == 100


def test_the_journal_stops_growing_before_the_disk_is_full(tmp_path, monkeypatch, caplog):
    """The disk is simulated, so that this test runs without permission to mount."""
    state_dir, free_samples = tmp_path / "state", []

    def measure_usage(_path):
        free_samples.append(DISK_BYTES - sum(path.stat().st_size for path in state_dir.iterdir()))
        return SimpleNamespace(total=DISK_BYTES, free=free_samples[-1])

    monkeypatch.setattr(shutil, "disk_usage", measure_usage)
    config_path = write_journal_config(tmp_path, state_dir, content=True)
    writer = JournalWriter(ConfigSource(config_path).load(), Metrics())
    for row in [
        *make_rows("app", range(200, 0, -1), content_bytes=100_000),
        *make_rows("b", [0], content_bytes=3 * MIB),
    ]:
        writer.add(row.record, None, StoredOutcome())
    wait_until(lambda: list_request_ids(writer.database, "b"))
    writer.close()
    with open_database(config_path) as database:
        request_ids = list_request_ids(database, "app")
    assert request_ids[-1] == "app-1"
    assert len(request_ids) > 100
    assert min(free_samples) >= RESERVED_BYTES // 2
    assert "to leave space for the ledger" in caplog.text
    assert "kept without its content" in caplog.text
