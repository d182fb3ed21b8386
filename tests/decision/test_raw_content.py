"""Unparsed content is validated and translated with the same results as parsed content."""

import json
from decimal import Decimal
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probity.adapters.presets import PRESETS
from probity.adapters.serialization import serialize_request
from probity.decision import jsonscan
from probity.decision.content import RawContent
from probity.decision.errors import DecisionError
from probity.decision.jsontext import parse_document
from probity.dialects.reader import RequestReader
from probity.dialects.registry import DIALECTS
from tests.support import wire_formats

SPECIAL_STRINGS = [
    '"',
    "\\",
    '\\"',
    "\\\\u0041",
    "[",
    "]",
    "{",
    "}",
    ",",
    "\n",
    "/",
    "é",
    "😀",
    "\x00",
    "state",
    '"state":',
    " ",
]
strings = st.lists(st.sampled_from(SPECIAL_STRINGS) | st.text(max_size=2), max_size=4).map("".join)
spaces = st.sampled_from(["", "", " ", "\r\n\t"])
numbers = st.sampled_from(["0", "-0.0", "1.50", "1E+400", "0.1000000000000000000001", str(10**30), "true", "null"])
IMAGE_PART = '{"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}}'


@st.composite
def generate_json_string(draw, texts=strings):
    """Draw a JSON string in which each character is literal or uses any valid escape."""

    def encode_character(character):
        units = character.encode("utf-16-be").hex(" ", 2).split()
        encodings = [json.dumps(character, ensure_ascii=False)[1:-1], "".join(f"\\u{unit}" for unit in units)]
        encodings += [encodings[1].upper().replace("\\U", "\\u")] + ["\\/"] * (character == "/")
        return draw(st.sampled_from(encodings))

    return '"' + "".join(map(encode_character, draw(texts))) + '"'


@st.composite
def generate_json_container(draw, values):
    items = draw(st.lists(values, max_size=3))
    if draw(st.booleans()):
        return "[" + draw(spaces) + f",{draw(spaces)}".join(items) + "]"
    keys = draw(st.lists(generate_json_string(), min_size=len(items), max_size=len(items), unique_by=json.loads))
    return (
        "{" + ",".join(f"{draw(spaces)}{key}:{draw(spaces)}{item}" for key, item in zip(keys, items, strict=True)) + "}"
    )


values = st.recursive(generate_json_string() | numbers, generate_json_container, max_leaves=8)
text_contents = generate_json_string(strings.filter(bool))
json_contents = text_contents | generate_json_container(values)
window_patches = st.sampled_from([7, 8, 13, 4096]).map(lambda size: mock.patch.object(jsonscan, "_WINDOW_BYTES", size))


def parse_exactly(text):
    """Parse JSON, preserving key order and the digits of numbers."""
    return json.loads(
        text, object_pairs_hook=lambda pairs: ("object", pairs), parse_float=lambda x: Decimal(x).as_tuple()
    )


def measure_depth_and_count(value):
    """Return the nesting depth and the value count. An empty container counts as two values."""
    if not isinstance(value, dict | list):
        return 0, 1
    children = list(map(measure_depth_and_count, value.values() if isinstance(value, dict) else value)) or [(0, 1)]
    return 1 + max(depth for depth, _ in children), 1 + sum(count for _, count in children)


@settings(max_examples=300)
@given(values, window_patches)
def test_scanning_agrees_with_parsing(text, window_patch):
    raw = text.encode()
    expected_depth, expected_count = measure_depth_and_count(json.loads(text))
    with window_patch:
        assert jsonscan.measure_depth(raw) == expected_depth
        assert jsonscan.count_values(raw, 999) == expected_count
        assert parse_exactly(json.loads(RawContent(raw, depth=1).as_string().text)) == parse_exactly(text)
        assert jsonscan.is_utf8(raw)
        assert not jsonscan.is_utf8(raw + b"\xc3")
        assert jsonscan.has_long_number(raw, 30) == (str(10**30) in text)


@pytest.mark.parametrize(
    ("text", "expected_size"), [('["abc", 12]', 6), (r'["a\u002B\"c"]', 2), ('["éa"]', 5), (r'["\u00e9"]', 8)]
)
def test_bytes_outside_ascii_strings_are_counted(text, expected_size):
    assert jsonscan.count_bytes_outside_ascii_strings(text.encode()) == expected_size


def build_body(dialect, content, questions=wire_formats.TICKET_QUESTIONS, order=1):
    fields = list(wire_formats.build_request_body(dialect, questions, content="CONTENT").items())
    return json.dumps(dict(fields[::order])).replace('"CONTENT"', content).encode()


def serialize_for_upstream(request, upstream):
    return b"".join(
        serialize_request(PRESETS[upstream].adapter, request, "model", PRESETS[upstream].capabilities).segments
    )


def normalize_upstream_body(body, was_json):
    """Return the body's fields. JSON that was sent as text is parsed, since its required escapes may differ."""
    fields = dict(parse_exactly(body)[1])
    if was_json and isinstance(text := fields.get("input"), str):
        assert "\\/" not in text.replace("\\\\", "")
        assert "\\u00e9" not in text.replace("\\\\", "").lower()
        fields["input"] = parse_exactly(text)
    return list(fields.items())


@pytest.mark.slow
@pytest.mark.parametrize(("caller", "upstream"), wire_formats.DIALECT_PAIRS)
@settings(max_examples=40)
@given(st.data(), window_patches, st.sampled_from([1, -1]))
def test_raw_and_parsed_content_translate_identically(caller, upstream, data, window_patch, order):
    accepts_json = caller in ("typesafe", "openrouter")
    content = data.draw(json_contents if accepts_json else text_contents)
    # The question and option names equal the content field's name, and must not be mistaken for it.
    body = build_body(caller, content, {"state": ("choice", "?", {"state": "a", "input": "b"})}, order)
    reader, dialect, is_json = RequestReader(), DIALECTS[caller], not content.startswith('"')
    expected = normalize_upstream_body(
        serialize_for_upstream(dialect.read_request(parse_document(body)), upstream), is_json
    )
    with window_patch:
        for _ in range(3):  # the template is uncached, then seen once, then cached
            (request,) = reader.read(body, dialect).requests
            assert normalize_upstream_body(serialize_for_upstream(request, upstream), is_json) == expected
    if upstream in ("typesafe", "openrouter"):
        assert dict(expected)["state"] == parse_exactly(content)


@pytest.mark.parametrize("dialect", wire_formats.DIALECTS)
def test_content_is_forwarded_byte_for_byte(dialect):
    (request,) = RequestReader().read(build_body(dialect, r'"caf\u00e9"'), DIALECTS[dialect]).requests
    assert isinstance(request.content, RawContent)
    assert rb'"caf\u00e9"' in serialize_for_upstream(request, dialect)


@pytest.mark.parametrize("option_text", ['"a"', '"a" '])
def test_an_option_that_looks_like_the_content_is_unchanged(option_text):
    reader, questions = RequestReader(), {"q": ("choice", "?", {"state": "a", "b": "b"})}
    for state in (option_text, option_text, option_text, '"other"'):
        (request,) = reader.read(build_body("typesafe", state, questions, order=-1), DIALECTS["typesafe"]).requests
        assert json.loads(serialize_for_upstream(request, "typesafe")) == wire_formats.build_request_body(
            "typesafe", questions, json.loads(state), "model"
        )


@pytest.mark.parametrize("padding", [0, 100_000], ids=["small", "large"])
@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("[1,]", "not valid JSON"),
        ("NaN", "not valid JSON"),
        ("-Infinity", "not valid JSON"),
        (r'"\ud800 lone"', "not valid JSON"),
        (r'"\udc00"', "not valid JSON"),
        ('"a\nb"', "not valid JSON"),
        ('"\udcff"', "state is not UTF-8"),
        ('"\udced\udca0\udc80"', "state is not UTF-8"),
        ("[" * 127 + "]" * 127, "more than 128 levels deep, in state"),
        ('"]]",' + "[" * 127 + "]" * 127, "more than 128 levels deep, in state"),
        ('1], "state": [2', 'duplicate key "state"'),
    ],
)
def test_invalid_content_is_rejected(content, expected_message, padding):
    body = json.dumps(wire_formats.build_request_body("typesafe", content=["x" * padding, "BAD"])).replace(
        '"BAD"', content
    )
    with pytest.raises(DecisionError, match=expected_message):
        RequestReader().read(body.encode(errors="surrogateescape"), DIALECTS["typesafe"])


def test_an_error_after_the_content_has_the_callers_line_and_column():
    body = b'{"state": [\n1,\n"long text"], "model": "a", "model": "b"}'
    with pytest.raises(DecisionError) as parser_error:
        parse_document(body)
    with pytest.raises(DecisionError, match="line 3") as reader_error:
        RequestReader().read(body, DIALECTS["typesafe"])
    assert reader_error.value.message == parser_error.value.message


@pytest.mark.parametrize(
    "part", [IMAGE_PART, IMAGE_PART.replace('"type"', r'"typ\u0065"'), IMAGE_PART.replace("_url", r"\u005Furl")]
)
@pytest.mark.parametrize("padding_count", [0, 100_000])
def test_data_that_looks_like_media_never_reaches_openrouter_as_json(part, padding_count):
    (request,) = (
        RequestReader().read(build_body("typesafe", f"[{'0,' * padding_count}{part}]"), DIALECTS["typesafe"]).requests
    )
    state = json.loads(serialize_for_upstream(request, "openrouter"))["state"]
    assert (json.loads(state)[-1] if padding_count else json.loads(state[-1])) == json.loads(IMAGE_PART)


def test_template_is_cached_on_second_use_and_per_key():
    reader, body = RequestReader(), build_body("typesafe", '"text"')
    first, second, third, other = (
        reader.read(body, DIALECTS["typesafe"], key_name=key_name).requests[0].questions for key_name in "aaab"
    )
    assert second is not first
    assert third is second
    assert other is not third


def test_cached_templates_are_bounded_by_size():
    reader = RequestReader()

    def read_questions(number):
        body = build_body("typesafe", '"text"', {"q": ("noul", f"{number}" + "?" * 2**20, None)})
        return reader.read(body, DIALECTS["typesafe"]).requests[0].questions

    cached_questions = [read_questions(0) for _ in range(2)][1]
    assert read_questions(0) is cached_questions
    for number in range(2, 20):
        read_questions(number // 2)
    assert read_questions(0) is not cached_questions


@pytest.mark.parametrize("caller", ["typesafe", "openrouter"])
def test_records_with_a_type_are_not_treated_as_media_parts(caller):
    records = [{"type": "file", "name": "a", "size": 1}] * 26_000
    (request,) = RequestReader().read(build_body(caller, json.dumps(records)), DIALECTS[caller]).requests
    assert json.loads(serialize_for_upstream(request, "openrouter"))["state"] == records


def test_a_number_too_long_to_parse_is_still_forwarded():
    (request,) = (
        RequestReader().read(build_body("typesafe", f"[{IMAGE_PART},{'7' * 5000}]"), DIALECTS["typesafe"]).requests
    )
    assert all(b"7" * 5000 in serialize_for_upstream(request, upstream) for upstream in wire_formats.DIALECTS)


def test_indentation_does_not_count_toward_the_json_part_limit():
    records = [{"note": "x" * 50}] * 3000
    (request,) = (
        RequestReader().read(build_body("typesafe", json.dumps(records, indent=16)), DIALECTS["typesafe"]).requests
    )
    assert json.loads(serialize_for_upstream(request, "openai"))["input"][0]["content"] == [
        {"type": "input_json", "data": records}
    ]
