"""Presets for hosts that support less than the provider that defines their dialect."""

import httpx
import pytest

from tests.support import wire_formats
from tests.support.harness import build_config, load_config, start_gateway_in_process
from tests.support.hosts import start_gateway_with_host
from tests.support.images import build_image, build_image_fields, encode_base64
from tests.support.virtual_clock import use_virtual_clock

ORIGIN = "http://127.0.0.1:9"
MODELS = {"m": {"targets": [{"upstream": "host", "model": "a-model"}]}}


@use_virtual_clock
async def test_reply_inside_an_envelope_is_verified():
    host = {"provider": "cloudflare", "url": ORIGIN, "account": "acct"}
    invalid_reply = wire_formats.build_response_body(
        "typesafe", wire_formats.build_request_body("typesafe"), get_probability=lambda _index: 2
    )
    async with start_gateway_in_process(
        {"*": {"targets": [{"upstream": "host"}]}}, upstreams={"host": host}
    ) as gateway:
        route = gateway.router.post().mock(httpx.Response(200, json={"result": invalid_reply, "success": True}))
        assert (
            await gateway.post("typesafe", wire_formats.build_request_body("typesafe", model="a/../../b"))
        ).status_code == 502
        route.respond(
            json={
                "result": wire_formats.build_response_body("typesafe", wire_formats.build_request_body("typesafe")),
                "success": False,
            }
        )
        assert (
            await gateway.post("typesafe", wire_formats.build_request_body("typesafe", model="a/../../b"))
        ).status_code == 502
    assert route.calls.last.request.url.raw_path.endswith(b"/cloudflare/a%2F..%2F..%2Fb")


@use_virtual_clock
async def test_unsupported_features_are_never_sent():
    host = {"provider": "vercel-openai", "url": ORIGIN}
    models = {"m": {"targets": [{"upstream": "host", "ignore": ["prompt_cache"]}]}}
    part = {"type": "input_text", "text": "t"}
    cached = [{"role": "user", "content": [part | {"prompt_cache_breakpoint": {"mode": "explicit"}}]}]
    async with start_gateway_in_process(models, upstreams={"host": host}) as gateway:
        await gateway.post("typesafe", wire_formats.build_request_body("typesafe", content={"a": 1}))
        await gateway.post("openai", wire_formats.build_request_body("openai", content=cached, prompt_cache_key="k"))
        rejected = await gateway.post(
            "openai", wire_formats.build_request_body("openai", content=[{"role": "system", "content": "s"}])
        )
    json_as_text_body, body_without_hints = gateway["openai"].bodies
    assert json_as_text_body["input"] == '{"a":1}'
    assert body_without_hints == wire_formats.build_request_body(
        "openai", content=[{"role": "user", "content": [part]}]
    )
    assert "does not support system_roles" in wire_formats.get_error_message(rejected.json())


@pytest.mark.parametrize(
    ("provider", "url", "endpoint"),
    [
        ("openai", "", "/v1/decisions"),
        ("openai", "/", "/v1/decisions"),
        ("openai", "/v1", "/v1/decisions"),
        ("openai", "/mine?v=1", "/mine?v=1"),
        ("openai", "/mine/", "/mine/"),
        ("openai", "?v=1", "/v1/decisions?v=1"),
        ("openai", "/proxy/v1/", "/proxy/v1/decisions"),
        ("openai", "/proxy/v1/decisions", "/proxy/v1/decisions"),
        ("typesafe", "/proxy/v1?v=1", "/proxy/v1/systemone?v=1"),
        ("gemini", "/proxy/v1beta", "/proxy/v1beta/decisions"),
        ("openrouter", "/proxy/api/v1", "/proxy/api/alpha/decisions"),
    ],
)
def test_base_url_gets_the_default_path(provider, url, endpoint):
    config = load_config(build_config(MODELS, upstreams={"host": {"provider": provider, "url": ORIGIN + url}}))
    assert config.upstreams["host"].endpoint == ORIGIN + endpoint


async def send_to_host(provider, caller, model="a-model", **fields):
    """Return the body that a host of a keyed dialect receives, or None if it is skipped, and the caller's reply."""
    host = {"provider": provider, "url": f"{ORIGIN}/host", "account": "a"}
    async with start_gateway_in_process(
        {"m": {"targets": [{"upstream": "host", "model": model}]}}, upstreams={"host": host}
    ) as gateway:
        upstream = gateway["typesafe"]
        if provider == "cloudflare":
            upstream.respond = lambda sent: {"result": wire_formats.build_response_body("typesafe", sent)}
        gateway.router.post(path="/host").mock(side_effect=upstream.__call__)
        response = await gateway.post(caller, wire_formats.build_request_body(caller, **fields))
    return next(iter(upstream.bodies), None), response.json()


@pytest.mark.parametrize("caller", ["typesafe", "openrouter"])
@pytest.mark.parametrize("instructions", [None, "", " "])
@pytest.mark.parametrize("provider", ["opendecider", "cloudflare", "ollama", "llamacpp", "openrouter"])
@use_virtual_clock
async def test_a_host_that_needs_instructions_gets_the_default(provider, instructions, caller):
    questions = {"q": ("choice", instructions, {"a": None, "b": "B"})}
    sent, reply = await send_to_host(provider, caller, "google/model", questions=questions)
    assert sent["questions"] == {
        "q": {"type": "choice", "instructions": "Which option fits the input best?", "criteria": {"a": None, "b": "B"}}
    }
    assert wire_formats.parse_answers(reply) == {"q": ("a", {"a": 0.8, "b": 0.2})}


@pytest.mark.parametrize("caller", ["typesafe", "openrouter"])
@pytest.mark.parametrize(("provider", "instructions"), [("opendecider", '{"ask":1}'), ("ollama", {"ask": 1})])
@use_virtual_clock
async def test_a_host_that_needs_text_gets_json_as_text(provider, instructions, caller):
    questions = {"s": ("score", {"ask": 1}, [{"up_to": 1}, ""]), "n": ("noul", "?", {"true": ["y"], "false": None})}
    sent, reply = await send_to_host(provider, caller, questions=questions)
    assert sent["questions"] == {
        "s": {"type": "score", "instructions": instructions, "criteria": ['{"up_to":1}', "1"]},
        "n": {"type": "noul", "instructions": "?", "criteria": {"true": '["y"]'}},
    }
    assert reply["answers"]["s"]["legend"] == {"0": {"up_to": 1}, "1": ""}


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_a_host_with_rules_for_names_gets_legal_ones(caller):
    sent, reply = await send_to_host(
        "cloudflare", caller, questions={"my team?": wire_formats.TICKET_QUESTIONS["refund"]}
    )
    assert list(sent["questions"]) == ["q0"]
    assert list(wire_formats.parse_answers(reply)) == ["my team?"]


@use_virtual_clock
async def test_rewriting_a_question_drops_only_its_nulls():
    question = {"type": "noul", "instructions": "?", "novel": 1}
    questions = {"a": question | {"criteria": None}, "b": question | {"criteria": {"true": None, "maybe": "m"}}}
    host = {"provider": "ollama", "url": ORIGIN}
    async with start_gateway_in_process(MODELS, upstreams={"host": host}) as gateway:
        response = await gateway.post("typesafe", {"model": "m", "state": "s", "questions": questions})
    (sent,) = gateway["typesafe"].bodies
    assert sent["questions"] == {"a": question, "b": question | {"criteria": {"maybe": "m"}}}
    assert response.json() == wire_formats.build_response_body("typesafe", sent)


def build_choice_fields(count):
    return {"questions": {"q": ("choice", "?", dict.fromkeys(map(str, range(count))))}}


def build_score_fields(count):
    return {"questions": {"q": ("score", "?", list(map(str, range(count))))}}


def build_sized_image_fields(*size):
    return build_image_fields("typesafe", build_image(size=size))


@pytest.mark.parametrize(
    ("provider", "supported_fields", "unsupported_fields"),
    [
        *((name, build_choice_fields(2), build_choice_fields(1)) for name in ("opendecider", "cloudflare", "ollama")),
        *(
            (name, build_score_fields(2), build_score_fields(1))
            for name in ("opendecider", "cloudflare", "ollama", "llamacpp")
        ),
        ("opendecider", build_score_fields(255), {"content": "é" * 200_001}),
        ("opendecider", {"content": "é" * 150_000}, {"content": {"a": "x" * 200_000}}),
        ("cloudflare", {"content": "x" * 2**18}, {"content": "x" * 13 * 2**20}),
        ("alibaba", build_score_fields(255), build_score_fields(1)),
        (
            "liquid",
            {"questions": wire_formats.build_yes_no_questions(128)},
            {"questions": wire_formats.build_yes_no_questions(129)},
        ),
        ("ollama", {"content": {}}, {"content": ""}),
        (
            "perplexity",
            {"questions": wire_formats.build_yes_no_questions(128)},
            {"questions": wire_formats.build_yes_no_questions(129)},
        ),
        ("fireworks", build_choice_fields(208), build_choice_fields(209)),
        ("openrouter", build_sized_image_fields(256, 307), build_sized_image_fields(256, 306)),
        ("openrouter", build_sized_image_fields(280, 280), build_sized_image_fields(255, 400)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@use_virtual_clock
async def test_a_host_is_skipped_beyond_its_limits(provider, supported_fields, unsupported_fields):
    assert "answers" in (await send_to_host(provider, "typesafe", "typesafe/jev-1.14", **supported_fields))[1]
    sent, reply = await send_to_host(provider, "typesafe", "typesafe/jev-1.14", **unsupported_fields)
    assert sent is None
    assert reply["detail"]["message"].startswith("No target of 'm' can serve this request")


@use_virtual_clock
async def test_openrouter_gets_only_the_image_details_that_it_supports():
    part = {"type": "input_image", "image_url": "https://127.0.0.1:9/a.png", "detail": "original"}
    sent, _ = await send_to_host("openrouter", "openai", content=[{"role": "user", "content": [part]}])
    assert sent["state"][0]["image_url"]["detail"] == "high"


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_llamacpp_is_asked_for_the_mean_score(caller):
    def build_reply(request_body):
        reply = wire_formats.build_response_body("typesafe", request_body)
        if request_body.get("score_readout") != "mean":
            reply["answers"]["urgency"]["score"] = round(reply["answers"]["urgency"]["score"])
        return reply

    async with start_gateway_with_host("llamacpp") as (gateway, host):
        host.respond = build_reply
        assert (await gateway.post(caller)).status_code == 200
    async with start_gateway_with_host("typesafe") as (gateway, host):
        host.respond = build_reply
        assert (await gateway.post(caller)).status_code == 502


def build_clip(mime_type, number):
    return {"type": mime_type.partition("/")[0], "mime_type": mime_type, "data": encode_base64(b"clip %d" % number)}


@use_virtual_clock
async def test_clef_omni_gets_audio_and_video_in_top_level_lists():
    clips = [build_clip("audio/wav", 1), build_clip("video/mp4", 2), build_clip("audio/mpeg", 3)]
    sent, _ = await send_to_host("cloudflare", "gemini", "clef-omni", content=clips)
    urls = [f"data:{clip['mime_type']};base64,{clip['data']}" for clip in clips]
    assert sent["state"] == "[audio 1][video 1][audio 2]"
    assert sent["audio"] == [urls[0], urls[2]]
    assert sent["videos"] == [urls[1]]


@pytest.mark.parametrize(
    ("provider", "model", "mime_type", "max_count"),
    [
        ("cloudflare", "clef-omni", "audio/wav", 4),
        ("cloudflare", "clef-omni", "video/mp4", 2),
        ("cloudflare", "clef", "audio/wav", 0),
        ("liquid", "d1.2", "audio/wav", 8),
        ("liquid", "d1.2", "video/mp4", 0),
    ],
)
@use_virtual_clock
async def test_a_host_is_skipped_above_its_clip_count(provider, model, mime_type, max_count):
    text, *clips = [{"type": "text", "text": "t"}, *(build_clip(mime_type, number) for number in range(max_count + 1))]
    assert (await send_to_host(provider, "gemini", model, content=[text, *clips[1:]]))[0] is not None
    assert (await send_to_host(provider, "gemini", model, content=[text, *clips]))[0] is None


@use_virtual_clock
async def test_cloudflare_is_skipped_above_its_total_image_size():
    images = [build_image() + bytes([number]) * 3 * 2**20 for number in range(3)]
    blocks = [{"type": "image", "mime_type": "image/png", "data": encode_base64(data)} for data in images]
    assert (await send_to_host("cloudflare", "gemini", content=blocks[:2]))[0] is not None
    assert (await send_to_host("cloudflare", "gemini", content=blocks))[0] is None


@pytest.mark.parametrize(("option_count", "is_sent"), [(24, True), (25, False)])
@use_virtual_clock
async def test_tev1_accepts_24_options(option_count, is_sent):
    sent, _ = await send_to_host("ollama", "typesafe", "tev1", **build_choice_fields(option_count))
    assert (sent is not None) == is_sent
