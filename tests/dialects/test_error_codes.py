"""An error's body has the code of the caller's own provider, and `x-probity-error` has Probity's."""

import re
from pathlib import Path

import pytest

from probity.decision.errors import HTTP_STATUS_BY_CODE, DecisionError
from probity.dialects.registry import DIALECTS
from probity.gateway.simulator.errors import ERRORS_BY_FAULT
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.images import build_image, build_image_fields
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, get_error_message

CALLERS = (*wire_formats.DIALECTS, "ai-sdk")
OVERFLOW_CODES = {
    "openai": "context_length_exceeded",
    "gemini": "invalid_request",
    "typesafe": "max_tokens_exceeded",
    "openrouter": "context_length_exceeded",
}
OVERFLOW_MESSAGES = {
    "openai": "exceeds the token limit",
    "gemini": "exceeds the maximum number of tokens",
    "openrouter": "max_tokens_exceeded",
}


def get_body_code(dialect, body):
    match dialect:
        case "typesafe":
            detail = body["detail"]
            return detail[0]["type"] if isinstance(detail, list) else detail["error_type"]
        case "openrouter":
            return body["error"]["metadata"]["error_type"]
        case "ai-sdk":
            return body["error"]["type"]
    return body["error"]["code"]


async def post_request(caller, body=None, upstream="typesafe", upstream_error=None, **options):
    async with start_gateway_in_process({"m": build_alias(upstream)}) as gateway:
        if upstream_error:
            gateway[upstream].fail(*upstream_error)
        return await gateway.post(caller, body, **options)


@pytest.mark.parametrize(("caller", "upstream"), wire_formats.DIALECT_PAIRS)
@use_virtual_clock
async def test_overflow_has_the_callers_code_for_every_upstream(caller, upstream):
    response = await post_request(caller, upstream=upstream, upstream_error=ERRORS_BY_FAULT["overflow"][upstream])
    assert response.status_code == 400
    assert response.headers["x-probity-error"] == "context_length_exceeded"
    assert get_body_code(caller, response.json()) == OVERFLOW_CODES[caller]


@pytest.mark.parametrize(("caller", "expected_text"), OVERFLOW_MESSAGES.items())
@use_virtual_clock
async def test_overflow_message_has_the_wording_of_the_callers_provider(caller, expected_text):
    response = await post_request(caller, upstream_error=ERRORS_BY_FAULT["overflow"]["typesafe"])
    assert expected_text in get_error_message(response.json())


def test_documented_table_lists_the_body_code_of_every_error_code():
    page = (Path(__file__).parents[2] / "docs/clients.md").read_text()
    rows = [line.split("|")[1:-1] for line in page.partition("## Error codes")[2].splitlines() if line[:3] == "| `"]
    documented = {
        (code, caller): cell.strip(" `") or code
        for codes, *cells in rows[1:]  # the first row is the header
        for code in re.findall(r"`(\w+)`", codes)
        for caller, cell in zip(CALLERS, cells, strict=True)
    }
    actual = {
        (code, caller): get_body_code(caller, DIALECTS[caller].write_error(DecisionError(code, "message"))[1])
        for code in HTTP_STATUS_BY_CODE.keys() - {"cancelled"}
        for caller in CALLERS
    }
    assert actual == documented


@pytest.mark.parametrize(
    ("caller", "fields", "expected_code"),
    [
        ("openai", {"questions": [{"type": "predicate"}]}, "missing_required_parameter"),
        ("openai", {"state": "text"}, "unknown_parameter"),
        ("openai", {"input": 1}, "invalid_type"),
        ("openai", {"questions": [{"type": "novel"}]}, "invalid_value"),
        ("openai", {"questions": []}, "empty_array"),
        ("openai", build_request_body("openai", {"q": ("choice", "?", {"a": None})}), "array_below_min_length"),
        ("openai", build_request_body("openai", {"q": ("score", "?", ["level"] * 11)}), "array_above_max_length"),
        ("gemini", {"state": "text"}, "parameter_unknown"),
        ("typesafe", {"questions": {"q": {"type": "score"}}}, "missing"),
        ("typesafe", {"questions": {}}, "too_short"),
        ("typesafe", {"questions": {"q": {"type": "noul"}}}, "value_error"),
        ("openrouter", build_image_fields("openrouter", build_image(size=(10, 10))), "image_too_small"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@use_virtual_clock
async def test_rejected_request_has_the_providers_specific_code(caller, fields, expected_code):
    body = build_request_body(caller, **fields) if "content" in fields else build_request_body(caller) | fields
    assert get_body_code(caller, (await post_request(caller, body)).json()) == expected_code


@pytest.mark.parametrize(
    ("upstream_code", "expected_code"), [("invalid_value", "invalid_value"), ("caller-text", "upstream_client_error")]
)
@use_virtual_clock
async def test_only_a_known_upstream_code_is_preserved(upstream_code, expected_code):
    body = {"error": {"message": "Bad", "type": "invalid_request_error", "param": None, "code": upstream_code}}
    response = await post_request("openai", upstream="openai", upstream_error=(400, body))
    assert response.json()["error"]["code"] == expected_code


@use_virtual_clock
async def test_rejected_provider_key_is_not_reported_as_the_callers_key():
    response = await post_request("openai", upstream="openai", upstream_error=ERRORS_BY_FAULT["bad-key"]["openai"])
    assert response.json()["error"]["code"] == "upstream_misconfigured"


@pytest.mark.parametrize(
    ("user_agent", "expected_code"), [("google-genai-sdk/3", "not_found"), ("ai-sdk/google/4", 404)]
)
@use_virtual_clock
async def test_gemini_code_is_numeric_only_for_the_ai_sdk(user_agent, expected_code):
    body = build_request_body("gemini", model="unknown")
    response = await post_request("gemini", body, headers={"user-agent": user_agent})
    assert response.json()["error"]["code"] == expected_code


@use_virtual_clock
async def test_perplexity_sdk_error_at_the_plain_base_url_has_the_correct_url():
    headers = {"x-source": "perplexity-py"}
    response = await post_request("typesafe", path="/v1/decisions", headers=headers)
    assert "append /perplexity to the base URL" in response.json()["error"]["message"]
    assert (await post_request("typesafe", path="/perplexity/v1/decisions", headers=headers)).is_success
