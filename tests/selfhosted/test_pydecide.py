"""All four SDKs against pydecide, a third-party server, with a real model. See docs/providers.md for the setup."""

import pytest

from tests.support import sdks, wire_formats
from tests.support.processes import start_gateway_process

pytestmark = pytest.mark.selfhosted


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, serve_model):
    _, upstream = serve_model(model := "cross-encoder/ms-marco-MiniLM-L6-v2")
    config = {"upstreams": {"local": upstream}, "models": {"m": {"targets": [{"upstream": "local", "model": model}]}}}
    with start_gateway_process(tmp_path_factory.mktemp("selfhosted"), config) as process:
        yield process


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_each_sdk_receives_answers(gateway, caller):
    answers = wire_formats.parse_answers(sdks.decide_with_sdk(caller, gateway.url))
    assert list(answers) == list(wire_formats.TICKET_QUESTIONS)
    assert answers["team"][0] == "billing"
