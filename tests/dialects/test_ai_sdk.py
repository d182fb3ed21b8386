"""The AI SDK's dialect. tests/js tests it with the real SDK."""

import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from probity.decision.answers import ChoiceAnswer, ScoreAnswer
from probity.decision.errors import VerificationError
from probity.decision.rounding import Tolerance
from probity.decision.usage import Usage
from probity.decision.verifier import ResultData, verify_again
from probity.dialects.registry import DIALECTS
from probity.gateway.datasets.requests import read_request
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.images import build_image, encode_base64, extract_content_pieces
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, parse_answers

MODELS = {name: build_alias(name) for name in wire_formats.DIALECTS}


async def post_decision(gateway, model="typesafe", **fields):
    body = build_request_body("ai-sdk", **fields)
    return await gateway.post("ai-sdk", body, headers={"ai-model-id": model})


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
@use_virtual_clock
async def test_every_provider_answers_and_receives_the_image_in_order(upstream):
    file_part = {"type": "file", "mediaType": "image", "data": {"type": "data", "data": encode_base64(build_image())}}
    async with start_gateway_in_process(MODELS) as gateway:
        reply = (await post_decision(gateway, upstream)).json()
        await post_decision(gateway, upstream, stateParts=[{"type": "text", "text": "before"}, file_part])
    assert parse_answers(reply) == wire_formats.TICKET_ANSWERS
    assert reply["usage"]["inputTokens"] == 100
    assert reply["providerMetadata"]["probity"]["confidence"]["team"] == 0.55
    assert "rounding" not in reply
    assert extract_content_pieces(upstream, gateway[upstream].bodies[1]) == ["before", build_image()]


@pytest.mark.parametrize(
    ("parts", "state"),
    [
        ([{"type": "text", "text": 'é "quoted"'}], 'é "quoted"'),
        ([{"value": {"b": [10**30], "a": None}, "type": "json"}], {"b": [10**30], "a": None}),
        ([{"type": "json", "value": [{"type": "text", "text": "data"}]}], [{"type": "text", "text": "data"}]),
        ([{"type": "json", "value": 1.5}], "1.5"),
        ([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], "a\nb"),
        ([{"type": "text", "text": "a"}, {"type": "json", "value": {"b": 1}}], ["a", {"b": 1}]),
        ([], ""),
    ],
)
@use_virtual_clock
async def test_content_is_unchanged_with_and_without_a_cached_template(parts, state):
    async with start_gateway_in_process(MODELS) as gateway:
        for _ in range(3):
            await post_decision(gateway, stateParts=parts)
    assert [body["state"] for body in gateway["typesafe"].bodies] == [state] * 3


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"gateway": {name: value}}
            for name, value in (("zeroDataRetention", True), ("only", ["a"]), ("novel", False))
        ),
        {"gateway": {"models": [{"model": "b", "when": {"confidenceBelow": 0.6}}]}},
        {"gateway": {"byok": {"openai": [{"apiKey": "their-secret"}]}}},
        {"openrouter": {"provider": {"zdr": True}}},
        {"openai": {"user": "u"}},
    ],
)
@pytest.mark.parametrize("is_on_part", [False, True])
@use_virtual_clock
async def test_unsupported_option_is_rejected_and_not_forwarded_or_logged(options, is_on_part, tmp_path):
    fields = {"providerOptions": options}
    with (tmp_path / "log").open("wb") as log:
        async with start_gateway_in_process(MODELS, log_descriptor=log.fileno()) as gateway:
            response = await post_decision(
                gateway, **({"stateParts": [{"type": "text", "text": "t"} | fields]} if is_on_part else fields)
            )
    assert response.status_code == 400
    assert response.json()["error"]["type"] == "invalid_request_error"
    assert gateway.call_counts == {}
    assert f"providerOptions.{next(iter(options))}." in response.text
    assert "their-secret" not in response.text + (tmp_path / "log").read_text()


@use_virtual_clock
async def test_ignored_option_produces_a_warning():
    options = {"gateway": {"tags": ["their-tag"], "zeroDataRetention": False}, "openai": {}}
    async with start_gateway_in_process(MODELS) as gateway:
        reply = (await post_decision(gateway, providerOptions=options, reasoning="high")).json()
    assert [warning["feature"] for warning in reply["warnings"]] == ["reasoning", "providerOptions.gateway.tags"]
    assert list(gateway["typesafe"].bodies[0]) == ["model", "state", "questions"]


@use_virtual_clock
async def test_cache_key_includes_the_model_header():
    models = {"jev-*": {"targets": [{"upstream": "typesafe"}], "cache": {"ttl": 60}}}
    async with start_gateway_in_process(models) as gateway:
        cache_statuses = [
            (await post_decision(gateway, model)).headers["x-probity-cache"] for model in ("jev-1", "jev-2", "jev-1")
        ]
    assert cache_statuses == ["miss", "miss", "hit"]
    assert [body["model"] for body in gateway["typesafe"].bodies] == ["jev-1", "jev-2"]


@given(
    weights=st.lists(st.floats(0.001, 1), min_size=2, max_size=12),
    digits=st.sampled_from([2, 3, 4, 17]),
    offsets=st.tuples(st.integers(-2, 2), st.integers(-3, 3), st.integers(0, 1)),
    is_score=st.booleans(),
)
def test_declared_rounding_covers_every_verified_answer(weights, digits, offsets, is_score):
    step, count = max(10**-digits, 4e-5), len(weights)
    probabilities = [round(weight / sum(weights), digits) for weight in weights]
    probabilities[0] = round(probabilities[0] + offsets[0] * step, max(digits, 5))
    mean = sum(level * probability for level, probability in enumerate(probabilities))
    chosen = sorted(range(count), key=probabilities.__getitem__)[-1 - offsets[2]]
    answer = (
        ScoreAnswer(round(mean + offsets[1] * step, digits), probabilities)
        if is_score
        else ChoiceAnswer(chosen, probabilities)
    )
    names = list(map(str, range(count)))
    question = ("score", "?", names) if is_score else ("choice", "?", dict.fromkeys(names))
    request = read_request(json.dumps(build_request_body("ai-sdk", {"q": question})).encode(), None)
    result_data = ResultData(
        model="m", answers=(answer,), usage=Usage(provider="", basis=""), tolerances=frozenset([Tolerance()])
    )
    try:
        result = verify_again(request.questions, result_data)
    except VerificationError:
        assume(False)
    rounding = DIALECTS["ai-sdk"].write_reply(request, result).get("rounding", {})
    probability_tolerance, score_tolerance = (
        0.5 * 10 ** -rounding[name] if rounding else 0 for name in ("probabilityDecimals", "scoreDecimals")
    )
    assert abs(sum(probabilities) - 1) <= 1e-6 + count * probability_tolerance
    if is_score:
        assert abs(mean - answer.score) <= 1e-6 + sum(range(count)) * probability_tolerance + score_tolerance
    else:
        assert max(probabilities) <= probabilities[chosen] + 1e-6 + 2 * probability_tolerance


@use_virtual_clock
async def test_score_with_floating_point_error_is_clamped_to_the_last_level():
    async with start_gateway_in_process(MODELS) as gateway:
        noisy = {"score": 2.0000000000000004, "probabilities": {"0": 0, "1": 0, "2": 1}}
        gateway["typesafe"].mutate_reply(lambda reply: reply["answers"]["urgency"].update(noisy))
        assert (await post_decision(gateway)).json()["answers"]["urgency"]["score"] == 2
