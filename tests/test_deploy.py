"""The dashboard and the scrape config against a real Prometheus, and the files that the kustomization carries."""

import json
import math
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from functools import partial

import pytest
import yaml

from tests.support import wire_formats
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config
from tests.support.processes import (
    PROBITY_COMMAND,
    REPOSITORY_ROOT,
    find_free_port,
    http_client,
    require_program,
    start_gateway_process,
    start_process,
    wait_until,
)

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY_DIRECTORY / "dashboard.json").read_text())
VARIABLE_VALUES = {"job": "probity", "alias": ".*", "__rate_interval": "5m", "__range": "1h"}


@contextmanager
def start_prometheus(directory, gateway_port, admin_key):
    """Run deploy/prometheus.yaml with another target port and a shorter interval. Yield a function for its API."""
    config_text = (DEPLOY_DIRECTORY / "prometheus.yaml").read_text()
    config_path, address = directory / "prometheus.yaml", f"127.0.0.1:{find_free_port()}"
    config_path.write_text(config_text.replace(":8080", f":{gateway_port}").replace(": 15s", ": 1s"))
    shutil.copy(DEPLOY_DIRECTORY / "alerts.yaml", directory)
    (directory / "probity-admin-key").write_text(f"{admin_key}\n")

    def call_api(path, **parameters):
        return http_client.get(f"http://{address}/api/v1/{path}", params=parameters).raise_for_status().json()["data"]

    options = [f"--config.file={config_path}", f"--web.listen-address={address}", f"--storage.tsdb.path={directory}/db"]
    with start_process([require_program("prometheus"), *options], stderr=subprocess.DEVNULL):
        wait_until(lambda: http_client.get(f"http://{address}/-/ready").is_success)
        yield call_api


def substitute_variables(query):
    return re.sub(r"\$(\w+)", lambda match: VARIABLE_VALUES[match[1]], query)


def send_demo_requests(port):
    """Request an answer with a calibration sample, a fallback, and a reply that fails verification."""
    for model in ("triage", "fallback", "phantom"):
        body = wire_formats.build_request_body("openai", model=model)
        http_client.post(f"http://127.0.0.1:{port}{wire_formats.PATHS['openai']}", json=body)


@pytest.mark.slow
def test_each_dashboard_query_returns_data_from_the_demo(tmp_path):
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    variable_queries = [
        variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"
    ]
    port = find_free_port()
    with (
        start_process([*PROBITY_COMMAND, "demo", "--serve", "--port", str(port)], stdout=subprocess.DEVNULL),
        start_prometheus(tmp_path, port, "any") as call_api,
    ):

        def has_data(query):
            """Send requests if it has none yet, since a rate needs an increase between two scrapes."""
            samples = call_api("query", query=substitute_variables(query))["result"]
            if any(math.isfinite(float(sample["value"][1])) for sample in samples):
                return True
            send_demo_requests(port)
            time.sleep(0.5)
            return False

        for query in queries:
            wait_until(partial(has_data, query), timeout=90)
        for query in variable_queries:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", substitute_variables(query)).groups()
            assert call_api(f"label/{label}/values", **{"match[]": selector})


@pytest.mark.slow
def test_an_authenticated_scrape_fires_the_budget_alert(tmp_path):
    keys = {"ops": {"key": "ops-secret", "admin": True}, "app": {"key": "app", "models": [], "daily_budget_usd": 0}}
    with (
        start_gateway_process(tmp_path, build_config({"m": build_alias("typesafe")}, keys=keys)) as gateway,
        start_prometheus(tmp_path, gateway.port, "ops-secret") as call_api,
    ):
        (alert,) = wait_until(lambda: call_api("alerts")["alerts"])
    assert alert["annotations"]["summary"] == "Key app has spent 100% of its budget for the day."


def test_the_config_map_has_every_file_that_the_config_needs(tmp_path):
    (config_map,) = yaml.safe_load((DEPLOY_DIRECTORY / "kustomization.yaml").read_text())["configMapGenerator"]
    for file in config_map["files"]:
        shutil.copy(DEPLOY_DIRECTORY / file, tmp_path)
    result = run_cli("check", "--no-secrets", cwd=tmp_path)
    assert "auto (default, calibration)" in result.stdout
    assert "Warning" not in result.stderr
