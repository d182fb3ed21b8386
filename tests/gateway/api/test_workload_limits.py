"""The limits on upload time, question count and batch size."""

import asyncio

import pytest

from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, build_yes_no_questions

QUESTION_WITH_250_OPTIONS = ("choice", "?", dict.fromkeys(map(str, range(250))))


def build_batch_body(state_count, questions):
    body = build_request_body("typesafe", questions)
    return {"states": [body.pop("state")] * state_count, **body}


@use_virtual_clock
async def test_a_slow_upload_times_out():
    async def stream_slowly():
        while True:
            yield b" "
            await asyncio.sleep(1)

    async with start_gateway_in_process({"m": build_alias("openai")}, limits={"upload_timeout": 5}) as gateway:
        response = await gateway.post("openai", stream_slowly())
    assert response.status_code == 408
    assert response.headers["connection"] == "close"


@pytest.mark.parametrize(
    ("build_at_limit", "build_over_limit", "expected_message"),
    [
        (lambda: build_yes_no_questions(10_000), lambda: build_yes_no_questions(10_001), "over 10,000 questions"),
        (
            lambda: {f"q{index}": QUESTION_WITH_250_OPTIONS for index in range(200)},
            lambda: {f"q{index}": QUESTION_WITH_250_OPTIONS for index in range(201)},
            "over 50,000 options and levels",
        ),
    ],
)
@use_virtual_clock
async def test_question_and_option_counts_are_limited(build_at_limit, build_over_limit, expected_message):
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        rejected = await gateway.post("typesafe", build_request_body("typesafe", build_over_limit()))
        assert rejected.status_code == 413
        assert expected_message in rejected.text
        assert gateway.call_counts == {}
        assert (await gateway.post("typesafe", build_request_body("typesafe", build_at_limit()))).is_success


@pytest.mark.parametrize("question", [("noul", "?" * 2**20, None), ("score", "?", ["-" * 2**18, "b"])])
@use_virtual_clock
async def test_oversized_batch_error_gives_the_maximum_state_count(question):
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        rejected = await gateway.post("typesafe", build_batch_body(32, {"q": question}), path="/v1/systemone/batch")
        assert rejected.status_code == 413
        assert "a batch takes 31 at most" in rejected.text
        assert gateway.call_counts == {}
        assert (
            await gateway.post("typesafe", build_batch_body(31, {"q": question}), path="/v1/systemone/batch")
        ).is_success
