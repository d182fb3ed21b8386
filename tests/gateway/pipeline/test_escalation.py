"""Escalation of low-probability answers to a second alias."""

import time

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.images import build_image, encode_base64
from tests.support.virtual_clock import use_virtual_clock, wait_forever
from tests.support.wire_formats import build_request_body, build_response_body, build_yes_no_questions, parse_answers

CACHE_SETTINGS = {"cache": {"ttl": 300}}
PRICE_SETTINGS = {"usd_per_million_input_tokens": 100}


def build_escalation_models(first="typesafe", second="gemini", **settings):
    return {
        "m": build_alias(build_target(first, **PRICE_SETTINGS), escalate={"below": 0.8, "to": "careful"}, **settings),
        "careful": build_alias(build_target(second, **PRICE_SETTINGS)),
    }


@pytest.mark.parametrize(("caller", "second"), wire_formats.DIALECT_PAIRS)
@use_virtual_clock
async def test_only_questions_below_the_threshold_are_escalated(caller, second):
    first = "openai" if second == "typesafe" else "typesafe"
    async with start_gateway_in_process(build_escalation_models(first, second)) as gateway:
        response = await gateway.post(caller)
    assert len(gateway[second].bodies[0]["questions"]) == 2
    escalated_answers = {
        "team": ("billing", {"technical": 0.1, "billing": 0.7, "sales": 0.2}),
        "urgency": (0.4, [0.7, 0.2, 0.1]),
    }
    assert parse_answers(response.json()) == wire_formats.TICKET_ANSWERS | escalated_answers
    usage = response.json()["usage"]
    assert response.headers["x-probity-escalated"] == "2"
    assert usage["probity"]["escalation"]["questions"] == ["team", "urgency"]
    assert usage.get("input_tokens", usage.get("total_input_tokens")) == 200
    assert gateway.get_metric("cost_usd_total") == pytest.approx(0.012 if second == "openrouter" else 0.02)


@pytest.mark.parametrize(("yes_probability", "escalated"), [(0.8, "0"), (0.2, "0"), (0.79, "1"), (0.21, "1")])
@use_virtual_clock
async def test_threshold_applies_to_the_top_probability(yes_probability, escalated):
    async with start_gateway_in_process(build_escalation_models()) as gateway:
        gateway["typesafe"].respond = lambda request_body: build_response_body(
            "typesafe", request_body, get_probability=lambda _index: yes_probability
        )
        body = build_request_body("openai", build_yes_no_questions(1))
        response = await gateway.post("openai", body)
    assert response.headers["x-probity-escalated"] == escalated


@pytest.mark.parametrize(
    ("respond", "code"), [(wait_forever, "timeout"), (lambda _request_body: {"answers": {}}, "upstream_protocol_error")]
)
@use_virtual_clock
async def test_failed_escalation_returns_the_initial_answers(respond, code):
    async with start_gateway_in_process(build_escalation_models(timeout=10, **CACHE_SETTINGS)) as gateway:
        gateway["gemini"].respond, started = respond, time.monotonic()
        response = await gateway.post("typesafe")
        assert time.monotonic() - started <= 10.001
        assert (await gateway.post("typesafe")).headers["x-probity-cache"] == "miss"
    assert parse_answers(response.json()) == wire_formats.TICKET_ANSWERS
    assert response.headers["x-probity-escalated"] == "0"
    assert response.headers["x-probity-escalation-error"] == code
    assert response.json()["usage"]["probity"]["escalation"] == {"questions": [], "error": code}


@use_virtual_clock
async def test_refusal_is_not_escalated():
    async with start_gateway_in_process(build_escalation_models("openrouter")) as gateway:
        gateway["openrouter"].mutate_reply(lambda reply: reply["answers"].update(team={"type": "refusal"}))
        assert parse_answers((await gateway.post("openai")).json())["team"] == "refused"
        assert (await gateway.post("typesafe")).status_code == 422
    assert [list(body["questions"]) for body in gateway["gemini"].bodies] == [["urgency"]]


@use_virtual_clock
async def test_refused_escalation_keeps_the_initial_answers_and_usage():
    async with start_gateway_in_process(build_escalation_models()) as gateway:
        gateway["gemini"].fail(400, {"error": {"code": "safety"}})
        response = await gateway.post("openrouter")
    assert parse_answers(response.json()) == wire_formats.TICKET_ANSWERS
    assert response.headers["x-probity-escalated"] == "0"
    assert response.json()["usage"]["input_tokens"] == 100


@use_virtual_clock
async def test_escalation_omits_the_assets_of_other_questions():
    questions = {"certain": ("noul", "Like <i>?", None), "uncertain": wire_formats.TICKET_QUESTIONS["team"]}
    body = build_request_body(
        "openrouter", questions, assets={"<i>": {"format": "png", "data_base64": encode_base64(build_image())}}
    )
    async with start_gateway_in_process(build_escalation_models(second="openrouter")) as gateway:
        await gateway.post("openrouter", body)
    assert "assets" not in gateway["openrouter"].bodies[0]


@use_virtual_clock
async def test_token_count_overflow_fails_the_escalation():
    async with start_gateway_in_process(build_escalation_models(second="openrouter")) as gateway:
        for name in ("typesafe", "openrouter"):
            gateway[name].mutate_reply(lambda reply: reply["usage"].update(input_tokens=2**52))
        assert (await gateway.post("typesafe")).headers["x-probity-escalation-error"] == "upstream_protocol_error"
