"""Parsing a config, and its error messages."""

import pytest

from probity.gateway.config.defaults import build_default_yaml, find_providers
from probity.gateway.config.loader import ConfigError, parse_config

BASE_CONFIG = """\
upstreams:
  jev: {provider: typesafe, api_key: "${KEY}", url: "http://127.0.0.1:9"}
models:
  m:
    targets:
      - {upstream: jev}
"""
SECRET = "s3cret-value"


def parse_text(text, **overrides):
    file_bytes = text if isinstance(text, bytes) else text.encode()
    return parse_config(
        file_bytes, {"KEY": f" {SECRET}\n", "EMPTY": " ", "PORT": "81", "YAML": "a: [b"}, "p.yaml", overrides
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (BASE_CONFIG + "    timout: 5", "p.yaml:7: models.m.timout: is not a setting; did you mean timeout?"),
        (BASE_CONFIG + "timeout: 5", "p.yaml:7: timeout: is not a valid key in this section; check its indentation"),
        (BASE_CONFIG + "  m: {}", "p.yaml:7: models.m: is also set on line 4; remove one"),
        (BASE_CONFIG + "keys: {a: {key: $KEY}}", "keys.a.key: is a variable reference without braces"),
        (BASE_CONFIG.replace("url:", "base_url:"), "base_url: is not a setting; did you mean url?"),
        (BASE_CONFIG + "keys:", "p.yaml:7: keys: has no value"),
        (
            BASE_CONFIG.replace("KEY", "NONE"),
            "p.yaml:2: upstreams.jev.api_key: the variable NONE is not set; export it",
        ),
        (BASE_CONFIG.replace("KEY", "EMPTY"), "the variable EMPTY is empty"),
        (BASE_CONFIG.replace('"${KEY}"', "${KEY}"), 'write "${NAME}" in quotes'),
        (BASE_CONFIG.replace("${KEY}", "${KEY} x"), "upstreams.jev.api_key: must be ASCII with no spaces"),
        (BASE_CONFIG.replace('"${KEY}",', f'"{SECRET}" x'), "p.yaml:2: the file: is not valid YAML"),
        (
            BASE_CONFIG.replace("upstream: jev", "upstream: jevv"),
            "p.yaml:6: models.m.targets[0].upstream: unknown upstream jevv; did you mean jev?",
        ),
        (BASE_CONFIG.replace("typesafe", "acme"), "upstreams.jev.provider: must be one of openai, gemini"),
        (BASE_CONFIG.replace("http://", "http://u:p@"), "url contains credentials"),
        (BASE_CONFIG.replace("127.0.0.1", "127.0.0.256"), "must be a valid URL"),
        (
            BASE_CONFIG
            + "    usage_policy: strict\n    escalate: {below: 1, to: n}\n  n: {targets: [{upstream: jev}]}",
            "models.n: must have usage_policy: strict too",
        ),
        (
            BASE_CONFIG.replace("http://", ""),
            "must be a valid URL (check its host and port) that starts with http:// or https://",
        ),
        (BASE_CONFIG.replace("provider:", "capabilities: {imgs: true}, provider:"), "unknown field `imgs`"),
        (
            BASE_CONFIG.replace("provider:", "capabilities: {max_questions: -1}, provider:"),
            ">= 1 - at `$.max_questions`",
        ),
        (
            BASE_CONFIG.replace("provider:", "capabilities: {min_levels: 11}, provider:"),
            "min_levels exceeds max_levels",
        ),
        (
            BASE_CONFIG.replace("provider: typesafe", "capabilities: {box: true}, provider: openai"),
            "cannot represent box",
        ),
        (
            BASE_CONFIG.replace('api_key: "${KEY}"', f"api_key:{SECRET}"),
            "p.yaml:2: upstreams.jev.api_key:(hidden): has no value; add a space",
        ),
        (BASE_CONFIG.replace("provider:", "ca_file: /no/such.pem, provider:"), "ca_file: cannot be read"),
        (
            BASE_CONFIG.replace("{upstream: jev}", "{upstream: jev, weight: 2}"),
            "weight: has no effect, as no other target has priority 0",
        ),
        (
            BASE_CONFIG.replace("{upstream: jev}", "{upstream: jev, ignore: [provider]}"),
            "ignore[0]: should be 'prompt_cache'",
        ),
        (BASE_CONFIG + "    timeout: .inf", "models.m.timeout: must be a number with no unit"),
        (BASE_CONFIG + "default_model: n", "default_model: unknown alias n"),
        (BASE_CONFIG + "    shadow: {to: m}", "escalate and shadow form a cycle (m -> m)"),
        (
            BASE_CONFIG + "    escalate: {below: 0.5, to: n}\n  n: {targets: [{upstream: jev}], shadow: {to: m}}",
            "form a cycle",
        ),
        (BASE_CONFIG + "keys: {a: {key: k, models: [n]}}", "keys.a.models[0]: unknown alias n"),
        (BASE_CONFIG + 'keys: {a: {key: "${KEY}"}, b: {key: "${KEY}"}}', "keys.b.key: duplicates the key of a"),
        (
            BASE_CONFIG + "keys: {a: {key: k, daily_budget_usd: 1}}",
            "p.yaml:6: models.m.targets[0]: has no price, but key a has a budget",
        ),
        (
            BASE_CONFIG
            + "  n: {targets: [{upstream: jev, usd_per_million_input_tokens: 0}], escalate: {below: 1, to: m}}\n"
            "keys: {a: {key: k, daily_budget_usd: 1, models: [n]}}",
            "models.m.targets[0]: has no price",
        ),
        (
            "upstreams: {a: {provider: openai, api_key: k, requests_per_minute: 3},"
            " b: {provider: openai, api_key: k}}\n"
            "models: {m: {targets: [{upstream: a}]}}",
            "upstreams.b: shares a key with a; set the same requests_per_minute on both",
        ),
        (BASE_CONFIG + "server: {host: 0.0.0.0}", "server.host: with no keys, 0.0.0.0 would accept unauthenticated"),
        (BASE_CONFIG.partition("models")[0] + "models: {}", "models: is empty"),
        ("", "upstreams: is required"),
        ("- a", "must be a mapping"),
        ("a: &a [*a]", "nesting depth exceeds 16"),
        (b"# \xe9\n" + BASE_CONFIG.encode(), "is not UTF-8 text"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and "\n" not in value else "",
)
def test_an_error_gives_the_line_path_and_fix(text, expected_message):
    with pytest.raises(ConfigError) as raised:
        parse_text(text)
    assert expected_message in str(raised.value)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "template",
    [
        BASE_CONFIG.replace('api_key: "${KEY}"', text)
        for text in (
            "api_key:S",
            "api_key S",
            "api_key=S",
            "S",
            "S: x",
            'api_key: "${S}"',
            "api_key: *S",
            "api_key: !S!x y",
            "[S]: x",
            "headers: {Authorization:Bearer S}",
            "headers: {Bearer S: x}",
            "capabilities: {S: 1}",
            "capabilities: {url_kinds: [S]}",
        )
    ]
    + [
        BASE_CONFIG + text
        for text in ("keys: {S: }", "keys: {S: {admin: true}}", "default_model: S", "server: {host: S}")
    ]
    + [BASE_CONFIG.replace("upstream: jev", "upstream: S"), BASE_CONFIG + "    shadow: {to: S}"],
)
@pytest.mark.parametrize(
    "secret", ["sk-proj-abc", "AIzaSyA1b2C3d4", "0f9e8d7c6b5a4f3e", "ts_live_9Xk2mQ7", "correcthorsebatterystaple"]
)
def test_no_error_contains_a_secret(template, secret):
    with pytest.raises(ConfigError) as raised:
        parse_text(template.replace("S", secret))
    assert secret[-8:] not in str(raised.value)


@pytest.mark.parametrize(
    "name", ["OpenAI", "gpt4o", "K8S_OPENAI_KEY", "llama3:8b", "jev-20261001", "myFastModel", "*/*"]
)
def test_an_ordinary_name_is_not_redacted(name):
    with pytest.raises(ConfigError) as raised:
        parse_text(BASE_CONFIG.replace("upstream: jev", f'upstream: "{name}"'))
    assert f"unknown upstream {name};" in str(raised.value)


def test_a_substituted_secret_with_the_form_of_a_name_is_redacted():
    with pytest.raises(ConfigError, match=r"unknown alias \(hidden\)"):
        parse_config((BASE_CONFIG + 'default_model: "${KEY}"').encode(), {"KEY": "open-sesame"}, "p.yaml")


@pytest.mark.parametrize(
    "file_bytes",
    [("\ufeff" + BASE_CONFIG).encode(), BASE_CONFIG.replace("\n", "\r\n\r\n").encode(), BASE_CONFIG.encode("utf-16")],
)
def test_a_bom_crlf_and_utf16_are_accepted(file_bytes):
    assert parse_text(file_bytes) == parse_text(BASE_CONFIG)


def test_scalars_variables_and_merge_keys_keep_their_values():
    config = parse_text(
        BASE_CONFIG.replace(
            "provider:",
            'headers: {x-a: "${YAML} $${KEY}"}, capabilities: {images: false, max_questions: 64}, provider:',
        )
        + "  no: &base {targets: [{upstream: jev, model: 1.10}], timeout: 5}\n"
        + '  copy: {<<: *base, timeout: 6}\nserver: {port: "${PORT}"}'
    )
    upstream = config.upstreams["jev"]
    assert upstream.api_key == [SECRET]
    assert upstream.headers == {"x-a": "a: [b ${KEY}"}
    assert config.server.port == 81
    assert upstream.capabilities == {"images": False, "max_questions": 64}
    assert config.models["no"].targets[0].model == "1.10"
    assert config.models["copy"].timeout == 6
    assert SECRET not in repr(config)


def test_command_line_overrides_are_validated():
    with pytest.raises(ConfigError, match="with no keys"):
        parse_text(BASE_CONFIG, host="0.0.0.0")


def test_the_default_config_is_built_from_provider_keys():
    environment = {
        "GEMINI_API_KEY": "g",
        "OPENAI_API_KEY": "o",
        "OPENAI_BASE_URL": "http://127.0.0.1:8080/v1",
        "TYPESAFE_API_KEY": "",
    }
    config = parse_config(build_default_yaml(find_providers(environment), "k").encode(), environment, None)
    assert [target.model for target in config.models["auto"].targets] == ["gpt-6-luna", "gemini-decision-2"]
    assert config.find_alias_name("gemini-decision-1") == "gemini-*"
    assert config.find_alias_name("jev-latest") is None
    assert config.upstreams["openai"].url is None
    assert config.keys["app"].key == ["k"]
