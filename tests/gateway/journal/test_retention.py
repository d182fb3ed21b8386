"""Labelled entries outlive keep_days and unlabelled entries, without their content."""

import random
import time

import pytest
import sqlalchemy as sql
from msgspec import structs

from probity.gateway.journal import pruning, tables
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.label_items import LabelItem
from probity.gateway.journal.label_store import store_labels
from probity.gateway.journal.retention import read_pruned_through
from probity.gateway.journal.rollups import DAY
from tests.support.journals import (
    list_request_ids,
    make_rows,
    measure_stored_bytes,
    open_database,
    prune_fully,
    write_journal_config,
)
from tests.support.labels import TICKET_OUTCOME, label_rows

MAX_BYTES = 2**20


@pytest.fixture
def database(tmp_path, journal_config):
    with open_database(write_journal_config(tmp_path, max_bytes=MAX_BYTES, **journal_config)) as database:
        yield database


def write_labelled_rows(database, key, ages, **sizes):
    rows = list(make_rows(key, ages, **sizes))
    database.write(rows)
    label_rows(database, rows)
    return rows


def count_rows(database, table):
    with database.open_connection() as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(table))


def test_a_labelled_entry_keeps_its_shadow_and_questions_but_not_its_content(database):
    (row,) = write_labelled_rows(database, "app", [40 * DAY], content_bytes=9000, question_bytes=10)
    database.write([EntryRow.from_outcome(row.record, None, structs.replace(TICKET_OUTCOME, answers=(), shadow="s"))])
    database.write(list(make_rows("app", [41 * DAY, 39 * DAY])))
    prune_fully(database)
    (entry,) = database.iter_entries()
    assert (len(entry.labels), len(entry.shadows), entry.content) == (1, 1, None)
    assert measure_stored_bytes(database) < 2000


def test_nothing_remains_after_label_keep_days(database, tmp_path, journal_config):
    write_labelled_rows(database, "app", [401 * DAY, 399 * DAY], question_bytes=10)
    prune_fully(database)
    assert list_request_ids(database) == [f"app-{399 * DAY}"]
    with open_database(write_journal_config(tmp_path, label_keep_days=100, **journal_config)) as reconfigured:
        prune_fully(reconfigured)
    assert measure_stored_bytes(database) == 0


def test_label_keep_days_does_not_shorten_keep_days(tmp_path):
    with open_database(write_journal_config(tmp_path, keep_days=500)) as database:
        write_labelled_rows(database, "app", [450 * DAY])
        prune_fully(database)
        assert len(list_request_ids(database)) == 1


def test_an_old_entry_expires_once_its_label_is_removed(database):
    row, _ = write_labelled_rows(database, "app", [50 * DAY, 40 * DAY], question_bytes=10)
    prune_fully(database)
    store_labels(database, [LabelItem(row.record.request_id, {"q0": None})], "feedback", "app")
    prune_fully(database)
    assert list_request_ids(database) == [f"app-{40 * DAY}"]
    assert count_rows(database, tables.QUESTION_SETS) == 1


def test_an_entry_written_behind_the_expiry_cursor_expires(database):
    write_labelled_rows(database, "app", [40 * DAY])
    prune_fully(database)
    database.write(list(make_rows("app", [50 * DAY])))
    prune_fully(database)
    assert list_request_ids(database) == [f"app-{40 * DAY}"]


def test_retained_entries_are_not_read_again(database, monkeypatch):
    monkeypatch.setattr(pruning, "_WINDOW_ROW_COUNT", 10)
    write_labelled_rows(database, "app", range(40 * DAY, 40 * DAY + 100))
    prune_fully(database)
    database.close()
    assert not database.prune()


def test_unlabelled_entries_are_evicted_first(database):
    labelled_rows = write_labelled_rows(database, "app", range(9000, 8800, -1), content_bytes=1000, question_bytes=10)
    unlabelled_rows = list(make_rows("app", range(2000, 0, -1), content_bytes=1000))
    database.write(unlabelled_rows)
    prune_fully(database)
    entries = list(database.iter_entries())
    assert sum(bool(entry.labels) for entry in entries) == len(labelled_rows)
    assert MAX_BYTES - 3000 < measure_stored_bytes(database) <= MAX_BYTES
    with database.open_connection() as connection:
        last_evicted_row = unlabelled_rows[len(labelled_rows) - len(entries) - 1]
        assert read_pruned_through(connection) == {"app": last_evicted_row.record.timestamp}


@pytest.mark.parametrize("question_bytes", [0, 2000])
def test_labelled_entries_displace_neither_new_entries_nor_other_keys(database, question_bytes):
    database.write(list(make_rows("other", range(20_000, 19_900, -1))))
    row_count = 500 if question_bytes else 2800
    write_labelled_rows(database, "app", range(40 * DAY + row_count, 40 * DAY, -1), question_bytes=question_bytes)
    database.write(list(make_rows("app", range(300, 0, -1))))
    prune_fully(database)
    assert len(list_request_ids(database, "other")) == 100
    assert sum(not entry.labels for entry in database.iter_entries(key="app")) == 300
    assert f"app-{40 * DAY + 1}" in list_request_ids(database)
    assert 0.95 * MAX_BYTES < measure_stored_bytes(database) <= MAX_BYTES


@pytest.mark.slow
def test_counters_stay_exact_under_random_writes_and_labels(database, monkeypatch):
    monkeypatch.setattr(pruning, "_WINDOW_ROW_COUNT", 20)
    rng = random.Random(0)
    for _ in range(25):
        sizes = {"content_bytes": rng.choice([0, 9000]), "question_bytes": rng.choice([0, 20_000])}
        ages = rng.sample(range(rng.choice([40, 500]) * DAY), 25)
        database.write(list(make_rows(rng.choice(["", "a", "b"]), ages, **sizes)))
        items = [
            LabelItem(request_id, {"q0": rng.choice([True, False, False, None])})
            for request_id in list_request_ids(database)
            if rng.random() < 0.7
        ]
        store_labels(database, items, "feedback", None)
        prune_fully(database)
        assert measure_stored_bytes(database) <= MAX_BYTES
        assert count_rows(database, tables.ENTRIES) == len(list_request_ids(database))
    store_labels(database, [LabelItem(value, {"q0": None}) for value in list_request_ids(database)], "feedback", None)
    prune_fully(database)
    assert count_rows(database, tables.RETAINED_ENTRIES) == 0
    assert list(database.iter_entries(until=time.time() - 31 * DAY)) == []
