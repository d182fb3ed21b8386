"""Absent boxes, multi_choice and extractions end to end: SDKs, Redis, the journal, the console and commands."""

import csv
import json

import pytest
import typesafe_sdk
from starlette.responses import JSONResponse

from tests.support import sdks
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import (
    find_free_port,
    serve_in_thread,
    start_gateway_process,
    start_redis_server,
    wait_until,
    write_config,
)
from tests.support.replay import ReplayUpstream
from tests.support.value_questions import ANSWERS, QUESTIONS, V1_PATH, build_request_body, build_response_body

ALL_QUESTIONS = {"refund": {"type": "predicate", "instructions": "A refund?"}, "car": {"type": "box"}} | QUESTIONS
MODELS = {
    "m": build_alias("openrouter", cache={"ttl": 60}, shadow={"to": "second", "sample": 1}),
    "second": build_alias(build_target("openrouter", model="typesafe/jev-1.16")),
    "jev": build_alias("typesafe"),
}


def respond(path, body):
    has_extraction = any("extract_" in question["type"] for question in body["questions"].values())
    if has_extraction and path != V1_PATH:
        return JSONResponse({"error": {"code": 400, "message": "Unknown question type."}}, 400)
    reply = build_response_body(body)
    reply["answers"]["car"] = {"type": "box", "box": None, "found": 0.0013, "confidence": 0}
    return JSONResponse(reply)


@pytest.fixture(scope="module")
def upstream():
    return ReplayUpstream(respond)


@pytest.fixture(scope="module")
def upstream_url(upstream):
    with serve_in_thread(upstream) as url:
        yield url


@pytest.fixture(scope="module")
def gateway(upstream_url, tmp_path_factory):
    """A gateway that has answered and journaled the request `first`, and its shadow."""
    config = build_config(MODELS, upstream_url, journal={}, redis_url=f"redis://127.0.0.1:{(port := find_free_port())}")
    with start_redis_server(port), start_gateway_process(tmp_path_factory.mktemp("values"), config) as gateway:
        response = gateway.post(V1_PATH, build_request_body(ALL_QUESTIONS), **{"x-request-id": "first"})
        assert response.status_code == 200, response.text
        wait_until(lambda: '"second"' in gateway.get("/v1/journal/first").text)
        yield gateway


@pytest.fixture
def run_command(upstream_url, tmp_path):
    write_config(tmp_path / "probity.yaml", build_config(MODELS, upstream_url))
    (tmp_path / "in.jsonl").write_text(json.dumps(build_request_body(ALL_QUESTIONS)))
    return lambda *arguments: run_cli(*arguments, cwd=tmp_path)


def test_typesafes_python_sdk_gets_a_refusal_for_an_absent_box(gateway):
    with pytest.raises(typesafe_sdk.TypeSafeError, match="refused to answer question 'car'"):
        sdks.decide_with_sdk("typesafe", gateway.url, model="jev", questions={"car": ("box", "The car", None)})


def test_redis_caches_the_answers(gateway):
    response = gateway.post(V1_PATH, build_request_body(ALL_QUESTIONS))
    assert response.headers["x-probity-cache"] == "hit"
    assert response.json()["answers"].items() >= ANSWERS.items()


def test_the_journal_has_the_answers_but_no_extracted_value(gateway):
    (entry, *_) = gateway.get("/v1/journal/first").json()["entries"]
    expected = dict.fromkeys(QUESTIONS, "(not stored)")
    expected |= {"refund": "yes", "car": "(absent)", "multi_choice": ["bug", "billing"]}
    assert {answer["name"]: answer["answer"] for answer in entry["answers"]} == expected


def test_the_console_has_statistics_only_for_distributions(gateway):
    questions = wait_until(lambda: gateway.get("/console/questions?alias=m").json()["questions"])
    assert [row["question"]["name"] for row in questions] == ["refund"]


@pytest.mark.parametrize("path", ["status", "requests", "request?id=first"])
def test_the_consoles_other_pages_load(gateway, path):
    assert gateway.get(f"/console/{path}").status_code == 200


def test_run_writes_the_replies(run_command):
    assert json.loads(run_command("run", "in.jsonl").stdout)["response"]["answers"].items() >= ANSWERS.items()


def test_run_writes_the_values_to_csv(run_command, tmp_path):
    assert run_command("run", "in.jsonl", "-o", "out.csv").returncode == 0
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    cells = [row[f"{name}.answer"] for name in ("car", "multi_choice", "extract_text", "extract_forecast")]
    assert cells == ["(absent)", '["bug","billing"]', "Zoë Smith", "[4,5]"]


def test_run_reads_the_types_from_a_questions_file(run_command, tmp_path):
    (tmp_path / "questions.json").write_text(json.dumps(ALL_QUESTIONS))
    (tmp_path / "in.csv").write_text("body\nA ticket\n")
    result = run_command("run", "in.csv", "--questions", "questions.json", "--text", "body", "--model", "m")
    assert "Zoë Smith" in result.stdout, result.stderr


def test_compare_reads_its_saved_answers(run_command, upstream):
    assert run_command("compare", "in.jsonl", "m", "second").returncode == 0
    call_count = upstream.call_count
    assert run_command("compare", "in.jsonl", "m", "second").returncode == 0
    assert upstream.call_count == call_count
