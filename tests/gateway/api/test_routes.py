"""Decision paths and request ids."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock

MODELS = {"m": build_alias("openai")}


@pytest.mark.parametrize("request_id", ["", "a b", "x" * 257, "a\tb"])
@use_virtual_clock
async def test_an_invalid_request_id_is_replaced(request_id):
    async with start_gateway_in_process(MODELS) as gateway:
        response = await gateway.post("openai", headers={"x-request-id": request_id})
    assert response.headers["x-request-id"].startswith("req_")


@pytest.mark.parametrize(
    ("dialect", "path", "headers"),
    [
        ("gemini", "/v1/decisions", {"x-goog-api-key": "any"}),
        ("typesafe", "/v0/decisions", {}),
        ("openrouter", "/api/v1/systemone", {}),
        ("openrouter", "/api/v1/decisions", {}),
    ],
)
@use_virtual_clock
async def test_alternative_decision_paths_are_served(dialect, path, headers):
    async with start_gateway_in_process(MODELS) as gateway:
        response = await gateway.post(dialect, path=path, headers=headers)
    assert wire_formats.parse_answers(response.json()) == wire_formats.TICKET_ANSWERS
