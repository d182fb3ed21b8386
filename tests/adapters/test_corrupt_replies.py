"""A corrupt reply produces a 502 after exactly one call, for every pair of caller and upstream dialects."""

import gzip
import json

import httpx
import pytest

from probity.gateway.runtime.compression import zstd
from probity.gateway.simulator.corruptions import CORRUPTIONS
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock, wait_forever


def get_answer(reply, name):
    answers = reply["answers"]
    return answers[name] if isinstance(answers, dict) else next(answer for answer in answers if answer["name"] == name)


def set_yes_probability(value):
    return lambda reply: get_answer(reply, "refund").update(noul=value, probability=value)


def add_row(collection, key, row):
    collection.update({key: row.get("probability", row)}) if isinstance(collection, dict) else collection.append(row)


def corrupt_legend(reply):
    answer = get_answer(reply, "urgency")
    answer["legend"].update({"0": "Other"}) if "legend" in answer else answer["probabilities"][0].update(label="Other")


def add_duplicate_option(reply):
    rows = get_answer(reply, "team")["probabilities"]
    if isinstance(rows, list):
        return rows.append(rows[0] | {"probability": 0.0})
    return json.dumps(reply).replace('"sales": 0.1', '"sales": 0.1, "sales": 0.1')


def swap_names(reply):
    answers = reply["answers"]
    if isinstance(answers, list):
        answers[0]["name"], answers[1]["name"] = answers[1]["name"], answers[0]["name"]
    else:
        answers["team"], answers["urgency"] = answers["urgency"], answers["team"]


ALL_CORRUPTIONS = CORRUPTIONS | {
    "string": set_yes_probability("0.9"),
    "boolean": set_yes_probability(True),
    "null": set_yes_probability(None),
    "negative": set_yes_probability(-0.1),
    "infinite": lambda reply: json.dumps(reply).replace("0.9", "1e999"),
    "confidence": lambda reply: get_answer(reply, "team").update(confidence=1.5),
    "unknown choice": lambda reply: get_answer(reply, "team").update(choice="legal"),
    "extra option": lambda reply: add_row(
        get_answer(reply, "team")["probabilities"], "legal", {"value": "legal", "probability": 0.0}
    ),
    "repeated option": add_duplicate_option,
    "no distribution": lambda reply: get_answer(reply, "urgency").update(probabilities=None),
    "wrong type": lambda reply: get_answer(reply, "refund").update(type="score", score=0.5, probabilities=[]),
    "unknown type": lambda reply: get_answer(reply, "refund").update(type=["?"]),
    "extra answer": lambda reply: add_row(reply["answers"], "other", {"type": "noul", "name": "other", "noul": 0.5}),
    "swapped names": swap_names,
    "wrong legend": corrupt_legend,
    "inconsistent yes/no": lambda reply: get_answer(reply, "refund").update(probabilities={"true": 0.1, "false": 0.7}),
    "wrong level": lambda reply: get_answer(reply, "urgency").update(level=0),
    "wrong total": lambda reply: reply["usage"].update(total_tokens=1),
    "usage not an object": lambda reply: reply.update(usage=[1]),
    "no answers": lambda reply: reply.update(answers=None),
    "repeated key": lambda reply: json.dumps(reply)[:-1] + ', "usage": {}}',
    "not JSON": lambda _reply: "<html>Hello</html>",
    "not an object": lambda _reply: "[]",
    "empty": lambda _reply: "",
}


@pytest.mark.parametrize(("caller", "upstream"), wire_formats.DIALECT_PAIRS)
@use_virtual_clock
async def test_corruption_is_a_502_after_one_call(caller, upstream):
    fallback = "gemini" if upstream == "openai" else "openai"
    for kind, corrupt in ALL_CORRUPTIONS.items():

        def respond(request_body, corrupt=corrupt):
            reply = wire_formats.build_response_body(upstream, request_body)
            text = corrupt(reply)
            return httpx.Response(200, text=json.dumps(reply) if text is None else text)

        async with start_gateway_in_process({"m": build_alias(upstream, fallback)}) as gateway:
            gateway[upstream].respond = respond
            response = await gateway.post(caller)
        assert response.status_code == 502, kind
        assert response.headers["x-probity-error"] == "upstream_protocol_error", kind
        assert response.headers["x-should-retry"] == "false", kind
        assert gateway.call_counts == {upstream: 1}, kind
        assert gateway.get_metric("verification_failures_total") == 1, kind


@use_virtual_clock
async def test_the_message_names_the_callers_question_and_the_rule():
    async with start_gateway_in_process({"m": build_alias("gemini")}) as gateway:
        gateway["gemini"].mutate_reply(CORRUPTIONS["phantom"])
        response = await gateway.post(
            "typesafe", wire_formats.build_request_body("typesafe", {"my team": wire_formats.TICKET_QUESTIONS["team"]})
        )
    assert "question 'my team', rule sum: the probabilities sum to 0.93" in wire_formats.get_error_message(
        response.json()
    )


@use_virtual_clock
async def test_on_invalid_fallback_tries_the_next_target():
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai", on_invalid="fallback")}) as gateway:
        gateway["typesafe"].mutate_reply(CORRUPTIONS["phantom"])
        assert wire_formats.parse_answers((await gateway.post("gemini")).json()) == wire_formats.TICKET_ANSWERS
        gateway["openai"].fail(500)
        assert (await gateway.post("gemini")).headers["x-should-retry"] == "false"


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_rounded_numbers_are_returned_unchanged(caller):
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].respond = lambda request_body: wire_formats.build_response_body(
            "typesafe", request_body, lambda _count, _index: [0.33] * 3
        )
        answers = wire_formats.parse_answers((await gateway.post(caller)).json())
    assert answers["urgency"] == (0.99, [0.33] * 3)


async def stream_until_reset():
    yield b'{"answers":'
    raise httpx.ReadError("cut")


async def stream_until_stall():
    yield b'{"answers":'
    await wait_forever()


@pytest.mark.parametrize(
    ("build_response", "expected_status"),
    [
        (lambda: httpx.Response(200, content=stream_until_reset()), 502),
        (lambda: httpx.Response(200, content=stream_until_stall()), 504),
        (lambda: httpx.Response(200, content=b" " * 5000), 502),
        (lambda: httpx.Response(200, content=gzip.compress(b" " * 10**6), headers={"content-encoding": "gzip"}), 502),
        (lambda: httpx.Response(204), 502),
    ],
    ids=["reset", "stalled", "too large", "decompression bomb", "no content"],
)
@use_virtual_clock
async def test_a_body_that_fails_after_its_200_is_not_billed_twice(build_response, expected_status):
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "openai", on_invalid="reject")}, limits={"max_reply_bytes": 4000}
    ) as gateway:
        gateway["typesafe"].respond = lambda _request_body: build_response()
        response = await gateway.post("openai")
    assert response.status_code == expected_status
    assert response.headers["x-should-retry"] == "false"
    assert gateway.call_counts == {"typesafe": 1}


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
@use_virtual_clock
async def test_compressed_replies_are_read(encoding, compress):
    def respond(request_body):
        stream = httpx.ByteStream(
            compress(json.dumps(wire_formats.build_response_body("openai", request_body)).encode())
        )
        return httpx.Response(200, stream=stream, headers={"content-encoding": encoding})

    async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
        gateway["openai"].respond = respond
        assert wire_formats.parse_answers((await gateway.post("openai")).json()) == wire_formats.TICKET_ANSWERS


@use_virtual_clock
async def test_an_upstreams_model_name_is_percent_encoded_in_its_header():
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].mutate_reply(lambda reply: reply.update(model="a\r\nset-cookie: é"))
        assert (await gateway.post("openai")).headers["x-probity-model"] == "a%0D%0Aset-cookie:%20%C3%A9"


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
@use_virtual_clock
async def test_one_upstream_may_serve_models_that_round_differently(caller, upstream):
    async with start_gateway_in_process({"m": build_alias(upstream)}) as gateway:
        for third in (0.33, 0.333, 0.3333, 1 / 3):
            gateway[upstream].respond = lambda request_body, p=third: wire_formats.build_response_body(
                upstream, request_body, lambda _count, _index: [p] * 3
            )
            assert wire_formats.parse_answers((await gateway.post(caller)).json())["urgency"][1] == [third] * 3


@use_virtual_clock
async def test_a_question_or_option_may_be_named_truncated():
    questions = {"truncated": ("choice", "?", {"truncated": "", "whole": ""})}
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].mutate_reply(lambda reply: reply.update(truncated=False))
        assert (await gateway.post("typesafe", wire_formats.build_request_body("typesafe", questions))).is_success


@pytest.mark.parametrize(
    "set_truncation_flag",
    [
        lambda reply: reply.update(truncated=True),
        lambda reply: reply["usage"].update(truncated=True),
        lambda reply: reply["answers"]["team"].update(truncated=True),
        lambda reply: reply.update(x_decision_toolkit={"truncated": True}),
    ],
    ids=["reply", "usage", "opendecider", "decision-toolkit"],
)
@use_virtual_clock
async def test_truncation_is_an_overflow_unless_allowed(set_truncation_flag):
    upstreams = {"openrouter": {"allow_truncation": True}}
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "openrouter"), "one": build_alias("typesafe")}, upstreams=upstreams
    ) as gateway:
        for name in ("typesafe", "openrouter"):
            gateway[name].mutate_reply(set_truncation_flag)
        served = await gateway.post("typesafe")
        rejected = await gateway.post("typesafe", wire_formats.build_request_body("typesafe", model="one"))
    assert served.headers["x-probity-upstream"] == "openrouter"
    assert served.headers["x-probity-truncated"] == "true"
    assert rejected.headers["x-probity-error"] == "context_length_exceeded"
    assert rejected.headers["x-should-retry"] == "false"


@pytest.mark.parametrize(
    ("upstream", "corrupt", "expected_message"),
    [
        ("openai", CORRUPTIONS["missing-answer"], "question 'urgency', rule answers"),
        ("openai", lambda reply: get_answer(reply, "team")["probabilities"].append({"value": 1}), "rule coverage"),
        ("openai", lambda reply: (rows := get_answer(reply, "team")["probabilities"]).append(rows[0]), "rule coverage"),
        ("gemini", lambda reply: reply.update(prompt_feedback={"block_reason": "safety"}), "both blocked and answered"),
        ("gemini", lambda reply: reply["usage"].update(input_tokens_by_modality=[1]), "rule usage"),
    ],
)
@use_virtual_clock
async def test_dialect_specific_corruption_is_detected(upstream, corrupt, expected_message):
    async with start_gateway_in_process({"m": build_alias(upstream)}) as gateway:
        gateway[upstream].mutate_reply(corrupt)
        assert expected_message in wire_formats.get_error_message((await gateway.post("typesafe")).json())


@use_virtual_clock
async def test_a_reply_of_too_many_values_is_not_parsed():
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].mutate_reply(lambda reply: reply.update(padding=[0] * 400_000))
        response = await gateway.post("typesafe")
    assert response.status_code == 502
    assert "over 400,000 values" in response.text
