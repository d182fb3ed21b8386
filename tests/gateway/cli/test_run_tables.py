"""`probity run` on a CSV table: the content that is sent, and the columns that are written."""

import json

import pytest

from tests.support import sheets
from tests.support.sheets import TABLE_OPTIONS
from tests.support.wire_formats import DIALECTS, TEXT, build_request_body


@pytest.mark.parametrize("dialect", DIALECTS)
def test_only_text_columns_are_sent_with_questions_in_any_dialect(cli, simulator, tmp_path, dialect):
    (tmp_path / "q.json").write_text(json.dumps(build_request_body(dialect)["questions"]))
    sheets.write_csv(tmp_path / "in.csv", [["id", "subject", "body"], ["secret", "Hello", TEXT]])
    for columns, expected_state in ((["body"], TEXT), (["subject", "body"], {"subject": "Hello", "body": TEXT})):
        text_options = [f"--text={column}" for column in columns]
        result = cli("run", "in.csv", "--questions", "q.json", "--model", "m", *text_options)
        assert sheets.read_csv(result.stdout)[0]["team.answer"] == "billing"
        assert json.loads(simulator.received_requests[-1].body)["state"] == expected_state


def test_output_keeps_input_columns_and_escapes_formulas(cli, simulator, tmp_path):
    (tmp_path / "questions.yaml").write_text(sheets.QUESTIONS)
    rows = [["id", "body", "=note"], ["007", "=cmd|' /C calc'!A0", "-1.5"], ["008", "", "@x"], ["009", "é\nok", "+1+1"]]
    sheets.write_csv(tmp_path / "in.csv", rows, delimiter=";")
    assert cli("run", "in.csv", *TABLE_OPTIONS, "--model", "m", "-o", "out.csv").returncode == 1
    output = (tmp_path / "out.csv").read_bytes().decode()
    assert output.startswith(
        "\ufeffid,body,'=note,fraud.answer,fraud.probability,team.answer,team.probability,urgency.answer,"
        "urgency.probability,urgency.score,probity.model,probity.cost_usd,probity.error\r\n"
    )
    assert [(row["id"], row["body"], row["'=note"], row["probity.error"]) for row in sheets.read_csv(output)] == [
        ("007", "'=cmd|' /C calc'!A0", "-1.5", ""),
        ("008", "", "'@x", "invalid_request: There is no text under body."),
        ("009", "é\nok", "'+1+1", ""),
    ]
    assert "which the output adds too" in cli("run", "out.csv", *TABLE_OPTIONS, "--model", "m").stderr
    assert simulator.call_counts.total() == 2
    json_rows = sheets.parse_jsonl(cli("run", "in.csv", *TABLE_OPTIONS, "--model", "m", "--json").stdout)
    assert json_rows[0]["columns"] == dict(zip(*rows[:2], strict=True))
