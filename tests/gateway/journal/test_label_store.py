"""Which entry a label is stored on, and how it replaces an earlier one."""

import pytest
import sqlalchemy as sql

from probity.gateway.journal import label_resolution
from probity.gateway.journal.label_items import LabelItem
from probity.gateway.journal.label_store import resolve_labels, store_labels
from tests.support import wire_formats
from tests.support.journals import (
    build_row,
    make_rows,
    measure_stored_bytes,
    open_database,
    rollback_to_version_2,
    write_journal_config,
)
from tests.support.labels import FAILED_OUTCOME, TICKET_OUTCOME, build_ticket_row, list_labels


@pytest.fixture
def database(tmp_path, journal_config):
    with open_database(write_journal_config(tmp_path, **journal_config)) as database:
        yield database


def store_item(database, labels, source="feedback", caller_key="app", request_id="order", **fields):
    (result,) = store_labels(database, [LabelItem(request_id, labels, **fields)], source, caller_key)
    return result


def test_a_later_label_replaces_and_null_removes(database):
    database.write([build_ticket_row("order", 9)])
    initial_bytes = measure_stored_bytes(database)
    assert store_item(database, {"refund": True, "team": "billing", "urgency": 2}) == ["added"] * 3
    assert measure_stored_bytes(database) > initial_bytes
    effects = store_item(database, {"refund": None, "team": "sales", "urgency": "Blocks work"})
    assert effects == ["removed", "replaced", "unchanged"]
    assert list_labels(database) == [{1: 2, 2: 2}]
    store_item(database, {"team": None, "urgency": None})
    assert measure_stored_bytes(database) == initial_bytes


def test_a_repeated_import_changes_nothing(database):
    database.write([build_ticket_row("order", 9)])
    store_item(database, {"refund": True})
    entries = list(database.iter_entries())
    assert store_item(database, {"refund": "yes"}, "import") == ["unchanged"]
    assert list(database.iter_entries()) == entries


def test_a_replaced_audit_label_is_still_an_audit(database):
    database.write([build_ticket_row("order", 9)])
    store_item(database, {"refund": False}, "audit")
    store_item(database, {"refund": True})
    (entry,) = database.iter_entries()
    assert [(label.option_index, label.source) for label in entry.labels] == [(1, "audit")]


def test_an_invalid_item_stores_none_of_its_labels(database):
    database.write([build_ticket_row("order", 9)])
    items = [
        LabelItem("order", {"refund": True} | labels)
        for labels in ({"x": 1}, {"team": "x"}, {"team": " "}, {"Refund": 0})
    ]
    problems = [result.problem for result in store_labels(database, items, "feedback", "app")]
    assert problems == ["unknown_question", "invalid_label", "invalid_label", "invalid_label"]
    assert list_labels(database) == [{}]


def test_a_level_without_stored_wording_is_labelled_only_by_index(database):
    row = build_row(wire_formats.TICKET_QUESTIONS, TICKET_OUTCOME.answers)
    database.write([row])
    request_id = row.record.request_id
    assert "journal.questions" in store_item(database, {"urgency": "Blocks work"}, request_id=request_id).message
    assert store_item(database, {"urgency": 2}, request_id=request_id) == ["added"]


def test_an_id_that_cannot_be_stored_is_unknown(database):
    items = [LabelItem(request_id, {"refund": True}) for request_id in ("a\0", "\ud800", "", "x" * 10_000)]
    assert {result.problem for result in store_labels(database, items, "import", None)} == {"unknown_id"}


def test_a_label_goes_to_the_newest_answered_entry(database):
    database.write([build_ticket_row("order", 9, FAILED_OUTCOME)])
    assert store_item(database, {"refund": True}).problem == "unanswered"
    database.write(
        [build_ticket_row("order", 8), build_ticket_row("order", 7), build_ticket_row("order", 6, FAILED_OUTCOME)]
    )
    store_item(database, {"refund": True})
    assert list_labels(database) == [{}, {}, {0: 1}, {}]


def test_a_reused_id_has_one_label_for_each_question(database):
    database.write([build_ticket_row("order", 9)])
    store_item(database, {"refund": True, "team": "sales"})
    database.write([build_ticket_row("order", 0)])
    assert store_item(database, {"refund": False}) == ["replaced"]
    assert list_labels(database) == [{1: 2}, {0: 0}]


def test_a_reviewed_decision_about_other_content_keeps_its_label(database):
    database.write([build_ticket_row("order", 9, content_hash=b"other")])
    store_item(database, {"refund": True}, "audit")
    database.write([build_ticket_row("order", 0)])
    store_item(database, {"refund": False})
    assert list_labels(database) == [{0: 1}, {0: 0}]


@pytest.mark.parametrize(
    ("queued_alias", "selected_alias", "expected"),
    [("m", None, [{}, {1: 2}]), ("other", None, [{1: 2}, {1: 2}]), ("other", "m", [{1: 2}, {}])],
)
def test_an_entry_that_was_still_queued_gets_the_label(database, queued_alias, selected_alias, expected):
    database.write([build_ticket_row("order", 9)])
    queued_row = build_ticket_row("order", 1, alias=queued_alias)
    store_item(database, {"team": "sales"}, alias=selected_alias)
    database.write([queued_row])
    assert list_labels(database) == expected


def test_each_question_goes_to_the_aliases_that_asked_it(database):
    questions = wire_formats.build_yes_no_questions(1) | {"refund": ("noul", "Refund?", None)}
    database.write([build_ticket_row("order", 9), build_ticket_row("order", 8, questions=questions, alias="other")])
    store_item(database, {"team": "sales", "q0": False, "refund": True})
    assert list_labels(database) == [{0: 1, 1: 2}, {0: 0, 1: 1}]


def test_index_selects_a_state_of_a_batch(database):
    database.write([build_ticket_row("order", 9 - index, batch_index=index) for index in range(2)])
    assert store_item(database, {"refund": True}).problem == "index_required"
    assert store_item(database, {"refund": True}, batch_index=10**30).problem == "unknown_index"
    store_item(database, {"refund": True}, batch_index=1)
    assert list_labels(database) == [{}, {0: 1}]


def test_an_id_of_several_keys_labels_only_the_named_key(database):
    database.write([build_ticket_row("order", 9), build_ticket_row("order", 8, key_name="other")])
    assert store_item(database, {"refund": True}, caller_key=None).problem == "ambiguous_key"
    assert store_item(database, {"refund": True}, key="other").problem == "unknown_id"
    store_item(database, {"refund": True})
    store_item(database, {"refund": False}, caller_key=None, key="other")
    assert list_labels(database) == [{0: 1}, {0: 0}]


def test_an_overused_id_does_not_affect_other_items(database, monkeypatch):
    monkeypatch.setattr(label_resolution, "MAX_ENTRIES_PER_ID", 3)
    rows = list(make_rows("app", range(20, 10, -1)))
    database.write([*rows, *(build_ticket_row("order", age) for age in range(4))])
    items = [LabelItem(row.record.request_id, {"q0": True}) for row in rows]
    failure, *results = store_labels(database, [LabelItem("order", {"refund": True}), *items], "import", None)
    assert failure.problem == "too_many_entries"
    assert results == [["added"]] * 10


def test_labels_resolve_before_the_migration_and_are_stored_after_it(database):
    database.write([build_ticket_row("order", 9)])
    rollback_to_version_2(database)
    ((change,),) = resolve_labels(database, [LabelItem("order", {"team": "sales"})], None)
    assert change.option_index == 2
    assert list_labels(database) == [{}]
    store_item(database, {"team": "sales"})
    assert list_labels(database) == [{1: 2}]


def test_only_a_label_commits_synchronously(database):
    def read_setting(connection):
        is_sqlite = connection.dialect.name == "sqlite"
        return connection.exec_driver_sql("PRAGMA synchronous" if is_sqlite else "SHOW synchronous_commit").scalar()

    with database.open_connection(writes=True) as connection:
        if connection.dialect.name != "sqlite":
            connection.exec_driver_sql("SET synchronous_commit = off")  # the pool reuses this connection
            connection.commit()
        engine = connection.engine
    settings = []
    sql.event.listen(engine, "commit", lambda connection: settings.append(read_setting(connection)))
    database.write([build_ticket_row("order", 9)])
    store_item(database, {"refund": True})
    database.write([build_ticket_row("next", 0)])
    assert settings in ([1, 2, 1], ["off", "on", "off"])
