"""A scrub removes every remnant of deleted rows from the SQLite files, and changes no live data."""

import random
import sqlite3
from contextlib import closing
from unittest import mock

import pytest

from probity.gateway.journal import sqlite_file
from probity.gateway.journal.sqlite_file import SqliteFile
from probity.gateway.journal.sqlite_scrub import ScrubError
from probity.gateway.runtime.file_lock import lock_file
from tests.support.erasure import read_directory_bytes

USER_COUNT, DELETED_USER_COUNT = 20, 16


def connect(path, *pragmas):
    connection = sqlite3.connect(path, isolation_level=None)
    for pragma in (*pragmas, "journal_mode = WAL", "secure_delete = ON", "synchronous = OFF"):
        connection.execute(f"PRAGMA {pragma}").fetchall()
    return closing(connection)


def insert_and_delete_rows(connection):
    """Some rows have overflow pages. Deleting one user at a time rebalances the pages, which leaves copies."""
    rng = random.Random(0)
    connection.executescript("CREATE TABLE rows (user, text); CREATE INDEX by_text ON rows (text); BEGIN")
    for _ in range(4000):
        user = rng.randrange(USER_COUNT)
        connection.execute("INSERT INTO rows VALUES (?, ?)", (user, f"<{user}>" * rng.choice([5, 40, 90, 150, 1500])))
    for user in range(DELETED_USER_COUNT):
        connection.execute("DELETE FROM rows WHERE user = ?", (user,))
    connection.execute("COMMIT")


def find_deleted_users(directory):
    stored_bytes = read_directory_bytes(directory)
    return [user for user in range(DELETED_USER_COUNT) if f"<{user}><{user}>".encode() in stored_bytes]


@pytest.mark.parametrize(("page_size", "auto_vacuum"), [(4096, "NONE"), (4096, "INCREMENTAL"), (65536, "INCREMENTAL")])
def test_remnants_that_secure_delete_leaves_are_removed(tmp_path, page_size, auto_vacuum):
    path = tmp_path / "journal.db"
    with connect(path, f"page_size = {page_size}", f"auto_vacuum = {auto_vacuum}") as connection:
        insert_and_delete_rows(connection)
        rows = connection.execute("SELECT * FROM rows").fetchall()
    assert find_deleted_users(tmp_path)
    SqliteFile(path).scrub_files()
    assert find_deleted_users(tmp_path) == []
    with connect(path) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("SELECT * FROM rows").fetchall() == rows


def test_an_open_connection_does_not_write_remnants_back(tmp_path):
    path = tmp_path / "journal.db"
    with connect(path) as connection:
        connection.execute("PRAGMA cache_size = -100000")
        insert_and_delete_rows(connection)
        SqliteFile(path).scrub_files()
        connection.execute("UPDATE rows SET user = user + 1")
        assert find_deleted_users(tmp_path) == []


def test_no_other_scrub_can_start_in_the_pause_after_one(tmp_path):
    path = tmp_path / "journal.db"

    def assert_locked(_seconds):
        with pytest.raises(BlockingIOError), lock_file(tmp_path / "journal.db-scrub", blocking=False):
            pass

    with connect(path), mock.patch.object(sqlite_file, "time") as clock:
        clock.monotonic.side_effect, clock.sleep.side_effect = [10, 13], assert_locked
        SqliteFile(path).scrub_files()
    clock.sleep.assert_called_once_with(3)


@pytest.mark.slow
def test_a_reader_that_never_ends_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "SCRUB_TIMEOUT_SECONDS", 0)
    path = tmp_path / "journal.db"
    with connect(path) as writer, connect(path) as reader:
        insert_and_delete_rows(writer)
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM rows").fetchall()
        writer.execute("DELETE FROM rows")
        with pytest.raises(ScrubError, match="kept a transaction open"):
            SqliteFile(path).scrub_files()
