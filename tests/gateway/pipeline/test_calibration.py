"""Applying a version 1 calibration file to the answers of a fallback target."""

import json

import pytest

from probity.gateway.config.loader import ConfigError
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, load_config, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, parse_answers

FALLBACK_MAP_FIELDS = {"target": "openai/gpt-6-luna", "model": "gpt-6-luna-1", "method": "shares", "rows": 100}
# The stored format, version 1.
FILE = {
    "version": 1,
    "first_target": "typesafe/jev-latest",
    "first_model": "jev-1.14.0",
    "maps": [
        FALLBACK_MAP_FIELDS
        | {"name": "refund", "type": "yes/no", "instructions": wire_formats.TICKET_QUESTIONS["refund"][1]}
        | {"curves": {"yes": [[0.5, 0.5], [1, 0.75]], "no": [[0.5, 0.5], [1, 1]]}},
        FALLBACK_MAP_FIELDS
        | {
            "name": "old name",
            "type": "choice",
            "instructions": "Which team?",
            "options": ["sales", "billing", "technical"],
        }
        | {"curves": {"top": [[0.4, 0.4], [0.7, 0.85]]}},
    ],
}
CALIBRATED_ANSWERS = wire_formats.TICKET_ANSWERS | {
    "refund": 0.7,
    # A temperature gives the other options: their ratios to the top one, 2/7 and 1/7, are raised to the power 1.61.
    "team": ("technical", pytest.approx({"technical": 0.85, "billing": 0.113, "sales": 0.037}, abs=5e-4)),
}


@pytest.fixture
def build_calibrated_alias(tmp_path):
    def build(file=FILE, **alias_settings):
        (tmp_path / "c.json").write_text(file if isinstance(file, str) else json.dumps(file))
        return build_alias("typesafe", "openai", calibration=str(tmp_path / "c.json"), **alias_settings)

    return build


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_only_fallback_answers_are_calibrated_and_the_originals_are_reported(build_calibrated_alias, caller):
    async with start_gateway_in_process({"m": build_calibrated_alias()}) as gateway:
        first = await gateway.post(caller)
        gateway["typesafe"].fail(503)
        fallback = await gateway.post(caller)
        assert gateway.get_metric("calibrated_answers_total", map="ok") == 2
    assert parse_answers(first.json()) == wire_formats.TICKET_ANSWERS
    assert first.headers["x-probity-calibrated"] == "0"
    reply = fallback.json()
    assert parse_answers(reply) == CALIBRATED_ANSWERS
    assert fallback.headers["x-probity-calibrated"] == "2"
    assert reply["answers"][1 if caller == "openai" else "team"]["confidence"] == pytest.approx(0.775)
    assert reply["usage"]["probity"]["calibration"] == [
        {"question": "refund", "probability": 0.9},
        {"question": "team", "probabilities": [0.7, 0.2, 0.1], "confidence": 0.55},
    ]


@use_virtual_clock
async def test_calibration_composes_with_batch_cache_split_and_confidence(build_calibrated_alias):
    alias_config = build_calibrated_alias(cache={"ttl": 60}, split=True, confidence="dialect")
    models = {"m": alias_config}
    upstreams = {"openai": {"capabilities": {"max_questions": 2}}}
    async with start_gateway_in_process(models, upstreams=upstreams) as gateway:
        gateway["typesafe"].fail(503)
        body = build_request_body(
            "typesafe", {name: wire_formats.TICKET_QUESTIONS[name] for name in ("refund", "team")}
        )
        body["states"] = [body.pop("state"), "other"]
        for cache in ("miss", "hit"):
            batch = await gateway.post("typesafe", body, path="/v1/systemone/batch")
            assert batch.headers["x-probity-calibrated"] == "4"
            assert batch.headers["x-probity-cache"] == cache
            assert [parse_answers(item)["refund"] for item in batch.json()["results"]] == [0.7, 0.7]
        split = (await gateway.post("gemini")).json()
    assert [split["answers"][name]["confidence"] for name in ("refund", "team")] == [0.7, 0.85]


@use_virtual_clock
async def test_escalation_threshold_applies_to_calibrated_probabilities(build_calibrated_alias):
    models = {"m": build_calibrated_alias(escalate={"below": 0.8, "to": "careful"}), "careful": build_alias("gemini")}
    async with start_gateway_in_process(models) as gateway:
        gateway["typesafe"].fail(503)
        extensions = (await gateway.post("openai")).json()["usage"]["probity"]
    assert extensions["escalation"]["questions"] == ["refund", "urgency"]
    assert [item["question"] for item in extensions["calibration"]] == ["team"]


@use_virtual_clock
async def test_escalation_alias_applies_its_own_calibration(build_calibrated_alias):
    models = {"m": build_alias("gemini", escalate={"below": 0.8, "to": "careful"}), "careful": build_calibrated_alias()}
    async with start_gateway_in_process(models) as gateway:
        gateway["typesafe"].fail(503)
        response = await gateway.post("openai")
    assert [item["question"] for item in response.json()["usage"]["probity"]["calibration"]] == ["team"]
    assert response.headers["x-probity-calibrated"] == "1"


@use_virtual_clock
async def test_map_applies_to_another_model_version_but_not_to_another_question(build_calibrated_alias):
    questions = {
        "renamed": ("noul", wire_formats.TICKET_QUESTIONS["refund"][1] + "\n", None),
        "refund": ("noul", "Other words?", None),
    }
    async with start_gateway_in_process({"m": build_calibrated_alias()}) as gateway:
        gateway["typesafe"].fail(503)
        gateway["openai"].mutate_reply(lambda reply: reply.update(model="gpt-6-luna-2"))
        response = await gateway.post("typesafe", build_request_body("typesafe", questions))
        counts = [
            gateway.get_metric("calibrated_answers_total", map=name) for name in ("ok", "other_version", "no_map")
        ]
    assert parse_answers(response.json()) == {"renamed": 0.7, "refund": 0.89}
    assert counts == [0, 1, 1]


def build_file_with_curve(curve):
    return FILE | {"maps": [FILE["maps"][1] | {"curves": {"top": curve}}]}


@pytest.mark.parametrize(
    ("file", "expected_message"),
    [
        (json.dumps(FILE)[:-20], "is damaged"),
        ("", "is damaged"),
        (FILE | {"version": 3, "maps": "new"}, "has version 3"),
        (build_file_with_curve([[0.4, 0.9], [0.7, 0.8]]), "must not fall"),
        (build_file_with_curve([[0.4, 1.5]]), "<= 1"),
        (build_file_with_curve([]), "length >= 1"),
        (FILE | {"maps": [FILE["maps"][0] | {"curves": {"yes": [[0.5, 0.5]]}}]}, "the curves yes and no"),
        (FILE | {"maps": FILE["maps"] * 2}, "two maps"),
    ],
)
def test_invalid_file_is_a_config_error(build_calibrated_alias, file, expected_message):
    with pytest.raises(ConfigError, match=rf"test.yaml:\d+: models.m.calibration: the file .*{expected_message}"):
        load_config(build_config({"m": build_calibrated_alias(file)}))
