"""Validation of media, and its translation between dialects."""

import base64
import json

import httpx
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.images import build_image, build_image_fields, encode_base64, extract_content_pieces
from tests.support.virtual_clock import use_virtual_clock
from tests.support.wire_formats import build_request_body, get_error_message, parse_answers

OPENROUTER_GEMINI = build_target("openrouter", model="google/gemini-decision-1")
ASSET = {"format": "png", "data_base64": encode_base64(build_image())}


@pytest.mark.parametrize(
    "upstream", [*wire_formats.DIALECTS, OPENROUTER_GEMINI], ids=[*wire_formats.DIALECTS, "openrouter, not Jev"]
)
@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_image_keeps_its_bytes_and_order(caller, upstream):
    image = build_image(size=(700, 700))
    async with start_gateway_in_process({"m": build_alias(upstream)}) as gateway:
        response = await gateway.post(caller, build_request_body(caller, **build_image_fields(caller, image)))
    name = response.headers["x-probity-upstream"]
    (sent,) = gateway[name].requests
    assert extract_content_pieces(name, json.loads(sent.content)) == ["before", image, "after"]
    assert int(sent.headers["content-length"]) == len(sent.content)
    assert ("typesafe-danger-zone-images" in sent.headers) == (name == "typesafe")


@pytest.mark.parametrize(
    ("image", "mime", "expected_reason"),
    [
        (build_image(size=(279, 300)), "image/png", "at least 280 pixels"),
        (build_image("JPEG", (300, 1569)), "image/jpeg", "at most 1568 pixels"),
        (build_image("WEBP"), "image/webp", "only images of type image/png, image/jpeg"),
        (build_image("GIF"), "image/png", "only images of type"),
        (build_image() + bytes(17 * 2**20), "image/png", "at most 16777216 bytes"),
    ],
    ids=["small", "large", "webp", "mislabelled", "too many bytes"],
)
@use_virtual_clock
async def test_image_outside_jevs_limits_skips_the_target(image, mime, expected_reason):
    body = build_request_body("openai", **build_image_fields("openai", image, mime))
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "gemini"), "jev": build_alias("typesafe")}
    ) as gateway:
        await gateway.post("openai", body)
        assert expected_reason in get_error_message((await gateway.post("openai", body | {"model": "jev"})).json())
    assert gateway.call_counts == {"gemini": 1}


@use_virtual_clock
async def test_a_text_only_target_is_skipped():
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", "openai")}, upstreams={"typesafe": {"capabilities": {"images": False}}}
    ) as gateway:
        gateway["openai"].fail(401)
        response = await gateway.post(
            "gemini", build_request_body("gemini", **build_image_fields("gemini", build_image()))
        )
    assert response.status_code == 502
    assert gateway.call_counts == {"openai": 1}


@use_virtual_clock
async def test_a_reference_is_replaced_in_values_at_any_depth_but_not_in_keys():
    body = build_request_body("typesafe", content={"photo": ["see photo!"], "n": 1}, assets={"photo": ASSET})
    async with start_gateway_in_process({name: build_alias(name) for name in wire_formats.DIALECTS}) as gateway:
        for name in wire_formats.DIALECTS:
            await gateway.post("typesafe", body | {"model": name})
    for name in ("openai", "gemini"):
        assert extract_content_pieces(name, gateway[name].bodies[0]) == ['{"photo":["see ', build_image(), '!"],"n":1}']
    assert gateway["openrouter"].bodies[0]["state"] == body["state"]


@use_virtual_clock
async def test_images_in_instructions_criteria_and_tool_output():
    part = {
        "type": "input_image",
        "image_url": f"data:image/png;base64,{encode_base64(build_image())}",
        "detail": "low",
    }
    in_instructions = build_request_body(
        "openai", {"q": ("noul", [{"type": "input_text", "text": "Like "}, part], None)}
    )
    in_criteria = build_request_body("openrouter", {"q": ("score", "?", ["plain", "like <i>"])}, assets={"<i>": ASSET})
    history = [
        {"type": "custom_tool_call", "call_id": "c", "name": "shot", "input": ""},
        {"type": "custom_tool_call_output", "call_id": "c", "output": [part]},
    ]
    async with start_gateway_in_process({"m": build_alias("gemini", "typesafe")}) as gateway:
        assert (await gateway.post("openai", in_instructions)).is_success
        assert parse_answers((await gateway.post("openrouter", in_criteria)).json()) == {"q": (0.2, [0.8, 0.2])}
        await gateway.post("openai", build_request_body("openai", content=history))
    first, second = gateway["typesafe"].bodies
    assert first["questions"]["q"]["instructions"] == f"Like {next(iter(first['assets']))}"
    assert second["questions"]["q"]["criteria"] == ["plain", "like <i>"]
    blocks = gateway["gemini"].bodies[0]["input"]
    assert blocks[1] == {
        "type": "image",
        "mime_type": "image/png",
        "data": encode_base64(build_image()),
        "resolution": "low",
    }


@pytest.mark.parametrize(
    ("url", "upstream"),
    [
        ("https://127.0.0.1:9/a.JPG?s=1", "gemini"),
        ("https://127.0.0.1:9/a", "openai"),
        ("http://127.0.0.1:9/a.png", "openai"),
    ],
)
@use_virtual_clock
async def test_url_is_forwarded_and_never_fetched(url, upstream):
    content = [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]
    async with start_gateway_in_process({"m": build_alias("typesafe", "gemini", "openai")}) as gateway:
        await gateway.post("openai", build_request_body("openai", content=content))
    assert gateway.call_counts == {upstream: 1}
    assert len(gateway.router.calls) == 1
    assert upstream == "openai" or gateway["gemini"].bodies[0]["input"] == [
        {"type": "image", "mime_type": "image/jpeg", "uri": url}
    ]


@pytest.mark.parametrize(
    ("block", "item"),
    [
        (
            {"type": "audio", "mime_type": "audio/wav", "data": "AAAA"},
            {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        ),
        (
            {"type": "video", "mime_type": "video/mp4", "data": "AAAA"},
            {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}},
        ),
        (
            {"type": "document", "mime_type": "application/pdf", "data": "AAAA"},
            {"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA"}},
        ),
    ],
    ids=["audio", "video", "document"],
)
@use_virtual_clock
async def test_non_image_media_is_translated_between_gemini_and_openrouter(block, item):
    async with start_gateway_in_process(
        {"m": build_alias("openai", "typesafe", OPENROUTER_GEMINI), "back": build_alias("openai", "gemini")}
    ) as gateway:
        await gateway.post("gemini", build_request_body("gemini", content=block))
        await gateway.post("openrouter", build_request_body("openrouter", content=[item], model="back"))
    assert gateway["openrouter"].bodies[0]["state"] == [item]
    assert gateway["gemini"].bodies[0]["input"] == [block]


@use_virtual_clock
async def test_gemini_specific_media_is_routed_only_to_gemini():
    blocks = [
        {"type": "audio", "mime_type": "audio/l16", "data": "AAAA", "sample_rate": 8000},
        {"type": "video", "mime_type": "video/mp4", "uri": "gs://bucket/a.mp4"},
    ]
    async with start_gateway_in_process({"m": build_alias(OPENROUTER_GEMINI, "gemini")}) as gateway:
        for block in blocks:
            await gateway.post("gemini", build_request_body("gemini", content=[block]))
    assert [body["input"] for body in gateway["gemini"].bodies] == [[block] for block in blocks]


@use_virtual_clock
async def test_geminis_url_safe_base64_arrives_as_standard():
    block = {
        "type": "image",
        "mime_type": "image/png",
        "data": base64.urlsafe_b64encode(build_image()).decode().rstrip("="),
    }
    async with start_gateway_in_process({"m": build_alias("openai")}) as gateway:
        await gateway.post("gemini", build_request_body("gemini", content=[block]))
    assert extract_content_pieces("openai", gateway["openai"].bodies[0]) == [build_image()]


@pytest.mark.parametrize(("caller", "upstream"), [("typesafe", "openrouter"), ("openrouter", "typesafe")])
@use_virtual_clock
async def test_boxes_are_translated_and_verified(caller, upstream):
    body = build_request_body(caller, {"cat": ("box", "The cat", None)}, **build_image_fields(caller, build_image()))
    async with start_gateway_in_process({"m": build_alias("gemini", "openai", upstream)}) as gateway:
        answer = (await gateway.post(caller, body)).json()["answers"]["cat"]
        gateway[upstream].mutate_reply(lambda reply: reply["answers"]["cat"]["box"].update(top=0.9))
        assert (await gateway.post(caller, body)).status_code == 502
    box = {"type": "box", "box": {"top": 0.1, "bottom": 0.6, "left": 0.2, "right": 0.9}}
    assert answer == (box | {"confidence": None} if caller == "typesafe" else box)


def build_typesafe_request(state="<i>", **asset):
    return "typesafe", build_request_body("typesafe", content=state, assets={"<i>": asset or ASSET})


def build_openai_request(url):
    return "openai", build_request_body(
        "openai", content=[{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]
    )


@pytest.mark.parametrize(
    ("case", "expected_message"),
    [
        (build_typesafe_request("no reference"), "assets.<i>: is not referenced"),
        (build_typesafe_request({"<i>": "a key"}), "assets.<i>: is not referenced"),
        (build_typesafe_request("<i>" * 5000), "assets: are referenced more than 4096 times"),
        (build_typesafe_request(format="png", data_base64="@@@@"), "assets.<i>.data_base64: is not valid base64"),
        (
            build_typesafe_request(
                format="png", data_base64=encode_base64(build_image(size=(700, 700)))[:-8] + 'AAA"AAAA'
            ),
            "is not valid base64",
        ),
        (build_typesafe_request(format="png", data_base64=""), "assets.<i>.data_base64: is empty"),
        (
            build_typesafe_request(format="png", data_base64=encode_base64(b"hello")),
            "assets.<i>.data_base64: is not an image",
        ),
        (build_typesafe_request(format="png", data_base64=encode_base64(build_image()[:12])), "is a corrupt image"),
        (build_typesafe_request(part="asset-0"), "assets.<i>.part: does not match a multipart part name"),
        (
            build_openai_request("file:///a.png"),
            "input[0].content[0].image_url: must be a base64 data URL or an http(s) URL",
        ),
        (build_openai_request("data:image/png;base64,AAAA"), "input[0].content[0].image_url: is not an image"),
        (("gemini", build_request_body("gemini", content=[{"type": "image"}])), "input[0]: needs either data or uri"),
        (
            ("openrouter", build_request_body("openrouter", content=[{"type": "file", "file": 1}])),
            "state[0].file: must be an object",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@use_virtual_clock
async def test_invalid_media_error_has_the_field_path(case, expected_message):
    async with start_gateway_in_process({"m": build_alias("gemini")}) as gateway:
        response = await gateway.post(*case)
    assert response.headers["x-probity-error"] == "invalid_request"
    assert gateway.call_counts == {}
    assert expected_message in get_error_message(response.json())


def build_multipart_request(*names, truncated_bytes=0):
    body = json.dumps(build_typesafe_request(type="image", part="asset-0")[1])
    files = [(name, ("file", body if name == "request" else build_image())) for name in names]
    request = httpx.Request("POST", "http://127.0.0.1", files=files)
    return {
        "body": request.read()[: -truncated_bytes or None],
        "headers": {"content-type": request.headers["content-type"]},
    }


@pytest.mark.parametrize(
    ("form", "expected_message"),
    [
        (build_multipart_request("request", "asset-0"), None),
        (
            build_multipart_request("request", "asset-0", "asset-1"),
            "asset-1: this multipart part is not named by any asset",
        ),
        (build_multipart_request("request", "asset-0", "asset-0"), "asset-0: two multipart parts have this name"),
        (build_multipart_request("asset-0"), "request: the multipart body has no part"),
        (build_multipart_request("request", "asset-0", truncated_bytes=100), "malformed or cut short"),
    ],
    ids=["valid", "unused part", "duplicate part", "no request", "truncated"],
)
@use_virtual_clock
async def test_multipart_body_is_parsed(form, expected_message):
    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        response = await gateway.post("typesafe", **form)
    if expected_message:
        assert expected_message in get_error_message(response.json())
    else:
        assert gateway["typesafe"].bodies[0]["assets"] == {"<i>": {"type": "image", **ASSET}}


@pytest.mark.parametrize("offset", [65530, 65535, 65536])
@use_virtual_clock
async def test_longest_reference_matches_across_a_window_boundary(offset):
    assets = {"<i>": ASSET, "<i>2": ASSET | {"data_base64": encode_base64(build_image(seed=2))}}
    async with start_gateway_in_process({"m": build_alias("gemini")}) as gateway:
        await gateway.post("typesafe", build_request_body("typesafe", content="é" * offset + "<i>2<i>!", assets=assets))
    assert extract_content_pieces("gemini", gateway["gemini"].bodies[0]) == [
        "é" * offset,
        build_image(seed=2),
        build_image(),
        "!",
    ]
