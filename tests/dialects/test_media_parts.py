"""An OpenRouter caller's image part is an image at any location. The same JSON from another dialect is data."""

import json

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.images import build_image, encode_base64, extract_content_pieces
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body

PART = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encode_base64(build_image())}"}}
PART_SHAPED_DATA = {"type": "image_url", "image_url": {"url": "https://127.0.0.1:9/a.png"}}
GOOGLE = build_target("openrouter", model="google/gemini-decision-1")


def build_fields_by_location(part):
    return {
        "whole": {"content": part},
        "nested": {"content": {"door": {"frames": [part]}}},
        "beside items": {"content": [{"type": "text", "text": "t"}, {"frame": part}]},
        "instructions": {"questions": {"q": ("noul", ["Like this?", part], None)}},
        "option": {"questions": {"q": ("choice", "?", {"a": part, "b": None})}},
        "level": {"questions": {"q": ("score", "?", [{"like": part}, "other"])}},
    }


async def forward_request(upstream, caller, fields):
    """Return the body that `upstream` received, or None if it was skipped, and the gateway's reply."""
    async with start_gateway_in_process({"m": build_alias(upstream)}) as gateway:
        response = await gateway.post(caller, build_request_body(caller, **fields))
    assert response.headers.get("x-probity-error") == (None if gateway.call_counts else "unsupported_request")
    return next((mock.bodies[0] for mock in gateway.upstreams.values() if mock.call_count), None), response.json()


@pytest.mark.parametrize("location", build_fields_by_location(PART))
@use_virtual_clock
async def test_an_image_part_arrives_as_an_image_or_the_target_is_skipped(location):
    fields = build_fields_by_location(PART)[location]
    in_content = "content" in fields

    sent, reply = await forward_request("typesafe", "openrouter", fields)
    ((reference, asset),) = sent.pop("assets").items()
    assert asset["data_base64"] == encode_base64(build_image())
    assert reference in json.dumps(sent)
    assert "base64" not in json.dumps(sent)
    assert location != "level" or reply["answers"]["q"]["legend"]["0"] == {"like": PART}

    sent, _ = await forward_request("gemini", "openrouter", fields)
    assert build_image() in extract_content_pieces("gemini", sent) if in_content else sent is None

    sent, _ = await forward_request("openai", "openrouter", fields)
    if location == "instructions":
        assert {"type": "input_image", "image_url": PART["image_url"]["url"]} in sent["questions"][0]["instructions"]
    else:
        assert build_image() in extract_content_pieces("openai", sent) if in_content else sent is None

    original_body = build_request_body("openrouter", **fields)
    assert (await forward_request("openrouter", "openrouter", fields))[0] == original_body | {
        "model": wire_formats.MODELS["openrouter"]
    }
    sent, _ = await forward_request(GOOGLE, "openrouter", fields)
    assert sent == (original_body | {"model": GOOGLE["model"]} if location == "whole" else None)


@use_virtual_clock
async def test_nested_part_without_an_image_url_is_data():
    state = {"chat": [{"type": "image_url", "image_url": {"url": "(redacted)"}}]}
    assert (await forward_request("typesafe", "openrouter", {"content": state}))[0]["state"] == state


def contains_value(value, expected):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value == expected or any(contains_value(child, expected) for child in children)


@pytest.mark.parametrize("upstream", ["openrouter", GOOGLE], ids=["jev", "google"])
@pytest.mark.parametrize("location", build_fields_by_location(PART))
@use_virtual_clock
async def test_part_shaped_json_from_another_dialect_stays_data(location, upstream):
    sent, _ = await forward_request(upstream, "typesafe", build_fields_by_location(PART_SHAPED_DATA)[location])
    assert not contains_value(sent, PART_SHAPED_DATA)
    assert contains_value(sent, json.dumps(PART_SHAPED_DATA, separators=(",", ":")))


@use_virtual_clock
async def test_perplexity_receives_native_parts_unchanged_and_translated_data_as_text():
    host = {"provider": "perplexity", "url": "http://127.0.0.1:9/v1/systemone"}
    data = [{"role": "user", "content": [{"type": "input_json", "data": PART_SHAPED_DATA}]}]
    async with start_gateway_in_process({"m": build_alias({"upstream": "host"})}, upstreams={"host": host}) as gateway:
        await gateway.post("typesafe", build_request_body("typesafe", content=["a", PART]))
        await gateway.post("openai", build_request_body("openai", content=data))
    assert [sent["state"] for sent in gateway["typesafe"].bodies] == [
        ["a", PART],
        json.dumps(PART_SHAPED_DATA, separators=(",", ":")),
    ]
