"""Replays recorded provider traffic in process. Skipped if the recordings are absent (see support/recorded.py)."""

import json

import httpx
import pytest

from probity.adapters.presets import PRESETS
from probity.decision.errors import VerificationError
from probity.decision.jsontext import parse_document
from probity.decision.rounding import Tolerance
from probity.decision.verifier import UnverifiedReply, verify_reply
from probity.dialects.registry import DIALECTS
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.recorded import REQUIRES_RECORDED_TRAFFIC, infer_question, read_rows
from tests.support.sdks import parse_with_sdk
from tests.support.virtual_clock import use_virtual_clock

pytestmark = REQUIRES_RECORDED_TRAFFIC

EXCHANGES = read_rows("exchanges.jsonl")
SUCCESSFUL_EXCHANGES = [pytest.param(row, id=row["id"]) for row in EXCHANGES if row["status"] == 200]


def iter_recorded_answers():
    yield from ((row["provider"], row["answer"]) for row in read_rows("answers.jsonl"))
    for row in EXCHANGES:
        answers = json.loads(row["response_text"]).get("answers", [])
        yield from (
            (row["provider"], answer) for answer in (answers.values() if isinstance(answers, dict) else answers)
        )


def verify_answer(provider, answer, formula=None):
    """Verify `answer` against the question that it implies."""
    name = answer.get("name", "q")
    body = wire_formats.build_request_body(provider, {name: infer_question(answer)})
    questions = DIALECTS[provider].read_request(parse_document(json.dumps(body).encode())).questions
    reply = {"answers": [answer] if provider == "openai" else {name: answer}}
    preset = PRESETS[provider]
    unverified = UnverifiedReply(
        "m", preset.adapter.read_answers(reply, questions), preset.adapter.read_usage(reply, provider)
    )
    result = verify_reply(questions, unverified, Tolerance())
    return result.with_confidence(questions, formula) if formula else result


def test_every_answer_passes_and_fails_once_its_score_is_shifted():
    answers = list(iter_recorded_answers())
    assert len(answers) > 200
    for provider, answer in answers:
        verify_answer(provider, answer)
        for shift in (-0.1, 0.1) if answer["type"] == "score" else ():
            with pytest.raises(VerificationError):
                verify_answer(provider, answer | {"score": answer["score"] + shift})


def test_each_dialects_formula_gives_its_providers_confidence():
    for provider, answer in iter_recorded_answers():
        if "confidence" in answer:
            recomputed = verify_answer(provider, answer, DIALECTS[provider].compute_confidence).answers[0]
            # A rounded confidence is off by half a step, and the formula can triple the probabilities' error.
            tolerance = 1e-9 if provider == "gemini" else 0.0251
            assert recomputed.confidence == pytest.approx(answer["confidence"], abs=tolerance), answer


@pytest.mark.parametrize("row", SUCCESSFUL_EXCHANGES)
@use_virtual_clock
async def test_a_valid_reply_is_returned_byte_for_byte(row):
    provider = row["provider"]
    async with start_gateway_in_process({"m": build_alias(provider)}) as gateway:
        gateway[provider].respond = lambda _request_body: httpx.Response(200, text=row["response_text"])
        response = await gateway.post(provider, row["request"] | {"model": "m"}, path=row["path"])
    assert response.status_code == 200
    assert response.text == row["response_text"]
    assert json.dumps(gateway[provider].bodies) == json.dumps(
        [row["request"] | {"model": wire_formats.MODELS[provider]}]
    )


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
@pytest.mark.parametrize("row", SUCCESSFUL_EXCHANGES)
@use_virtual_clock
async def test_each_request_translates(row, upstream):
    async with start_gateway_in_process({"m": build_alias(upstream)}) as gateway:
        response = await gateway.post(row["provider"], row["request"] | {"model": "m"})
    assert response.status_code == 200, response.text
    assert set(wire_formats.parse_answers(response.json())) == set(
        wire_formats.parse_answers(json.loads(row["response_text"]))
    )
    if upstream != row["provider"]:
        assert parse_with_sdk(upstream, gateway[upstream].bodies[0]) == gateway[upstream].bodies[0]


@pytest.mark.parametrize("row", [pytest.param(row, id=row["id"]) for row in EXCHANGES if row["status"] != 200])
@use_virtual_clock
async def test_recorded_errors_are_classified(row):
    provider = row["provider"]
    async with start_gateway_in_process({"m": build_alias(provider)}) as gateway:
        gateway[provider].fail(row["status"], json.loads(row["response_text"]))
        response = await gateway.post(provider)
    expected = {400: "bad_request", 401: "bad_key", 403: "bad_key", 404: "unknown_model"}[row["status"]]
    assert f"outcome={expected};" in response.headers["x-probity-trail"]
