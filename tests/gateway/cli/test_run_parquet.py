"""Parquet as the input of `run`, `compare` and `calibrate`, and as the output of `run`."""

import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import parquet_files, sheets
from tests.support.parquet_files import RUN_ARGUMENTS, TYPED_COLUMNS, read_table, write_input
from tests.support.sheets import LABEL_OPTIONS, TABLE_OPTIONS, build_request_line


def test_input_columns_keep_their_types_and_values(cli, tmp_path):
    parquet_files.write_typed_table(tmp_path)
    for _ in range(2):  # the second run reads the output back
        assert cli(*RUN_ARGUMENTS, "-o", "out.parquet").returncode == 0
        expected, output = read_table(tmp_path / "in.parquet"), read_table(tmp_path / "out.parquet")
        assert output.select(expected.column_names).combine_chunks().equals(expected.combine_chunks())


def test_metadata_is_kept_unless_it_would_hide_the_answers(cli, tmp_path):
    metadata = {b"pandas": b'{"index_columns": []}', b"org.apache.spark.sql.parquet.row.metadata": b"{}"}
    write_input(tmp_path, pa.table({"body": ["a"]}, metadata=metadata))
    cli(*RUN_ARGUMENTS, "-o", "out.parquet")
    assert pq.read_schema(tmp_path / "out.parquet").metadata == {b"pandas": metadata[b"pandas"]}


def test_pandas_does_not_parse_added_column_names_as_integers(cli, tmp_path):
    metadata = {"pandas": json.dumps({"column_indexes": [{"pandas_type": "int64"}], "index_columns": ["a"]})}
    write_input(tmp_path, pa.table({"body": ["a"]}, metadata=metadata))
    cli(*RUN_ARGUMENTS, "-o", "out.parquet")
    assert pq.read_schema(tmp_path / "out.parquet").pandas_metadata == {"column_indexes": [], "index_columns": ["a"]}


def test_int96_timestamp_does_not_overflow(cli, tmp_path):
    table = pa.table({"body": ["a"], "until": pa.array([253_402_214_400_000_000], pa.timestamp("us"))})
    write_input(tmp_path, table, use_deprecated_int96_timestamps=True, store_schema=False)
    cli(*RUN_ARGUMENTS, "-o", "out.parquet")
    assert read_table(tmp_path / "out.parquet")["until"] == table["until"]


def test_answer_columns_are_typed_and_equal_those_of_csv(cli, tmp_path):
    parquet_files.write_tickets(tmp_path, 1)
    (csv_row,) = sheets.read_csv(cli(*RUN_ARGUMENTS).stdout)
    cli(*RUN_ARGUMENTS, "-o", "out.parquet")
    (row,) = read_table(tmp_path / "out.parquet").to_pylist()
    assert list(row) == list(csv_row)
    assert row["fraud.answer"] is (csv_row["fraud.answer"] == "yes")
    assert row["team.answer"] == csv_row["team.answer"]
    assert row["urgency.score"] == float(csv_row["urgency.score"])
    assert row["probity.cost_usd"] == float(csv_row["probity.cost_usd"])


def test_rows_with_no_text_keep_their_position(cli, tmp_path):
    write_input(tmp_path, pa.table({"body": [None, b"text", b"\xff"]}))
    assert cli(*RUN_ARGUMENTS, "-o", "out.parquet").returncode == 1
    assert read_table(tmp_path / "out.parquet")["probity.error"].to_pylist() == [
        "invalid_request: There is no text under body.",
        None,
        "invalid_request: The value in column body is binary, and not UTF-8 text.",
    ]


def test_refused_yes_no_answer_is_null(cli, tmp_path):
    parquet_files.write_tickets(tmp_path, 1)
    (tmp_path / "questions.yaml").write_text('[{name: fraud, type: predicate, instructions: "Is it fraud?"}]')
    cli(*RUN_ARGUMENTS, "--model", "refusing", "-o", "out.parquet")
    (row,) = read_table(tmp_path / "out.parquet").to_pylist()
    assert (row["fraud.answer"], row["probity.error"]) == (None, None)


def test_jsonl_output_has_typed_columns_and_is_a_baseline_for_compare(cli, tmp_path):
    parquet_files.write_typed_table(tmp_path)
    cli(*RUN_ARGUMENTS, "--text", "id", "-o", "out.jsonl")
    assert [row["columns"] for row in sheets.parse_jsonl((tmp_path / "out.jsonl").read_text())] == [
        {"body": "first"} | {name: json_value for name, (*_, json_value) in TYPED_COLUMNS.items()},
        {"body": "second"} | dict.fromkeys(TYPED_COLUMNS),
    ]
    assert cli("compare", "in.parquet", "out.jsonl", "m", *TABLE_OPTIONS, "--text", "id").returncode == 0


def test_csv_output_has_exact_text_and_resumes(cli, simulator, tmp_path):
    parquet_files.write_typed_table(tmp_path)
    for _ in range(2):
        assert cli(*RUN_ARGUMENTS, "-o", "out.csv").returncode == 0
    rows = sheets.read_csv((tmp_path / "out.csv").read_text())
    assert [(row["id"], row["handle"], row["tags"]) for row in rows] == [
        (str(2**63 - 1), "'@ada", '["a",null]'),
        ("", "", ""),
    ]
    assert simulator.call_counts.total() == 2


def test_csv_input_becomes_text_columns_with_unique_names(cli, tmp_path):
    (tmp_path / "questions.yaml").write_text(sheets.QUESTIONS)
    (tmp_path / "in.csv").write_text("Title\nid,body,id\n\n007,@ada,=1\n")
    cli("run", "in.csv", *RUN_ARGUMENTS[2:], "-o", "out.parquet")
    rows = read_table(tmp_path / "out.parquet").select(range(3)).to_pylist()
    assert rows == [{"id": "007", "body": "@ada", "id (3)": "=1"}]


@pytest.mark.parametrize(
    ("ids", "expected_ids"),
    [([2**63 - 1, None], [2**63 - 1, None]), ([2**63, 1], [str(2**63), "1"]), (["a", 1], ["a", "1"])],
)
def test_jsonl_ids_are_integers_if_all_fit(cli, tmp_path, ids, expected_ids):
    lines = [f'{{"id": {json.dumps(row_id)}, "request": {build_request_line()}}}' for row_id in ids]
    (tmp_path / "in.jsonl").write_text("\n\n".join(lines))
    cli("run", "in.jsonl", "-o", "out.parquet")
    assert read_table(tmp_path / "out.parquet").select([0, 1]).to_pydict() == {"line": [1, 3], "id": expected_ids}


def test_input_column_with_an_added_name_is_an_error(cli, simulator, tmp_path):
    write_input(tmp_path, pa.table({"body": ["a"], "team.answer": ["b"]}))
    assert "has a column team.answer, which the output adds too" in cli(*RUN_ARGUMENTS, "-o", "out.parquet").stderr
    assert simulator.call_counts.total() == 0


def test_compare_and_calibrate_give_the_results_of_csv(cli, tmp_path):
    sheets.write_tickets(tmp_path, 100)
    parquet_files.write_tickets(tmp_path, 100)
    reports, calibrations = [], []
    for name in ("tickets.csv", "in.parquet"):
        options = (*TABLE_OPTIONS, *LABEL_OPTIONS, "--json")
        (comparison,) = json.loads(cli("compare", name, "m", "other", *options).stdout)["comparisons"]
        reports.append(comparison | {"worst": None})  # line numbers differ, because CSV has a header line
        calibrations.append(json.loads(cli("calibrate", "m", name, *options, "-o", "m.json").stdout))
    assert reports[0] == reports[1]
    assert calibrations[0] == calibrations[1]


def test_format_is_detected_by_content(cli, tmp_path):
    parquet_files.write_tickets(tmp_path, 2)
    for content in ((tmp_path / "in.parquet").read_bytes(), "PAR1,body\n1,a\n2,b\n"):
        assert len(sheets.read_csv(cli("run", "-", *RUN_ARGUMENTS[2:], input=content).stdout)) == 2


def corrupt_last_page(content):
    offset = content.rindex(b"Ticket 0-2998")
    return content[:offset] + b"X" + content[offset + 1 :]


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda content: content[:-100], "in.parquet is damaged"),
        (lambda _: b"", "in.parquet is damaged"),
        (lambda _: b"id,body\n1,a\n", "is not a Parquet file"),
        (corrupt_last_page, "checksum"),
        (lambda content: content[:-4] + b"PARE", "in.parquet is encrypted"),
    ],
)
def test_unreadable_file_is_an_error_before_any_call(cli, simulator, tmp_path, corrupt, expected_message):
    parquet_files.write_tickets(tmp_path, 3000, row_group_size=1000, compression=None, write_page_checksum=True)
    (tmp_path / "in.parquet").write_bytes(corrupt((tmp_path / "in.parquet").read_bytes()))
    assert expected_message in cli(*RUN_ARGUMENTS, "-o", "out.parquet").stderr
    assert simulator.call_counts.total() == 0
    assert not list(tmp_path.glob("*out.parquet*"))


@pytest.mark.parametrize(
    ("columns", "expected_message"),
    [
        ({"text": ["a"]}, "has no column 'body'. Its columns are: text."),
        ({"body": pa.array([], pa.string())}, "has no rows"),
        ({"body": pa.array([b"\xff"]).view(pa.string())}, "is damaged"),
    ],
)
def test_unusable_table_is_an_error(cli, tmp_path, columns, expected_message):
    write_input(tmp_path, pa.table(columns))
    assert expected_message in cli(*RUN_ARGUMENTS).stderr


def test_directory_is_an_error(cli, tmp_path):
    sheets.write_tickets(tmp_path, 1)
    (tmp_path / "in.parquet").mkdir()
    assert "'in.parquet' is a directory" in cli(*RUN_ARGUMENTS).stderr


@pytest.mark.parametrize("arguments", [RUN_ARGUMENTS, ("run", "tickets.csv", *RUN_ARGUMENTS[2:], "-o", "out.parquet")])
def test_missing_extra_is_an_error_before_any_call(cli, simulator, tmp_path, monkeypatch, arguments):
    sheets.write_tickets(tmp_path, 1)
    parquet_files.write_tickets(tmp_path, 1)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "probity[parquet]" in cli(*arguments).stderr
    assert simulator.call_counts.total() == 0
