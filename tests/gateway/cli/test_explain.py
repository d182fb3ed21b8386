import json

import pytest

from tests.support.images import build_image, build_image_fields
from tests.support.wire_formats import DIALECTS, build_request_body


def write_small_image_request(directory, dialect):
    body = build_request_body(dialect, **build_image_fields(dialect, build_image(size=(99, 99))))
    (directory / "request.json").write_text(json.dumps(body))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_explained_body_equals_the_body_that_is_sent(cli, simulator, tmp_path, dialect):
    write_small_image_request(tmp_path, dialect)
    explanation = json.loads(cli("explain", "request.json", "--json").stdout)
    text_output = cli("explain", "request.json").stdout
    assert explanation["dialect"] == dialect
    assert not simulator.call_counts
    assert "secret" not in f"{text_output}{explanation}"
    candidates = explanation["candidates"]
    assert [candidate["target"] for candidate in candidates] == ["gemini/gemini-decision-1", "openai/gpt-6-luna"]
    assert "ruled out: takes images of at least 280 pixels" in text_output
    cli("run", "request.json")
    assert candidates[0]["bodies"] == [json.loads(simulator.received_requests[0].body)]


def test_json_keys_are_stable(cli, tmp_path):
    write_small_image_request(tmp_path, "openai")
    explanation = json.loads(cli("explain", "request.json", "--json").stdout)
    assert list(explanation) == ["dialect", "alias", "attempt_timeout", "candidates", "ruled_out", "destinations"]
    assert list(explanation["candidates"][0]) == [
        "target",
        "priority",
        "weight",
        "mode",
        "url",
        "headers",
        "bodies",
        "estimated_input_tokens",
        "estimated_cost_usd",
    ]
    assert list(explanation["ruled_out"][0]) == ["target", "reason"]
