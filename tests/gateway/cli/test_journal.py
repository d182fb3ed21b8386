"""The commands `probity journal show`, `export` and `drift`."""

# ruff: noqa: F811  (tests take the imported fixtures as parameters)

import csv
import json
import random

import pytest

from probity.gateway.journal.rollups import DAY
from tests.support import wire_formats
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.journal_fixtures import journal_config, postgres_server, postgres_url  # noqa: F401
from tests.support.journals import (
    ONE_QUESTION,
    create_answer_sampler,
    fill_journal,
    generate_rows,
    wait_for_entries,
    write_journal_config,
)
from tests.support.processes import (
    http_client,
    start_gateway_process,
    write_config,
)

PATH, BODY = wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe")
MODELS = {
    "m": build_alias(build_target("typesafe", usd_per_million_input_tokens=1)),
    "second": build_alias(build_target("gemini", usd_per_million_input_tokens=1)),
    "jev-*": {"targets": [{"upstream": "typesafe"}]},
}


def start_gateway(directory, simulator, **journal):
    return start_gateway_process(directory, build_config(MODELS, simulator.url, journal={"content": True, **journal}))


@pytest.mark.parametrize(
    ("yes_rate", "count", "model", "expected_verdicts", "expected_exit_code"),
    [
        (0.4, 1000, "jev-1.14.0", [("jev-1.14.0", "steady")], 0),
        (0.5, 1000, "jev-1.15.0", [("all", "shift"), ("jev-1.15.0", "shift")], 1),
        (1.0, 99, "jev-1.14.0", [("jev-1.14.0", "too few")], 0),
    ],
)
def test_drift_reports_the_model_version_and_sets_the_exit_code(
    tmp_path, yes_rate, count, model, expected_verdicts, expected_exit_code
):
    config_path, rng = write_journal_config(tmp_path), random.Random(1)
    for ages, period_yes_rate, period_model in (
        (range(9 * DAY, 10 * DAY, 20), 1, "jev-1.14.0"),
        (range(DAY + 100, 8 * DAY - 100, 87), 0.4, "jev-1.14.0"),
        (range(count), yes_rate, model),
    ):
        sampler = create_answer_sampler(period_yes_rate, rng)
        fill_journal(config_path, generate_rows(ages, sampler, period_model, ONE_QUESTION))
    result = run_cli("journal", "drift", "--alias", "m", "--json", cwd=tmp_path)
    assert [(row["model"], row["verdict"]) for row in json.loads(result.stdout)["rows"]] == expected_verdicts
    assert result.returncode == expected_exit_code
    assert run_cli("journal", "drift", cwd=tmp_path).returncode == expected_exit_code


def test_export_writes_csv_for_spreadsheets_and_jsonl_for_compare(tmp_path, simulator, journal_config):
    with start_gateway(tmp_path, simulator, **journal_config) as gateway:
        for dialect, content in (("openai", "=1+1\nrefund"), ("typesafe", {"price": 1.5}), ("gemini", "é")):
            gateway.post(wire_formats.PATHS[dialect], wire_formats.build_request_body(dialect, content=content))
        gateway.post(PATH, BODY | {"model": "second"})
    for name in ("out.csv", "out.jsonl"):
        assert gateway.run_command("journal", "export", "--alias", "m", "--since", "1h", "-o", name).returncode == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["content"] for row in rows] == ["'=1+1\nrefund", '{"price":1.5}', "é"]
    assert {row["team.answer"] for row in rows} <= set(wire_formats.TICKET_QUESTIONS["team"][2])
    assert all(0 <= float(row["urgency.score"]) <= 2 for row in rows)
    simulator.call_counts.clear()
    assert gateway.run_command("compare", "out.jsonl", "m", "second").returncode == 0
    assert simulator.call_counts == {"typesafe": 3, "gemini": 3}
    assert "already exists" in gateway.run_command("journal", "export", "-o", "out.csv").stderr
    assert "Wrote 0" in gateway.run_command("journal", "export", "--since", "2999-01-01", "-o", "none.jsonl").stderr


def test_export_contains_the_model_name_that_matched_a_pattern(tmp_path, simulator):
    with start_gateway(tmp_path, simulator) as gateway:
        wait_for_entries(gateway, gateway.post(PATH, BODY | {"model": "jev-latest"}).headers["x-request-id"])
        gateway.run_command("journal", "export", "-o", "out.jsonl")
    line = json.loads((tmp_path / "out.jsonl").read_text())
    assert line["alias"] == "jev-*"
    assert line["request"]["model"] == "jev-latest"


@pytest.mark.parametrize(
    "json_value",
    ["1e999", "9" * 5000, r'"\ud800"', r'"\u0000"'],
    ids=["float overflow", "long integer", "lone surrogate", "NUL"],
)
def test_commands_succeed_after_requests_with_extreme_json_values(tmp_path, simulator, journal_config, json_value):
    question = f'{{"type":"score","instructions":{{"n":{json_value}}},"criteria":[[{json_value}],"high"]}}'
    body = f'{{"model":"m","state":{{"n":{json_value}}},"questions":{{"q":{question}}}}}'
    headers = {"content-type": "application/json", "x-request-id": "a"}
    with start_gateway(tmp_path, simulator, **journal_config) as gateway:
        for _ in range(10):
            http_client.post(gateway.url + PATH, content=body, headers=headers)
        gateway.post(PATH, BODY, **{"x-request-id": "a"})
    for arguments in (("show", "a"), ("drift",), ("export", "-o", "out.csv"), ("export", "-o", "out.jsonl")):
        assert gateway.run_command("journal", *arguments).returncode == 0, arguments


def test_show_and_explain_accept_a_state_with_a_duplicate_key(tmp_path, simulator):
    body = json.dumps(BODY | {"state": "STATE"}).replace('"STATE"', '{"k": 1, "k": 2}')
    (tmp_path / "request.json").write_text(body)
    with start_gateway(tmp_path, simulator) as gateway:
        assert gateway.run_command("explain", "request.json").returncode == 0
        request_id = http_client.post(gateway.url + PATH, content=body).headers["x-request-id"]
        wait_for_entries(gateway, request_id)
        result = gateway.run_command("journal", "show", request_id)
    assert result.returncode == 0
    assert '"k"' in result.stdout


def test_error_for_a_malformed_url_omits_the_password(tmp_path):
    write_config(tmp_path / "probity.yaml", {"journal": {"url": "postgresql://u:pa@ss:Word9@127.0.0.1/db"}})
    result = run_cli("journal", "drift", cwd=tmp_path)
    assert result.returncode == 2
    assert "%40" in result.stderr
    assert "Word9" not in result.stderr
