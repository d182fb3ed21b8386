"""Answer rollups stay bounded when questions never repeat, and still give question groups and their drift."""

# ruff: noqa: F811  (tests take the imported fixtures as parameters)

import json
import random
from contextlib import ExitStack

import msgspec
import pytest
from msgspec import structs

from probity.decision.groups import GroupKey
from probity.gateway.console.questions import build_questions_page
from probity.gateway.journal import recurrence
from probity.gateway.journal.entry import StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.rollups import DAY, HOUR
from tests.support.cli import run_cli
from tests.support.journal_fixtures import journal_config, postgres_server, postgres_url  # noqa: F401
from tests.support.journals import (
    build_row,
    create_answer_sampler,
    fill_journal,
    measure_stored_bytes,
    open_database,
    write_journal_config,
)

YES = [("y", None, 0.8)]


def encode_as_letters(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


def build_unique_wording_row(number):
    return build_row({f"doc_{number}": ("noul", f"Is document {number} relevant?", None)}, YES)


def build_unique_name_row(number):
    return build_row({encode_as_letters(number): ("noul", f"Is document {number} relevant?", None)}, YES)


def build_unique_options_row(number):
    options = {f"tool_{number}": None, "stop": None}
    chosen = int(number % 4 == 0)
    return build_row({"tool": ("choice", "Which tool?", options)}, [("c", None, chosen, [1 - chosen, chosen])])


def list_groups(database):
    page = build_questions_page(database, None, None)
    return {(summary.level, summary.question.name): summary.answer_count for summary in page.questions}


@pytest.fixture
def database(tmp_path):
    with open_database(write_journal_config(tmp_path)) as database:
        yield database


@pytest.mark.parametrize(
    ("build_unique_row", "expected_group"),
    [
        (build_unique_wording_row, ("name", "doc_#")),
        (build_unique_name_row, ("type", None)),
        (build_unique_options_row, ("name", "tool")),
    ],
)
def test_rollups_are_bounded_and_lose_no_answer(database, build_unique_row, expected_group):
    for start in range(0, 2000, 100):
        database.write(list(map(build_unique_row, range(start, start + 100))))
    rollups = [rollup for _, rollup in database.iter_rollups("answers", HOUR, 0)]
    assert len(rollups) <= 2  # the test can span the start of an hour
    assert max(len(msgspec.json.encode(rollup)) for rollup in rollups) < 100_000
    assert list_groups(database) == {expected_group: 2000}
    assert measure_stored_bytes(database) > 0


def test_frequent_option_keeps_its_share_among_unique_options(database):
    for start in range(0, 1000, 50):
        database.write(list(map(build_unique_options_row, range(start, start + 50))))
    (summary,) = build_questions_page(database, None, None).questions
    assert {top.answer: sum(top.counts) for top in summary.top_answers}["stop"] == 250


@pytest.mark.parametrize("build_unique_row", [build_unique_wording_row, build_unique_name_row])
@pytest.mark.parametrize("fixed_name", ["fraud", "doc_1"])
def test_rare_fixed_question_stays_apart_with_several_writers(tmp_path, journal_config, build_unique_row, fixed_name):
    config_path = write_journal_config(tmp_path, **journal_config)
    with ExitStack() as stack:
        writers = [stack.enter_context(open_database(config_path)) for _ in range(2)]
        for batch in range(13):
            fixed_row = build_row({fixed_name: ("noul", "Is it fraud?", None)}, YES)
            writers[batch % 2].write([fixed_row, *map(build_unique_row, range(300 * batch, 300 * batch + 300))])
        groups = list_groups(writers[0])
    assert groups["wording", fixed_name] >= 11  # each writer may pool its first occurrence
    assert sum(groups.values()) == 13 * 301


def test_question_sets_are_shared_when_only_the_wording_changes(database):
    database.write([build_row({"q": ("noul", f"Number {number}?", None)}, YES) for number in range(50)])
    assert len(list(database.iter_question_sets(None, 0))) == 1


def test_entries_with_and_without_wording_share_a_group(database):
    questions = {"q": ("score", "How urgent?", ["low", "high"])}
    answers = [("s", None, 0.75, [0.25, 0.75])]
    database.write([build_row(questions, answers, store_wording=index < 5) for index in range(10)])
    assert list_groups(database) == {("wording", "q"): 10}


def test_page_has_every_level_of_a_score_in_order_and_its_mean(database):
    questions = {"q": ("score", "How urgent?", list("fedcba"))}
    database.write([build_row(questions, [("s", None, 4.5, [0, 0, 0, 0, 0.5, 0.5])], store_wording=True)] * 10)
    (summary,) = build_questions_page(database, None, None).questions
    assert [top.answer for top in summary.top_answers] == list("fedcba")
    assert summary.sources[0].mean_score == 4.5


def test_page_shows_an_option_that_only_the_shadow_chooses(database):
    row = build_row({"q": ("choice", "Which?", {"a": None, "b": None})}, [("c", None, 0, [1, 0])])
    shadow_outcome = StoredOutcome([("c", None, 1, [0, 1])], "other", shadow="second")
    database.write([row, EntryRow.from_outcome(row.record, None, shadow_outcome)])
    (summary,) = build_questions_page(database, None, None).questions
    assert [source.shares for source in summary.sources] == [[1, 0], [0, 1]]


def run_drift(directory):
    return json.loads(run_cli("journal", "drift", "--json", cwd=directory).stdout)["rows"]


@pytest.mark.parametrize(("yes_rate", "expected_verdict"), [(0.4, "steady"), (0.5, "shift")])
def test_drift_finds_ten_points_in_wording_that_never_repeats(tmp_path, yes_rate, expected_verdict):
    rng = random.Random(1)
    periods = (
        (range(DAY + 2 * HOUR, 8 * DAY - HOUR, 200), create_answer_sampler(0.4, rng)),
        (range(1500), create_answer_sampler(yes_rate, rng)),
    )
    rows = (
        build_row({f"doc_{age % 20}": ("noul", f"Is document {age} relevant?", None)}, sample_answers(), age)
        for ages, sample_answers in periods
        for age in ages
    )
    fill_journal(write_journal_config(tmp_path), rows)
    assert [(row["question"], row["level"], row["verdict"]) for row in run_drift(tmp_path)] == [
        ("doc_#", "name", expected_verdict)
    ]


def test_drift_finds_a_shift_of_the_mean_score_with_the_same_top_level(tmp_path):
    questions = {"q": ("score", "How urgent?", ["low", "medium", "high"])}
    week_row = build_row(questions, [("s", None, 0.6, [0.4, 0.6, 0])], 2 * DAY)
    day_row = build_row(questions, [("s", None, 1.4, [0, 0.6, 0.4])])
    fill_journal(write_journal_config(tmp_path), iter([week_row, day_row] * 100))
    (row,) = run_drift(tmp_path)
    assert (row["verdict"], row["change"]["of"]) == ("shift", "mean score")


def test_tracker_forgets_unique_keys_but_not_recurring_ones(monkeypatch):
    monkeypatch.setattr(recurrence, "_GENERATION_SIZE", 10)
    tracker, recurring_key = recurrence.RecurrenceTracker(), GroupKey("wording", "yes/no", 0, "recurring")
    unique_keys = [structs.replace(recurring_key, value=str(number)) for number in range(100)]
    for key in (recurring_key, recurring_key, *unique_keys, unique_keys[0]):
        tracker.record_batch([key])
    assert tracker.get_recurrence_count(recurring_key) == 1
    assert tracker.get_recurrence_count(unique_keys[0]) == 0
