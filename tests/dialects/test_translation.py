"""Translation of requests and answers between each caller dialect and each upstream dialect."""

import json

import httpx
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, get_error_message, parse_answers


async def translate_request(caller, upstream, body, **options):
    async with start_gateway_in_process({"m": build_alias(upstream)}) as gateway:
        response = await gateway.post(caller, body, **options)
    assert response.status_code == 200, response.text
    return gateway[upstream].bodies[0]


@pytest.mark.parametrize(("caller", "upstream"), wire_formats.DIALECT_PAIRS)
@use_virtual_clock
async def test_every_pair_returns_the_upstreams_values(caller, upstream):
    async with start_gateway_in_process({"m": build_alias(upstream)}, keys={"app": {"key": "callers-key"}}) as gateway:
        response = await gateway.post(caller, key="callers-key", headers={"x-request-id": "trace:1", "cookie": "a=b"})
    assert parse_answers(response.json()) == wire_formats.TICKET_ANSWERS
    model = {"openai": "gpt-6-luna-1", "gemini": "gemini-decision-1"}.get(upstream, "jev-1.14.0")
    expected = {"x-request-id": "trace:1", "content-type": "application/json"}
    expected |= {"x-probity-upstream": upstream, "x-probity-model": model, "x-probity-attempts": "1"}
    assert expected.items() <= dict(response.headers).items()
    assert response.json().get("model") == (None if caller == "gemini" else model)
    headers = gateway[upstream].requests[0].headers
    auth = (
        {"x-goog-api-key": "gemini-secret"} if upstream == "gemini" else {"authorization": f"Bearer {upstream}-secret"}
    )
    assert {name: headers[name] for name in ("authorization", "x-goog-api-key", "cookie") if name in headers} == auth


@pytest.mark.parametrize("dialect", wire_formats.DIALECTS)
@use_virtual_clock
async def test_passthrough_changes_only_the_model_and_returns_the_bytes(dialect):
    body = build_request_body(dialect, brand_new={"b": 1, "a": 2})
    reply = json.dumps(wire_formats.build_response_body(dialect, body) | {"extra": True}, indent=3)
    async with start_gateway_in_process({"m": build_alias(dialect)}) as gateway:
        gateway[dialect].respond = lambda _sent: httpx.Response(200, text=reply)
        response = await gateway.post(dialect, body)
    assert response.text == reply
    assert json.dumps(gateway[dialect].bodies[0]) == json.dumps(body | {"model": wire_formats.MODELS[dialect]})


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
@use_virtual_clock
async def test_json_reaches_the_upstream_unchanged(upstream):
    state = (
        '{"z":123456789012345678901234567890,"a":[0.12345678901234567890123,1.10,1e400],"名":"退款","image_url":"x"}'
    )
    body = json.dumps(build_request_body("typesafe", content="STATE")).replace('"STATE"', state)
    async with start_gateway_in_process({"m": build_alias(upstream)}) as gateway:
        await gateway.post("typesafe", body.encode())
    raw = gateway[upstream].requests[0].content.decode()
    assert (json.loads(raw)["input"] == state) if upstream == "gemini" else (state in raw)


@use_virtual_clock
async def test_structured_content_stays_json_or_is_serialized_to_text():
    cart, description = {"cart": [{"sku": "a", "n": 2}]}, {"includes": ["refunds"]}
    body = build_request_body(
        "openrouter", {"q": ("choice", {"ask": "Which?"}, {"refund": description, "fraud": None})}, cart
    )
    assert (await translate_request("openrouter", "typesafe", body)) == body | {"model": "jev-latest"}
    gemini = await translate_request("openrouter", "gemini", body)
    assert gemini["input"] == '{"cart":[{"sku":"a","n":2}]}'
    criteria = {"refund": '{"includes":["refunds"]}', "fraud": ""}
    assert gemini["questions"] == {"q": {"type": "choice", "instructions": '{"ask":"Which?"}', "criteria": criteria}}
    openai = await translate_request("openrouter", "openai", body)
    assert openai["input"] == [{"role": "user", "content": [{"type": "input_json", "data": cart}]}]
    assert openai["questions"][0]["choices"] == [
        {"value": "refund", "description": criteria["refund"]},
        {"value": "fraud"},
    ]


def build_nested_object(depth):
    return {"a": build_nested_object(depth - 1)} if depth > 1 else {}


@pytest.mark.parametrize(
    ("state", "is_part"),
    [
        (build_nested_object(32), True),
        (build_nested_object(33), False),
        ([1, 2], False),
        ({"a": [0] * 10_000}, False),
        ({"a": "é" * 140_000}, False),
    ],
    ids=["32 deep", "33 deep", "scalars", "many values", "many bytes"],
)
@use_virtual_clock
async def test_json_beyond_the_limits_of_input_json_goes_as_text(state, is_part):
    sent = await translate_request("typesafe", "openai", build_request_body("typesafe", content=state))
    assert (sent["input"][0]["content"][0]["data"] if is_part else json.loads(sent["input"])) == state


@pytest.mark.parametrize("upstream", wire_formats.DIALECTS)
@use_virtual_clock
async def test_null_fields_from_sdks_are_accepted(upstream):
    questions = {
        "a": {"type": "choice", "criteria": {"x": None, "y": None}},
        "b": {"type": "noul", "instructions": "Urgent?", "criteria": None},
        "c": {"type": "score", "instructions": None, "criteria": ["low", ""]},
        "d": {"type": "noul", "criteria": {"true": "Spam", "false": None}},
    }
    sent = await translate_request("typesafe", upstream, {"model": "m", "state": "s", "questions": questions})
    if upstream == "gemini":
        assert sent["questions"]["a"] == {
            "type": "choice",
            "instructions": "Which option fits the input best?",
            "criteria": {"x": "", "y": ""},
        }
        assert sent["questions"]["c"]["criteria"] == ["low", "1"]
        assert sent["questions"]["d"]["criteria"] == {"true_description": "Spam"}
    if upstream == "openai":
        assert sent["questions"][3]["instructions"] == "Is the answer yes for this input?\nYes means: Spam"
    if upstream == "openrouter":
        assert sent["questions"]["b"] == {"type": "noul", "instructions": "Urgent?"}


@use_virtual_clock
async def test_renamed_options_keep_their_meaning():
    options = {True: "Sure", "true": None, False: None, "": None, "x" * 200: "Long"}
    sent = await translate_request("openai", "gemini", build_request_body("openai", {"q": ("choice", "?", options)}))
    assert list(sent["questions"]["q"]["criteria"].items()) == [
        ("true (boolean)", "The boolean true.\nSure"),
        ("true", ""),
        ("false", ""),
        ("(empty)", 'The option "".'),
        ("x" * 100 + "…", f'The option "{"x" * 200}".\nLong'),
    ]


@use_virtual_clock
async def test_level_labels_and_descriptions_merge():
    body = build_request_body("openai", {"q": ("score", "?", ["0", "Mid", "High"])})
    for level, description in zip(body["questions"][0]["levels"], ("Calm", "Cross"), strict=False):
        level["description"] = description
    assert (await translate_request("openai", "typesafe", body))["questions"]["q"]["criteria"] == [
        "Calm",
        "Mid: Cross",
        "High",
    ]


@use_virtual_clock
async def test_text_parts_are_joined_with_the_caller_dialects_separator():
    parts = [{"type": "input_text", "text": "one"}, {"type": "input_text", "text": "two"}]
    sent = await translate_request(
        "openai", "gemini", build_request_body("openai", content=[{"role": "user", "content": parts}])
    )
    assert sent["input"] == "one\ntwo"
    blocks = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    assert (await translate_request("gemini", "typesafe", build_request_body("gemini", content=blocks)))[
        "state"
    ] == "onetwo"
    assert (await translate_request("openrouter", "gemini", build_request_body("openrouter", content=blocks[:1])))[
        "input"
    ] == "one"


@use_virtual_clock
async def test_roles_and_tool_history_go_in_the_envelope():
    items = [
        {"content": "Be fair.", "role": "developer", "type": "message"},
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}, {"type": "input_json", "data": {"b": 1}}]},
        {"role": "assistant", "phase": "commentary", "content": [{"type": "refusal", "refusal": "No."}]},
        {"arguments": "{}", "name": "look", "call_id": "c", "type": "function_call", "id": "fc_1"},
        {"type": "function_call_output", "call_id": "c", "output": "found"},
    ]
    envelope = (
        '{"format":"openai_decisions_text_v1","items":[{"role":"developer","content":"Be fair."},'
        '{"role":"user","content":["Hi",{"b":1}]},{"role":"assistant","phase":"commentary","content":{"refusal":"No."}},'
        '{"type":"function_call","call_id":"c","name":"look","arguments":"{}"},'
        '{"type":"function_call_output","call_id":"c","output":"found"}]}'
    )
    body = build_request_body("openai", content=items)
    assert (await translate_request("openai", "gemini", body))["input"] == envelope
    assert (await translate_request("openai", "typesafe", body))["state"] == json.loads(envelope)
    assert (await translate_request("openai", "openai", body))["input"] == items


@use_virtual_clock
async def test_data_that_looks_like_media_stays_data():
    item = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}}
    sent = await translate_request(
        "typesafe", "openrouter", build_request_body("typesafe", content=[item, {"inner": [item]}])
    )
    as_text = json.dumps(item, separators=(",", ":"))
    assert sent["state"] == [as_text, {"inner": [as_text]}]


@use_virtual_clock
async def test_a_request_with_illegal_names_keeps_its_own_dialects_fields():
    body = build_request_body("openai", safety_identifier="u1")
    body["questions"][1] |= {"name": "refund", "novel": 1}
    sent = await translate_request("openai", "openai", body)
    assert [question["name"] for question in sent["questions"]] == ["refund", "q1", "urgency"]
    assert sent["safety_identifier"] == "u1"
    assert sent["questions"][1]["novel"] == 1


@pytest.mark.parametrize(
    ("caller", "hint"),
    [
        ("openai", {"safety_identifier": "u"}),
        ("openai", {"prompt_cache_key": "k"}),
        ("openai", {"prompt_cache_options": {"mode": "explicit"}}),
        ("openrouter", {"user": "u"}),
        ("openrouter", {"session_id": "s"}),
        ("openrouter", {"trace": {"trace_id": "t"}}),
    ],
)
@use_virtual_clock
async def test_hint_requires_its_dialect_unless_it_is_ignored(caller, hint):
    ignored_hints = ["prompt_cache", "safety_identifier", "user", "session_id", "trace"]
    models = {
        "m": build_alias("gemini", caller),
        "ignoring": build_alias(build_target("gemini", ignore=ignored_hints)),
        "none": build_alias("gemini"),
    }
    async with start_gateway_in_process(models) as gateway:
        responses = [await gateway.post(caller, build_request_body(caller, model=name, **hint)) for name in models]
    assert [response.headers.get("x-probity-upstream") for response in responses] == [caller, "gemini", None]
    assert hint.items() <= gateway[caller].bodies[0].items()
    assert f"cannot carry {next(iter(hint))}" in get_error_message(responses[2].json())


@pytest.mark.parametrize("field", [{"provider": {"zdr": True}}, {"brand_new": 1}])
@use_virtual_clock
async def test_untranslatable_field_is_never_dropped(field):
    async with start_gateway_in_process(
        {"m": build_alias(build_target("typesafe", ignore=["user", "trace"]))}
    ) as gateway:
        response = await gateway.post("openrouter", build_request_body("openrouter", **field))
    assert response.headers["x-probity-error"] == "unsupported_request"
    assert gateway.call_counts == {}
    assert next(iter(field)) in get_error_message(response.json())


@use_virtual_clock
async def test_headers_are_forwarded_only_to_providers_that_use_them():
    headers = {
        "HTTP-Referer": "http://127.0.0.1/app",
        "X-OpenRouter-Title": "App",
        "TypeSafe-Danger-Zone-Long-Context": "true",
    }
    async with start_gateway_in_process({name: build_alias(name) for name in wire_formats.DIALECTS}) as gateway:
        for name in wire_formats.DIALECTS:
            await gateway.post("openrouter", build_request_body("openrouter", model=name), headers=headers)
    forwarded_headers = {
        name: [header for header in headers if header in gateway[name].requests[0].headers]
        for name in wire_formats.DIALECTS
    }
    assert forwarded_headers == {
        "openai": [],
        "gemini": [],
        "typesafe": list(headers)[2:],
        "openrouter": list(headers)[:2],
    }


@pytest.mark.parametrize(("caller", "confidence"), [("openai", 0.55), ("typesafe", 0.55), ("gemini", 0.7)])
@use_virtual_clock
async def test_a_missing_confidence_is_derived_by_the_callers_formula(caller, confidence):
    async with start_gateway_in_process({"m": build_alias("openrouter")}) as gateway:
        gateway["openrouter"].mutate_reply(lambda reply: reply["answers"]["team"].pop("confidence"))
        answers = (await gateway.post(caller)).json()["answers"]
    assert answers[1 if caller == "openai" else "team"]["confidence"] == pytest.approx(confidence)


@use_virtual_clock
async def test_renaming_a_question_for_gemini_drops_no_field():
    body = build_request_body(
        "gemini", {"a b": ("noul", {"type": "text", "text": "?", "annotations": []}, {"novel": 1})}
    )
    assert (await translate_request("gemini", "gemini", body))["questions"] == {"q0": body["questions"]["a b"]}
