"""A proxy's own Authorization header is not a caller key."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock

KEYS = {"app": {"key": "app-key"}}
MODELS = {"m": build_alias("openai")}
BASIC_CREDENTIALS = ("authorization", "Basic cHJveHk6cGFzc3dvcmQ=")
GOOGLE_KEY, BEARER_KEY = ("x-goog-api-key", "app-key"), ("authorization", "Bearer app-key")


async def post_with_headers(gateway, dialect, headers):
    return await gateway.client.post("/v1/decisions", json=wire_formats.build_request_body(dialect), headers=headers)


@pytest.mark.parametrize(
    ("dialect", "headers"),
    [
        ("gemini", [BASIC_CREDENTIALS, GOOGLE_KEY]),
        ("gemini", [GOOGLE_KEY, ("authorization", "Negotiate YIIB")]),
        ("gemini", [GOOGLE_KEY, ("authorization", "")]),
        ("gemini", [GOOGLE_KEY, ("authorization", "Bearer ")]),
        ("gemini", [BEARER_KEY, ("x-goog-api-key", "")]),
        ("openai", [BASIC_CREDENTIALS, BEARER_KEY]),
        ("openai", [BEARER_KEY, BASIC_CREDENTIALS]),
    ],
)
@use_virtual_clock
async def test_a_valid_key_beside_a_header_with_no_key_is_served_in_its_dialect(dialect, headers):
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        response = await post_with_headers(gateway, dialect, headers)
        assert response.status_code == 200
        assert wire_formats.parse_answers(response.json()) == wire_formats.TICKET_ANSWERS
        assert gateway.get_metric("requests_total", dialect=dialect, key="app") == 1
        assert gateway["openai"].requests[0].headers["authorization"] == "Bearer openai-secret"


@pytest.mark.parametrize(
    ("headers", "expected_message"),
    [
        ([BASIC_CREDENTIALS], "Send a key"),
        ([("authorization", "Basic app-key")], "Send a key"),
        ([BASIC_CREDENTIALS, ("x-goog-api-key", "wrong")], "not a configured gateway key"),
        ([BASIC_CREDENTIALS, GOOGLE_KEY, ("authorization", "Bearer wrong")], "two different keys"),
    ],
)
@use_virtual_clock
async def test_basic_credentials_never_authenticate_a_caller(headers, expected_message):
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        response = await post_with_headers(gateway, "gemini", headers)
    assert response.status_code == 401
    assert expected_message in response.text


@use_virtual_clock
async def test_the_model_list_accepts_a_key_beside_basic_credentials():
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        assert (await gateway.client.get("/v1beta/models", headers=[BASIC_CREDENTIALS, GOOGLE_KEY])).status_code == 200
