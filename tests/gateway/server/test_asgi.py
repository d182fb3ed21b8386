"""Probity under a plain ASGI server, by itself and mounted in another application."""

import json
import logging
import sys

import pytest
from starlette.testclient import TestClient

from probity import Probity
from tests.support import sdks, wire_formats
from tests.support.embedding import read_process_state
from tests.support.harness import build_alias, build_config
from tests.support.processes import find_free_port, http_client, is_listening, start_process, wait_until, write_config

PROGRAM = """
import logging
from starlette.applications import Starlette
from starlette.routing import Mount
from probity import Probity

logging.basicConfig(level=logging.INFO)
standalone = Probity("probity.yaml")
mounted = Starlette(routes=[Mount("/decide", standalone)], lifespan=standalone.lifespan)
"""


@pytest.mark.parametrize(("app_name", "prefix"), [("standalone", ""), ("mounted", "/decide")])
def test_the_app_serves_under_a_prefix_and_follows_lifespan_events(tmp_path, simulator, app_name, prefix):
    write_config(tmp_path / "probity.yaml", build_config({"m": build_alias("openai")}, simulator.url))
    (tmp_path / "program.py").write_text(PROGRAM)
    port = find_free_port()
    url = f"http://127.0.0.1:{port}{prefix}"
    command = [sys.executable, "-m", "uvicorn", f"program:{app_name}", "--port", str(port), "--lifespan", "on"]
    with (
        (tmp_path / "log").open("wb") as log_file,
        start_process(command, cwd=tmp_path, stdout=log_file, stderr=log_file),
    ):
        wait_until(lambda: is_listening(port))
        for dialect in wire_formats.DIALECTS:
            answers = wire_formats.parse_answers(sdks.decide_with_sdk(dialect, url))
            assert list(answers) == list(wire_formats.TICKET_QUESTIONS)
        batch = {"model": "m", "states": ["a"], "questions": wire_formats.build_request_body("typesafe")["questions"]}
        assert len(http_client.post(f"{url}/v1/systemone/batch", json=batch).json()["results"]) == 1
        statuses = [
            http_client.get(url + path).status_code
            for path in ("/v1/models", "/console", "/console/api.js", "/v1/systemone")
        ]
        assert statuses == [200, 200, 200, 405]
    log_text = (tmp_path / "log").read_text()
    assert log_text.count("status=200") == 5
    assert "Application shutdown complete" in log_text


def open_test_client(tmp_path, simulator, **options):
    config = build_config({"m": build_alias("typesafe")}, simulator.url, state_dir=tmp_path)
    return TestClient(Probity(config, **options), base_url="http://127.0.0.1")


def test_the_app_changes_no_process_state_and_prints_nothing(tmp_path, simulator, capsys):
    initial_state = read_process_state()
    with open_test_client(tmp_path, simulator) as client:
        assert client.post("/v1/systemone", json=wire_formats.build_request_body("typesafe")).status_code == 200
        assert read_process_state() == initial_state
    assert capsys.readouterr() == ("", "")


def test_json_request_lines_go_to_the_probity_logger(tmp_path, simulator, caplog):
    caplog.set_level(logging.INFO, "probity")
    with open_test_client(tmp_path, simulator, log_format="json") as client:
        client.post("/v1/systemone", json=wire_formats.build_request_body("typesafe"))
    assert [(record.name, json.loads(record.message)["status"]) for record in caplog.records] == [
        ("probity.requests", 200)
    ]


def test_a_malformed_multipart_body_reaches_no_log_handler(tmp_path, simulator, caplog):
    caplog.set_level(logging.WARNING, "probity")  # a server in an earlier test may have left it at INFO
    with open_test_client(tmp_path, simulator) as client:
        headers = {"content-type": "multipart/form-data; boundary=b"}
        assert client.post("/v1/systemone", content=b"--b\r\nprivate text\r\n", headers=headers).is_client_error
    assert caplog.records == []
