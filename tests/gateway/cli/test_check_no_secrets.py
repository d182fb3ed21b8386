"""`probity check --no-secrets`."""

import json
import select
import socket

import pytest

from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config
from tests.support.processes import write_config


@pytest.fixture
def check_config(tmp_path):
    def check_config(*options, upstream=None, alias=None, environment=None, **sections):
        models = {"m": build_alias("typesafe", "openai", **alias or {})}
        write_config(
            tmp_path / "probity.yaml", build_config(models, upstreams={"typesafe": upstream or {}}, **sections)
        )
        return run_cli("check", "--no-secrets", *options, cwd=tmp_path, **environment or {})

    return check_config


@pytest.mark.parametrize(
    "settings",
    [
        {"keys": {"a": {"key": "${A}"}, "b": {"key": ["${B}", "sha256:${C}", "${D}"]}}},
        {"upstream": {"api_key": ["${A}", "${B}"], "headers": {"authorization": "Bearer ${C}"}}},
        {"upstream": {"api_key": None, "api_key_file": "/missing/token"}},
        {"upstream": {"api_key": None, "api_key_command": ["missing-program", "${A}"]}},
        {"upstream": {"account": "${A}", "project": "${B}", "proxy": "http://${C}:${D}@127.0.0.1:${E}"}},
        *(
            {"upstream": {"url": url}}
            for url in ("${A}", "${A}/v1", "${A}://${B}:${C}/${D}?key=${E}", "http://[${A}]", "http://127.0.0.1:9${A}")
        ),
        {"redis_url": "${A}", "journal": {"url": "${B}"}},
        {"redis_url": "redis://:${A}@127.0.0.1:9/${B}", "journal": {"url": "postgresql://u:${A}@127.0.0.1:9/d"}},
    ],
    ids=str,
)
def test_missing_secrets_are_accepted(check_config, settings):
    result = check_config(**settings)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"alias": {"timout": 5}}, "did you mean timeout?"),
        ({"alias": {"calibration": "missing.json"}}, "the file cannot be read"),
        ({"alias": {"timeout": "${A}"}}, "the variable A is not set, and this setting is not a secret"),
        ({"alias": {"timeout": "${A}"}, "environment": {"A": "-1"}}, "should be greater than 0"),
        ({"keys": {"a": {"key": "${A}"}, "b": {"key": "${A}"}}}, "duplicates the key of a"),
        ({"keys": {"a": {"key": "${A}", "models": ["n"]}}}, "unknown alias n"),
        ({"keys": {"a": {"key": "$A"}}}, "is a variable reference without braces"),
        ({"upstream": {"api_key": "${A}", "api_key_file": "token"}}, "has both api_key and api_key_file"),
        ({"upstream": {"api_key": "${A}"}, "environment": {"A": "a b"}}, "must be ASCII with no spaces"),
        ({"upstream": {"url": "htp://${A}"}}, "must be a valid URL"),
        ({"upstream": {"url": "http://user:${A}@127.0.0.1:9"}}, "url contains credentials"),
        ({"upstream": {"ca_file": "missing.pem"}}, "cannot be read as PEM certificates"),
    ],
    ids=str,
)
def test_other_errors_are_found(check_config, settings, expected_message):
    result = check_config(**settings)
    assert result.returncode == 1
    assert expected_message in result.stderr


def test_no_command_is_run_no_connection_is_made_and_no_file_is_written(check_config, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        result = check_config(
            upstream={"url": f"http://{address}", "api_key": None, "api_key_command": ["touch", "marker"]},
            alias={"calibration": "auto"},
            redis_url=f"redis://{address}",
            journal={"url": f"postgresql://user@{address}/database"},
        )
        assert select.select([listener], [], [], 0)[0] == []
    assert result.returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["probity.yaml"]


def test_unchecked_secrets_are_listed_beside_the_json(check_config):
    upstream = {"api_key": None, "api_key_file": "token", "headers": {"a": "${UNSET}", "b": "${EMPTY}", "c": "${SET}"}}
    result = check_config("--json", upstream=upstream, environment={"EMPTY": "", "SET": "value"})
    assert result.stderr == "Not checked: ${UNSET}, ${EMPTY}, upstreams.typesafe.api_key_file.\n"
    assert json.loads(result.stdout)["aliases"][0]["alias"] == "m"


def test_a_secret_in_a_merged_mapping_is_accepted(tmp_path):
    (tmp_path / "probity.yaml").write_text(
        'upstreams:\n  a: &base {provider: typesafe, api_key: "${A}", url: "http://127.0.0.1:9"}\n  b: {<<: [*base]}\n'
        "models: {m: {targets: [{upstream: b}]}}"
    )
    assert run_cli("check", "--no-secrets", cwd=tmp_path).returncode == 0


def test_live_is_refused(check_config):
    assert "cannot be combined with --no-secrets" in check_config("--live").stderr
