"""The batch route: concurrency, order, and the isolation of its states."""

import asyncio
import time

import httpx
import pytest

from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.images import build_image, encode_base64, extract_content_pieces
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import (
    build_request_body,
    build_response_body,
    build_yes_no_questions,
    get_error_message,
)

PATH = "/v1/systemone/batch"


def build_batch_body(states, **fields):
    return {
        "model": "m",
        "states": states,
        "questions": build_request_body("typesafe", build_yes_no_questions(1))["questions"],
        **fields,
    }


@use_virtual_clock
async def test_states_run_with_bounded_concurrency_and_results_keep_their_order():
    async def respond(request_body):
        await asyncio.sleep(1 - request_body["state"]["n"] % 16 / 1000)
        return build_response_body(
            "typesafe", request_body, get_probability=lambda _index: request_body["state"]["n"] / 256
        )

    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].respond, started = respond, time.monotonic()
        reply = (
            await gateway.post("typesafe", build_batch_body([{"n": index} for index in range(256)]), path=PATH)
        ).json()
    assert time.monotonic() - started == pytest.approx(16, abs=0.2)
    assert [result["answers"]["q0"]["noul"] * 256 for result in reply["results"]] == list(range(256))
    assert reply["model"] == "jev-1.14.0"
    assert reply["total_usage"] == {"input_tokens": 25600, "output_tokens": 1792}


@use_virtual_clock
async def test_each_state_has_its_own_fallback_and_its_own_error():
    def respond(request_body):
        return {
            "down": httpx.Response(500),
            "corrupt": build_response_body("typesafe", request_body, get_probability=lambda _index: 2),
        }.get(request_body["state"])

    async with start_gateway_in_process({"m": build_alias("typesafe", "gemini")}) as gateway:
        gateway["typesafe"].respond = respond
        response = await gateway.post("typesafe", build_batch_body(["valid", "down", "corrupt"]), path=PATH)
    primary_result, fallback_result, failed_result = response.json()["results"]
    assert primary_result["model"] == "jev-1.14.0"
    assert fallback_result["model"] == "gemini-decision-1"
    assert failed_result["error"]["code"] == "upstream_protocol_error"
    assert failed_result["error"]["status"] == 502
    assert response.headers["x-probity-attempts"] == "4"
    assert response.json()["total_usage"]["input_tokens"] == 200


@use_virtual_clock
async def test_each_state_gets_only_the_assets_that_it_uses():
    assets = {
        f"<{index}>": {"format": "png", "data_base64": encode_base64(build_image(seed=index))} for index in range(2)
    }
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        await gateway.post("typesafe", build_batch_body(["<0>", "<1>", "none"], assets=assets), path=PATH)
    bodies = gateway["typesafe"].bodies
    assert sorted((list(body.get("assets", ())), extract_content_pieces("typesafe", body)) for body in bodies) == [
        ([], ["none"]),
        (["<0>"], [build_image(seed=0)]),
        (["<1>"], [build_image(seed=1)]),
    ]


@pytest.mark.parametrize(
    ("states", "expected_message"),
    [([], "at least 1"), (["s"] * 257, "at most 256"), (["s", None], "states[1]: must be")],
)
@use_virtual_clock
async def test_invalid_states_are_rejected(states, expected_message):
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        response = await gateway.post("typesafe", build_batch_body(states), path=PATH)
    assert response.status_code == 422
    assert gateway.call_counts == {}
    assert expected_message in get_error_message(response.json())


@use_virtual_clock
async def test_each_state_counts_against_the_rate_limit():
    models = {"m": build_alias("typesafe")}
    keys = {"app": {"key": "a", "requests_per_minute": 10}}
    async with start_gateway_in_process(models, keys=keys) as gateway:
        responses = [
            await gateway.post("typesafe", build_batch_body(["s"] * size), "a", PATH) for size in (11, 6, 6, 4)
        ]
    assert [response.status_code for response in responses] == [429, 200, 429, 200]
    assert "send smaller ones" in get_error_message(responses[0].json())


@pytest.mark.parametrize("iteration_count", range(8))
@use_virtual_clock
async def test_a_batch_that_is_cancelled_while_a_hedged_call_stops_starts_no_more_states(iteration_count):
    def cancel_after(remaining_iterations):
        if remaining_iterations:
            asyncio.get_running_loop().call_soon(cancel_after, remaining_iterations - 1)
        else:
            batch.cancel()

    async def respond_from_primary(_request_body):
        await asyncio.sleep(0.01 if batch and batch.cancelling() else 1000)

    async def respond_from_fallback(_request_body):
        await asyncio.sleep(0.1)
        if batch and pending_cancellations:
            cancel_after(pending_cancellations.pop())

    def post_batch(state_count):
        questions = build_request_body("typesafe", build_yes_no_questions(1))["questions"]
        body = {"model": "m", "states": [f"s{index}" for index in range(state_count)], "questions": questions}
        return gateway.post("typesafe", body, path="/v1/systemone/batch")

    batch, pending_cancellations = None, [iteration_count]
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai")}) as gateway:
        gateway["typesafe"].respond, gateway["openai"].respond = respond_from_primary, respond_from_fallback
        await post_batch(1)  # the primary has now been overtaken, so its attempts run in their own tasks
        batch = asyncio.create_task(post_batch(100))
        await asyncio.wait([batch])
    assert gateway["openai"].call_count < 50
