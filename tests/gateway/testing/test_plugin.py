"""The plugin in a separate pytest run, which loads it through its entry point."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.processes import build_clean_environment

TEST_MODULE = """
import json, logging, signal, sys, urllib.error, urllib.request
import pytest

def read_host_state():
    loggers = [logging.getLogger(name) for name in ("probity", "uvicorn.error", "uvicorn.access")]
    settings = [(logger.level, logger.propagate, [*logger.handlers], [*logger.filters]) for logger in loggers]
    root = logging.getLogger()
    return settings, root.level, len(root.handlers), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)

def ask(gateway):
    body = {"model": "m", "state": "Hello", "questions": {"fraud": {"type": "noul", "instructions": "Fraud?"}}}
    request = urllib.request.Request(
        gateway.url + "/v1/systemone", json.dumps(body).encode(), {"content-type": "application/json"}
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.headers["x-probity-upstream"]
    except urllib.error.HTTPError as error:
        error.close()  # otherwise Python 3.14 warns when it is collected, in a later test
        raise

def swallow_error(gateway):
    try:
        ask(gateway)
    except urllib.error.HTTPError:
        pass

def test_unused():
    global HOST_STATE
    HOST_STATE = read_host_state()
    assert {name for name in sys.modules if name.startswith(("probity", "uvicorn", "pydantic", "msgspec"))} == {
        "probity", "probity.gateway", "probity.gateway.testing", "probity.gateway.testing.plugin"
    }

def test_outage(probity_gateway, capsys, caplog):
    probity_gateway.set_answer("fraud", True)
    probity_gateway.set_fault("typesafe", "down")
    assert {ask(probity_gateway) for _ in range(20)} == {"openai"}
    assert (capsys.readouterr(), caplog.records) == (("", ""), [])
    assert read_host_state() == HOST_STATE

def test_swallowed(probity_gateway):
    swallow_error(probity_gateway)

def test_raised(probity_gateway):
    ask(probity_gateway)

def test_teardown(probity_gateway, request):
    request.addfinalizer(lambda: swallow_error(probity_gateway))

def test_clean(probity_gateway):
    assert (probity_gateway.requests, probity_gateway.call_counts) == ([], {})
    probity_gateway.set_answer("fraud", True)
    assert ask(probity_gateway) == "typesafe"
"""


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin") / "project"
    directory.mkdir()
    (directory / "test_app.py").write_text(TEST_MODULE)
    options = ["-p", "no:cacheprovider", "--assert=plain", "-W", "error", "--junitxml", "../report.xml"]
    command = [sys.executable, "-B", "-m", "pytest", *options]
    subprocess.run(command, cwd=directory, env=build_clean_environment(), capture_output=True, timeout=120)
    return directory


def list_problems(project_directory, test_name):
    report = ElementTree.parse(project_directory.parent / "report.xml")
    (test_case,) = report.findall(f".//testcase[@name='{test_name}']")
    return list(test_case)


@pytest.mark.parametrize("test_name", ["test_unused", "test_outage", "test_clean"])
def test_plugin_is_lazy_isolated_and_silent(project_directory, test_name):
    assert [problem.text for problem in list_problems(project_directory, test_name)] == []


@pytest.mark.parametrize(
    ("test_name", "expected_outcome"),
    [("test_swallowed", "failure"), ("test_raised", "failure"), ("test_teardown", "error")],
)
def test_unscripted_question_is_reported_once(project_directory, test_name, expected_outcome):
    (problem,) = list_problems(project_directory, test_name)
    assert problem.tag == expected_outcome
    assert "question 'fraud' has no scripted answer" in problem.text


def test_nothing_is_written_to_the_project(project_directory):
    assert [path.name for path in project_directory.iterdir()] == ["test_app.py"]
