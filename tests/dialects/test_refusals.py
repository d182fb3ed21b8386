"""A refusal always reaches the caller, and never causes a fallback."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, get_error_message, parse_answers

ALL_REFUSED = dict.fromkeys(wire_formats.TICKET_QUESTIONS, "refused")


def replace_team_with_refusal(reply):
    answers = reply["answers"]
    answers[1 if isinstance(answers, list) else "team"] = {"type": "refusal", "name": "team"}


async def post_repeatedly(caller, upstream, configure_upstream, body=None):
    """Return the first of 8 responses, after asserting that there was no fallback and no breaker opened."""
    async with start_gateway_in_process({"m": build_alias(upstream, "typesafe")}) as gateway:
        configure_upstream(gateway[upstream])
        responses = [await gateway.post(caller, body) for _ in range(8)]
    assert gateway.call_counts == {upstream: 8}
    assert gateway.get_metric("breaker_state") == 0
    return responses[0]


@pytest.mark.parametrize("upstream", ["openai", "openrouter"])
@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_refusal_of_one_question_of_three_is_rendered_or_returns_422(caller, upstream):
    response = await post_repeatedly(caller, upstream, lambda mock: mock.mutate_reply(replace_team_with_refusal))
    if caller in ("openai", "openrouter"):
        assert parse_answers(response.json()) == wire_formats.TICKET_ANSWERS | {"team": "refused"}
    else:
        assert response.status_code == 422
        assert response.headers["x-probity-error"] == "upstream_refusal"
        assert get_error_message(response.json()) == "The model refused to answer question 'team'."
        assert response.headers["x-should-retry"] == "false"


def block_request(reply):
    del reply["answers"]
    reply["prompt_feedback"] = {"block_reason": "safety", "block_reason_message": "Upstream message"}


BLOCKS = {
    "gemini 200": ("gemini", lambda mock: mock.mutate_reply(block_request), True),
    "gemini 400": ("gemini", lambda mock: mock.fail(400, {"error": {"code": "safety", "message": "No."}}), False),
    "openrouter 403": (
        "openrouter",
        lambda mock: mock.fail(403, {"error": {"code": 403, "message": "Flagged by moderation"}}),
        False,
    ),
}


@pytest.mark.parametrize("block_format", BLOCKS)
@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_block_of_the_whole_request_is_rendered_or_returns_422(caller, block_format):
    upstream, configure_upstream, has_counts = BLOCKS[block_format]
    response = await post_repeatedly(caller, upstream, configure_upstream)
    if caller == "gemini":
        assert "answers" not in response.json()
        assert response.json()["prompt_feedback"]["block_reason"] == ("safety" if upstream == "gemini" else "other")
    elif caller == "openai" or (caller == "openrouter" and has_counts):
        assert parse_answers(response.json()) == ALL_REFUSED
    else:
        assert response.status_code == 422
        assert response.headers["x-probity-error"] == "upstream_refusal"


@use_virtual_clock
async def test_openrouters_502_refusal_is_not_an_outage():
    def configure_upstream(upstream):
        upstream.fail(502, {"error": {"code": 502, "message": 'OpenAI refused to answer question "team"'}})

    three_question_response = await post_repeatedly("openai", "openrouter", configure_upstream)
    assert three_question_response.status_code == 422
    assert three_question_response.headers["x-probity-error"] == "upstream_refusal"
    one_question_response = await post_repeatedly(
        "openai", "openrouter", configure_upstream, build_request_body("openai", wire_formats.build_yes_no_questions(1))
    )
    assert parse_answers(one_question_response.json()) == {"q0": "refused"}
