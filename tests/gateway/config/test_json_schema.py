"""`probity schema`. tests/test_docs.py also validates the docs' examples against it."""

import json

import jsonschema_rs
import pytest
import yaml

from probity.gateway.config.defaults import DEFAULT_PROVIDERS, build_default_yaml
from probity.gateway.config.json_schema import build_json_schema
from probity.gateway.config.loader import parse_config
from tests.support.cli import run_cli

SCHEMA = build_json_schema()
VALIDATOR = jsonschema_rs.validator_for(SCHEMA)
FULL_CONFIG = """
server: {host: 127.0.0.1, port: 8080, cors_origins: ["https://app.example"]}
limits: {max_body_bytes: 1_000_000}
journal: {keep_days: 1e3, content: true}
keys:
  one: {key: secret, admin: yes, requests_per_minute: "250", models: [m]}
  two: {key: [first, 12345], admin: "Off", requests_per_minute: null}
upstreams:
  a: &base {provider: typesafe, api_key: k, url: "http://127.0.0.1:9", headers: {x-version: 2}, account: 123}
  b: {<<: *base, api_key: null, capabilities: {max_questions: 4, images: 1, image_form: assets, hints: [user]}}
models:
  m:
    targets: [{upstream: a, model: 1.10, ignore: [user]}, {upstream: b, model: no}]
    calibration: auto
    cache: {ttl: 5}
    escalate: {below: .5, to: n}
    shadow: {to: n}
    journal: {content: false}
    on_invalid: fallback
  n: {targets: [{upstream: a}], calibration: {sample: 0.1}}
  "x-*": {targets: [{upstream: a}], calibration: maps.json}
"""
NAME_MAPPINGS = ("keys", "upstreams", "models", "headers")


def replace_scalars(value, replacement):
    if isinstance(value, dict):
        return {name: replace_scalars(item, replacement) for name, item in value.items()}
    return [replace_scalars(item, replacement) for item in value] if isinstance(value, list) else replacement


def iter_misspellings(value, parent_name=None):
    """Yield a copy of `value` for each of its sections, with an unknown key added to that section."""
    if isinstance(value, list):
        for item in value:
            yield from ([changed_item] for changed_item in iter_misspellings(item))
    elif isinstance(value, dict):
        if parent_name not in NAME_MAPPINGS:
            yield value | {"misspelled": 1}
        for name, item in value.items():
            yield from (value | {name: changed_item} for changed_item in iter_misspellings(item, name))


def test_the_command_prints_a_valid_schema(tmp_path):
    printed_schema = json.loads(run_cli("schema", cwd=tmp_path).stdout)
    assert printed_schema == SCHEMA
    assert jsonschema_rs.meta.is_valid(printed_schema)


def test_every_form_that_the_loader_accepts_is_valid():
    assert parse_config(FULL_CONFIG.encode(), {}, "test.yaml").models
    assert list(VALIDATOR.iter_errors(yaml.safe_load(FULL_CONFIG))) == []


def test_the_config_that_init_writes_is_valid():
    text = build_default_yaml(dict.fromkeys(DEFAULT_PROVIDERS, "KEY"), "secret", journal=True)
    assert list(VALIDATOR.iter_errors(yaml.safe_load(text))) == []


def test_a_variable_is_valid_in_place_of_any_scalar():
    assert list(VALIDATOR.iter_errors(replace_scalars(yaml.safe_load(FULL_CONFIG), "${NAME}"))) == []


def test_an_unknown_key_is_invalid_in_every_section():
    configs = list(iter_misspellings(yaml.safe_load(FULL_CONFIG)))
    assert [VALIDATOR.is_valid(config) for config in configs] == [False] * 21


@pytest.mark.parametrize(
    ("valid_text", "invalid_text"),
    [
        ("port: 8080", "port: 70000"),
        ("port: 8080", "port: http"),
        ("ttl: 5", "ttl: 5s"),
        ("admin: yes", "admin: maybe"),
        ("provider: typesafe", "provider: acme"),
        ("provider: typesafe, ", ""),
        ("on_invalid: fallback", "on_invalid: retry"),
        ("max_questions: 4", "max_questions: 0"),
        ("models: [m]", "models: m"),
    ],
)
def test_an_invalid_value_is_rejected(valid_text, invalid_text):
    assert not VALIDATOR.is_valid(yaml.safe_load(FULL_CONFIG.replace(valid_text, invalid_text)))


def test_every_setting_except_capabilities_has_a_description():
    sections = [SCHEMA, *(section for name, section in SCHEMA["definitions"].items() if name != "Capabilities")]
    settings = [setting for section in sections for setting in section["properties"].items()]
    assert [name for name, setting in settings if "description" not in setting] == []
