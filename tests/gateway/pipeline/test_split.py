"""Splitting a request that exceeds a target's question limit."""

import time

import httpx
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import respond_after_delay, use_virtual_clock
from tests.support.wire_formats import build_request_body, build_yes_no_questions, get_error_message, parse_answers

TWO_QUESTION_UPSTREAMS = {"typesafe": {"capabilities": {"max_questions": 2}}}


@use_virtual_clock
async def test_parts_are_even_and_sent_concurrently():
    body = build_request_body("gemini", build_yes_no_questions(1000))
    models = {"m": build_alias("openai", split=True), "whole": build_alias("openai")}
    async with start_gateway_in_process(models) as gateway:
        gateway["openai"].respond, started = respond_after_delay(1), time.monotonic()
        response = await gateway.post("gemini", body)
        assert time.monotonic() - started == pytest.approx(1)
        assert (await gateway.post("gemini", body | {"model": "whole"})).status_code == 400
    assert [(len(request_body["questions"]), request_body["input"]) for request_body in gateway["openai"].bodies] == [
        (size, wire_formats.TEXT) for size in (333, 333, 334)
    ]
    assert list(response.json()["answers"]) == list(body["questions"])
    assert response.json()["usage"]["total_input_tokens"] == 300
    assert response.headers["x-probity-attempts"] == "1"


@use_virtual_clock
async def test_retry_sends_only_the_failed_part():
    failures = iter([httpx.Response(500)])
    models = {"m": build_alias("typesafe", split=True)}
    async with start_gateway_in_process(models, upstreams=TWO_QUESTION_UPSTREAMS) as gateway:
        gateway["typesafe"].respond = lambda request_body: (
            next(failures, None) if "q4" in request_body["questions"] else None
        )
        response = await gateway.post("typesafe", build_request_body("typesafe", build_yes_no_questions(6)))
    first_questions = [next(iter(body["questions"])) for body in gateway["typesafe"].bodies]
    assert first_questions == ["q0", "q2", "q4", "q4"]
    assert list(response.json()["answers"]) == list(build_yes_no_questions(6))


@use_virtual_clock
async def test_all_parts_must_come_from_one_model():
    body = build_request_body("typesafe", build_yes_no_questions(4))
    models = {"m": build_alias("typesafe", "openai", split=True)}
    async with start_gateway_in_process(models, upstreams=TWO_QUESTION_UPSTREAMS) as gateway:
        gateway["typesafe"].respond = lambda request_body: (
            httpx.Response(500) if "q2" in request_body["questions"] else None
        )
        await gateway.post("typesafe", body)
        assert len(gateway["openai"].bodies[0]["questions"]) == 4
        gateway["typesafe"].mutate_reply(lambda reply: reply.update(model=next(iter(reply["answers"]))))
        assert "answered by different models" in get_error_message((await gateway.post("typesafe", body)).json())


@pytest.mark.parametrize(("other_part", "status"), [(None, 200), (httpx.Response(500), 422)])
@use_virtual_clock
async def test_blocked_part_prevents_fallback(other_part, status):
    blocked = httpx.Response(403, json={"error": {"message": "Flagged by moderation"}})
    models = {"m": build_alias("openrouter", "gemini", split=True, on_invalid="fallback")}
    upstreams = {"openrouter": TWO_QUESTION_UPSTREAMS["typesafe"]}
    async with start_gateway_in_process(models, upstreams=upstreams) as gateway:
        gateway["openrouter"].respond = lambda request_body: (
            blocked if "q0" in request_body["questions"] else other_part
        )
        response = await gateway.post("openrouter", build_request_body("openrouter", build_yes_no_questions(4)))
    assert response.status_code == status
    assert gateway.call_counts == {"openrouter": 2}
    if status == 200:
        assert list(parse_answers(response.json()).values()) == ["refused", "refused", 0.9, 0.89]


@use_virtual_clock
async def test_split_has_at_most_32_parts_and_the_size_limit_applies_per_part():
    limits = {"typesafe": {"capabilities": {"max_questions": 2, "max_body_bytes": 1000}}}
    async with start_gateway_in_process({"m": build_alias("typesafe", split=True)}, upstreams=limits) as gateway:
        responses = [
            await gateway.post("gemini", build_request_body("gemini", build_yes_no_questions(question_count)))
            for question_count in (64, 65)
        ]
    assert [response.status_code for response in responses] == [200, 400]
    assert gateway.call_counts == {"typesafe": 32}
