"""Translation between any two dialects preserves names, order and typed values, and sends only legal names."""

import json
import re
import unicodedata
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probity.adapters.presets import PRESETS
from probity.decision.jsontext import dump_json, parse_document, parse_json
from probity.decision.rounding import Tolerance
from probity.decision.verifier import UnverifiedReply, verify_reply
from probity.dialects.registry import DIALECTS
from tests.support import wire_formats
from tests.support.sdks import parse_with_sdk

EDGE_CASE_NAMES = [
    "",
    " ",
    "true",
    "false",
    "true (boolean)",
    "(empty)",
    "q0",
    "q1",
    "a b",
    " a",
    "a\n",
    "a\u00a0b",
    "退款",
    "x" * 200,
    "x" * 201,
]
names = st.sampled_from(EDGE_CASE_NAMES) | st.text(max_size=6)
texts = st.text(min_size=1, max_size=8)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
structured = texts | st.lists(json_values, max_size=2) | st.dictionaries(texts, json_values, max_size=2)


@cache
def get_questions_strategy(dialect):
    """Cached, because constructing a strategy takes longer than drawing from it."""
    content = get_content_strategy(dialect)
    values = names | st.booleans() if dialect == "openai" else names
    question = st.one_of(
        st.tuples(st.just("noul"), content, st.none()),
        st.tuples(st.just("choice"), content, st.dictionaries(values, st.none() | content, min_size=2, max_size=6)),
        st.tuples(st.just("score"), content, st.lists(content, min_size=2, max_size=10)),
    )
    return st.dictionaries(names, question, min_size=1, max_size=4)


def get_content_strategy(dialect):
    return texts if dialect in ("openai", "gemini") else structured


@st.composite
def generate_request_body(draw, dialect):
    questions, content = draw(get_questions_strategy(dialect)), draw(get_content_strategy(dialect))
    body = wire_formats.build_request_body(dialect, questions, content)
    for question in body["questions"] if dialect == "openai" else ():
        if draw(st.booleans()):
            question["name"] = draw(st.sampled_from(["same", "q0"]))
        elif draw(st.booleans()):
            del question["name"]
    return body


def list_names_and_options(dialect, body):
    """Return (name, option values or None) for each question."""
    if dialect == "openai":
        return [
            (q.get("name"), [c["value"] for c in q["choices"]] if "choices" in q else None) for q in body["questions"]
        ]
    return [(name, list(q["criteria"]) if q["type"] == "choice" else None) for name, q in body["questions"].items()]


def is_gemini_option(value):
    has_illegal_character = any(unicodedata.category(c) == "Cc" or (c.isspace() and c != " ") for c in value)
    return 0 < len(value) <= 128 and value == value.strip() and not has_illegal_character


@pytest.mark.slow
@pytest.mark.parametrize(("caller", "upstream"), wire_formats.DIALECT_PAIRS)
@settings(max_examples=60)
@given(st.data())
def test_round_trip_preserves_questions_and_answers(caller, upstream, data):
    body = data.draw(generate_request_body(caller))
    request = DIALECTS[caller].read_request(parse_document(json.dumps(body).encode()))
    adapter = PRESETS[upstream].adapter
    translated = adapter.write(request, "model", PRESETS[upstream].capabilities)
    sent_body = parse_json(dump_json(translated.body))

    if caller != upstream:
        assert parse_with_sdk(upstream, sent_body) == sent_body
    sent_names = [name for name, _ in list_names_and_options(upstream, sent_body) if name is not None]
    assert len(set(sent_names)) == len(sent_names)
    for (_, caller_options), (name, sent_options) in zip(
        list_names_and_options(caller, body), list_names_and_options(upstream, sent_body), strict=True
    ):
        assert upstream != "gemini" or re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        for caller_option, sent_option in zip(caller_options or (), sent_options or (), strict=True):
            assert upstream != "gemini" or is_gemini_option(sent_option)
            if isinstance(caller_option, str) and (
                is_gemini_option(caller_option) or (caller_option and upstream != "gemini")
            ):
                assert sent_option == caller_option

    response_body = wire_formats.build_response_body(upstream, sent_body)
    reply = UnverifiedReply(
        "model",
        adapter.read_answers(response_body, translated.sent_questions),
        adapter.read_usage(response_body, upstream),
    )
    actual = parse_json(
        DIALECTS[caller].render_reply(request, verify_reply(translated.sent_questions, reply, Tolerance()))
    )["answers"]

    expected = wire_formats.build_response_body(caller, body)["answers"]
    if caller != "openai":
        assert list(actual) == list(body["questions"])
    if caller == "gemini":
        for answer in actual.values():
            if answer["type"] == "noul":
                del answer["confidence"]
    # Compare as JSON text, because in Python True == 1.
    assert json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True)
