"""The opendecider and decision-toolkit presets, against the real servers with a stub model."""

from pathlib import Path

import pytest

from tests.support import sdks, wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import (
    REPOSITORY_ROOT,
    build_clean_environment,
    find_free_port,
    is_listening,
    start_gateway_process,
    start_process,
    wait_until,
)

pytestmark = pytest.mark.selfhosted

PATH = wire_formats.PATHS["typesafe"]


@pytest.fixture(scope="module", params=["opendecider", "decision-toolkit"])
def gateway(request, tmp_path_factory, simulator_url):
    port, directory, local = find_free_port(), tmp_path_factory.mktemp("hosts"), {"upstream": "local", "model": "stub"}
    command = [
        REPOSITORY_ROOT / ".venv-hosts/bin/python",
        Path(__file__).with_name("stub_servers.py"),
        request.param,
        str(port),
    ]
    upstreams = {"local": {"provider": request.param, "url": f"http://127.0.0.1:{port}"}}
    config = build_config(
        {"m": build_alias(local), "with-fallback": build_alias(local, "openai")}, simulator_url, upstreams
    )
    with start_process(command, env=build_clean_environment(HOME=str(directory), HF_HUB_OFFLINE="1")) as server:
        wait_until(lambda: server.poll() is not None or is_listening(port))
        with start_gateway_process(directory, config) as process:
            yield process


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_each_sdk_receives_answers(gateway, caller):
    answers = wire_formats.parse_answers(sdks.decide_with_sdk(caller, gateway.url))
    assert list(answers) == list(wire_formats.TICKET_QUESTIONS)
    assert answers["team"][0] == "billing"
    assert round(answers["urgency"][0]) == 1


@pytest.mark.parametrize("instructions", [None, " ", {"ask": "How much?"}])
def test_unusual_typesafe_instructions_and_criteria(gateway, instructions):
    questions = {
        "amount": ("score", instructions, [{"up_to": 0.5, "in": "€"}, ["more"], ""]),
        " ": ("choice", instructions, {"": None, "invoice": {"means": "billing"}}),
    }
    reply = gateway.post(PATH, wire_formats.build_request_body("typesafe", questions)).json()
    assert wire_formats.parse_answers(reply)[" "][0] == "invoice"
    assert reply["answers"]["amount"]["legend"]["0"] == {"up_to": 0.5, "in": "€"}


def test_a_json_level_passes_through(gateway):
    assert gateway.post(
        PATH, wire_formats.build_request_body("typesafe", {"q": ("score", "?", [{"b": 1, "a": 2}, "x"])})
    ).is_success


@pytest.mark.parametrize("word_count", [600, 50_000])
@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_truncated_input_fails_or_falls_back(gateway, caller, word_count):
    response, fallback_response = (
        gateway.post(
            wire_formats.PATHS[caller],
            wire_formats.build_request_body(caller, content="word " * word_count, model=model),
        )
        for model in ("m", "with-fallback")
    )
    assert response.headers["x-probity-error"] in ("context_length_exceeded", "unsupported_request")
    assert fallback_response.headers["x-probity-upstream"] == "openai"
