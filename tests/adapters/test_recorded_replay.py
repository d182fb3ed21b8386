"""Replays all recorded replies from a loopback upstream through a gateway process."""

import json

import pytest
from starlette.responses import Response

from tests.support import sdks, wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import serve_in_thread, start_gateway_process
from tests.support.recorded import REQUIRES_RECORDED_TRAFFIC, infer_question, read_rows
from tests.support.replay import ReplayUpstream

pytestmark = [REQUIRES_RECORDED_TRAFFIC, pytest.mark.slow]

EXCHANGES, HOST_REPLIES = read_rows("exchanges.jsonl"), read_rows("host_replies.jsonl")
MEDIAN_HOST = "d1-2b"
ALIAS_COUNT = len(EXCHANGES) + len(HOST_REPLIES) + 1


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    """Yield a function that sets the upstream's reply, and returns the gateway and a model name to request.

    Each failing reply gets its own alias and upstream, so that it cannot open a breaker for the other tests.
    """
    upstream, indexes = ReplayUpstream(), iter(range(ALIAS_COUNT))
    with serve_in_thread(upstream) as url:
        names = [
            (f"{provider}-{index}", provider) for provider in wire_formats.DIALECTS for index in range(ALIAS_COUNT)
        ]
        upstreams = {name: {"provider": provider, "url": url, "api_key": "k"} for name, provider in names}
        models = {
            name: build_alias({"upstream": name, "model": wire_formats.MODELS[provider]}) for name, provider in names
        }
        with start_gateway_process(tmp_path_factory.mktemp("replay"), build_config(models, url, upstreams)) as gateway:

            def set_reply(provider, text, status=200, is_failure=False):
                upstream.respond = lambda _path, _body: Response(text, status, media_type="application/json")
                return gateway, f"{provider}-{next(indexes) if is_failure else ALIAS_COUNT - 1}"

            yield set_reply


def fill_missing_fields(provider, reply):
    """Some recordings hold only the answers. Add the other fields that the provider always sends."""
    return wire_formats.build_response_body(provider, {"questions": {}}) | reply


def get_questions(row):
    if "questions" not in row:
        return {name: infer_question(answer) for name, answer in row["reply"]["answers"].items()}
    return {
        name: (question["type"], question["instructions"], question.get("criteria"))
        for name, question in row["questions"].items()
    }


@pytest.mark.parametrize("row", [pytest.param(row, id=row["id"]) for row in EXCHANGES if row["status"] == 200])
def test_an_exchange_is_returned_byte_for_byte(replay, row):
    gateway, model = replay(row["provider"], row["response_text"])
    response = gateway.post(row["path"], row["request"] | {"model": model})
    assert response.text == row["response_text"]


@pytest.mark.parametrize("row", [pytest.param(row, id=row["id"]) for row in EXCHANGES if row["status"] != 200])
def test_an_error_is_classified(replay, row):
    provider = row["provider"]
    gateway, model = replay(provider, row["response_text"], row["status"], is_failure=True)
    response = gateway.post(wire_formats.PATHS[provider], wire_formats.build_request_body(provider, model=model))
    expected = {400: "bad_request", 401: "bad_key", 403: "bad_key", 404: "unknown_model"}[row["status"]]
    assert f"outcome={expected};" in response.headers["x-probity-trail"]


def test_every_answer_is_returned_unchanged(replay):
    rows = read_rows("answers.jsonl")
    assert rows
    for row in rows:
        provider, answer = row["provider"], row["answer"]
        name = answer.get("name", "q")
        reply = fill_missing_fields(provider, {"answers": [answer] if provider == "openai" else {name: answer}})
        gateway, model = replay(provider, json.dumps(reply))
        body = wire_formats.build_request_body(provider, {name: infer_question(answer)}, model=model)
        assert gateway.post(wire_formats.PATHS[provider], body).json() == reply


@pytest.mark.parametrize(
    "row", [pytest.param(row, id=row["host"]) for row in HOST_REPLIES if row["host"] != MEDIAN_HOST]
)
def test_a_valid_host_reply_reaches_every_sdk(replay, row):
    questions, expected = get_questions(row), wire_formats.parse_answers(row["reply"])
    gateway, model = replay("typesafe", json.dumps(fill_missing_fields("typesafe", row["reply"])))
    response = gateway.post(
        wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe", questions, model=model)
    )
    assert wire_formats.parse_answers(response.json()) == expected

    callers = (
        ("typesafe", "openrouter") if any(kind == "box" for kind, _, _ in questions.values()) else wire_formats.DIALECTS
    )
    if None in expected.values():  # an absent box, which is an error for TypeSafe's SDK
        callers, expected = ("openrouter",), {name: answer or "refused" for name, answer in expected.items()}
    for kind, _, criteria in questions.values():
        if kind == "choice":  # Gemini's SDK requires a description for each option
            criteria.update({option: option for option in criteria})
    for caller in callers:
        assert (
            wire_formats.parse_answers(sdks.decide_with_sdk(caller, gateway.url, model=model, questions=questions))
            == expected
        ), caller


@pytest.mark.parametrize(
    "row", [pytest.param(row, id=row["host"]) for row in HOST_REPLIES if row["host"] == MEDIAN_HOST]
)
def test_a_median_score_fails(replay, row):
    gateway, model = replay("typesafe", json.dumps(row["reply"]), is_failure=True)
    response = gateway.post(
        wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe", get_questions(row), model=model)
    )
    assert response.status_code == 502
    assert "rule=score" in response.headers["x-probity-trail"]
