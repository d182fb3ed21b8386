"""Checks each preset's URL, key header, request and reply against the source that docs/providers.md cites.

The structure and field names are the hosts'. The values are synthetic, and respx mocks the hosts.
"""

import json
from urllib.parse import urlsplit

import pytest

from probity.adapters.presets import PRESETS
from tests.support import wire_formats
from tests.support.harness import build_config, load_config, start_gateway_in_process
from tests.support.images import build_image, build_image_fields, encode_base64
from tests.support.virtual_clock import use_virtual_clock

ORIGIN = "http://127.0.0.1:9"
MODELS = {"m": {"targets": [{"upstream": "host", "model": "M"}]}}
CALLER_QUESTIONS = {"q": ("noul", "Is it late?", None)}

QUESTIONS = {"q": {"type": "noul", "instructions": "Is it late?"}}
SYSTEM_ONE = {"model": "M", "state": "text", "questions": QUESTIONS}
OPENAI = {
    "model": "M",
    "input": "text",
    "questions": [{"type": "predicate", "name": "q", "instructions": "Is it late?"}],
}
GEMINI = {"model": "M", "input": "text", "questions": QUESTIONS}

USAGE = {"input_tokens": 9, "output_tokens": 0}
ANSWER = {"type": "noul", "noul": 0.75}
REPLY = {"model": "M-1", "answers": {"q": ANSWER}, "usage": USAGE}
OPENAI_REPLY = {
    "model": "M-1",
    "answers": [{"type": "predicate", "name": "q", "probability": 0.75}],
    "usage": USAGE | {"total_tokens": 9},
}
GEMINI_REPLY = {"answers": {"q": ANSWER | {"confidence": 0.75}}}
VERCEL_FIELDS = {"provider_metadata": {"gateway": {"cost": "0.00001", "generationId": "gen_1"}}}
VLLM_FIELDS = {
    "id": "decision-1",
    "object": "structured_decision",
    "answers": {"q": ANSWER | {"probabilities": {"yes": 0.75, "no": 0.25}, "confidence": 0.7}},
    "diagnostics": {"q": {"label_mass": 0.93, "argmax_is_label": True}},
}


def wrap_in_cloudflare_envelope(result):
    return {"result": result, "success": True, "errors": [], "messages": []}


# A path with no origin marks a host whose origin the config must supply.
HOSTS = {
    "openai": ("https://api.openai.com/v1/decisions", OPENAI, OPENAI_REPLY),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/decisions", GEMINI, GEMINI_REPLY),
    "typesafe": ("https://api.typesafe.ai/v1/systemone", SYSTEM_ONE, REPLY),
    "openrouter": ("https://openrouter.ai/api/alpha/decisions", SYSTEM_ONE, REPLY),
    "vertex": ("https://aiplatform.googleapis.com/v1beta1/projects/P/locations/global/decisions", GEMINI, GEMINI_REPLY),
    "azure-foundry": ("/providers/microsoft/v1/systemone", SYSTEM_ONE, REPLY),
    "azure-openai": ("/openai/v1/decisions", OPENAI, OPENAI_REPLY),
    "databricks": ("/ai-gateway/typesafe/v1/systemone", SYSTEM_ONE, REPLY),
    "vercel": ("https://ai-gateway.vercel.sh/typesafe/v1/systemone", SYSTEM_ONE, REPLY | VERCEL_FIELDS),
    "vercel-openai": ("https://ai-gateway.vercel.sh/v1/decisions", OPENAI, OPENAI_REPLY | VERCEL_FIELDS),
    "cloudflare": (
        "https://api.cloudflare.com/client/v4/accounts/A/ai/run/@cf/cloudflare/{model}",
        SYSTEM_ONE,
        wrap_in_cloudflare_envelope(REPLY),
    ),
    "cloudflare-jev": (
        "https://api.cloudflare.com/client/v4/accounts/A/ai/run",
        {"model": "M", "input": {"state": "text", "questions": QUESTIONS}},
        wrap_in_cloudflare_envelope(
            {"state": "Completed", "result": REPLY, "gatewayMetadata": {"keySource": "Unified"}}
        ),
    ),
    "perplexity": ("https://api.perplexity.ai/v1/decisions", SYSTEM_ONE, REPLY),
    "fireworks": (
        "https://api.fireworks.ai/inference/v1/systemone",
        SYSTEM_ONE,
        REPLY | {"usage": USAGE | {"cached_input_tokens": 0}},
    ),
    "fireworks-openai": (
        "https://api.fireworks.ai/inference/v1/decisions",
        OPENAI,
        OPENAI_REPLY | {"answers": [OPENAI_REPLY["answers"][0] | {"confidence": 0.5}]},
    ),
    "deepinfra": ("https://api.deepinfra.com/v1/systemone", SYSTEM_ONE, REPLY),
    "vllm": ("http://127.0.0.1:8000/v1/systemone", SYSTEM_ONE, REPLY | VLLM_FIELDS),
    "sglang": (
        "http://127.0.0.1:30000/v1/systemone",
        SYSTEM_ONE,
        REPLY | {"answers": {"q": ANSWER | {"x_label_mass": 0.9}}},
    ),
    "tensorrt-llm": ("http://127.0.0.1:8000/v1/systemone", SYSTEM_ONE, REPLY),
    "ollama": ("http://127.0.0.1:11434/v1/systemone", SYSTEM_ONE, REPLY),
    "lmstudio": ("http://127.0.0.1:1234/v1/systemone", SYSTEM_ONE, REPLY),
    "liquid": ("https://api.liquid.ai/decisions/v1/systemone", SYSTEM_ONE, REPLY | {"usage": USAGE | {"cost": 1e-6}}),
    "alibaba": (
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1/systemone",
        SYSTEM_ONE | {"questions": {"q": QUESTIONS["q"] | {"criteria": {"true": "Yes", "false": "No"}}}},
        REPLY | {"usage": {"input_tokens": 9}, "request_id": "r", "latency_ms": 5},
    ),
    "llamacpp": ("/v1/systemone", SYSTEM_ONE | {"score_readout": "mean"}, REPLY),
    **dict.fromkeys(("opendecider", "decision-toolkit"), ("/v1/systemone", SYSTEM_ONE, REPLY)),
}
KEY_HEADERS = {"gemini": "x-goog-api-key", "azure-foundry": "api-key", "azure-openai": "api-key"}


def build_upstreams(provider, **settings):
    return {"host": {"provider": provider, "api_key": "k", "account": "A", "project": "P", **settings}}


def get_endpoint(provider, **settings):
    """Return the URL that the config resolves to. No request is sent."""
    return load_config(build_config(MODELS, upstreams=build_upstreams(provider, **settings))).upstreams["host"].endpoint


async def send_request(provider, caller, **fields):
    async with start_gateway_in_process(MODELS, upstreams=build_upstreams(provider, url=ORIGIN)) as gateway:
        gateway.router.clear()
        route = gateway.router.post().respond(json=HOSTS[provider][2])
        response = await gateway.post(caller, wire_formats.build_request_body(caller, CALLER_QUESTIONS, **fields))
    return route.calls.last.request if route.called else None, response.json()


@pytest.mark.parametrize("caller", ["openai", "typesafe"])
@pytest.mark.parametrize("provider", PRESETS)
@use_virtual_clock
async def test_preset_matches_its_hosts_api(provider, caller):
    url, body, _ = HOSTS[provider]
    sent, reply = await send_request(provider, caller, content="text")
    assert sent.url.path == urlsplit(url).path.replace("{model}", "M")
    assert json.loads(sent.content) == body
    keys = {name: value for name, value in sent.headers.items() if value in ("k", "Bearer k")}
    assert keys == ({KEY_HEADERS[provider]: "k"} if provider in KEY_HEADERS else {"authorization": "Bearer k"})
    assert wire_formats.parse_answers(reply) == {"q": 0.75}
    assert url.startswith("/") or get_endpoint(provider) == url


@pytest.mark.parametrize(
    ("location", "origin"),
    [("europe-west4", "europe-west4-aiplatform.googleapis.com"), ("eu", "aiplatform.eu.rep.googleapis.com")],
)
def test_vertex_has_a_host_for_each_location(location, origin):
    assert (
        get_endpoint("vertex", location=location)
        == f"https://{origin}/v1beta1/projects/P/locations/{location}/decisions"
    )


DATA_URL = f"data:image/png;base64,{encode_base64(build_image())}"


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@pytest.mark.parametrize(
    ("provider", "images"),
    [
        *((name, [DATA_URL]) for name in ("cloudflare", "deepinfra", "liquid", "lmstudio", "vllm")),
        ("ollama", [encode_base64(build_image())]),
    ],
)
@use_virtual_clock
async def test_a_host_with_a_list_of_images_gets_position_markers(provider, images, caller):
    sent, reply = await send_request(provider, caller, **build_image_fields(caller, build_image()))
    body = json.loads(sent.content)
    assert body == SYSTEM_ONE | {"state": body["state"], "images": images}
    assert body["state"].replace(" ", "") == "before[image1]after"
    assert wire_formats.parse_answers(reply) == {"q": 0.75}


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
@use_virtual_clock
async def test_images_at_perplexity_vercel_and_cloudflares_jev(caller):
    calls = [
        await send_request(provider, caller, **build_image_fields(caller, build_image()))
        for provider in ("perplexity", "vercel-openai", "cloudflare-jev")
    ]
    perplexity, vercel, jev = (json.loads(sent.content) for sent, _ in calls)
    assert list(perplexity) == list(SYSTEM_ONE)
    assert perplexity["state"][1] == {"type": "image_url", "image_url": {"url": DATA_URL}}
    assert vercel["input"][0]["content"][1]["image_url"] == DATA_URL
    ((reference, asset),) = jev["input"]["assets"].items()
    assert reference in jev["input"]["state"]
    assert asset["data_base64"] == encode_base64(build_image())


@pytest.mark.parametrize(
    ("provider", "fields"),
    [
        ("perplexity", build_image_fields("openai", build_image(size=(1500, 1500)))),
        ("perplexity", build_image_fields("openai", build_image("WEBP", size=(1776, 1170)))),
        ("cloudflare", build_image_fields("openai", build_image("GIF"))),
        ("vercel", build_image_fields("openai", build_image())),
        (
            "vercel-openai",
            {"content": [{"role": "user", "content": [{"type": "input_image", "image_url": f"{ORIGIN}/a.png"}]}]},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@use_virtual_clock
async def test_a_host_is_skipped_for_an_unsupported_image(provider, fields):
    sent, reply = await send_request(provider, "openai", **fields)
    assert sent is None
    assert reply["error"]["code"] == "unsupported_request"
