"""The `confidence: dialect` policy."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, build_response_body


@pytest.mark.parametrize(
    ("caller", "upstream", "confidence"),
    [
        ("gemini", "typesafe", 0.56),
        ("typesafe", "gemini", 0.28),
        ("openai", "gemini", 0.28),
        ("openrouter", "gemini", 0.28),
        ("gemini", "gemini", 0.55),
    ],
)
@use_virtual_clock
async def test_confidence_uses_the_formula_of_the_caller_dialect(caller, upstream, confidence):
    body = build_request_body(caller, {"q": wire_formats.TICKET_QUESTIONS["urgency"]})
    models = {"m": build_alias(upstream, confidence="dialect"), "own": build_alias(upstream)}
    async with start_gateway_in_process(models) as gateway:
        gateway[upstream].respond = lambda request_body: build_response_body(
            upstream, request_body, lambda _count, _index: [0.56, 0.40, 0.04]
        )
        replies = [(await gateway.post(caller, body | {"model": name})).json() for name in ("m", "own")]
    assert [reply["answers"][0 if caller == "openai" else "q"]["confidence"] for reply in replies] == pytest.approx(
        [confidence, 0.55]
    )
