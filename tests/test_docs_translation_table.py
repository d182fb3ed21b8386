"""The table in docs/PROTOCOL.md of the features that each upstream accepts matches the gateway's behaviour."""

import re

from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.images import build_image, build_image_fields, encode_base64
from tests.support.processes import REPOSITORY_ROOT
from tests.support.virtual_clock import use_virtual_clock


def build_question(kind, instructions="?", criteria=None):
    return {"q": (kind, instructions, criteria)}


def build_user_messages(*parts):
    return [{"role": "user", "content": list(parts)}]


ASSETS = {"<i>": {"format": "png", "data_base64": encode_base64(build_image())}}
IMAGE_URL = "https://127.0.0.1:9/a.png"
KEYED_DIALECTS = ("typesafe", "openrouter")


def build_requests(dialects, **fields):
    return [(dialect, wire_formats.build_request_body(dialect, **fields)) for dialect in dialects]


def build_image_requests(dialects, *images):
    return [
        (dialect, wire_formats.build_request_body(dialect, **build_image_fields(dialect, image)))
        for dialect in dialects
        for image in images
    ]


REQUESTS_BY_FEATURE = {
    "Text; yes/no, choice and score": build_requests(wire_formats.DIALECTS),
    "JSON content": build_requests(KEYED_DIALECTS, content={"a": 1})
    + build_requests(["openai"], content=build_user_messages({"type": "input_json", "data": {}})),
    "Roles and tool history": build_requests(
        ["openai"],
        content=[
            {"role": "system", "content": "s"},
            {"type": "function_call", "call_id": "c", "name": "n", "arguments": ""},
        ],
    ),
    "No instructions": build_requests(KEYED_DIALECTS, questions=build_question("score", None, ["a", "b"])),
    "Empty content": build_requests(["openai", *KEYED_DIALECTS], content=""),
    "One option or level": build_requests(KEYED_DIALECTS, questions=build_question("score", "?", ["a"]))
    + build_requests(KEYED_DIALECTS, questions=build_question("choice", "?", {"a": ""})),
    "11 to 255 levels": [
        request
        for count in (11, 255)
        for request in build_requests(wire_formats.DIALECTS, questions=build_question("score", "?", ["l"] * count))
    ],
    "401 to 1,000 questions": [
        request
        for count in (401, 1000)
        for request in build_requests(["openai", "gemini"], questions=wire_formats.build_yes_no_questions(count))
    ],
    "PNG or JPEG, 280 to 1,568 pixels a side": build_image_requests(
        wire_formats.DIALECTS, build_image(size=(280, 1568)), build_image("JPEG")
    ),
    "Other sizes; WebP or GIF": build_image_requests(
        ["openai", "gemini"], build_image(size=(255, 400)), build_image("WEBP"), build_image("GIF")
    ),
    "Image by https URL, with a file extension": build_requests(
        ["openai"], content=build_user_messages({"type": "input_image", "image_url": IMAGE_URL})
    )
    + build_requests(["gemini"], content={"type": "image", "uri": IMAGE_URL})
    + build_requests(["openrouter"], content=[{"type": "image_url", "image_url": {"url": IMAGE_URL}}]),
    "Image in instructions": build_requests(
        KEYED_DIALECTS, questions=build_question("noul", "Like <i>?"), assets=ASSETS
    ),
    "Image in criteria": build_requests(
        KEYED_DIALECTS, questions=build_question("choice", "?", {"a": "<i>", "b": ""}), assets=ASSETS
    ),
    "Audio, video, documents": [
        ("gemini", wire_formats.build_request_body("gemini", content={"type": kind, "mime_type": mime, "data": "AAAA"}))
        for kind, mime in (("audio", "audio/wav"), ("video", "video/mp4"), ("document", "application/pdf"))
    ],
    "Box": build_requests(KEYED_DIALECTS, questions=build_question("box"), content="<i>", assets=ASSETS),
    "`safety_identifier`, cache fields": build_requests(["openai"], safety_identifier="u")
    + build_requests(["openai"], prompt_cache_key="k"),
    "`provider`, `user`, `session_id`, `trace`": [
        ("openrouter", wire_formats.build_request_body("openrouter", **field))
        for field in ({"provider": {"zdr": True}}, {"user": "u"}, {"session_id": "s"}, {"trace": {}})
    ],
    "A field that no dialect defines": build_requests(wire_formats.DIALECTS, novel=1),
}


@use_virtual_clock
async def test_translation_table_matches_the_gateway():
    page = (REPOSITORY_ROOT / "docs/PROTOCOL.md").read_text()
    rows = re.findall(r"^\| (.+?) \| ((?:(?:yes|no|own) \| ?){5})$", page, re.MULTILINE)
    assert [feature for feature, _ in rows] == list(REQUESTS_BY_FEATURE)
    targets = [*map(build_target, wire_formats.DIALECTS), build_target("openrouter", model="google/gemini-decision-1")]
    aliases = {str(index): build_alias(target) for index, target in enumerate(targets)}
    async with start_gateway_in_process(aliases) as gateway:
        for feature, cells in rows:
            for index, cell in enumerate(re.findall(r"\w+", cells)):
                for dialect, body in REQUESTS_BY_FEATURE[feature]:
                    response = await gateway.post(dialect, body | {"model": str(index)})
                    is_supported = cell == "yes" or (cell == "own" and dialect == targets[index]["upstream"])
                    expected_error = None if is_supported else "unsupported_request"
                    assert response.headers.get("x-probity-error") == expected_error, (feature, dialect, index)
