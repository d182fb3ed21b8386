"""Input that a host truncates without a flag is an overflow."""

import pytest

from tests.support import wire_formats
from tests.support.hosts import start_gateway_with_host
from tests.support.virtual_clock import use_virtual_clock

WINDOWS = pytest.mark.parametrize(
    ("provider", "model", "window_tokens"),
    [
        ("cloudflare", "clef", 65_536),
        ("cloudflare", "clef-flash", 24_576),
        ("cloudflare", "clef-omni", 64_000),
        ("openrouter", "cloudflare/clef", 65_536),
    ],
)
OVERSIZED_CONTENT = "word " * 200_000


async def post_content(provider, model, input_tokens=100, content="text", **settings):
    """Return the response and the number of calls that the host received."""

    def set_input_tokens(reply):
        reply["usage"]["input_tokens"] = input_tokens

    async with start_gateway_with_host(provider, model, edit_reply=set_input_tokens, **settings) as (gateway, host):
        return await gateway.post(
            "typesafe", wire_formats.build_request_body("typesafe", content=content)
        ), host.call_count


@WINDOWS
@use_virtual_clock
async def test_input_count_at_the_window_is_an_overflow(provider, model, window_tokens):
    response, _ = await post_content(provider, model, window_tokens)
    assert response.json()["detail"]["error_type"] == "max_tokens_exceeded"


@WINDOWS
@use_virtual_clock
async def test_input_count_below_the_window_is_served(provider, model, window_tokens):
    response, _ = await post_content(provider, model, window_tokens - 1, content="word " * window_tokens)
    assert response.is_success


@pytest.mark.parametrize("content", [OVERSIZED_CONTENT, {"text": OVERSIZED_CONTENT}], ids=["text", "json"])
@use_virtual_clock
async def test_content_that_cannot_fit_is_an_overflow_without_a_call(content):
    response, call_count = await post_content("cloudflare", "clef", content=content)
    assert response.headers["x-probity-error"] == "context_length_exceeded"
    assert call_count == 0


@pytest.mark.parametrize("content", ["text", OVERSIZED_CONTENT], ids=["after_call", "before_call"])
@use_virtual_clock
async def test_next_target_answers(content):
    response, _ = await post_content("cloudflare", "clef", 65_536, content, fallbacks=["openai"])
    assert response.headers["x-probity-upstream"] == "openai"


@use_virtual_clock
async def test_allow_truncation_serves_and_marks_the_reply():
    response, _ = await post_content("cloudflare", "clef", 65_536, OVERSIZED_CONTENT, allow_truncation=True)
    assert response.headers["x-probity-truncated"] == "true"


@use_virtual_clock
async def test_host_without_silent_truncation_may_report_any_input_count():
    response, _ = await post_content("typesafe", "jev-latest", 200_000, OVERSIZED_CONTENT)
    assert response.is_success
