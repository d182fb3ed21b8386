"""The official JavaScript SDKs and the Vercel AI SDK's providers, through a real gateway to the simulator."""

import json
import subprocess
from pathlib import Path

import pytest

from probity.gateway.simulator.script import AnswerRule, Script
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.images import build_image, build_image_fields, encode_base64, extract_content_pieces
from tests.support.processes import start_gateway_process, start_process
from tests.support.wire_formats import build_request_body, parse_answers

pytestmark = pytest.mark.js

MODELS = {name: build_alias(name) for name in wire_formats.DIALECTS} | {
    "phantom": build_alias(build_target("typesafe", model="jev-latest+phantom")),
    "phantom-first": build_alias(build_target("typesafe", model="jev-2+phantom"), "openai"),
    "refusing": build_alias(build_target("openai", model="gpt-6-luna+refuse")),
    "limited": build_alias(build_target("openai", model="gpt-6-luna+rate-limit"), max_attempts=1),
    "rounded": build_alias(build_target("typesafe", model="jev-3+rounded")),
}
SDK_FAMILIES = pytest.mark.parametrize("vercel", [False, True], ids=["official", "vercel"])


@pytest.fixture(scope="module")
def call_sdk(tmp_path_factory, simulator_url):
    config = build_config(MODELS, simulator_url, keys={"app": {"key": "key"}})
    script = Path(__file__).with_name("call.mjs")
    with (
        start_gateway_process(tmp_path_factory.mktemp("js"), config) as gateway,
        start_process(["node", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node,
    ):

        def call_sdk(dialect, model=None, vercel=False, key="key", image=None, retries=False, **fields):
            body = model and build_request_body(
                "typesafe" if vercel else dialect.replace("vertex", "gemini"), model=model, **fields
            )
            job = {
                "dialect": dialect,
                "vercel": vercel,
                "url": gateway.url,
                "apiKey": key,
                "body": body,
                "retries": retries,
            }
            print(json.dumps(job | {"imageBase64": image and encode_base64(image)}), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield call_sdk


@SDK_FAMILIES
@pytest.mark.parametrize(("caller", "upstream"), wire_formats.DIALECT_PAIRS)
def test_every_sdk_works_with_every_provider(call_sdk, simulator, caller, upstream, vercel):
    content = wire_formats.TEXT * 20  # long enough for TypeSafe's SDK to compress
    outcome = call_sdk(caller, upstream, vercel, content=content)
    assert "result" in outcome, outcome
    answers = outcome["result"]["answers"]
    refund, team, urgency = (
        answers if isinstance(answers, list) else (answers[name] for name in wire_formats.TICKET_QUESTIONS)
    )
    assert refund.get("noul", refund.get("probability")) > 0.8
    assert team["choice"] == "billing"
    assert round(urgency["score"]) == 1
    assert simulator.call_counts == {upstream: 1}


@SDK_FAMILIES
@pytest.mark.parametrize(("caller", "upstream"), wire_formats.DIALECT_PAIRS)
def test_an_image_arrives_byte_for_byte(call_sdk, simulator, caller, upstream, vercel):
    outcome = call_sdk(
        caller, upstream, vercel, image=build_image(), **({} if vercel else build_image_fields(caller, build_image()))
    )
    if vercel and caller == "openrouter":  # this client does not turn files into OpenRouter's media items
        assert outcome["status"] == 400
        assert "state[1].file" in outcome["message"]
        assert simulator.call_counts == {}
        return
    assert "result" in outcome, outcome
    assert build_image() in extract_content_pieces(upstream, json.loads(simulator.received_requests[-1].body))


@SDK_FAMILIES
@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_errors_carry_their_status_and_message(call_sdk, simulator, caller, vercel):
    for key, model, status, expected_message in (
        ("wrong", "openai", 401, "key is not"),
        ("key", "none", 404, "no model"),
        ("key", "phantom", 502, "0.93"),
    ):
        outcome = call_sdk(caller, model, vercel, key)
        assert outcome["status"] == status, outcome
        assert expected_message in outcome["message"], outcome
        assert "Validation" not in outcome["error"], outcome
    assert simulator.call_counts == {"typesafe": 1}


@SDK_FAMILIES
@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_default_retries_pay_for_a_corrupt_reply_twice_at_most(call_sdk, simulator, caller, vercel):
    outcome = call_sdk(caller, "phantom", vercel, retries=True, content=f"{wire_formats.TEXT} {vercel}")
    honors_should_retry = caller == "openai" and not vercel
    assert "rule sum" in outcome["message"]
    assert simulator.call_counts == {"typesafe": 1 if honors_should_retry else 2}


def test_the_ai_sdks_retry_gets_its_answer_from_the_next_target(call_sdk, simulator):
    assert "result" in call_sdk("openai", "phantom-first", vercel=True, retries=True)
    assert simulator.call_counts == {"typesafe": 1, "openai": 1}


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_models_list_is_parsed_by_the_sdk(call_sdk, caller):
    assert [model["name"] for model in call_sdk(caller)["result"]] == list(MODELS)


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
@pytest.mark.parametrize("caller", ["gateway", "perplexity", "vertex"])
def test_gateway_perplexity_and_vertex_clients_work_with_every_provider(call_sdk, simulator, caller, upstream):
    simulator.script = Script(
        [AnswerRule("refund", 0.86), AnswerRule("team", {"sales": 0.8}), AnswerRule("urgency", {"Blocks work": 1})]
    )
    is_vercel = caller != "vertex"
    for content in (wire_formats.TEXT, {"ticket": wire_formats.TEXT}) if is_vercel else (wire_formats.TEXT,):
        assert parse_answers(call_sdk(caller, upstream, is_vercel, content=content)["result"]) == {
            "refund": 0.86,
            "team": ("sales", {"technical": 0.1, "billing": 0.1, "sales": 0.8}),
            "urgency": (2, [0, 0, 1]),
        }
    if is_vercel:
        assert call_sdk(caller, upstream, True, image=build_image())["result"]["usage"]["inputTokens"] > 256
        assert extract_content_pieces(upstream, json.loads(simulator.received_requests[-1].body)) == [
            "before",
            build_image(),
        ]


def test_the_gateway_client_accepts_a_sum_of_0_99(call_sdk, simulator):
    result = call_sdk("gateway", "rounded", True)["result"]
    assert sum(result["answers"]["team"]["probabilities"].values()) == pytest.approx(0.99)
    assert result["rounding"] == {"probabilityDecimals": 2, "scoreDecimals": 2}


@pytest.mark.parametrize(
    ("model", "call_options", "expected_error", "expected_call_count"),
    [
        ("refusing", {}, "DecisionRefusalError", 1),
        ("openai", {"key": "wrong"}, "GatewayAuthenticationError", 0),
        ("none", {}, "GatewayModelNotFoundError", 0),
        ("limited", {}, "GatewayRateLimitError", 1),
        ("phantom", {}, "GatewayInternalServerError", 1),
        ("phantom", {"retries": True, "content": "again"}, "RetryError", 2),
        ("openai", {"providerOptions": {"gateway": {"zeroDataRetention": True}}}, "GatewayInvalidRequestError", 0),
    ],
)
def test_gateway_client_raises_its_native_exceptions(
    call_sdk, simulator, model, call_options, expected_error, expected_call_count
):
    assert call_sdk("gateway", model, True, **call_options)["error"] == expected_error
    assert simulator.call_counts.total() == expected_call_count


def test_perplexity_client_gets_errors_for_a_refusal_and_unsupported_options(call_sdk):
    assert call_sdk("perplexity", "refusing", True)["status"] == 422
    assert (
        "cannot carry mode"
        in call_sdk("perplexity", "openai", True, providerOptions={"perplexity": {"mode": "web_grounding"}})["message"]
    )


def test_long_context_option_reaches_typesafe_as_its_header(call_sdk, simulator):
    call_sdk("gateway", "typesafe", True, providerOptions={"typesafe": {"longContext": True}})
    assert simulator.received_requests[0].headers["typesafe-danger-zone-long-context"] == "true"
