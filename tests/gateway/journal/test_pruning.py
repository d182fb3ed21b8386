"""Eviction at max_bytes: all stored bytes count, the largest key is evicted first, and only the excess is deleted."""

import random

import pytest
from msgspec import structs

from probity.gateway.journal import pruning
from tests.support.journals import (
    list_request_ids,
    make_rows,
    measure_stored_bytes,
    open_database,
    prune_fully,
    rollback_to_version_2,
    write_journal_config,
)

MAX_BYTES = 2**20


@pytest.fixture
def database(tmp_path, journal_config):
    with open_database(write_journal_config(tmp_path, max_bytes=MAX_BYTES, **journal_config)) as database:
        yield database


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_large_questions_evict_only_entries_of_their_own_key(database, is_upgraded):
    database.write(list(make_rows("app", range(1500, 1000, -1))))
    database.write(list(make_rows("large", range(60, 0, -1), question_bytes=50_000)))
    if is_upgraded:
        rollback_to_version_2(database)
    prune_fully(database)
    assert len(list_request_ids(database, "app")) == 500
    assert list_request_ids(database, "large")[-1] == "large-1"
    assert MAX_BYTES - 52_000 < measure_stored_bytes(database) <= MAX_BYTES


def test_a_question_set_larger_than_max_bytes_evicts_only_itself(database):
    database.write(list(make_rows("app", range(3000, 100, -1))))
    assert measure_stored_bytes(database) > 0.75 * MAX_BYTES
    database.write(list(make_rows("large", [1], question_bytes=2 * MAX_BYTES)))
    prune_fully(database)
    assert len(list_request_ids(database, "app")) == 2900
    assert list_request_ids(database, "large") == []


def test_a_question_set_remains_while_another_key_references_it(database):
    database.write(list(make_rows("app", [9000])))
    database.write(list(make_rows("large", [8000], content_bytes=2 * MAX_BYTES)))
    prune_fully(database)
    assert list_request_ids(database) == ["app-9000"]


def test_keys_over_their_share_keep_equal_numbers_of_their_newest_entries(database):
    for key, row_count in (("small", 20), ("medium", 700), ("large", 2000)):
        database.write(list(make_rows(key, range(row_count, 0, -1), content_bytes=1000)))
    prune_fully(database)
    medium, large = list_request_ids(database, "medium"), list_request_ids(database, "large")
    assert len(list_request_ids(database, "small")) == 20
    assert len(medium) == pytest.approx(len(large), abs=3)
    assert large == [f"large-{age}" for age in range(len(large), 0, -1)]
    assert MAX_BYTES - 3000 < measure_stored_bytes(database) <= MAX_BYTES


def test_a_thousand_keys_each_keep_their_newest_entry(database):
    (template,) = make_rows("", [600])
    records = (
        structs.replace(template.record, timestamp=template.record.timestamp + index, key_name=str(index % 1000))
        for index in range(4000)
    )
    database.write([structs.replace(template, record=record) for record in records])
    prune_fully(database)
    assert len({entry.key for entry in database.iter_entries()}) == 1000
    assert measure_stored_bytes(database) <= MAX_BYTES


def test_shared_rollups_cannot_displace_the_entries(database):
    rows = list(make_rows("app", range(2000, 0, -1)))
    database.write(
        [structs.replace(row, outcome=row.outcome.replace("jev-latest", row.record.request_id)) for row in rows]
    )
    prune_fully(database)
    assert len(list_request_ids(database)) == 2000
    assert measure_stored_bytes(database) <= MAX_BYTES


@pytest.mark.slow
def test_counters_stay_exact_under_random_writes_that_arrive_out_of_order(database, monkeypatch):
    monkeypatch.setattr(pruning, "_WINDOW_ROW_COUNT", 20)
    rng = random.Random(0)
    for _ in range(30):
        sizes = {"content_bytes": rng.choice([0, 9000]), "question_bytes": rng.choice([0, 0, 9000])}
        database.write(list(make_rows(rng.choice(["", "a", "b"]), rng.sample(range(40 * 86400), 25), **sizes)))
        prune_fully(database)
        assert measure_stored_bytes(database) <= MAX_BYTES
    assert measure_stored_bytes(database) > 0.9 * MAX_BYTES
