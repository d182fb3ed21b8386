"""The docs' examples run, their links resolve, and they mention every public name."""

import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict

import jsonschema_rs
import pytest
import yaml

from probity.adapters.diagnosis import Fault
from probity.adapters.presets import PRESETS
from probity.decision.capabilities import Capabilities
from probity.decision.errors import HTTP_STATUS_BY_CODE
from probity.gateway.config.json_schema import build_json_schema
from probity.gateway.config.loader import parse_config
from probity.gateway.config.schema import ConfigSection
from probity.gateway.simulator.app import FAULTS
from probity.gateway.telemetry.metrics import Metrics
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config
from tests.support.processes import (
    REPOSITORY_ROOT,
    build_clean_environment,
    http_client,
    require_program,
    start_gateway_process,
    write_config,
)

PAGES = {
    path.name: path
    for path in (
        REPOSITORY_ROOT / "README.md",
        REPOSITORY_ROOT / "HANDOFF.md",
        *(REPOSITORY_ROOT / "docs").glob("*.md"),
    )
}


def read_page(name):
    return PAGES[name].read_text()


def find_code_blocks(language, *names):
    return [
        block
        for name in names or PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", read_page(name), re.DOTALL)
    ]


class PlaceholderEnvironment(defaultdict):
    """An environment in which every variable is set."""

    def get(self, name, _default=None):
        return "redis://127.0.0.1:9" if name == "REDIS_URL" else name


@pytest.mark.parametrize(
    "text",
    [
        *(block for block in find_code_blocks("yaml") if "targets:" in block),
        *((REPOSITORY_ROOT / name).read_text() for name in ("config.example.yaml", "deploy/config/probity.yaml")),
    ],
    ids=lambda text: text[:30],
)
def test_config_example_loads(text, monkeypatch):
    monkeypatch.setattr("shutil.which", str)  # the cloud tools need not be installed, and are not run
    if "upstreams:" not in text:
        text += yaml.safe_dump(
            {"upstreams": {name: {"provider": "typesafe", "api_key": "k"} for name in ("jev", "openai", "gemini")}}
        )
    if "calibration: auto" in text and "journal:" not in text:
        text += "journal: {}\n"
    assert parse_config(text.encode(), PlaceholderEnvironment(), "docs").models
    assert list(jsonschema_rs.iter_errors(build_json_schema(), yaml.safe_load(text))) == []


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, simulator_url):
    with start_gateway_process(
        tmp_path_factory.mktemp("docs"), build_config({"auto": build_alias("typesafe")}, simulator_url)
    ) as gateway_process:
        yield gateway_process


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", find_code_blocks("python", "README.md", "clients.md"), ids=lambda code: code.split()[1]
)
def test_sdk_example_runs_and_bounds_the_billed_calls_for_an_invalid_reply(gateway, simulator, code):
    assert "http://127.0.0.1:8080" in code
    command = [sys.executable, "-c", code.replace("http://127.0.0.1:8080", gateway.url)]
    assert 0.5 < float(subprocess.check_output(command, env=build_clean_environment(), timeout=60).split()[0]) < 1
    simulator.faults["typesafe"] = "phantom"
    result = subprocess.run(command, env=build_clean_environment(), capture_output=True, text=True, timeout=60)
    expected_invalid_calls = 1 if "OpenAI(" in code else 2
    assert "failed verification" in result.stderr
    assert simulator.call_counts == {"typesafe": 1 + expected_invalid_calls}


def test_readme_request_gets_the_documented_reply(gateway, simulator):
    command = find_code_blocks("sh", "README.md")[0].replace("http://127.0.0.1:8080", gateway.url)
    reply = json.loads(subprocess.check_output([require_program("bash"), "-c", command]))
    documented_reply = json.loads(find_code_blocks("json", "README.md")[0])
    assert reply | {"usage": {"input_tokens": reply["usage"]["input_tokens"]}} == documented_reply


@pytest.mark.slow
def test_command_examples_succeed(tmp_path, simulator):
    models = {"triage": build_alias("typesafe", "openai"), "luna": build_alias("openai")}
    write_config(tmp_path / "probity.yaml", build_config(models, simulator.url))
    (tmp_path / "request.json").write_text(find_code_blocks("json", "commands.md")[0])
    (tmp_path / "questions.yaml").write_text(find_code_blocks("yaml", "files.md")[0])
    extra_rows = "".join(f"{index},Order {index},no\n" for index in range(300))
    (tmp_path / "tickets.csv").write_text(find_code_blocks("csv", "files.md")[0] + extra_rows)
    assert http_client.put(
        f"{simulator.url}/simulator/script", content=find_code_blocks("yaml", "commands.md")[0]
    ).is_success
    commands = "".join(find_code_blocks("sh", "commands.md", "files.md", "calibration.md")).splitlines()
    assert [run_cli(*shlex.split(command)[1:], cwd=tmp_path).returncode for command in commands] == [0] * 7


METRIC_NAMES = {family.name + "_total" * (family.type == "counter") for family in Metrics().registry.collect()}


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        (
            "configuration.md",
            {field for section in ConfigSection.__subclasses__() for field in section.model_fields}
            - {"ttl", "below", "to", "sample"},
        ),
        ("providers.md", {*PRESETS, *Capabilities.__struct_fields__}),
        ("operations.md", {*HTTP_STATUS_BY_CODE, *(name.removeprefix("probity_") for name in METRIC_NAMES)}),
        ("commands.md", set(FAULTS)),
        ("fallback.md", set(Fault) - {Fault.BLOCKED}),  # a block is returned as a result, not as a fault
    ],
)
def test_public_names_are_documented(name, terms):
    assert terms - set(re.findall(r"`([\w-]+)`", read_page(name))) == set()


def test_links_resolve():
    for path in PAGES.values():
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text()):
            linked_path = path.parent / file if file else path
            assert linked_path.exists(), file
            if anchor:
                assert anchor in [
                    heading.lower().replace(" ", "-").replace("'", "")
                    for heading in re.findall(r"^#+ (.*)", linked_path.read_text(), re.MULTILINE)
                ]


def test_alerts_and_queries_are_valid_and_name_real_metrics(tmp_path):
    queries = re.findall(r"`([^`]*probity_shadow[^`]*)`", read_page("policies.md"))
    alerts, dashboard = REPOSITORY_ROOT / "deploy/alerts.yaml", REPOSITORY_ROOT / "deploy/dashboard.json"
    referenced_metrics = re.findall(r"probity_\w+", alerts.read_text() + dashboard.read_text() + " ".join(queries))
    assert {re.sub(r"_(sum|count|bucket)$", "", name) for name in referenced_metrics} <= METRIC_NAMES
    rules = [{"record": f"query{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "docs", "rules": rules}]}))
    subprocess.run(
        [require_program("promtool"), "check", "rules", alerts, tmp_path / "rules.yaml"],
        check=True,
        capture_output=True,
    )
