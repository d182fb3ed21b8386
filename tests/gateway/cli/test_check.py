import json

from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import find_free_port, write_config


def test_config_with_yml_extension_is_reported(tmp_path):
    (tmp_path / "probity.yml").touch()
    assert "probity.yml would be ignored" in run_cli("check", cwd=tmp_path, OPENAI_API_KEY="k").stderr


def test_routes_are_printed_without_secrets_or_calls(cli, simulator):
    result = cli("check")
    assert result.returncode == 0
    assert "gemini/gemini-decision-1" in result.stdout
    assert "secret" not in result.stdout
    assert not simulator.call_counts


def test_live_check_diagnoses_each_fault(tmp_path, simulator):
    faults = ("none", "bad-key", "no-credit", "unknown-model")
    targets = [*(build_target("gemini", model=f"g+{fault}") for fault in faults), "openai", "typesafe"]
    wrong_urls = {
        "openai": {"url": f"{simulator.url}/nowhere"},
        "typesafe": {"url": f"http://127.0.0.1:{find_free_port()}"},
    }
    write_config(tmp_path / "probity.yaml", build_config({"m": build_alias(*targets)}, simulator.url, wrong_urls))
    result = run_cli("check", "--live", "--json", cwd=tmp_path)
    diagnoses = [probe["diagnosis"].replace(",", ":").partition(":")[0] for probe in json.loads(result.stdout)["live"]]
    assert diagnoses == ["answered as g+none", "bad key", "no credit", "unknown model", "wrong URL", "wrong URL"]
    assert result.returncode == 1
    assert simulator.call_counts == {"gemini": 4}


def test_json_keys_are_stable(cli):
    report = json.loads(cli("check", "--live", "--json").stdout)
    assert list(report) == ["aliases", "live", "stores", "keys"]
    assert list(report["aliases"][0]) == ["alias", "policies", "routes", "destinations"]
    assert list(report["aliases"][0]["routes"][0]) == [
        "priority",
        "weight",
        "target",
        "provider",
        "url",
        "price",
        "is_priced_by_model",
    ]
    assert list(report["live"][0]) == ["target", "ok", "ms", "diagnosis"]
    assert list(report["stores"][0]) == ["store", "ok", "diagnosis"]
