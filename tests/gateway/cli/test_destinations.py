"""`explain` and `check` list the upstreams that content can reach."""

import functools
import json

import pytest

from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config
from tests.support.processes import write_config
from tests.support.wire_formats import build_request_body

MODELS = {
    "m": build_alias(
        "openai", "typesafe", calibration="auto", escalate={"below": 0.7, "to": "careful"}, shadow={"to": "next"}
    ),
    "careful": build_alias("gemini"),
    "next": build_alias("openrouter", escalate={"below": 0.7, "to": "careful"}, shadow={"to": "jev-1"}),
    "jev-*": {"targets": [{"upstream": "typesafe"}]},
}
KEYS = {
    "eu": {"key": "secret-1", "upstreams": ["typesafe", "openrouter"]},
    "app": {"key": "secret-2", "models": ["m", "jev-2"]},
    "any": {"key": "secret-3"},
}


@pytest.fixture
def cli(tmp_path):
    write_config(tmp_path / "probity.yaml", build_config(MODELS, keys=KEYS, journal={}))
    (tmp_path / "request.json").write_text(json.dumps(build_request_body("typesafe")))
    return functools.partial(run_cli, cwd=tmp_path)


def list_paths(report):
    return [(destination["upstream"], *destination["via"]) for destination in report["destinations"]]


def test_explain_and_check_list_the_destination_of_every_policy(cli):
    expected_paths = [
        ("openai",),
        ("typesafe",),
        ("gemini", "escalation"),
        ("openrouter", "shadow"),
        ("gemini", "shadow", "escalation"),
        ("openai", "calibration"),
        ("typesafe", "calibration"),
    ]
    assert list_paths(json.loads(cli("explain", "request.json", "--json").stdout)) == expected_paths
    assert list_paths(json.loads(cli("check", "--json").stdout)["aliases"][0]) == expected_paths
    assert "shadow > escalation" in cli("explain", "request.json").stdout
    assert "Content can reach: openrouter (request), gemini (escalation), typesafe (shadow)" in cli("check").stdout


def test_explain_applies_the_upstreams_of_a_key(cli):
    explanation = json.loads(cli("explain", "request.json", "--key", "eu", "--json").stdout)
    assert [candidate["target"] for candidate in explanation["candidates"]] == ["typesafe/jev-latest"]
    assert explanation["ruled_out"] == [
        {"target": "openai/gpt-6-luna", "reason": "is not allowed by this key's upstreams setting"}
    ]
    assert list_paths(explanation) == [("typesafe",), ("openrouter", "shadow")]


@pytest.mark.parametrize(
    ("key", "expected_status", "expected_text"),
    [("eu", 1, "is not allowed"), ("app", 1, "may not use the model 'careful'"), ("apps", 2, "did you mean app?")],
)
def test_explain_fails_for_a_key_that_cannot_use_the_alias(cli, key, expected_status, expected_text):
    result = cli("explain", "request.json", "--model", "careful", "--key", key)
    assert result.returncode == expected_status
    assert expected_text in result.stdout + result.stderr


def test_check_lists_the_destinations_of_each_restricted_key(cli):
    assert json.loads(cli("check", "--json").stdout)["keys"] == [
        {
            "key": "eu",
            "upstreams": {
                "m": ["typesafe", "openrouter"],
                "careful": [],
                "next": ["openrouter", "typesafe"],
                "jev-*": ["typesafe"],
            },
        },
        {"key": "app", "upstreams": {"m": ["openai", "typesafe", "gemini", "openrouter"], "jev-2": ["typesafe"]}},
    ]


def test_check_warns_of_a_key_that_an_alias_cannot_serve(cli):
    result = cli("check")
    assert result.returncode == 0
    assert "Warning: The key eu gets a 403 from careful, as" in result.stderr
    assert "none (403)" in result.stdout
