"""OpenRouter's predicate, multi_choice and extraction questions, through routing and each policy."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import get_args

import httpx
import pytest

from probity.decision.extraction_rules import EXTRACTION_TYPES
from probity.dialects.registry import detect_dialect
from probity.dialects.schemas.openrouter import ExtractionType
from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.images import build_image, encode_base64
from tests.support.value_questions import ANSWERS, QUESTIONS, V1_PATH, build_request_body, build_response_body
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import get_error_message

ALPHA_PATH = wire_formats.PATHS["openrouter"]
EXTRACTOR = build_target("openrouter", model="acme/extractor")
NOUL = {"type": "noul", "instructions": wire_formats.TICKET_QUESTIONS["refund"][1]}
MIXED_QUESTIONS = {"refund": NOUL} | QUESTIONS
MIXED_ANSWERS = {"refund": {"type": "noul", "noul": 0.9}} | ANSWERS
PDF_ASSET = {"type": "document", "format": "pdf", "data_base64": encode_base64(b"%PDF-1.7\n")}
WEBP_ASSET = {"format": "webp", "data_base64": encode_base64(build_image("WEBP"))}


@asynccontextmanager
async def start_gateway(models=None, **settings):
    async with start_gateway_in_process(models or {"m": build_alias(EXTRACTOR)}, **settings) as gateway:
        gateway.router.post(path=V1_PATH).mock(side_effect=gateway["openrouter"].__call__)
        gateway["openrouter"].respond = build_response_body
        yield gateway


def get_upstream_paths(gateway):
    return [request.url.path for request in gateway["openrouter"].requests]


def test_schema_and_verifier_list_the_same_types():
    assert set(get_args(ExtractionType)) == set(EXTRACTION_TYPES) == set(QUESTIONS) - {"multi_choice"}


@pytest.mark.parametrize(
    ("body", "expected_dialect"),
    [
        (build_request_body({"q": {"type": "predicate"}}), "openrouter"),
        (build_request_body({"q": NOUL}, reference_date="2026-01-01"), "openrouter"),
        ({"questions": QUESTIONS, "assets": {"<a>": PDF_ASSET}}, "openrouter"),
        (build_request_body({"q": {"type": "noul", "instructions": {"type": "predicate"}}}), "typesafe"),
        (wire_formats.build_request_body("openai"), "openai"),
    ],
)
def test_a_files_dialect_is_detected_from_its_question_types(body, expected_dialect):
    assert detect_dialect(json.dumps(body).encode()).name == expected_dialect


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
@use_virtual_clock
async def test_a_predicate_is_a_noul_at_any_target(upstream):
    body = build_request_body({"q": {"type": "predicate", "criteria": {"true": "A refund"}}})
    async with start_gateway({"m": build_alias(upstream)}) as gateway:
        response = await gateway.post("openrouter", body, path=V1_PATH)
    assert response.json()["answers"] == {"q": {"type": "noul", "noul": 0.9}}


@pytest.mark.parametrize("kind", QUESTIONS)
@use_virtual_clock
async def test_a_question_passes_through_to_the_route_that_accepts_it(kind):
    body = build_request_body({"q": QUESTIONS[kind]})
    async with start_gateway({"m": build_alias("typesafe", "gemini", "openai", EXTRACTOR)}) as gateway:
        response = await gateway.post("openrouter", body, path=V1_PATH)
    assert response.text == json.dumps(build_response_body(body))
    assert gateway["openrouter"].bodies == [body | {"model": "acme/extractor"}]
    assert get_upstream_paths(gateway) == [ALPHA_PATH if kind == "multi_choice" else V1_PATH]
    assert gateway.call_counts == {"openrouter": 1}


@use_virtual_clock
async def test_reference_date_selects_the_v1_route():
    async with start_gateway() as gateway:
        await gateway.post("openrouter", build_request_body({"q": NOUL}, reference_date="2026-01-01"))
    assert get_upstream_paths(gateway) == [V1_PATH]


@pytest.mark.parametrize(
    ("url_path", "expected_path"), [("/proxy/api/alpha/decisions", "/proxy/api/v1/decisions"), ("/custom", "/custom")]
)
@use_virtual_clock
async def test_the_v1_route_is_derived_from_a_configured_url(url_path, expected_path):
    async with start_gateway(upstreams={"openrouter": {"url": f"http://127.0.0.1:9{url_path}"}}) as gateway:
        gateway.router.post(path=expected_path).mock(side_effect=gateway["openrouter"].__call__)
        await gateway.post("openrouter", build_request_body())
    assert get_upstream_paths(gateway) == [expected_path]


@pytest.mark.parametrize("path", [V1_PATH, "/perplexity/v1/decisions"])
@use_virtual_clock
async def test_an_alias_without_a_capable_target_names_the_type(path):
    async with start_gateway({"m": build_alias("typesafe")}) as gateway:
        response = await gateway.post("openrouter", build_request_body({"q": QUESTIONS["extract_date"]}), path=path)
    assert response.headers["x-probity-error"] == "unsupported_request"
    assert "takes no extract_date questions" in get_error_message(response.json())


@pytest.mark.parametrize("route", ["/v1/systemone", "/v1/systemone/batch"])
@use_virtual_clock
async def test_typesafes_routes_reject_the_types(route):
    body = build_request_body()
    if route.endswith("batch"):
        body["states"] = [body.pop("state")]
    async with start_gateway() as gateway:
        response = await gateway.post("typesafe", body, path=route)
    assert response.headers["x-probity-error"] == "invalid_request"


@use_virtual_clock
async def test_a_model_that_lacks_the_type_falls_back_without_opening_its_breaker():
    def respond(body):
        error = {"error": {"code": 400, "message": "This endpoint cannot serve that question type."}}
        return build_response_body(body) if body["model"] == "acme/extractor" else httpx.Response(400, json=error)

    async with start_gateway({"m": build_alias("openrouter", EXTRACTOR)}) as gateway:
        gateway["openrouter"].respond = respond
        responses = [await gateway.post("openrouter", build_request_body()) for _ in range(20)]
    assert {response.status_code for response in responses} == {200}
    assert gateway.call_counts == {"openrouter": 40}


@use_virtual_clock
async def test_a_corrupt_answer_is_a_502_that_does_not_quote_it():
    body = build_request_body({"q": QUESTIONS["extract_date"]})
    answers = {"q": {"type": "extract_date", "value": "private text"}}
    async with start_gateway() as gateway:
        gateway["openrouter"].respond = lambda sent: build_response_body(sent) | {"answers": answers}
        response = await gateway.post("openrouter", body)
    assert response.status_code == 502
    assert "private text" not in response.text


@pytest.mark.parametrize("asset", [PDF_ASSET, WEBP_ASSET], ids=["pdf", "webp"])
@pytest.mark.parametrize(
    ("fields", "instructions"),
    [({}, "Total"), ({"state": ""}, "Total"), ({"state": "See <a>."}, "Total"), ({"state": "x"}, "Total in <a>")],
)
@use_virtual_clock
async def test_an_extraction_reads_assets(asset, fields, instructions):
    questions = {"q": {"type": "extract_text", "instructions": instructions}}
    body = {"model": "m", "questions": questions, "assets": {"<a>": asset}, **fields}
    async with start_gateway() as gateway:
        response = await gateway.post("openrouter", body)
    assert response.status_code == 200, response.text
    assert gateway["openrouter"].bodies == [{"state": ""} | body | {"model": "acme/extractor"}]


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"questions": QUESTIONS}, "state: is required"),
        ({"questions": MIXED_QUESTIONS, "assets": {"<a>": PDF_ASSET}}, "state: is required"),
        ({"questions": {"q": NOUL}, "state": "<a>", "assets": {"<a>": PDF_ASSET}}, "extraction question"),
        ({"questions": {"q": {"type": "multi_choice"}}, "state": "x"}, "criteria: is required"),
        ({"questions": {"q": {"type": "extract_colour"}}, "state": "x"}, "must be one of"),
    ],
)
@use_virtual_clock
async def test_an_invalid_request_names_its_cause(fields, expected_message):
    async with start_gateway() as gateway:
        response = await gateway.post("openrouter", {"model": "m", **fields})
    assert expected_message in get_error_message(response.json())


@pytest.mark.parametrize(
    ("model", "settings", "capabilities"),
    [("acme/extractor", {"split": True}, {"max_questions": 2}), ("google/extractor", {}, {})],
    ids=["split", "renamed"],
)
@use_virtual_clock
async def test_a_rewritten_reply_keeps_every_answer(model, settings, capabilities):
    models = {"m": build_alias(build_target("openrouter", model=model), **settings)}
    questions = {f"the {name}": question for name, question in MIXED_QUESTIONS.items()}
    async with start_gateway(models, upstreams={"openrouter": {"capabilities": capabilities}}) as gateway:
        response = await gateway.post("openrouter", build_request_body(questions))
    assert "probity" in response.json()["usage"]
    assert response.json()["answers"] == {f"the {name}": answer for name, answer in MIXED_ANSWERS.items()}


@use_virtual_clock
async def test_the_cache_serves_the_same_reply():
    async with start_gateway({"m": build_alias(EXTRACTOR, cache={"ttl": 60})}) as gateway:
        first, second = [await gateway.post("openrouter", build_request_body()) for _ in range(2)]
    assert second.headers["x-probity-cache"] == "hit"
    assert second.content == first.content


@use_virtual_clock
async def test_the_standard_questions_of_a_mixed_request_escalate_to_any_provider():
    models = {"m": build_alias(EXTRACTOR, escalate={"to": "second", "below": 0.95}), "second": build_alias("gemini")}
    async with start_gateway(models) as gateway:
        response = await gateway.post("openrouter", build_request_body(MIXED_QUESTIONS, reference_date="2026-01-01"))
    assert [list(body["questions"]) for body in gateway["gemini"].bodies] == [["refund"]]
    assert response.json()["answers"] == MIXED_ANSWERS


@pytest.mark.parametrize(("shadow_target", "expected_result"), [(EXTRACTOR, "ok"), ("gemini", "unsupported_request")])
@use_virtual_clock
async def test_shadow_is_called_only_if_it_supports_the_questions(shadow_target, expected_result):
    models = {"m": build_alias(EXTRACTOR, shadow={"to": "second", "sample": 1}), "second": build_alias(shadow_target)}
    async with start_gateway(models) as gateway:
        await gateway.post("openrouter", build_request_body(MIXED_QUESTIONS))
        await asyncio.sleep(1)
        assert gateway.get_metric("shadow_calls_total", result=expected_result) == 1


@use_virtual_clock
async def test_calibration_changes_only_the_standard_questions(tmp_path):
    question_map = {
        "target": "openrouter/acme/extractor",
        "model": "jev-1.14.0",
        "method": "shares",
        "rows": 100,
        "name": "refund",
        "type": "yes/no",
        "instructions": NOUL["instructions"],
        "curves": {"yes": [[0.5, 0.5], [1, 0.75]], "no": [[0.5, 0.5], [1, 1]]},
    }
    calibration = {"version": 1, "first_target": "typesafe/jev-latest", "first_model": "jev-1.14.0"}
    (path := tmp_path / "calibration.json").write_text(json.dumps(calibration | {"maps": [question_map]}))
    async with start_gateway({"m": build_alias("typesafe", EXTRACTOR, calibration=str(path))}) as gateway:
        response = await gateway.post("openrouter", build_request_body(MIXED_QUESTIONS))
    assert response.json()["answers"] == ANSWERS | {"refund": {"type": "noul", "noul": 0.7}}


@use_virtual_clock
async def test_a_target_that_cannot_carry_reference_date_is_skipped():
    async with start_gateway({"m": build_alias("typesafe")}) as gateway:
        response = await gateway.post(
            "openrouter", wire_formats.build_request_body("openrouter", reference_date="2027-01-01")
        )
    assert "cannot carry reference_date" in response.text
