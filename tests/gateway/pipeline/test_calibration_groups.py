"""Serving version 2 maps: the reference target, the lookup by question group, and `require_calibration`."""

import asyncio
import json
from pathlib import Path
from unittest import mock

import pytest

from probity.decision.answers import YesNoAnswer
from probity.decision.calibration.file import read_calibration
from probity.decision.calibration.transform import Transform
from probity.decision.derived_cache import MAX_CACHE_ENTRIES
from probity.gateway.config.loader import ConfigError
from probity.gateway.routing.table import RoutingTable
from probity.gateway.simulator.script import Script
from tests.support import wire_formats
from tests.support.calibration_files import build_map, build_ticket_maps, write_calibration
from tests.support.harness import build_alias, build_config, build_target, load_config, start_gateway_in_process
from tests.support.processes import start_gateway_process
from tests.support.sdks import decide_with_sdk
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import TICKET_ANSWERS, TICKET_QUESTIONS, build_request_body, parse_answers

REFERENCE = build_target("typesafe", reference=True)


@pytest.fixture
def build_reference_last_alias(tmp_path):
    def build(maps=None, first="openai", **settings):
        path = write_calibration(tmp_path, build_ticket_maps(first) if maps is None else maps)
        return build_alias(first, REFERENCE, calibration=path, **settings)

    return build


def build_constant_transform(probability):
    return {"yes": {"x": [0], "y": [probability]}}


def get_answer(reply, name):
    answers = reply["answers"]
    return answers[name] if isinstance(answers, dict) else next(answer for answer in answers if answer["name"] == name)


def assert_ticket_is_calibrated(reply):
    answers = parse_answers(reply)
    assert answers["refund"] == 0.45
    assert answers["team"][0] == "billing"
    assert answers["team"][1]["billing"] == 0.6
    assert answers["urgency"][0] == 0.75
    assert sum(level * p for level, p in enumerate(answers["urgency"][1])) == pytest.approx(0.75, abs=1e-5)


@pytest.mark.parametrize("first", ["openai", "gemini", "openrouter"])
@pytest.mark.parametrize("caller", [*wire_formats.DIALECTS, "ai-sdk"])
@use_virtual_clock
async def test_first_target_is_calibrated_to_a_later_reference(build_reference_last_alias, caller, first):
    async with start_gateway_in_process({"m": build_reference_last_alias(first=first)}) as gateway:
        response = await gateway.post(caller)
    reply = response.json()
    assert_ticket_is_calibrated(reply)
    assert response.headers["x-probity-calibrated"] == "3"
    assert reply.get("providerMetadata", reply["usage"])["probity"]["calibration"] == [
        {"question": "refund", "probability": 0.9},
        {"question": "team", "probabilities": [0.7, 0.2, 0.1], "choice": "technical", "confidence": 0.55},
        {"question": "urgency", "probabilities": [0.2, 0.1, 0.7], "score": 1.5, "confidence": 0.55},
    ]


def test_official_sdks_read_calibrated_replies(tmp_path, simulator):
    script = [
        {"question": "refund", "answer": 0.9},
        {"question": "team", "answer": TICKET_ANSWERS["team"][1]},
        {"question": "urgency", "answer": dict(zip(TICKET_QUESTIONS["urgency"][2], [0.2, 0.1, 0.7], strict=True))},
    ]
    simulator.script = Script.parse(json.dumps({"answers": script}).encode())
    alias = build_alias(
        "openrouter", REFERENCE, calibration=write_calibration(tmp_path, build_ticket_maps("openrouter"))
    )
    with start_gateway_process(tmp_path, build_config({"m": alias}, simulator.url)) as gateway:
        replies = {dialect: decide_with_sdk(dialect, gateway.url) for dialect in wire_formats.DIALECTS}
    for reply in replies.values():
        assert_ticket_is_calibrated(reply)
        assert get_answer(reply, "team")["confidence"] == pytest.approx(0.4)
    assert list(get_answer(replies["typesafe"], "urgency")["legend"].values()) == TICKET_QUESTIONS["urgency"][2]


@use_virtual_clock
async def test_reference_is_not_calibrated_even_if_the_file_has_maps_for_it(build_reference_last_alias):
    async with start_gateway_in_process({"m": build_reference_last_alias(build_ticket_maps("typesafe"))}) as gateway:
        gateway["openai"].fail(503)
        response = await gateway.post("openai")
    assert parse_answers(response.json()) == TICKET_ANSWERS


@use_virtual_clock
async def test_most_specific_group_with_a_map_applies(build_reference_last_alias):
    questions = {"doc_1": ("noul", "Fixed?", None)}
    maps = [
        build_map("openai", "doc_1", level, build_constant_transform(probability), questions)
        for level, probability in (("type", 0.3), ("name", 0.2), ("wording", 0.1))
    ]
    questions = {"renamed": ("noul", "Fixed?", None), "doc_27": ("noul", "New?", None), "other": ("noul", "New?", None)}
    async with start_gateway_in_process({"m": build_reference_last_alias(maps)}) as gateway:
        response = await gateway.post("typesafe", build_request_body("typesafe", questions))
    assert parse_answers(response.json()) == {"renamed": 0.1, "doc_27": 0.2, "other": 0.3}


@use_virtual_clock
async def test_score_map_does_not_apply_to_another_level_count(build_reference_last_alias):
    questions = {"urgency": ("score", "New?", ["a", "b", "c"]), "other": ("score", "New?", ["a", "b", "c", "d"])}
    async with start_gateway_in_process(
        {"m": build_reference_last_alias(build_ticket_maps("openai", "type"))}
    ) as gateway:
        response = await gateway.post("typesafe", build_request_body("typesafe", questions))
        assert gateway.get_metric("calibrated_answers_total", map="no_map") == 1
    assert [note["question"] for note in response.json()["usage"]["probity"]["calibration"]] == ["urgency"]


@use_virtual_clock
async def test_identity_map_hides_a_broader_map_and_keeps_the_passthrough_reply(build_reference_last_alias):
    maps = [build_map("openai", name, transform={}) for name in TICKET_QUESTIONS] + build_ticket_maps("openai", "type")
    async with start_gateway_in_process({"m": build_reference_last_alias(maps, require_calibration=True)}) as gateway:
        response = await gateway.post("openai")
    assert response.json() == wire_formats.build_response_body("openai", build_request_body("openai"))


@use_virtual_clock
async def test_identity_map_converts_the_confidence_of_a_rounded_answer(build_reference_last_alias):
    alias = build_reference_last_alias([build_map("gemini", "team", transform={})], first="gemini")
    async with start_gateway_in_process({"m": alias}) as gateway:
        gateway["gemini"].mutate_reply(lambda reply: reply["answers"]["team"]["probabilities"].update(sales=0.09))
        answer = (await gateway.post("gemini")).json()["answers"]["team"]
    assert answer["probabilities"] == {"technical": 0.7, "billing": 0.2, "sales": 0.09}
    assert answer["confidence"] == pytest.approx((0.7 - 1 / 3) / (2 / 3))


@pytest.mark.parametrize(("confidence", "expected_confidence"), [("upstream", 0.4), ("dialect", 0.6)])
@pytest.mark.parametrize("first", ["openai", "gemini"])
@use_virtual_clock
async def test_confidence_follows_the_reference_or_the_caller(
    build_reference_last_alias, first, confidence, expected_confidence
):
    async with start_gateway_in_process(
        {"m": build_reference_last_alias(first=first, confidence=confidence)}
    ) as gateway:
        reply = (await gateway.post("gemini")).json()
    assert reply["answers"]["team"]["confidence"] == pytest.approx(expected_confidence)
    assert reply["usage"]["probity"]["calibration"][1]["confidence"] == 0.55


@use_virtual_clock
async def test_split_batch_is_calibrated_once_and_cached(build_reference_last_alias):
    models = {"m": build_reference_last_alias(cache={"ttl": 60}, split=True, require_calibration=True)}
    body = build_request_body("typesafe")
    body["states"] = [body.pop("state"), "other"]
    async with start_gateway_in_process(
        models, upstreams={"openai": {"capabilities": {"max_questions": 2}}}
    ) as gateway:
        miss, hit = [await gateway.post("typesafe", body, path="/v1/systemone/batch") for _ in range(2)]
    assert miss.headers["x-probity-calibrated"] == "6"
    assert [parse_answers(result)["refund"] for result in miss.json()["results"]] == [0.45, 0.45]
    assert hit.headers["x-probity-cache"] == "hit"
    assert hit.json() == miss.json()


@use_virtual_clock
async def test_hedged_request_uses_the_maps_of_the_target_that_answered(tmp_path):
    path = write_calibration(tmp_path, [*build_ticket_maps("openai"), build_map("gemini", "refund", transform={})])
    alias = build_alias("gemini", "openai", REFERENCE, calibration=path, attempt_timeout=1)
    async with start_gateway_in_process({"m": alias}) as gateway:
        gateway["gemini"].respond = lambda _body: asyncio.sleep(30)
        assert_ticket_is_calibrated((await gateway.post("typesafe")).json())


@use_virtual_clock
async def test_weighted_targets_keep_the_first_listed_as_the_reference(tmp_path):
    targets = [build_target("typesafe", priority=0), build_target("openai", priority=0, weight=2)]
    alias = build_alias(*targets, calibration=write_calibration(tmp_path, build_ticket_maps("openai")))
    async with start_gateway_in_process({"m": alias}) as gateway:
        responses = [await gateway.post("typesafe") for _ in range(20)]
    outcomes = {
        (response.headers["x-probity-upstream"], parse_answers(response.json())["refund"]) for response in responses
    }
    assert outcomes == {("typesafe", 0.9), ("openai", 0.45)}


@use_virtual_clock
async def test_shadow_compares_the_calibrated_answers_of_both_aliases(build_reference_last_alias):
    models = {"m": build_reference_last_alias(shadow={"to": "n"}), "n": build_reference_last_alias()}
    async with start_gateway_in_process(models) as gateway:
        await gateway.post("typesafe")
        await asyncio.sleep(1)
        assert gateway.get_metric("shadow_answers_total", result="agree") == 3


@use_virtual_clock
async def test_escalated_score_is_calibrated_under_its_own_name(build_reference_last_alias):
    models = {"m": build_alias("gemini", escalate={"below": 0.8, "to": "n"}), "n": build_reference_last_alias()}
    async with start_gateway_in_process(models) as gateway:
        reply = (await gateway.post("typesafe")).json()
    notes = reply["usage"]["probity"]["calibration"]
    assert [note["question"] for note in notes] == ["team", "urgency"]
    assert reply["answers"]["urgency"]["score"] == pytest.approx(notes[1]["score"] / 2)


@use_virtual_clock
async def test_replaced_maps_apply_to_every_model_name_of_a_pattern_alias(tmp_path):
    def write_maps(probability):
        return write_calibration(
            tmp_path, [build_map("openai/*", "refund", transform=build_constant_transform(probability))]
        )

    def read_new_calibration():
        return read_calibration(Path(write_maps(0.2)).read_bytes())

    async def list_probabilities():
        bodies = [build_request_body("typesafe", model=f"gpt-{index}") for index in range(MAX_CACHE_ENTRIES + 1)]
        return [parse_answers((await gateway.post("typesafe", body)).json())["refund"] for body in bodies]

    models = {"gpt-*": build_alias({"upstream": "openai"}, REFERENCE, calibration=write_maps(0.1))}
    async with start_gateway_in_process(models) as gateway:
        assert set(await list_probabilities()) == {0.1}
        index = gateway.app.pipeline.table.aliases["gpt-*"].calibration_index
        index.replace_maps(read_new_calibration())
        assert set(await list_probabilities()) == {0.2}


@use_virtual_clock
async def test_answer_that_fails_verification_is_not_returned_but_is_charged(build_reference_last_alias):
    async with start_gateway_in_process({"m": build_reference_last_alias()}) as gateway:
        with mock.patch.object(Transform, "apply", return_value=YesNoAnswer(1.5)):
            response = await gateway.post("openai")
        assert gateway.get_metric("tokens_total", direction="input") == 100
    assert response.headers["x-probity-error"] == "internal_error"


@pytest.mark.parametrize("content", [wire_formats.TEXT, "large " * 500_000], ids=["inline", "worker thread"])
def test_required_calibration_skips_a_target_only_if_a_question_has_no_map(build_reference_last_alias, content):
    alias = build_reference_last_alias(build_ticket_maps("openai")[:2], require_calibration=True)
    mapped_questions = {"refund": TICKET_QUESTIONS["refund"], "single": ("choice", "Which?", {"only": "The option"})}
    upstreams = {
        name: {"allow_truncation": True, "capabilities": {"min_options": 1}} for name in ("openai", "typesafe")
    }

    async def send_requests():
        async with start_gateway_in_process({"m": alias}, upstreams=upstreams) as gateway:
            return [
                await gateway.post("typesafe", build_request_body("typesafe", questions, content))
                for questions in (TICKET_QUESTIONS, mapped_questions)
            ]

    unmapped, mapped = asyncio.run(send_requests())
    assert unmapped.headers["x-probity-upstream"] == "typesafe"
    assert "reason=uncalibrated" in unmapped.headers["x-probity-trail"]
    assert parse_answers(mapped.json())["refund"] == 0.45


@use_virtual_clock
async def test_required_calibration_fails_the_request_if_the_reference_is_down(build_reference_last_alias):
    async with start_gateway_in_process({"m": build_reference_last_alias([], require_calibration=True)}) as gateway:
        gateway["typesafe"].fail(503)
        response = await gateway.post("typesafe")
        assert gateway.get_metric("skips_total", reason="uncalibrated") == 1
    assert response.status_code == 503
    assert gateway["openai"].call_count == 0


def test_removing_fallbacks_keeps_the_reference(build_reference_last_alias):
    config = load_config(build_config({"m": build_reference_last_alias()})).remove_fallbacks()
    alias = RoutingTable(config).find_alias("m")
    assert [route.label for route in alias.routes] == ["openai/gpt-6-luna"]
    assert alias.reference_route.label == "typesafe/jev-latest"


@pytest.mark.parametrize(
    ("first", "settings"), [(build_target("openai", reference=True), {}), ("openai", {"require_calibration": True})]
)
def test_file_with_another_reference_is_a_config_error(tmp_path, first, settings):
    alias = build_alias(first, "typesafe", calibration=write_calibration(tmp_path, []), **settings)
    with pytest.raises(
        ConfigError, match=r"m.calibration: the file was fitted to 'typesafe/jev-latest', but the refer"
    ):
        load_config(build_config({"m": alias}))


@pytest.mark.parametrize(
    ("alias", "expected_message"),
    [
        (build_alias(REFERENCE, REFERENCE), r"targets\[1\].reference: targets\[0\] is already the reference"),
        (build_alias("typesafe", require_calibration=True), "require_calibration: .* add calibration"),
    ],
)
def test_contradictory_settings_are_a_config_error(alias, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load_config(build_config({"m": alias}))
