"""Classification of each host's errors, in the formats that it documents or that users have reported."""

import json
from typing import NamedTuple

import httpx
import pytest

from probity.adapters.presets import PRESETS
from probity.gateway.simulator.errors import build_rejection
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock

TERMINAL_OUTCOMES = ("ok", "bad_request")  # a content block is returned as a result, with outcome ok
BREAKER_OUTCOMES = ("bad_key", "no_credit", "account", "unknown_model", "wrong_url", "unavailable", "unreachable")


def build_error(message="", **fields):
    return {"error": {"message": message, **fields}}


def build_metadata_error(message="", **fields):
    return build_error(message, metadata=fields)


def build_cloudflare_error(code):
    return {"success": False, "result": None, "errors": [{"code": code, "message": "No route for that URI"}]}


class ErrorHandling(NamedTuple):
    outcome: str
    falls_back: bool
    opens_breaker: bool


async def observe_handling(provider, response, caller=None, **fields):
    """Send six requests to an alias whose first target always returns `response`, and report the effects."""
    host = {"provider": provider, "url": "http://127.0.0.1:9/host", "account": "a"}
    models = {"m": build_alias({"upstream": "host", "model": "a-model"}, "gemini")}
    caller = caller or PRESETS[provider].adapter.dialect
    async with start_gateway_in_process(models, upstreams={"host": host}) as gateway:
        gateway.router.post(path="/host").mock(response)
        first_response, *_ = [
            await gateway.post(caller, wire_formats.build_request_body(caller, **fields)) for _ in range(6)
        ]
    outcome = first_response.headers.get("x-probity-trail", "outcome=ok;").partition("outcome=")[2].partition(";")[0]
    is_open = gateway.get_metric("breaker_state") > 0 and outcome != "rate_limited"
    return ErrorHandling(outcome, falls_back=gateway["gemini"].call_count > 0, opens_breaker=is_open)


def get_expected_handling(outcome):
    return ErrorHandling(
        outcome, falls_back=outcome not in TERMINAL_OUTCOMES, opens_breaker=outcome in BREAKER_OUTCOMES
    )


@pytest.mark.parametrize(
    ("provider", "status", "body", "outcome"),
    [
        ("openrouter", 403, build_metadata_error("Guardrail", limit_source="openrouter_guardrail_budget"), "no_credit"),
        ("openrouter", 403, build_error("Key limit exceeded (total limit)."), "no_credit"),
        ("openrouter", 403, build_error("This model is not available in your region."), "account"),
        ("openrouter", 403, build_metadata_error("Forbidden", patterns=["x"], error_type="permission_denied"), "ok"),
        ("openrouter", 403, build_metadata_error("Budget", reasons=["x"], error_type="permission_denied"), "ok"),
        ("openrouter", 403, build_metadata_error("No permission", error_type="content_policy_violation"), "ok"),
        ("openrouter", 403, build_metadata_error(error_type="refusal"), "ok"),
        ("openrouter", 403, build_metadata_error("Forbidden", error_type="permission_denied"), "forbidden"),
        ("openrouter", 403, build_metadata_error(reasons=[]), "forbidden"),
        (
            "openrouter",
            402,
            build_metadata_error(reason="in_flight_budget_exhausted", limit_source="x"),
            "rate_limited",
        ),
        (
            "openrouter",
            402,
            build_metadata_error(reason="weight_exceeds_budget", limit_source="openrouter_credits"),
            "declined",
        ),
        ("openrouter", 402, build_metadata_error(limit_source="openrouter_credits"), "no_credit"),
        ("openrouter", 429, build_metadata_error(limit_source="upstream_provider_shared_pool"), "rate_limited"),
        ("openrouter", 400, build_metadata_error(error_type="token_limit_exceeded"), "no_credit"),
        ("openrouter", 400, build_metadata_error(error_type="image_too_small"), "declined"),
        ("openrouter", 400, build_error(code=400, metadata={"error_type": "invalid_request"}), "bad_request"),
        ("openrouter", 400, build_error('HTTP 400: {"detail":{"error_type":"max_tokens_exceeded"}}'), "overflow"),
        ("openrouter", 200, build_error(code=502) | {"id": "gen-1"}, "unavailable"),
        ("openrouter", 200, build_error(code=429), "rate_limited"),
        ("openrouter", 200, build_error(code=403, metadata={"reasons": ["x"]}), "ok"),
        ("openai", 200, build_error(code="server_error"), "unavailable"),
        ("openai", 200, build_error(code="content_filter"), "ok"),
        ("openai", 200, build_error(code="context_length_exceeded"), "overflow"),
        ("openai", 200, build_error(code="invalid_value"), "declined"),
        ("openrouter", 502, build_metadata_error(error_type="content_policy_violation"), "ok"),
        ("openrouter", 403, build_error("This key is not allowed to use acme/moderation-1"), "forbidden"),
        ("openrouter", 502, build_error('Bad gateway for "He refused to answer questions"'), "unavailable"),
        ("openai", 429, build_error(code="project_spend_limit_exceeded"), "no_credit"),
        ("openai", 429, build_error(code="slow_down"), "rate_limited"),
        ("openai", 403, build_error(code="unsupported_country_region_territory"), "account"),
        ("openai", 400, build_error(code="content_policy_violation"), "ok"),
        ("gemini", 400, build_error(code=400, status="FAILED_PRECONDITION"), "account"),
        ("gemini", 400, build_error(code="failed_precondition"), "account"),
        ("gemini", 400, [build_error(code=400, details=[{"reason": "API_KEY_INVALID"}])], "bad_key"),
        ("gemini", 400, build_error("API key expired. Please renew the API key."), "bad_key"),
        ("gemini", 400, build_error(code="spii"), "ok"),
        ("gemini", 400, build_error("safety", code="invalid_request"), "bad_request"),
        ("gemini", 402, build_error(status="RESOURCE_EXHAUSTED"), "no_credit"),
        ("typesafe", 400, {"detail": "Too many levels"}, "bad_request"),
        ("typesafe", 400, {"detail": "Unknown model: jev-9"}, "unknown_model"),
        ("azure-openai", 404, build_error(code="DeploymentNotFound"), "unknown_model"),
        ("azure-openai", 400, build_error(code="content_filter"), "ok"),
        ("azure-openai", 400, build_error(code="invalid_value"), "declined"),
        ("vercel", 400, {"message": "Bad", "error_type": "invalid_request"}, "declined"),
        ("vercel", 403, build_error(type="customer_verification_required"), "account"),
        (
            "perplexity",
            400,
            build_error("Invalid model 'x'. Permitted models can be found...", code=None),
            "unknown_model",
        ),
        (
            "perplexity",
            400,
            build_error("Input length (9) exceeds or equals model's maximum context length (8)"),
            "overflow",
        ),
        ("typesafe", 422, {"error": "The state was cut", "code": "STATE_TRUNCATED"}, "declined"),
        ("openai", 400, build_error("Bad", type="BadRequestError", param=None, code=400), "declined"),
        ("openrouter", 400, build_error("Bad", type="invalid_request_error", code=400), "declined"),
        ("alibaba", 400, build_error(code="Arrearage"), "no_credit"),
        ("alibaba", 400, build_error(code="data_inspection_failed"), "ok"),
        ("alibaba", 200, {"code": "InvalidApiKey", "message": "Invalid", "request_id": "r"}, "bad_key"),
        ("fireworks", 412, {}, "account"),
        ("cloudflare", 400, build_cloudflare_error(7000), "unknown_model"),
        ("cloudflare", 200, build_cloudflare_error(10000), "bad_key"),
        ("cloudflare", 400, build_cloudflare_error(7003), "wrong_url"),
        ("cloudflare", 400, build_cloudflare_error(5006), "declined"),
        ("cloudflare", 413, build_cloudflare_error(5021), "overflow"),
        ("cloudflare", 429, build_cloudflare_error(3036), "no_credit"),
        ("cloudflare", 429, build_cloudflare_error(3040), "rate_limited"),
        ("llamacpp", 400, build_error(code=400, type="exceed_context_size_error"), "overflow"),
        ("llamacpp", 500, build_error("input is too large to process. increase the physical batch size"), "overflow"),
        ("ollama", 404, {"error": 'model "x" not found'}, "unknown_model"),
        ("ollama", 400, {"error": "prompt 0 has 9 tokens; expected 1-8 (input is never truncated)"}, "overflow"),
        ("opendecider", 422, {"detail": "'state' is longer than 200000 characters"}, "overflow"),
        ("opendecider", 422, {"detail": "at most 64 questions per state"}, "declined"),
        ("decision-toolkit", 422, {"detail": [{"loc": ["body"], "msg": "", "type": "truncated_input"}]}, "overflow"),
    ],
    ids=lambda value: json.dumps(value)[:60],
)
@use_virtual_clock
async def test_documented_error_is_classified(provider, status, body, outcome):
    assert await observe_handling(provider, httpx.Response(status, json=body)) == get_expected_handling(outcome)


REJECTIONS = {
    "openai": [build_error("Bad", type="invalid_request_error", param=None, code=None)],
    "gemini": [build_error("Bad", code="invalid_request"), [build_error("Bad", code=400, status="INVALID_ARGUMENT")]],
    "typesafe": [
        {"detail": "Bad"},
        {"detail": {"error_type": "api_usage_error", "message": "Bad"}},
        {"detail": [{"loc": ["body"], "msg": "Bad", "type": "missing"}]},
    ],
    "openrouter": [build_error("Bad", code=400)],
}
STATUSES_BY_OUTCOME = {
    "bad_request": (400, 422),
    "bad_key": (401, 403),
    "no_credit": (402,),
    "wrong_url": (404, 405, 410, 421, 426),
    "unreachable": (407,),
    "rate_limited": (429,),
    "forbidden": (451,),
    "unavailable": (408, *range(499, 600)),
}


@pytest.mark.slow
@use_virtual_clock
async def test_every_error_status_is_classified():
    for status in range(400, 600):
        outcome = next((outcome for outcome, statuses in STATUSES_BY_OUTCOME.items() if status in statuses), "declined")
        expected = (
            ErrorHandling(outcome, falls_back=True, opens_breaker=False)
            if status == 501
            else get_expected_handling(outcome)
        )
        assert await observe_handling("typesafe", httpx.Response(status, json=REJECTIONS["typesafe"][0])) == expected, (
            status
        )


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 422])
@pytest.mark.parametrize("provider", PRESETS)
@use_virtual_clock
async def test_rejection_is_a_client_error_only_from_the_dialects_provider(provider, status):
    for caller in wire_formats.DIALECTS:
        expected = "bad_request" if caller == provider else "declined"
        assert await observe_handling(
            provider, httpx.Response(status, json=REJECTIONS[caller][0]), caller
        ) == get_expected_handling(expected)


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 422])
@pytest.mark.parametrize("provider", wire_formats.DIALECTS)
@use_virtual_clock
async def test_rejection_prevents_fallback_only_in_the_providers_own_format(provider, status):
    for error_format, bodies in (REJECTIONS | {"other": [{}, [], "Bad", {"error": "Bad"}, {"detail": []}]}).items():
        expected = get_expected_handling("bad_request" if error_format == provider else "declined")
        for body in bodies:
            assert await observe_handling(provider, httpx.Response(status, json=body)) == expected, body


@use_virtual_clock
async def test_a_400_to_a_request_that_the_gateway_rewrote_is_not_a_client_error():
    renamed = {"two words": wire_formats.TICKET_QUESTIONS["refund"]}
    response = httpx.Response(400, json=REJECTIONS["gemini"][0])
    assert await observe_handling("gemini", response, questions=renamed) == get_expected_handling("declined")


@pytest.mark.parametrize(
    ("provider", "content", "message"),
    [
        ("typesafe", "Unknown model", "Unknown model is not a legal option"),
        ("openai", "an unknown model", "Invalid value: 'an unknown model'"),
        ("openai", "an unknown\nmodel", "Invalid value: 'an unknown\nmodel'"),
        ("typesafe", "does not exist", "The model cannot read the option 'does not exist'"),
        ("gemini", "API key not valid", "API key not valid: this id is too long"),
    ],
)
@use_virtual_clock
async def test_message_that_echoes_the_request_is_ignored(provider, content, message):
    response = httpx.Response(400, json=build_rejection(provider, 400, message)[1])
    assert await observe_handling(provider, response, content=content) == get_expected_handling("declined")


@pytest.mark.parametrize(
    ("status", "body", "headers", "expected_retry_after"),
    [
        (429, build_error(details=[{"@type": "RetryInfo", "retryDelay": "39s"}]), {}, "39"),
        (429, {}, {"x-ratelimit-reset-requests": "6m0.5s"}, "361"),
        (429, {}, {"x-ratelimit-reset-requests": "20s", "retry-after": "30"}, "30"),
        (
            429,
            {},
            {"x-ratelimit-reset-requests": "1h", "x-ratelimit-remaining-requests": "9"}
            | {"x-ratelimit-reset-tokens": "20s", "x-ratelimit-remaining-tokens": "7"},
            "20",
        ),
        (402, build_metadata_error(reason="in_flight_budget_exhausted"), {"retry-after": "120"}, "120"),
        (500, {}, {"x-should-retry": "false"}, None),
    ],
)
@use_virtual_clock
async def test_upstream_retry_delay_is_forwarded_after_one_call(status, body, headers, expected_retry_after):
    async with start_gateway_in_process({"m": build_alias("openrouter")}) as gateway:
        gateway["openrouter"].respond = lambda _request_body: httpx.Response(status, json=body, headers=headers)
        response = await gateway.post("openai")
    assert gateway.call_counts == {"openrouter": 1}
    assert response.status_code == (429 if expected_retry_after else 503)
    assert response.headers.get("retry-after") == expected_retry_after
    assert response.headers.get("x-should-retry") == (None if expected_retry_after else "false")


@pytest.mark.parametrize(("fallback_status", "should_retry"), [(401, "false"), (500, None)])
@use_virtual_clock
async def test_should_retry_is_false_only_if_every_failure_is_permanent(fallback_status, should_retry):
    async with start_gateway_in_process({"m": build_alias("typesafe", "openai")}) as gateway:
        gateway["typesafe"].fail(401)
        gateway["openai"].fail(fallback_status)
        assert (await gateway.post("openai")).headers.get("x-should-retry") == should_retry


@use_virtual_clock
async def test_an_error_inside_a_200_is_not_billed():
    async with start_gateway_in_process(
        {"m": build_alias({"upstream": "openrouter", "usd_per_million_input_tokens": 1})}
    ) as gateway:
        gateway["openrouter"].fail(200, build_error(code=502))
        assert (await gateway.post("openai")).headers.get("x-should-retry") is None
    assert gateway.get_metric("cost_usd_total") == 0
