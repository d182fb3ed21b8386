"""The simulator's answers without a script."""

from tests.support.processes import http_client
from tests.support.value_questions import QUESTIONS, V1_PATH, build_request_body


def test_the_simulator_answers_every_type(simulator):
    body, headers = build_request_body(model="acme/extractor"), {"authorization": "Bearer key"}
    answers = http_client.post(simulator.url + V1_PATH, json=body, headers=headers).json()["answers"]
    assert [answer["type"] for answer in answers.values()] == list(QUESTIONS)
    assert answers["multi_choice"]["choices"] == ["billing"]
