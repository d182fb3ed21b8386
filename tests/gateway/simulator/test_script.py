"""Scripted answers in the simulator."""

import math

import pytest

from probity.decision.description import QuestionDescription
from probity.decision.request import Choice, Score, YesNo
from probity.gateway.simulator.script import Script, SimulatedModel
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import http_client, start_gateway_process
from tests.support.wire_formats import build_request_body, parse_answers

SCRIPT = """
answers:
  - {question: refund, contains: twice, answer: 0.861}
  - {question: refund, answer: 0}
  - {question: team, answer: {sales: 0.7}}
  - {question: urgency, answer: {Can wait: 0.25, Blocks work: 0.75}}
"""


def test_every_provider_returns_the_scripted_answers(tmp_path, simulator):
    assert http_client.put(f"{simulator.url}/simulator/script", content=SCRIPT).is_success
    with start_gateway_process(
        tmp_path, build_config({name: build_alias(name) for name in wire_formats.DIALECTS}, simulator.url)
    ) as gateway:
        for model in wire_formats.DIALECTS:
            for text, refund in ((wire_formats.TEXT, 0.861), ("Hello", 0)):
                response = gateway.post("/v1/decisions", build_request_body("openai", content=text, model=model))
                assert parse_answers(response.json()) == {
                    "refund": refund,
                    "team": ("sales", {"technical": 0.15, "billing": 0.15, "sales": 0.7}),
                    "urgency": (1.5, [0.25, 0, 0.75]),
                }


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ("answers: [{question: a, answer: 86}]", "<= 1"),
        ("model: {}", "unknown field"),
        ("models: {a: {skill: 1, bias: {yes: 1000}}}", "<= 20"),
    ],
)
def test_invalid_script_error_names_the_problem(simulator, script, expected_message):
    assert expected_message in http_client.put(f"{simulator.url}/simulator/script", content=script).json()["error"]


FRAUD = QuestionDescription("fraud", YesNo.kind, "Is it fraud?")
TEAM = QuestionDescription("team", Choice.kind, "Which team?", ["billing", "sales", "technical"])
URGENCY = QuestionDescription("urgency", Score.kind, "How urgent?", ["low", "medium", "high"])


@pytest.mark.parametrize(
    ("settings", "question", "expected_offsets"),
    [
        ("bias: {yes: 2}", FRAUD, [0, 2]),
        ("bias: {sales: -1, unknown: 3}", TEAM, [0, -1, 0]),
        ("bias: {high: 1}, level_bias: [0, 0.5, 2, 9]", URGENCY, [0, 0.5, 3]),
        ("level_bias: [0, 1]", URGENCY, [0, 1, 0]),
        ("level_bias: [0, 1]", TEAM, [0, 0, 0]),
    ],
)
def test_bias_is_added_to_the_logits(settings, question, expected_offsets):
    biased_model = Script.parse(f"models: {{a: {{skill: 1, overconfidence: 2, {settings}}}}}".encode()).models["a"]
    biased, unbiased = (
        model.compute_distribution("a", question, "text") for model in (biased_model, SimulatedModel(1, 2))
    )
    log_ratios = [math.log(after / before) for after, before in zip(biased, unbiased, strict=True)]
    assert [log_ratio - log_ratios[0] for log_ratio in log_ratios] == pytest.approx(expected_offsets)
