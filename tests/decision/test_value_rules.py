"""The verifier's rules for coarse scores, list legends, absent boxes, multi_choice and extractions.

Each valid case has a corresponding invalid case.
"""

import json
import math

import msgspec
import pytest

from probity.adapters.keyed import read_answers
from probity.decision.answers import BoxAnswer, ExtractionAnswer, MultiChoiceAnswer
from probity.decision.errors import VerificationError
from probity.decision.jsontext import parse_document
from probity.decision.rounding import Tolerance
from probity.decision.usage import Usage
from probity.decision.verifier import ResultData, UnverifiedReply, verify_again, verify_reply
from probity.dialects.registry import DIALECTS
from tests.support.value_questions import ANSWERS, QUESTIONS, build_request_body

LEVELS = ["low", "medium", "high", "critical"]
FOUR_DECIMALS = [0.3634, 0.3026, 0.1755, 0.1585]  # mean level 1.1291
UNROUNDED = [0.3634123456789, 0.3025876543211, 0.1755, 0.1585]
DEFAULT_TOLERANCE = Tolerance()


def parse_questions(question):
    body = json.dumps(build_request_body({"q": question})).encode()
    return DIALECTS["openrouter"].read_request(parse_document(body)).questions


def verify_answer(question, answer, tolerance=DEFAULT_TOLERANCE):
    questions = parse_questions(question)
    answers = read_answers({"answers": {"q": answer}}, questions)
    return verify_reply(
        questions, UnverifiedReply("m", answers, Usage(provider="p", basis="b")), tolerance, b"verbatim"
    )


def find_violated_rule(*arguments):
    try:
        verify_answer(*arguments)
    except VerificationError as error:
        return error.rule
    return None


def build_score(probabilities, score, **fields):
    levels = LEVELS if len(probabilities) == len(LEVELS) else list(map(str, range(len(probabilities))))
    probabilities_by_level = {str(index): probability for index, probability in enumerate(probabilities)}
    return {"type": "score", "criteria": levels}, {
        "type": "score",
        "score": score,
        "probabilities": probabilities_by_level,
        **fields,
    }


@pytest.mark.parametrize("probabilities", [FOUR_DECIMALS, UNROUNDED])
@pytest.mark.parametrize(
    ("score", "expected_rule"),
    [
        (1.13, None),
        (1.129, None),
        (1.1299999952316284, None),
        (1.15, "score"),
        (1.14, "score"),
        (1.12, "score"),
        (1.131, "score"),
        (1.1325, "score"),
        (1.1, "score"),
        (1, "score"),
    ],
)
def test_a_score_has_its_own_precision(probabilities, score, expected_rule):
    assert find_violated_rule(*build_score(probabilities, score)) == expected_rule


@pytest.mark.parametrize(("score", "expected_rule"), [(8.140000343322754, None), (8.149999618530273, "score")])
def test_a_large_score_may_be_rounded_in_single_precision(score, expected_rule):
    assert find_violated_rule(*build_score([0] * 8 + [0.8629, 0.1371], score)) == expected_rule


@pytest.mark.parametrize("rounding", [0, 0.0001])
def test_a_configured_step_also_applies_to_the_score(rounding):
    assert find_violated_rule(*build_score(FOUR_DECIMALS, 1.13), Tolerance(rounding)) == "score"


@pytest.mark.parametrize(
    ("legend", "expected_rule"),
    [(LEVELS, None), (LEVELS[::-1], "legend"), (LEVELS[:3], "legend"), ([*LEVELS, "extra"], "legend"), ([], "legend")],
)
def test_a_legend_may_be_a_list_in_level_order(legend, expected_rule):
    assert find_violated_rule(*build_score(FOUR_DECIMALS, 1.1291, legend=legend)) == expected_rule


@pytest.mark.parametrize(
    ("legend", "expected"), [(LEVELS, None), (dict(zip("0123", LEVELS, strict=True)), b"verbatim")]
)
def test_only_a_list_legend_prevents_passthrough(legend, expected):
    assert verify_answer(*build_score(FOUR_DECIMALS, 1.1291, legend=legend)).verbatim == expected


@pytest.mark.parametrize(
    ("fields", "expected_rule"),
    [
        ({"box": None, "found": 0.0013}, None),
        ({"box": None, "found": 0}, None),
        ({"box": None, "found": 0.5}, None),
        ({"box": None, "found": 0.51}, "box"),
        ({"box": None, "found": -0.1}, "range"),
        ({"box": None, "found": "0"}, "range"),
        ({"box": None}, "box"),
        ({"found": 0.0013}, "box"),
        ({"box": [], "found": 0.0013}, "box"),
    ],
)
def test_a_box_may_be_null_only_if_its_object_is_probably_absent(fields, expected_rule):
    assert find_violated_rule({"type": "box"}, {"type": "box", **fields}) == expected_rule


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in ANSWERS),
        *((kind, {"value": None, "p_null": 0.9}) for kind in ANSWERS if kind != "multi_choice"),
        ("multi_choice", {"choices": [], "probabilities": None, "confidence": None}),
        ("extract_text", {"p_null": 0.5, "span": None, "unknown": {"a": [1]}}),
        ("extract_number", {"value": 3.0}),
        ("extract_estimate", {"p10": "2026-01-09", "median": "2026-01-10", "p90": "2026-02-01", "quantiles": None}),
        ("extract_estimate", {"p10": "9 May", "median": "10 May", "p90": "11 May"}),
    ],
)
def test_a_valid_value_answer_passes_and_round_trips_through_storage(kind, changes):
    result = verify_answer(QUESTIONS[kind], ANSWERS[kind] | changes)
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(result.to_result_data()), type=ResultData)
    assert verify_again(parse_questions(QUESTIONS[kind]), stored).answers == result.answers


@pytest.mark.parametrize(
    ("kind", "changes", "expected_rule"),
    [
        ("multi_choice", {"type": "choice"}, "type"),
        ("multi_choice", {"choices": "bug"}, "choice"),
        ("multi_choice", {"choices": ["sales"]}, "choice"),
        ("multi_choice", {"choices": [["bug"]]}, "choice"),
        ("multi_choice", {"choices": ["bug", "bug"]}, "choice"),
        ("multi_choice", {"probabilities": {"bug": 1}}, "coverage"),
        ("multi_choice", {"probabilities": {"billing": 1.1, "legal": 0, "bug": 1}}, "range"),
        ("multi_choice", {"confidence": 2}, "range"),
        ("extract_text", {"type": "extract_time"}, "type"),
        ("extract_text", {"value": 1}, "value"),
        ("extract_text", {"p_null": 0.51}, "value"),
        ("extract_text", {"p_null": -1}, "range"),
        ("extract_text", {"confidence": "high"}, "range"),
        ("extract_text", {"span": [5, 4]}, "span"),
        ("extract_text", {"span": [-1, 4]}, "span"),
        ("extract_text", {"span": [1]}, "span"),
        ("extract_text", {"unknown": [math.inf]}, "range"),
        ("extract_number", {"value": 1.5}, "value"),
        ("extract_number", {"value": True}, "value"),
        ("extract_number", {"p_null": 0.31}, "value"),
        ("extract_date", {"value": "2026-02-30"}, "value"),
        ("extract_date", {"value": "20260228"}, "value"),
        ("extract_datetime", {"value": "yesterday"}, "value"),
        ("extract_duration", {"value": "1h"}, "value"),
        ("extract_estimate", {"p10": 6}, "quantiles"),
        ("extract_estimate", {"quantiles": [2, 1]}, "quantiles"),
        ("extract_estimate", {"quantiles": ["2026-02-01", "2026-01-01"]}, "quantiles"),
        ("extract_estimate", {"mean": []}, "value"),
        ("extract_forecast", {"value": [4]}, "coverage"),
        ("extract_forecast", {"p10": [1, 10]}, "quantiles"),
        ("extract_forecast", {"steps": [{}, 1]}, "value"),
        ("extract_forecast", {"steps": [{}, {"p_below": 2}]}, "range"),
        ("extract_forecast", {"steps": [{}, {"p10": 2, "p90": 1}]}, "quantiles"),
        ("multi_extract_text", {"value": "ab"}, "value"),
        ("multi_extract_text", {"confidences": [0.9]}, "coverage"),
        ("multi_extract_text", {"confidences": [0.9, 2]}, "range"),
        ("multi_extract_text", {"spans": [None, [2, 1]]}, "span"),
        ("multi_extract_date", {"value": ["soon"]}, "value"),
    ],
)
def test_a_corrupt_value_answer_fails(kind, changes, expected_rule):
    assert find_violated_rule(QUESTIONS[kind], ANSWERS[kind] | changes) == expected_rule


def test_an_extraction_must_have_a_value_field():
    assert find_violated_rule(QUESTIONS["extract_text"], {"type": "extract_text"}) == "value"


def test_a_wire_type_cannot_be_an_internal_name():
    assert find_violated_rule({"type": "noul", "instructions": "?"}, {"type": "yes/no", "yes/no": 0.5}) == "type"


@pytest.mark.parametrize(
    ("question", "answer", "corrupt_answer"),
    [
        (
            {"type": "box"},
            {"type": "box", "box": None, "found": 0.1},
            BoxAnswer(None, None, None, None, presence_probability=0.9),
        ),
        (QUESTIONS["multi_choice"], ANSWERS["multi_choice"], MultiChoiceAnswer([3])),
        (QUESTIONS["multi_choice"], ANSWERS["multi_choice"], MultiChoiceAnswer([0], [1, 0, 0, 0])),
        (QUESTIONS["extract_text"], ANSWERS["extract_text"], ExtractionAnswer('{"type":"extract_text","value":1}')),
        (QUESTIONS["extract_text"], ANSWERS["extract_text"], ExtractionAnswer("[]")),
    ],
)
def test_a_stored_answer_is_verified_again(question, answer, corrupt_answer):
    questions, result = parse_questions(question), verify_answer(question, answer)
    assert verify_again(questions, result.to_result_data()).answers == result.answers
    with pytest.raises(VerificationError):
        verify_again(questions, result.to_result_data(answers=(corrupt_answer,)))


def test_a_forecast_with_no_horizon_is_still_checked():
    question = QUESTIONS["extract_forecast"] | {"criteria": {"min": 0, "max": 100}}
    assert find_violated_rule(question, ANSWERS["extract_forecast"]) is None
    assert find_violated_rule(question, ANSWERS["extract_forecast"] | {"p90": [1]}) == "coverage"
