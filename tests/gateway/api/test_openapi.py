"""The OpenAPI document's component names, and fuzzing a gateway process from that document."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from probity.gateway.api.openapi import build_openapi_document
from tests.support.harness import build_alias, build_config
from tests.support.processes import build_clean_environment, start_gateway_process


def test_component_names_omit_the_package_name():
    components = json.loads(build_openapi_document())["components"]["schemas"]
    assert "dialects__schemas__typesafe__ChoiceQuestion" in components


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_reply_outside_the_schema(tmp_path, simulator):
    models = {"m": build_alias("openai", "gemini", "typesafe", "openrouter"), "*": build_alias("gemini", "openrouter")}
    with start_gateway_process(tmp_path, build_config(models, simulator.url, default_model="m")) as gateway:
        checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{gateway.url}/openapi.json",
            "--checks",
            checks,
        ]
        command += ["--phases", "fuzzing", "--max-examples", "25", "--seed", "1", "--suppress-health-check", "all"]
        result = subprocess.run(command, cwd=tmp_path, env=build_clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert simulator.call_counts.total() > 10
