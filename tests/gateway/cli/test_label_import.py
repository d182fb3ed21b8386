import json

import openpyxl
import pytest

from probity.gateway.datasets.requests import JsonLinesDataset
from probity.gateway.jobs.answer_collector import iter_labelled_rows
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config
from tests.support.journal_fixtures import journal_config, postgres_server, postgres_url  # noqa: F401
from tests.support.label_files import ImportJournal, list_skipped_rows
from tests.support.processes import write_config

ALL_LABELS = ("--label", "fraud", "--label", "team", "--label", "stars")


@pytest.fixture
def journal(tmp_path):
    journal = ImportJournal(tmp_path)
    journal.add_entries("a", "b", "c")
    return journal


def test_known_ids_are_stored_and_the_others_are_listed(tmp_path, journal_config):  # noqa: F811
    journal = ImportJournal(tmp_path, **journal_config)
    journal.add_entries("a", "b", "007", "7")
    text = "Order,Charged Back\na,YES\ngone,no\n b ,0\n,yes\nx\0y,1\n7,1\n"
    result = journal.import_text(text, "--id", "order", "--label", "fraud=charged_back")
    assert journal.read_labels() == {"a": [1], "b": [0]}
    assert list_skipped_rows(result) == [
        (3, "gone", "unknown_id"),
        (5, "", "missing_id"),
        (6, "x\0y", "unknown_id"),
        (7, "7", "altered_id"),
    ]
    assert result.returncode == 1


def test_second_import_changes_no_time_or_source(journal):
    text = "id,fraud,team,stars\na,yes,Billing,3\nb,no,,\n"
    journal.import_text(text, *ALL_LABELS)
    entries = journal.list_entries()
    result = journal.import_text(text, *ALL_LABELS)
    assert journal.list_entries() == entries
    assert json.loads(result.stdout)["unchanged_count"] == 4
    assert result.returncode == 0


@pytest.mark.parametrize(
    "text",
    ["id,fraud\na, \nb,no\n", '{"id": "a", "fraud": null}\n{"id": "a"}\n{"id": "b", "Fraud": false}\n'],
    ids=["csv", "jsonl"],
)
def test_blank_label_removes_nothing_and_a_new_value_replaces(journal, text):
    journal.import_text("id,fraud\na,yes\nb,yes\n")
    journal.import_text(text)
    assert journal.read_labels() == {"a": [1], "b": [0]}


def test_conflicting_rows_are_skipped_however_far_apart(journal):
    result = journal.import_text("id,fraud\na,yes\n" + "b,1\nb,TRUE\n" * 300 + "a,no\n")
    assert list_skipped_rows(result) == [(2, "a", "conflict"), (603, "a", "conflict")]
    assert journal.read_labels() == {"b": [1]}


def test_names_of_one_question_can_conflict(journal):
    text = '{"id": "a", "labels": {"fraud": true}}\n{"id": "a", "labels": {"FRAUD": false}}\n'
    assert [problem for *_, problem in list_skipped_rows(journal.import_text(text, "--id", "id"))] == ["conflict"] * 2


def test_invalid_label_prevents_the_import(journal):
    result = journal.import_text("id,stars\na,1\nb,0\n", "--label", "stars")
    assert "line 3, id b: '0' is not a label for question 'stars'" in result.stderr
    assert journal.read_labels() == {}


@pytest.mark.parametrize("store_content", [False, True])
def test_numbered_level_means_the_same_with_and_without_wording(tmp_path, store_content):
    journal = ImportJournal(tmp_path)
    journal.add_entries("a", store_content=store_content)
    journal.import_text("id,stars\na,1\n", "--label", "stars")
    assert journal.read_labels() == {"a": [0]}


@pytest.mark.parametrize(
    ("journal_ids", "file_id"),
    [
        (["00123"], "123"),
        (["00123", "123"], "123"),
        (["1182.10", "1182.1"], "1182.1"),
        (["1182"], "1182.0"),
        (["1182", "1182.0"], "1182.0"),
        (["1182"], "1 182"),
        (["1200000000000000"], "1.2E+15"),
        (["1234567890123456", "1234567890123450"], "1234567890123450"),
        (["9007199254740993", "9007199254740992"], "9007199254740992"),
    ],
)
def test_id_that_a_spreadsheet_may_have_changed_is_skipped(journal, journal_ids, file_id):
    journal.add_entries(*journal_ids)
    result = journal.import_text(f"id,fraud\n{file_id},yes\na,no\n")
    assert list_skipped_rows(result) == [(2, file_id, "altered_id")]
    assert journal.read_labels() == {"a": [0]}


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [
        ("id,fraud\n7,1\n007,1\n", {"7", "007"}),
        ("id,fraud\n1234567890123450,1\n1234567890123456,1\n", {"1234567890123450", "1234567890123456"}),
        ('{"id": "7", "fraud": 1}\n', {"7"}),
        ('{"id": 7, "fraud": 1}\n{"id": 8, "fraud": 1}\n', {"8"}),
    ],
    ids=["zeros", "long", "JSON string", "JSON number"],
)
def test_numeric_id_is_trusted_if_the_file_preserves_it(journal, text, expected_ids):
    journal.add_entries("7", "007", "8", "1234567890123450", "1234567890123456")
    journal.import_text(text)
    assert set(journal.read_labels()) == expected_ids


def test_workbook_is_read_as_it_is_displayed(journal):
    journal.add_entries("00123", "1182")
    workbook = openpyxl.Workbook()
    for row in (["Chargebacks"], ["id", "fraud"], [123, True], [1182.0, 0]):
        workbook.active.append(row)
    workbook.active["A3"].number_format = "00000"
    workbook.save(journal.directory / "labels.xlsx")
    journal.run_command("label", "labels.xlsx", "--label", "fraud")
    assert journal.read_labels() == {"00123": [1], "1182": [0]}


def test_id_of_several_keys_needs_the_key_option(journal):
    journal.add_entries("a", key="other")
    assert list_skipped_rows(journal.import_text("id,fraud\na,1\n")) == [(2, "a", "ambiguous_key")]
    result = journal.import_text("id,fraud\na,1\nb,1\n", "--label", "fraud", "--key", "other")
    assert list_skipped_rows(result) == [(3, "b", "unknown_id")]
    assert [entry.key for entry in journal.list_entries() if entry.labels] == ["other"]


@pytest.mark.parametrize(
    ("rows", "expected_labels"),
    [
        ("batch,1.0,no\nbatch,0,yes\na,,yes\nbatch,,no\nbatch,2,no\n", {None: 1, 0: 1, 1: 0}),
        ("batch,1,yes\nbatch,2,no\n", {}),
        ("batch,0,yes\nbatch,first,no\n", {}),
    ],
    ids=["from 0", "from 1", "not a number"],
)
def test_index_column_selects_a_state_of_a_batch(journal, rows, expected_labels):
    for batch_index in range(2):
        journal.add_entries("batch", batch_index=batch_index)
    journal.import_text(f"id,state,fraud\n{rows}", "--label", "fraud", "--index", "state")
    labels = {entry.batch_index: label.option_index for entry in journal.list_entries() for label in entry.labels}
    assert labels == expected_labels


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("order,fraud\na,1\n", "has no column 'id'"),
        ("id,fraud\na,\n", "has no labels"),
        ("id,fraud\na,1\nb,1,2\n", "line 3: the row has 3 cells"),
        ('{"id": "a", "fraud": 1}\n{"id": "b", "fra', "line 2: EOF"),
        ('{"id": "a", "fraud": 1, "fraud": 0}', "duplicate key"),
        ('{"id": "a", "fraud": 1}\n[]', "line 2: this is not a JSON object"),
        ('{"order": "a", "fraud": 1}', "has no field 'id'"),
        ('{"id": "a", "FRAUD": 1, "Fraud": 0}', "2 fields are named 'fraud'"),
    ],
)
def test_malformed_file_is_rejected_before_anything_is_stored(journal, text, expected_message):
    assert expected_message in journal.import_text(text).stderr
    assert journal.read_labels() == {}


def test_terminal_report_is_bounded_and_escaped(journal):
    text = "id,fraud\na,1\n" + "".join(f"\x1b[2J{index},1\n" for index in range(50))
    result = journal.run_command("label", "-", "--label", "fraud", input=text)
    assert "Line 3, id \\u001b[2J0" in result.stdout
    assert "And 30 more" in result.stdout
    assert "1 added" in result.stdout


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("out.jsonl", ()), ("out.csv", ("--label", "team=team.label", "--label", "stars=stars.label"))],
)
def test_exported_labels_can_be_imported_unchanged(journal, name, arguments):
    journal.add_entries("-x")
    journal.import_text("id,team,stars\n-x,=sales,3\n", "--label", "team", "--label", "stars")
    journal.run_command("export", "-o", name)
    result = journal.run_command("label", name, "--index", "state", *arguments)
    assert "0 added, 0 replaced, 2 unchanged" in result.stdout
    assert result.returncode == 0


def test_show_has_each_label_and_its_source(journal):
    journal.import_text("id,fraud\na,0\n")
    fraud, team, _ = json.loads(journal.run_command("show", "a", "--json").stdout)["entries"][0]["answers"]
    assert (fraud["label"], fraud["label_source"]) == ("no", "import")
    assert "label" not in team
    assert ["fraud", "no", "import"] in [
        line.split()[:3] for line in journal.run_command("show", "a").stdout.splitlines()
    ]


def test_compare_scores_an_export_against_its_labels(tmp_path, simulator):
    config = build_config({"m": build_alias("typesafe")}, simulator.url, journal={})
    journal = ImportJournal(tmp_path)
    write_config(journal.config_path, config)
    journal.add_entries("a", "b", store_content=True)
    journal.import_text("id,fraud,team,stars\na,yes,billing,3\nb,no,,\n", *ALL_LABELS)
    journal.run_command("export", "-o", "out.jsonl")
    dataset = JsonLinesDataset(tmp_path / "out.jsonl", "out.jsonl", None, 2**20)
    assert [row.labels for row in iter_labelled_rows(dataset)] == [[1, 0, 2], [0, None, None]]
    assert run_cli("compare", "out.jsonl", "m", cwd=tmp_path).returncode == 0
