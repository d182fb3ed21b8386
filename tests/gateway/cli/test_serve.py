"""The startup errors of `probity serve`."""

import pytest

from tests.support.cli import run_cli


def test_missing_config_and_provider_key_lists_the_key_variables(tmp_path):
    result = run_cli("serve", cwd=tmp_path)
    assert result.returncode == 1
    assert "set one of TYPESAFE_API_KEY, OPENAI_API_KEY" in result.stderr


@pytest.mark.parametrize(
    ("upstream_setting", "expected_message"),
    [
        ("api_key:sk-proj-4bC9x", "add a space after the colon"),
        ("capabilities: {box: true}", "cannot represent box"),
        ("capabilities: {max_questions: -1}", "max_questions"),
    ],
)
def test_invalid_config_is_rejected_without_printing_secrets(tmp_path, upstream_setting, expected_message):
    (tmp_path / "probity.yaml").write_text(
        f'upstreams: {{a: {{provider: openai, url: "http://127.0.0.1:9", {upstream_setting}}}}}\n'
        "models: {m: {targets: [{upstream: a}]}}"
    )
    result = run_cli("serve", "--port", "0", cwd=tmp_path)
    assert result.returncode == 1
    assert expected_message in result.stderr
    assert "4bC9x" not in result.stdout + result.stderr
