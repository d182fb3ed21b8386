"""Review's sampling, leases and labels, on both databases."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from msgspec import structs

from probity.decision.errors import DecisionError
from probity.decision.groups import GroupKey
from probity.gateway.journal import review_leases, review_queue
from probity.gateway.journal.entry import StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.label_items import LabelItem
from probity.gateway.journal.label_store import store_labels
from probity.gateway.journal.review_queue import ReviewQueue
from probity.gateway.journal.review_sampling import ReviewScope, iter_candidate_pages
from tests.support.journals import measure_stored_bytes, open_database, write_journal_config
from tests.support.reviews import FRAUD_QUESTION, build_reviewable_row, read_stored_labels

SCOPE = ReviewScope("m")


@pytest.fixture
def database(tmp_path, journal_config):
    with open_database(write_journal_config(tmp_path, **journal_config)) as database:
        yield database


@pytest.fixture
def queue(database):
    return ReviewQueue(database, None)


@pytest.fixture
def only_audits(monkeypatch):
    monkeypatch.setattr(review_queue, "AUDIT_SHARE", 1)


@pytest.fixture
def token(database, queue, only_audits):
    """The lease of an audit of the journal's only decision."""
    database.write([build_reviewable_row("a")])
    return queue.lease_next(SCOPE).lease.token


def lease_all(queue, scope=SCOPE):
    return [decision.lease.entry.request_id for decision in iter(lambda: queue.lease_next(scope), None)]


def send_feedback(database, request_ids, value="yes"):
    store_labels(database, [LabelItem(request_id, {"fraud": value}) for request_id in request_ids], "feedback", None)


def test_sampling_is_uniform_over_a_burst_and_a_quiet_week(database):
    rng, template = random.Random(0), build_reviewable_row("")
    ages = {"burst": rng.sample(range(10**6), 4500), "quiet": rng.sample(range(10**7, 7 * 86400 * 10**6), 500)}
    records = [
        structs.replace(template.record, request_id=period, timestamp=1_790_000_000 * 10**6 - age)
        for period in ages
        for age in ages[period]
    ]
    database.write([structs.replace(template, record=record) for record in records])
    with database.open_connection() as connection:
        draws = [draw for _ in range(40) for draw in next(iter_candidate_pages(connection, SCOPE, None, rng))[:50]]
        all_draws = [draw for page in iter_candidate_pages(connection, SCOPE, None, rng) for draw in page]
    assert Counter(draw.entry.request_id for draw in draws)["quiet"] / len(draws) == pytest.approx(0.1, abs=0.025)
    assert sorted(draw.entry.timestamp for draw in all_draws) == sorted(record.timestamp for record in records)


def test_each_question_of_an_entry_is_a_decision(database):
    questions = {f"doc_{index}": ("noul", "Relevant?", None) for index in range(9)}
    database.write([build_reviewable_row("one"), build_reviewable_row("nine", questions=questions)])
    rng = random.Random(0)
    with database.open_connection() as connection:
        draws = [next(iter_candidate_pages(connection, SCOPE, None, rng))[0].entry.request_id for _ in range(60)]
    assert draws.count("nine") / len(draws) == pytest.approx(0.9, abs=0.12)


def test_audits_and_the_most_uncertain_decision_are_mixed(database, queue):
    database.write([build_reviewable_row(str(index), index, probability=0.5 + index / 100) for index in range(40)])
    rng, ids_by_source = random.Random(0), {"audit": set(), "uncertainty": set()}
    for _ in range(20):
        lease = queue.lease_next(SCOPE, rng).lease
        ids_by_source[lease.source].add(lease.entry.request_id)
        queue.release(lease.token)
    assert ids_by_source["uncertainty"] == {"0"}
    assert len(ids_by_source["audit"]) > 3


def test_audits_include_decisions_that_already_have_a_label(database, queue, only_audits):
    database.write([build_reviewable_row(str(index), index) for index in range(400)])
    send_feedback(database, map(str, range(0, 400, 2)))
    rng = random.Random(0)
    for _ in range(40):
        queue.store_label(queue.lease_next(SCOPE, rng).lease.token, 0)
    audits = [option for ((option, source),) in read_stored_labels(database).values() if source == "audit"]
    assert audits.count(0) == 40
    assert audits.count(1) / len(audits) == pytest.approx(0.5, abs=0.2)
    assert measure_stored_bytes(database)


def test_skipped_audits_do_not_turn_existing_labels_into_audits(database, queue, only_audits):
    database.write([build_reviewable_row(str(index), index) for index in range(20)])
    send_feedback(database, map(str, range(15)))
    for decision in iter(lambda: queue.lease_next(SCOPE), None):
        queue.skip(decision.lease.token)
    assert list(read_stored_labels(database).values()) == [[(1, "feedback")]] * 15


def test_only_answered_decisions_with_content_in_the_scope_are_offered(database):
    row = build_reviewable_row("error")
    rows = [
        build_reviewable_row("expected"),
        build_reviewable_row("other key", key="other"),
        build_reviewable_row("other alias", alias="other"),
        build_reviewable_row("other question", questions={"spam": ("noul", "Is it spam?", None)}),
        build_reviewable_row("refused", answers=[("r", None)]),
        build_reviewable_row("no content").omit_content(),
        EntryRow.from_outcome(row.record, None, StoredOutcome(error={"code": "timeout"})),
    ]
    timestamp = row.record.timestamp  # shared, since entries are read by their timestamp
    database.write([structs.replace(row, record=structs.replace(row.record, timestamp=timestamp)) for row in rows])
    scope = ReviewScope("m", GroupKey("name", "yes/no", value="fraud"))
    assert lease_all(ReviewQueue(database, "app"), scope) == ["expected"]


def test_concurrent_reviewers_get_different_entries(tmp_path, database):
    questions = FRAUD_QUESTION | {"spam": ("noul", "Is it spam?", None)}
    database.write([build_reviewable_row(str(index), index, questions=questions) for index in range(20)])

    def lease_on_own_connection(_):
        with open_database(tmp_path / "probity.yaml") as replica:
            return lease_all(ReviewQueue(replica, None))

    with ThreadPoolExecutor(4) as executor:
        request_ids = [id_ for ids in executor.map(lease_on_own_connection, range(4)) for id_ in ids]
    assert sorted(map(int, request_ids)) == list(range(20))


def test_an_expired_lease_is_valid_until_another_reviewer_takes_it(database, queue, monkeypatch):
    monkeypatch.setattr(review_leases, "LEASE_SECONDS", -1)
    database.write([build_reviewable_row("a")])
    first, second = (decision.lease.token for decision in islice(iter(lambda: queue.lease_next(SCOPE), None), 2))
    with pytest.raises(DecisionError, match="another reviewer"):
        queue.store_label(first, 0)
    queue.store_label(second, 1)
    assert read_stored_labels(database)["a"][0][0] == 1


def test_a_label_is_idempotent_and_ends_the_offer(database, queue, token):
    queue.store_label(token, 1)
    queue.store_label(token, 1)
    assert read_stored_labels(database) == {"a": [(1, "audit")]}
    assert queue.lease_next(SCOPE) is None


def test_undo_removes_the_label_and_keeps_the_lease_and_source(database, queue, token):
    queue.store_label(token, 1)
    queue.remove_label(token)
    assert read_stored_labels(database) == {}
    assert queue.lease_next(SCOPE) is None
    queue.store_label(token, 0)
    assert read_stored_labels(database) == {"a": [(0, "audit")]}


def test_a_reviewer_neither_replaces_nor_undoes_feedback(database, queue, token):
    send_feedback(database, ["a"])
    queue.store_label(token, 0)
    queue.remove_label(token)
    assert read_stored_labels(database) == {"a": [(1, "audit")]}


def test_a_released_decision_is_offered_again(queue, token):
    queue.release(token)
    assert lease_all(queue) == ["a"]


def test_a_key_cannot_use_the_lease_of_another_keys_decision(database, token):
    with pytest.raises(DecisionError) as error:
        ReviewQueue(database, "other").store_label(token, 1)
    assert error.value.code == "not_found"


def test_an_index_beyond_the_options_is_rejected(queue, token):
    with pytest.raises(DecisionError, match="from 0 to 1"):
        queue.store_label(token, 2)
