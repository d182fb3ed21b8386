"""`probity calibrate` reports each question group that it cannot fit a map for."""

import json

import pytest

from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import write_config

YES_NO = {"type": "noul", "instructions": "Is it fraud?"}
SCORE = {"type": "score", "instructions": "How urgent?", "criteria": ["Low", "High"]}


@pytest.fixture
def calibrate(tmp_path, simulator):
    models = {
        "m": build_alias("typesafe", "openai", "gemini"),
        "refusing": build_alias("typesafe", build_target("openai", model="gpt-6-luna+refuse")),
    }
    write_config(tmp_path / "probity.yaml", build_config(models, simulator.url))

    def run_command(build_questions, alias_name="m"):
        requests = ({"state": f"Ticket {index}", "questions": build_questions(index)} for index in range(110))
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(request) + "\n" for request in requests))
        return run_cli("calibrate", alias_name, "in.jsonl", "-o", "m.json", "--json", cwd=tmp_path)

    return run_command


def test_short_group_is_named_once_with_the_rows_that_it_needs(calibrate):
    result = calibrate(lambda index: {"fraud": YES_NO} | ({f"urgency_{index}": SCORE} if index < 30 else {}))
    assert result.returncode == 0
    assert [line for line in result.stderr.splitlines() if "urgency" in line] == [
        "No map for urgency_# (2-level score): it has 30 rows over all its questions, and needs 100."
    ]
    report = json.loads(result.stdout)
    assert [(item["target"], item["missing_rows"]) for item in report["unfitted"]] == [
        ("openai/gpt-6-luna", 70),
        ("gemini/gemini-decision-1", 70),
    ]


def test_short_group_is_named_before_any_call(calibrate, simulator):
    simulator.faults["typesafe"] = "bad-key"
    stderr = calibrate(lambda index: {"fraud": YES_NO} | ({} if index else {"urgency": SCORE})).stderr
    assert stderr.startswith("No map for urgency (2-level score): it has 1 row, and needs 100.")


def test_question_that_the_fallback_refuses_is_named(calibrate):
    result = calibrate(lambda _: {"fraud": YES_NO}, "refusing")
    assert result.returncode == 1
    assert "No map for fraud" in result.stderr
    assert "refused or failed on 110 other rows" in result.stderr


def test_input_with_no_fittable_question_is_an_error_before_any_call(calibrate, simulator):
    result = calibrate(lambda _: {"team": {"type": "choice", "instructions": "Which?", "criteria": {"billing": None}}})
    assert "team (choice): it has only one option" in result.stderr
    assert simulator.call_counts.total() == 0


def test_questions_that_never_repeat_are_fitted_by_type(calibrate):
    result = calibrate(lambda index: {chr(0x4E00 + index): YES_NO | {"instructions": f"{index}?"}})
    assert {(group["level"], group["rows"]) for group in json.loads(result.stdout)["maps"]} == {("type", 110)}
