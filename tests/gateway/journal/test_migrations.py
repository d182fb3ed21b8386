"""The journal's format versions. test_pruning.py covers the migration from version 2 to 3."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sql

from probity.gateway.journal import tables
from probity.gateway.stores.connection import StoreUnavailableError
from tests.support.cli import run_cli
from tests.support.journals import (
    fill_journal,
    list_request_ids,
    make_rows,
    open_database,
    prune_fully,
    write_journal_config,
)


def test_migration_runs_once_and_preserves_the_entries(tmp_path, monkeypatch):
    config_path = write_journal_config(tmp_path)
    fill_journal(config_path, make_rows("app", [1, 2]))
    add_column = sql.text("ALTER TABLE probity_entries ADD COLUMN label TEXT")
    with monkeypatch.context() as patch:
        patch.setitem(tables.MIGRATIONS, max(tables.MIGRATIONS) + 1, lambda connection: connection.execute(add_column))
        for _ in range(2):
            with open_database(config_path) as database:
                prune_fully(database)
                assert len(list_request_ids(database)) == 2
    result = run_cli("journal", "drift", cwd=tmp_path)
    assert result.returncode == 2
    assert "NewerFormat" in result.stderr


def test_unreleased_version_1_is_rejected_and_not_modified(tmp_path):
    config_path = write_journal_config(tmp_path)
    fill_journal(config_path, make_rows("app", [1, 2]))
    with closing(sqlite3.connect(tmp_path / ".probity/journal.db")) as connection:
        assert connection.execute("SELECT version FROM probity_journal").fetchall() == [(4,)]
        connection.executescript("UPDATE probity_journal SET version = 1")
        with pytest.raises(StoreUnavailableError, match="UnreleasedFormatError"):
            fill_journal(config_path, make_rows("app", [0]))
        assert connection.execute("SELECT version FROM probity_journal").fetchall() == [(1,)]
