import stat

import pytest

from probity.gateway.config.loader import parse_config
from tests.support.cli import run_cli


def test_init_writes_a_valid_private_config_and_never_overwrites_it(tmp_path):
    provider_keys = {"OPENAI_API_KEY": "provider-secret", "GEMINI_API_KEY": "provider-secret"}
    assert run_cli("init", cwd=tmp_path).returncode == 1
    assert run_cli("init", cwd=tmp_path, **provider_keys).returncode == 0
    config_path = tmp_path / "probity.yaml"
    config_text = config_path.read_text()
    assert "provider-secret" not in config_text
    assert stat.S_IMODE(config_path.stat().st_mode) == 0o600
    assert "openai/gpt-6-luna" in run_cli("check", cwd=tmp_path, **provider_keys).stdout
    assert "already exists" in run_cli("init", cwd=tmp_path, **provider_keys).stderr
    assert config_path.read_text() == config_text


@pytest.mark.parametrize("variables", [["OPENAI_API_KEY"], ["TYPESAFE_API_KEY", "OPENAI_API_KEY"]], ids=len)
def test_uncommenting_automatic_calibration_gives_a_valid_config(tmp_path, variables):
    provider_keys = dict.fromkeys(variables, "provider-secret")
    run_cli("init", cwd=tmp_path, **provider_keys)
    config_text = (tmp_path / "probity.yaml").read_bytes()
    uncommented_text = config_text.replace(b"# calibration: auto", b"calibration: auto")
    assert parse_config(config_text, provider_keys, "init").models["auto"].calibration is None
    assert parse_config(uncommented_text, provider_keys, "init").models["auto"].calibration is not None
