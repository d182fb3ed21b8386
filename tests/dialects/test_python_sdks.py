"""The official Python SDKs, tested through a gateway process against the simulator."""

import asyncio
import json
import time
from typing import Literal

import openai
import openrouter.errors
import pydantic
import pydantic_ai
import pytest
import typesafe_sdk
from google import genai
from openai.lib.decisions_tool_runner import DecisionsToolRunner
from pydantic_ai.models.openai_decisions import OpenAIDecisionsModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support import sdks, wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.images import build_image, build_image_fields, extract_content_pieces
from tests.support.processes import start_gateway_process, wait_until
from tests.support.wire_formats import build_request_body, parse_answers


def build_faulty_target(fault, upstream="typesafe"):
    return build_target(upstream, model=f"{wire_formats.MODELS[upstream]}+{fault}")


MODELS = {
    **{name: build_alias(name) for name in wire_formats.DIALECTS},
    **{
        fault: build_alias(build_faulty_target(fault), max_attempts=1)
        for fault in ("phantom", "rate-limit", "down", "cut")
    },
    "refuse": build_alias(build_faulty_target("refuse", "openai")),
    "hung-first": build_alias(build_faulty_target("hang"), "openai"),
    "cached": build_alias("gemini", cache={"ttl": 60}),
    "escalating": build_alias("typesafe", escalate={"below": 1, "to": "gemini"}),
    "splitting": build_alias("openai", split=True),
    "shadowed": build_alias("typesafe", shadow={"to": "gemini"}),
    "dialect-confidence": build_alias("gemini", confidence="dialect"),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, simulator_url):
    with start_gateway_process(
        tmp_path_factory.mktemp("sdks"), build_config(MODELS, simulator_url, keys={"app": {"key": "key"}})
    ) as process:
        yield process


@pytest.mark.parametrize(("caller", "upstream"), wire_formats.DIALECT_PAIRS)
def test_every_sdk_works_with_every_provider(gateway, simulator, caller, upstream):
    answers = parse_answers(sdks.decide_with_sdk(caller, gateway.url, model=upstream))
    (received,) = simulator.received_requests
    direct = gateway.post(wire_formats.PATHS[upstream], json.loads(received.body) | {"model": upstream}, "key")
    assert received.provider == upstream
    assert answers == parse_answers(direct.json())
    assert answers["refund"] > 0.8
    assert answers["team"][0] == "billing"
    assert round(answers["urgency"][0]) == 1


@pytest.mark.parametrize(("caller", "upstream"), wire_formats.DIALECT_PAIRS)
def test_an_image_arrives_byte_for_byte(gateway, simulator, caller, upstream):
    image = build_image("JPEG", (640, 480))
    fields = build_image_fields(caller, image, "image/jpeg")
    if caller == "typesafe":
        fields["assets"] = {"<photo>": typesafe_sdk.Image(image)}
    sdks.decide_with_sdk(caller, gateway.url, model=upstream, **fields)
    assert extract_content_pieces(upstream, json.loads(simulator.received_requests[-1].body)) == [
        "before",
        image,
        "after",
    ]


def test_typesafes_compression_and_request_id_are_supported(gateway, simulator):
    with sdks.build_client("typesafe", gateway.url, "key") as client:
        response = client.system_one(**build_request_body("typesafe", content="word " * 400, model="openai"))
    assert response.raw_http_response.request.headers["content-encoding"] == "zstd"
    assert response.request_id.startswith("req_")


def test_openrouters_system_one_method_returns_answers(gateway):
    with sdks.build_client("openrouter", gateway.url, "key") as client:
        assert (
            client.system_one.create(**build_request_body("openrouter", model="gemini")).answers["team"].choice
            == "billing"
        )


STATUS_BY_MODEL = {
    "unauthorized": 401,
    "no-such-model": 404,
    "rate-limit": 429,
    "phantom": 502,
    "cut": 502,
    "down": 503,
}
EXCEPTIONS = {
    "openai": {401: openai.AuthenticationError, 404: openai.NotFoundError, 429: openai.RateLimitError},
    "typesafe": {
        401: typesafe_sdk.TypeSafeAuthenticationError,
        404: typesafe_sdk.TypeSafeNotFoundError,
        429: typesafe_sdk.TypeSafeRateLimitError,
    },
    "openrouter": {
        401: openrouter.errors.UnauthorizedResponseError,
        404: openrouter.errors.NotFoundResponseError,
        429: openrouter.errors.TooManyRequestsResponseError,
        502: openrouter.errors.BadGatewayResponseError,
        503: openrouter.errors.ServiceUnavailableResponseError,
    },
}


@pytest.mark.parametrize(("model", "status"), STATUS_BY_MODEL.items())
@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_each_sdk_raises_its_native_exception(gateway, caller, model, status):
    with pytest.raises(Exception, match=r"key is not|no model|typesafe/") as raised:
        sdks.decide_with_sdk(caller, gateway.url, "wrong" if status == 401 else "key", model)
    if caller == "gemini":
        expected_name = {401: "AuthenticationError", 404: "NotFoundError", 429: "RateLimitError"}.get(
            status, "InternalServerError"
        )
        assert raised.type.__name__ == expected_name
        assert raised.value.status_code == status
    else:
        server_error = openai.InternalServerError if caller == "openai" else typesafe_sdk.TypeSafeInternalServerError
        assert raised.type is EXCEPTIONS[caller].get(status, server_error)


def test_typesafes_sdk_gets_422_instead_of_a_missing_answer(gateway):
    with pytest.raises(typesafe_sdk.TypeSafeUnprocessableEntityError, match="question 'urgency'"):
        sdks.decide_with_sdk("typesafe", gateway.url, model="refuse")
    assert parse_answers(sdks.decide_with_sdk("openrouter", gateway.url, model="refuse"))["urgency"] == "refused"


@pytest.mark.slow
def test_hung_target_is_hedged_within_openrouters_client_timeout(gateway, simulator):
    assert sdks.decide_with_sdk("openrouter", gateway.url, model="hung-first")["model"] == "gpt-6-luna-simulated"
    assert simulator.call_counts == {"typesafe": 1, "openai": 1}


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_models_list_is_parsed_by_the_sdk(gateway, caller):
    with sdks.build_client(caller, gateway.url, "key") as client:
        page = client.models.list()
        models = {"typesafe": lambda: page.models, "openrouter": lambda: page.result.data}.get(caller, lambda: page)()
        assert [model.name for model in models] == list(MODELS)
        if caller == "openai":
            assert client.models.retrieve("gemini").id == "gemini"


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_each_policy_applies_to_sdk_calls(gateway, simulator, caller):
    def decide(model, **request):
        simulator.call_counts.clear()
        return sdks.decide_with_sdk(caller, gateway.url, model=model, **request)

    unique_content = f"{wire_formats.TEXT} {time.time_ns()}"
    assert decide("cached", content=unique_content) == decide("cached", content=unique_content)
    assert simulator.call_counts == {}

    assert parse_answers(decide("escalating")) == parse_answers(decide("gemini"))

    assert list(parse_answers(decide("splitting", questions=wire_formats.build_yes_no_questions(1000)))) == list(
        wire_formats.build_yes_no_questions(1000)
    )
    assert simulator.call_counts == {"openai": 3}

    team = decide("dialect-confidence")["answers"][1 if caller == "openai" else "team"]
    top_probability = max(parse_answers({"answers": {"team": team}})["team"][1].values())
    assert team["confidence"] == pytest.approx(top_probability if caller == "gemini" else (3 * top_probability - 1) / 2)

    assert decide("shadowed").get("model") in ("jev-latest-simulated", None)
    wait_until(lambda: simulator.call_counts == {"typesafe": 1, "gemini": 1})


class Triage(pydantic.BaseModel):
    refund: bool = pydantic.Field(description="Do they want a refund of the payment?")
    team: Literal["crash", "invoice"] = pydantic.Field(description="What is it about?")


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
def test_pydantic_ai_receives_answers(gateway, simulator, upstream):
    model = OpenAIDecisionsModel(upstream, provider=OpenAIProvider(base_url=f"{gateway.url}/v1", api_key="key"))
    result = asyncio.run(pydantic_ai.Agent(model, output_type=Triage).run(wire_formats.TEXT))
    assert result.output == Triage(refund=True, team="invoice")
    assert simulator.call_counts == {upstream: 1}


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
def test_openais_tool_runner_receives_answers(gateway, simulator, upstream):
    executed = []
    refund = {"id": "refund", "description": "Refund the payment", "execute": lambda: executed.append("refund")}
    finish = {"id": "finish", "description": "Nothing left", "done": True}
    runner = DecisionsToolRunner(
        observe=lambda: wire_formats.TEXT, candidates=lambda _observation: [finish] if executed else [refund, finish]
    )
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="key") as client:
        result = runner.run(client, {"model": upstream, "input": "Help the customer."})
    assert result["completed_candidate_ids"] == ["refund"]
    assert simulator.call_counts == {upstream: 1}


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
def test_geminis_sdk_in_vertex_mode_receives_answers(gateway, simulator, upstream):
    body = build_request_body("gemini", model=upstream)
    with genai.Client(vertexai=True, api_key="key", http_options={"base_url": gateway.url}) as client:
        assert client.decisions.create(**body).answers["team"].choice == "billing"
    response = gateway.post("/v1beta1/projects/p/locations/global/decisions", body, **{"x-goog-api-key": "key"})
    assert parse_answers(response.json())["team"][0] == "billing"
