"""Frameworks that wrap the decision APIs, tested through a gateway process against each simulated provider."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from probity.gateway.simulator.script import AnswerRule, Script
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import REPOSITORY_ROOT, build_clean_environment, start_gateway_process

pytestmark = pytest.mark.clients

CLIENT_SCRIPT_PATH = Path(__file__).with_name("call_gateway.py")


@pytest.mark.parametrize(
    ("library", "expected_refund"),
    [
        ("pydantic_ai", True),
        ("langchain_openai", 0.86),
        ("langchain_typesafe", 0.86),
        ("litellm", 0.86),
        ("dspy", True),
    ],
)
def test_each_library_gets_each_providers_answers(tmp_path, simulator, library, expected_refund):
    simulator.script = Script([AnswerRule("refund", 0.86), AnswerRule("team", {"sales": 0.9})])
    config = build_config(
        {name: build_alias(name) for name in wire_formats.DIALECTS}, simulator.url, keys={"app": {"key": "key"}}
    )
    environment = build_clean_environment(HOME=str(tmp_path), PYTHONPATH="", LITELLM_LOCAL_MODEL_COST_MAP="True")
    with start_gateway_process(tmp_path, config) as gateway:
        command = [
            REPOSITORY_ROOT / ".venv-clients/bin/python",
            CLIENT_SCRIPT_PATH,
            library,
            gateway.url,
            *wire_formats.DIALECTS,
        ]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=120)
    answers_by_dialect = dict(zip(wire_formats.DIALECTS, json.loads(output.splitlines()[-1]), strict=True))
    assert answers_by_dialect == {dialect: [expected_refund, "sales"] for dialect in wire_formats.DIALECTS}
    assert simulator.call_counts == dict.fromkeys(wire_formats.DIALECTS, 1)


def test_documented_lines_match_the_tested_program():
    section = (REPOSITORY_ROOT / "docs/clients.md").read_text().partition("## Frameworks")[2].partition("\n## ")[0]
    lines = re.findall(r"^\| .+ \| `(.+)` \|$", section, re.MULTILINE)
    missing_lines = [line for line in lines if line.removesuffix(", ...)") not in CLIENT_SCRIPT_PATH.read_text()]
    assert len(lines) == 5
    assert missing_lines == []
