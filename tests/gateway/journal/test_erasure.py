"""Erasure removes a subject's rows and the terms that only it used, and nothing else."""

import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import sqlalchemy as sql

from probity.decision.groups import list_group_keys
from probity.gateway.journal import erasure, review_leases, tables, tombstones
from probity.gateway.journal.entry import SAMPLE_PREFIX, EntryKey
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.label_items import LabelItem
from probity.gateway.journal.label_store import store_labels
from probity.gateway.journal.rollups import HOUR
from probity.gateway.journal.subjects import ErasureResult, compute_user_digest, parse_subjects
from probity.gateway.stores.connection import StoreUnavailableError
from tests.support.erasure import build_private_questions, build_user_row, dump_tables, erase_user
from tests.support.journals import (
    list_request_ids,
    measure_stored_bytes,
    open_database,
    prune_fully,
    write_journal_config,
)
from tests.support.sampled_journal import (
    FALLBACK,
    FRAUD_QUESTION,
    REFERENCE,
    SampledJournal,
    build_outcome,
    build_request,
)

DAY = 24 * HOUR
ALICE_QUESTIONS = build_private_questions("alice")


@pytest.fixture
def database(tmp_path, journal_config, monkeypatch):
    monkeypatch.setattr(erasure, "QUEUE_DELAY_SECONDS", 0)
    with open_database(write_journal_config(tmp_path, keep_days=30, **journal_config)) as database:
        yield database


def count_rows(database, table):
    with database.open_connection() as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(table))


def build_sample_row(row):
    return EntryRow.from_outcome(
        row.record, None, build_outcome(FALLBACK, "v1", [0.5], shadow=SAMPLE_PREFIX + FALLBACK)
    )


def build_pair_rows(user, questions):
    row = build_user_row(user, questions, store_content=False)
    return [EntryRow.from_outcome(row.record, None, build_outcome(REFERENCE, "r1", [0.5])), build_sample_row(row)]


def test_another_decisions_lease_loses_the_erased_request_id(database):
    rows = [build_user_row(user, request_id=f"of-{user}") for user in ("alice", "bob", "carol")]
    database.write(rows)
    alice, bob, carol = (EntryKey(row.record.timestamp, row.record.request_id, None, "app") for row in rows)
    draws = [(alice, 0), (bob, 0)]
    lease = review_leases.Lease(token="t", entry=carol, question_index=0, source="audit", preceding_draws=draws)
    with database.open_transaction() as connection:
        review_leases.store_lease(connection, lease)
    erase_user(database, "alice")
    with database.open_connection() as connection:
        assert list(review_leases.read_lease(connection, "t").preceding_draws) == [(bob, 0)]


def test_entries_samples_labels_and_leases_are_deleted(database):
    row = build_user_row("alice", request_id="of-alice")
    database.write([row, build_sample_row(row), build_user_row("bob", request_id="of-bob")])
    store_labels(database, [LabelItem(f"of-{user}", {"fraud": True}) for user in ("alice", "bob")], "feedback", None)
    with database.open_transaction() as connection:
        lease = {"token": "t", "at": row.record.timestamp, "expires_at": 0, "lease": "of-alice"}
        connection.execute(tables.REVIEW_LEASES.insert(), lease)
    assert erase_user(database, "alice") == ErasureResult(entry_count=1, label_count=1)
    assert "alice" not in dump_tables(database)
    assert count_rows(database, tables.SAMPLES) == 0
    assert [(entry.request_id, len(entry.labels)) for entry in database.iter_entries()] == [("of-bob", 1)]


def test_a_labelled_entry_past_keep_days_is_deleted(database):
    database.write([build_user_row("alice", ALICE_QUESTIONS, age=40 * DAY, request_id="old")])
    store_labels(database, [LabelItem("old", {"about_alice": "other"})], "feedback", None)
    prune_fully(database)
    assert erase_user(database, "alice").entry_count == 1
    assert "alice" not in dump_tables(database)


@pytest.mark.parametrize("store_content", [False, True])
def test_private_names_options_and_wording_are_deleted(database, store_content):
    for user in ("alice", "bob"):
        questions = FRAUD_QUESTION | build_private_questions(user)
        database.write([build_user_row(user, questions, age=age, store_content=store_content) for age in (0, DAY)])
    (fraud_key, *_), (alice_key, *_) = list_group_keys(build_request(FRAUD_QUESTION | ALICE_QUESTIONS))
    erase_user(database, "alice")
    text = dump_tables(database)
    assert "alice" not in text
    assert alice_key.value not in text
    rollups = [rollup for _, rollup in database.iter_rollups("answers", HOUR, 0)]
    assert {total.name for rollup in rollups for total in rollup.groups} == {"fraud", "about_bob"}
    assert fraud_key.value in text


def test_terms_are_deleted_from_pooled_totals(database):
    rows = [build_user_row("alice", {"about_alice": ("noul", f"Wording {index}", None)}) for index in range(300)]
    rows += [
        build_user_row(user, {"pick": ("choice", f"Wording {index}", {f"is_{user}": "", "other": ""})})
        for index in range(300)
        for user in ("alice", "bob")
    ]
    database.write(rows)
    assert erase_user(database, "alice").entry_count == 600
    assert "alice" not in dump_tables(database)
    assert len(list_request_ids(database)) == 300


def test_byte_counters_match_the_remaining_rows(database):
    for key in ("app", "other"):
        database.write([build_user_row(user, build_private_questions(user), key=key) for user in ("alice", "bob")])
    bytes_before = measure_stored_bytes(database)
    erase_user(database, "alice", "app")
    bytes_between = measure_stored_bytes(database)
    erase_user(database, "alice")
    assert measure_stored_bytes(database) < bytes_between < bytes_before


def test_shared_wording_stays_until_its_last_user_is_erased(database):
    questions = build_private_questions("smith")
    database.write([build_user_row("alice", questions, age=DAY), build_user_row("bob", questions)])
    erase_user(database, "bob")
    assert [entry.questions.descriptions[0].instructions for entry in database.iter_entries()] == ["Is it smith?"]
    erase_user(database, "alice")
    assert "smith" not in dump_tables(database)


def test_shared_wording_expires_with_its_remaining_entries(database):
    questions = {"q": ("noul", "Is it smith?", None)}
    database.write([build_user_row("alice", questions, age=31 * DAY), build_user_row("bob", questions)])
    erase_user(database, "bob")
    prune_fully(database)
    assert "smith" not in dump_tables(database)


def test_concurrent_erasures_delete_the_wording_that_they_share(database):
    users = ["alice", "bob", "carol"]
    database.write([build_user_row(user, build_private_questions("smith")) for user in users])
    with ThreadPoolExecutor() as executor:
        list(executor.map(lambda user: erase_user(database, user), users))
    assert "smith" not in dump_tables(database)


def test_an_interrupted_erasure_is_completed_by_the_next(database):
    database.write([build_user_row("alice", ALICE_QUESTIONS)])
    failure = mock.patch.object(erasure, "redact_rollups", side_effect=StoreUnavailableError("down"))
    with failure, pytest.raises(StoreUnavailableError):
        erase_user(database, "alice")
    erase_user(database, "alice")
    assert "alice" not in dump_tables(database)


def test_a_key_restriction_covers_stored_and_queued_entries(database):
    queued_rows = [build_user_row("alice", key=key, request_id=f"queued-{key}") for key in ("app", "other")]
    database.write([build_user_row("alice", key=key, request_id=f"stored-{key}") for key in ("app", "other")])
    erase_user(database, "alice", "app")
    database.write(queued_rows)
    assert list_request_ids(database) == ["queued-other", "stored-other"]


@pytest.mark.parametrize("subjects", [([b"alice"], []), ([], [b"first", b"second"])])
def test_late_rows_do_not_restore_the_data(database, subjects):
    stored, queued = (build_user_row("alice", ALICE_QUESTIONS, request_id=name) for name in ("first", "second"))
    database.write([stored])
    erasure.erase_entries(database, parse_subjects(*subjects), None)
    database.write([queued, build_sample_row(stored)])
    assert "alice" not in dump_tables(database)
    database.write([build_user_row("alice", request_id="first")])
    assert list_request_ids(database) == ["first"]


@pytest.mark.slow
@pytest.mark.parametrize("skew", [-60, 60])
def test_tombstones_hold_on_a_replica_with_another_clock(tmp_path, postgres_url, skew):
    with open_database(write_journal_config(tmp_path, url=postgres_url)) as database:
        earlier_row = build_user_row("alice", age=-skew, request_id="earlier")
        erase_user(database, "alice")
        time.sleep(0.2)
        with mock.patch.object(tombstones, "time", mock.Mock(time_ns=lambda: time.time_ns() + skew * 10**9)):
            database.write([earlier_row, build_user_row("alice", age=-skew, request_id="later")])
        assert list_request_ids(database) == ["later"]


def test_tombstones_expire_after_keep_days(database):
    erase_user(database, "alice")
    with database.open_transaction() as connection:
        connection.execute(tables.ERASURES.update().values(erased_at=int((time.time() - 31 * DAY) * 1e6)))
    erase_user(database, "bob")
    prune_fully(database)
    assert count_rows(database, tables.ERASURES) == 1


def test_calibration_loses_only_the_private_groups(database):
    journal = SampledJournal(database)
    journal.add_pairs(120)
    for index in range(120):
        database.write(build_pair_rows("alice", {"about_alice": ("noul", f"Wording {index}", None)}))
    journal.fit_if_due()
    assert len(journal.list_maps()) == 2
    erase_user(database, "alice")
    assert journal.list_pair_counts() == [("wording", "fraud", 120)]
    assert journal.list_maps() == [("wording", "v1", 120)]
    assert "alice" not in dump_tables(database)


def test_samples_that_were_read_before_an_erasure_are_not_counted(database):
    journal = SampledJournal(database)
    database.write(build_pair_rows("alice", {"about_alice": ("noul", "Is it?", None)}))
    read_page = database.samples.read_page_after

    def read_page_and_erase(*arguments):
        page = read_page(*arguments)
        erase_user(database, "alice")
        return page

    with mock.patch.object(database.samples, "read_page_after", read_page_and_erase):
        journal.update_state()
    assert "alice" not in dump_tables(database)


def test_a_running_fit_cannot_store_its_result_after_an_erasure(database):
    key, store = SampledJournal(database).key, database.calibrations
    store.create(key)
    store.acquire_lease(key, "fit")
    database.write(build_pair_rows("alice", {"about_alice": ("noul", "Is it?", None)}))
    erase_user(database, "alice")
    assert not store.update(key, lambda progress, _now: progress, lease_holder="fit")


@pytest.mark.parametrize("user_id", ["zoë".encode(), "zoë".encode("latin-1"), "zoe\u0308", " zoë\t"])
def test_encodings_of_an_id_have_one_digest(user_id):
    assert compute_user_digest(user_id) == compute_user_digest("zoë")
