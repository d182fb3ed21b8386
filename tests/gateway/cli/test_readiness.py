"""What `probity check` shows about automatic calibration, with a journal in each condition."""

import json
import sqlite3
from contextlib import closing

import pytest

from probity.gateway.config.loader import ConfigSource
from probity.gateway.journal.database import JournalDatabase
from probity.gateway.stores.backend import get_date
from tests.support.calibration_files import build_map, write_calibration
from tests.support.calibration_states import AUTO_ALIAS, build_group, build_mixed_state, build_state, store_states
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config
from tests.support.journals import ONE_QUESTION, create_answer_sampler, fill_journal, generate_rows
from tests.support.processes import find_free_port, write_config

CONFIG = build_config({"m": AUTO_ALIAS}, journal={})


def read_calibration(directory):
    result = run_cli("check", "--json", cwd=directory)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["aliases"][0]["calibration"]


def test_each_group_has_a_row_with_its_state_and_figures(tmp_path):
    store_states(tmp_path, CONFIG, {"m": build_mixed_state()})
    rows = [" ".join(line.split()) for line in run_cli("check", cwd=tmp_path).stdout.splitlines()]
    assert [row for row in rows if " yes/no " in row] == [
        "refund yes/no wording 72656675 stale 20 of 100 17.6 -> 0.6 18.7% -> 6.5%",
        "abuse yes/no wording 61627573 collecting 40 of 100 - -",
        "fraud yes/no wording 66726175 calibrated 500 17.6 -> 0.6 18.7% -> 6.5%",
        "spam yes/no wording 7370616d already matches 500 17.6 -> 0.6 18.7% -> 6.5%",
    ]


def test_json_has_every_group_and_the_text_is_truncated(tmp_path):
    store_states(tmp_path, CONFIG, {"m": build_state([build_group(f"q{index}") for index in range(200)])})
    assert len(read_calibration(tmp_path)["targets"][0]["groups"]) == 200
    assert "the 15 least ready of 200 groups" in run_cli("check", cwd=tmp_path).stdout


def test_control_characters_in_a_question_name_are_escaped(tmp_path):
    store_states(tmp_path, CONFIG, {"m": build_state([build_group("\x1b[2J")])})
    assert r"\u001b[2J" in run_cli("check", cwd=tmp_path).stdout


def test_a_missing_journal_is_reported_and_not_created(tmp_path):
    write_config(tmp_path / "probity.yaml", CONFIG)
    calibration = read_calibration(tmp_path)
    assert calibration["notice"].startswith("There is no journal in")
    assert calibration["targets"][0]["state"] == "collecting"
    assert list(tmp_path.rglob("journal.db")) == []


def test_an_unreachable_journal_leaves_the_state_unknown(tmp_path):
    url = f"postgresql://probity:hunter2@127.0.0.1:{find_free_port()}/journal"
    write_config(tmp_path / "probity.yaml", CONFIG | {"journal": {"url": url}})
    assert read_calibration(tmp_path)["targets"][0]["state"] == "unknown"
    result = run_cli("check", cwd=tmp_path)
    assert "The journal cannot be read" in result.stdout
    assert "hunter2" not in result.stdout + result.stderr


def test_damaged_maps_are_reported(tmp_path):
    store_states(tmp_path, CONFIG, {"m": build_mixed_state()})
    with closing(sqlite3.connect(next(tmp_path.rglob("journal.db")))) as connection, connection:
        connection.execute("UPDATE probity_calibrations SET maps = '{'")
    assert read_calibration(tmp_path)["notice"].startswith("The stored maps are damaged")


@pytest.mark.parametrize(("model", "expected_state"), [("reference-version", "calibrated"), ("jev-2", "stale")])
def test_a_file_is_compared_with_the_last_version_in_the_journal(tmp_path, model, expected_state):
    path = tmp_path / write_calibration(tmp_path, [build_map("openai", "refund")])
    path.write_text(path.read_text().replace("typesafe/", "jev/"))  # the label in `generate_rows`
    alias = build_alias({"upstream": "jev", "model": "jev-latest"}, "openai", calibration=str(path))
    upstreams = {"jev": CONFIG["upstreams"]["typesafe"]}
    config_path = write_config(tmp_path / "probity.yaml", build_config({"m": alias}, upstreams=upstreams, journal={}))
    for age, version in ((600, "older"), (60, model)):
        fill_journal(config_path, generate_rows([age], create_answer_sampler(), version, ONE_QUESTION))
    assert read_calibration(tmp_path)["targets"][0]["state"] == expected_state


def test_a_reached_daily_cap_is_reported(tmp_path):
    config = build_config({"m": AUTO_ALIAS | {"calibration": {"max_calls_per_day": 2}}}, journal={})
    store_states(tmp_path, config, {"m": build_mixed_state()})
    with closing(JournalDatabase(ConfigSource.find(tmp_path / "probity.yaml").load())) as database:
        database.sample_counters.count_calls(get_date(), "m", [{"total": 2}])
        assert read_calibration(tmp_path)["notice"] is None
        database.sample_counters.count_calls(get_date(), "m", [{"total": 2}])
    assert "reached max_calls_per_day" in read_calibration(tmp_path)["notice"]
