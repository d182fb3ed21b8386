"""What `check` and `explain` show about an alias's reference and maps."""

import json

import pytest

from tests.support.calibration_files import build_map, write_calibration
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import write_config
from tests.support.wire_formats import build_request_body


@pytest.fixture
def run_command(tmp_path):
    def run(*arguments, reference=True, **settings):
        path = write_calibration(tmp_path, [build_map("openai", "refund"), build_map("openai", "team", "name", {})])
        alias = build_alias("openai", build_target("typesafe", reference=reference), calibration=path, **settings)
        write_config(tmp_path / "probity.yaml", build_config({"m": alias}))
        (tmp_path / "request.json").write_text(json.dumps(build_request_body("typesafe")))
        return run_cli(*arguments, cwd=tmp_path)

    return run


def test_check_shows_the_state_of_each_map_in_the_file(run_command):
    (alias,) = json.loads(run_command("check", "--json").stdout)["aliases"]
    (target,) = alias["calibration"]["targets"]
    assert target["target"] == "openai/gpt-6-luna"
    assert [(group["level"], group["state"], group["pair_count"]) for group in target["groups"]] == [
        ("wording", "calibrated", 100),
        ("name", "already_matches", 100),
    ]
    assert "Calibration to the reference, typesafe/jev-latest (from a file)" in run_command("check").stdout


def test_check_warns_if_the_first_target_is_not_the_reference_of_the_file(run_command):
    result = run_command("check", reference=False)
    assert result.returncode == 0
    assert "but the reference is 'openai/gpt-6-luna'; set reference: true on" in result.stderr


def test_explain_shows_the_map_of_each_question(run_command):
    calibration = json.loads(run_command("explain", "request.json", "--json").stdout)["calibration"]
    assert [(row["question"], row["group_level"], row["method"]) for row in calibration["questions"]] == [
        ("refund", "wording", "shares"),
        ("team", "name", "identity"),
        ("urgency", None, None),
    ]
    assert calibration["reference"] == "typesafe/jev-latest"
    assert "Calibration to the reference, typesafe/jev-latest" in run_command("explain", "request.json").stdout


def test_explain_names_the_question_that_rules_a_target_out(run_command):
    output = run_command("explain", "request.json", require_calibration=True).stdout
    assert "ruled out: has no calibration map for question 'urgency'" in output
