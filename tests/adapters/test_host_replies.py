"""Valid reply variants of self-hosted and newer hosts, as each caller receives them."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock

ABSENT_BOX = {"type": "box", "box": None, "found": 0.0013, "confidence": 0}
BOX_QUESTIONS = {"car": ("box", "The car", None), "refund": wire_formats.TICKET_QUESTIONS["refund"]}
PYTHON_SDK_HEADERS = {"x-typesafe-sdk": "typesafe-sdk/1", "x-typesafe-runtime": "python/3.11.2 (linux; x86_64)"}


def set_absent_box(body):
    body["answers"]["car"] = ABSENT_BOX


@pytest.mark.parametrize("caller", ["typesafe", "openrouter", "gemini"])
@use_virtual_clock
async def test_a_list_legend_is_delivered_as_an_object(caller):
    levels = wire_formats.TICKET_QUESTIONS["urgency"][2]
    async with start_gateway_in_process({"m": build_alias(caller)}) as gateway:
        gateway[caller].mutate_reply(lambda body: body["answers"]["urgency"].update(legend=levels))
        response = await gateway.post(caller)
    assert response.json()["answers"]["urgency"]["legend"] == dict(zip("012", levels, strict=True))


@use_virtual_clock
async def test_ai_sdk_reply_declares_a_coarsely_rounded_score():
    probabilities = {"0": 0.3634, "1": 0.3026, "2": 0.1755, "3": 0.1585}
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].mutate_reply(
            lambda body: body["answers"]["q"].update(score=1.13, probabilities=probabilities)
        )
        response = await gateway.post(
            "ai-sdk", wire_formats.build_request_body("ai-sdk", {"q": ("score", "?", list("abcd"))})
        )
    rounding = response.json()["rounding"]
    # The SDK allows half a step on the score, and on each probability times its level.
    allowed_error = (10 ** -rounding["scoreDecimals"] + 6 * 10 ** -rounding["probabilityDecimals"]) / 2
    assert allowed_error >= 1.13 - 1.1291


@pytest.mark.parametrize("settings", [{}, {"confidence": "dialect"}], ids=["passthrough", "rewritten"])
@use_virtual_clock
async def test_an_absent_box_is_an_answer_and_leaves_the_breaker_closed(settings):
    async with start_gateway_in_process({"m": build_alias("typesafe", "openrouter", **settings)}) as gateway:
        gateway["typesafe"].mutate_reply(set_absent_box)
        responses = [
            await gateway.post("typesafe", wire_formats.build_request_body("typesafe", BOX_QUESTIONS))
            for _ in range(20)
        ]
    assert [response.json()["answers"]["car"] for response in responses] == [ABSENT_BOX] * 20
    assert gateway.call_counts == {"typesafe": 20}


@use_virtual_clock
async def test_an_absent_box_is_a_refusal_in_openrouters_dialect():
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].mutate_reply(set_absent_box)
        response = await gateway.post("openrouter", wire_formats.build_request_body("openrouter", BOX_QUESTIONS))
    assert wire_formats.parse_answers(response.json()) == {"car": "refused", "refund": 0.89}


@use_virtual_clock
async def test_a_cached_absent_box_is_a_refusal_only_for_the_sdk_that_requires_a_box():
    body = wire_formats.build_request_body("typesafe", BOX_QUESTIONS)
    async with start_gateway_in_process({"m": build_alias("typesafe", cache={"ttl": 60})}) as gateway:
        gateway["typesafe"].mutate_reply(set_absent_box)
        python_response = await gateway.post("typesafe", body, headers=PYTHON_SDK_HEADERS)
        other_response = await gateway.post("typesafe", body)
    assert python_response.headers["x-probity-error"] == "upstream_refusal"
    assert other_response.json()["answers"]["car"] == ABSENT_BOX
    assert gateway.call_counts == {"typesafe": 1}


@use_virtual_clock
async def test_each_state_of_a_batch_may_have_an_absent_box():
    body = wire_formats.build_request_body("typesafe", BOX_QUESTIONS)
    body["states"] = [body.pop("state"), "another state"]
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].mutate_reply(set_absent_box)
        response = await gateway.post("typesafe", body, path="/v1/systemone/batch")
    assert [result["answers"]["car"] for result in response.json()["results"]] == [ABSENT_BOX] * 2
