"""Invalid input returns a 4xx in the caller's dialect with the field's path, and causes no upstream call."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probity.decision.errors import DecisionError
from probity.decision.jsontext import parse_document
from probity.dialects.registry import DIALECTS
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.images import build_image, build_image_fields
from tests.support.invalid_requests import post_invalid_request
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, get_error_message


def build_body_with_raw_json(dialect, text):
    return json.dumps(build_request_body(dialect, extra="RAW")).replace('"RAW"', text).encode(errors="surrogateescape")


@pytest.mark.parametrize("dialect", wire_formats.DIALECTS)
@pytest.mark.parametrize(
    ("raw", "expected_message"),
    [
        ("{,}", "at line 1 column"),
        ("NaN", "at line 1 column"),
        ("-Infinity", "at line 1 column"),
        ('{"a":1,"a":2}', 'duplicate key "a"'),
        ('"\\ud800"', "at line 1 column"),
        ('"\udcff"', "at line 1 column"),
        ("[" * 128 + "]" * 128, "more than 128 levels deep, in extra"),
        ("[" * 60_000 + "]" * 60_000, "more than 128 levels deep"),
    ],
    ids=["syntax", "nan", "infinity", "repeated key", "surrogate", "not utf-8", "129 deep", "very deep"],
)
@use_virtual_clock
async def test_invalid_json_is_rejected(dialect, raw, expected_message):
    response = await post_invalid_request(dialect, build_body_with_raw_json(dialect, raw))
    assert response.status_code == (422 if dialect == "typesafe" else 400)
    assert response.headers["x-probity-error"] == "invalid_request"
    assert expected_message in get_error_message(response.json())


@use_virtual_clock
async def test_128_levels_and_a_bom_are_accepted():
    async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
        assert (
            await gateway.post("openai", b"\xef\xbb\xbf" + build_body_with_raw_json("openai", "[" * 127 + "]" * 127))
        ).is_success


def build_modified_request(dialect, *path, value):
    """Return (dialect, body) with the field at `path` set to `value`, or deleted if `value` is `...`."""
    body = node = build_request_body(dialect)
    for step in path[:-1]:
        node = node[step]
    node.pop(path[-1]) if value is ... else node.update({path[-1]: value})
    return dialect, body


@pytest.mark.parametrize(
    ("case", "expected_message"),
    [
        (
            ("openai", build_request_body("typesafe")),
            "state: this field belongs to the TypeSafe dialect (POST /v1/systemone)",
        ),
        (
            ("typesafe", build_request_body("openai")),
            "input: this field belongs to the OpenAI dialect (POST /v1/decisions)",
        ),
        (
            build_modified_request("typesafe", "provider", value={}),
            "provider: this field belongs to the OpenRouter dialect",
        ),
        (
            build_modified_request("gemini", "safety_identifier", value="u"),
            "safety_identifier: this field belongs to the OpenAI dialect",
        ),
        (
            build_modified_request("openai", "questions", 0, "criteria", value={}),
            "questions[0].criteria: this field belongs to",
        ),
        (
            build_modified_request("gemini", "questions", "refund", "criteria", value={"true": "x"}),
            "questions.refund.criteria.true: this field belongs to the TypeSafe",
        ),
        (("openai", build_request_body("gemini")), "questions: must be an array"),
        (("openai", b"[]"), "body: must be an object"),
        (("openai", b""), "not valid JSON"),
        (build_modified_request("openai", "model", value=...), "model: is required"),
        (build_modified_request("openai", "input", value=...), "input: is required"),
        (build_modified_request("openai", "input", value=5), "input: must be a string or an array"),
        (
            build_modified_request("openai", "input", value=[{"role": "tool"}]),
            "input[0]: must be a message with the role",
        ),
        (
            build_modified_request("openai", "input", value=[{"role": "user", "content": [{"type": "input_text"}]}]),
            "input[0].content[0].text: is required",
        ),
        (
            build_modified_request(
                "openai", "input", value=[{"type": "function_call_output", "call_id": "c", "output": ""}]
            ),
            "input[0].call_id: matches no tool call",
        ),
        (build_modified_request("openai", "questions", value=[]), "questions: must have at least 1"),
        (
            build_modified_request("openai", "questions", 0, "type", value="noul"),
            "questions[0].type: must be one of 'predicate', 'choice', 'score'",
        ),
        (
            build_modified_request("openai", "questions", 1, "choices", value=[{"value": "a"}] * 2),
            "questions[1].choices: each value must be unique",
        ),
        (
            build_modified_request("openai", "questions", 1, "choices", 0, "value", value=1),
            "questions[1].choices[0].value: must be a string or a boolean",
        ),
        (build_modified_request("gemini", "input", value=""), "input: should have at least 1 character"),
        (
            build_modified_request("gemini", "input", value=[{"type": "text", "text": 5}]),
            "input[0].text: must be a string",
        ),
        (
            build_modified_request("gemini", "questions", "urgency", "criteria", value=["one"]),
            "questions.urgency.criteria: must have at least 2",
        ),
        (build_modified_request("typesafe", "state", value=None), "state: must be a string or an object or an array"),
        (
            build_modified_request("typesafe", "questions", "refund", "instructions", value=...),
            "questions.refund: needs instructions or criteria",
        ),
        (
            build_modified_request(
                "openrouter", "questions", "team", "criteria", value=dict.fromkeys(map(str, range(256)))
            ),
            "questions.team.criteria: must have at most 255",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@use_virtual_clock
async def test_error_message_has_the_field_path(case, expected_message):
    assert expected_message in get_error_message((await post_invalid_request(*case)).json())


@use_virtual_clock
async def test_each_dialect_has_its_own_error_format():
    bodies = {
        dialect: (await post_invalid_request(*build_modified_request(dialect, "questions", value=...))).json()
        for dialect in wire_formats.DIALECTS
    }
    expected_message = "questions: is required"
    assert bodies["openai"] == {
        "error": {
            "message": expected_message,
            "type": "invalid_request_error",
            "param": "questions",
            "code": "missing_required_parameter",
        }
    }
    assert bodies["typesafe"] == {
        "detail": [{"loc": ["body", "questions"], "msg": expected_message, "type": "missing"}]
    }
    assert bodies["openrouter"] == {
        "error": {"code": 400, "message": expected_message, "metadata": {"error_type": "invalid_request"}}
    }
    assert {"code": "invalid_request", "message": expected_message, "status": "INVALID_ARGUMENT"}.items() <= bodies[
        "gemini"
    ]["error"].items()


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", "type", "text", "image", "user", "file", "choice", "data:,"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "role", "text", "url", "x"]), inner)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("dialect", wire_formats.DIALECTS)
@settings(max_examples=200)
@given(st.data())
def test_mutated_body_is_accepted_or_rejected_with_an_existing_path(dialect, data):
    body = node = build_request_body(dialect, **build_image_fields(dialect, build_image(size=(2, 2))))
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not isinstance(node[key], dict | list) or data.draw(st.integers(0, 3)) == 0:
            break
        node = node[key]
    node[key] = data.draw(json_values)
    try:
        outcome = DIALECTS[dialect].read_request(parse_document(json.dumps(body).encode())).dialect
    except DecisionError as error:
        outcome = error.code
        for step in error.path[:-1]:
            body = body[step]
    assert outcome in (dialect, "invalid_request")


def iter_objects(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iter_objects(child)


CALL = {"type": "function_call", "call_id": "c", "name": "n", "arguments": ""}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "t"}]}


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        *((dialect, build_image_fields(dialect, build_image(size=(2, 2)))) for dialect in wire_formats.DIALECTS),
        ("openrouter", build_image_fields("typesafe", build_image(size=(2, 2)))),
        ("openai", {"content": [CALL]}),
        ("openai", {"content": [CALL, OUTPUT, {"role": "assistant", "content": "a"}]}),
        ("openai", {"content": [{"role": "user", "content": [{"type": "input_text"}]}]}),
    ],
)
def test_misplaced_known_field_is_accepted_or_rejected_without_crashing(dialect, fields):
    body = build_request_body(dialect, **fields)
    names = {name for json_object in iter_objects([body, CALL, OUTPUT]) for name in json_object} | {
        "role",
        "user",
        "part",
        "phase",
    }
    for container in list(iter_objects(body)):
        for name, value in itertools.product(names - set(container), (None, "user", [1], {"content": []})):
            container[name] = value
            try:
                outcome = DIALECTS[dialect].read_request(parse_document(json.dumps(body).encode())).dialect
            except DecisionError as error:
                outcome = error.code
            assert outcome in (dialect, "invalid_request")
            del container[name]
