"""The built-in hosts. Each preset is data: an adapter, a URL, capabilities and error patterns."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..decision.capabilities import Capabilities
from ..decision.usage import COUNT_FIELDS
from ..dialects import openai, openrouter, perplexity
from . import error_patterns as signs
from .adapter import Adapter
from .diagnosis import ErrorPattern
from .gemini import GEMINI
from .openai import OPENAI
from .openrouter import OPENROUTER
from .typesafe import TYPESAFE

MIB = 2**20


class Preset(Struct, frozen=True, kw_only=True):
    adapter: Adapter
    origin: str | Callable[[str], str] | None
    """A fixed origin, a function of the upstream's `location`, or None if the config must supply `url`."""
    path: str
    """May contain {model}, and the upstream settings {account}, {project} and {location}."""
    capabilities: Capabilities
    by_model: Mapping[str, Mapping[str, Any]] = {}
    """Capability overrides by model glob pattern. Only the first matching pattern applies."""
    error_patterns: tuple[ErrorPattern, ...] = ()
    """Host-specific patterns, used in addition to `error_patterns.ANY_HOST`."""
    key_header: str = "authorization"
    accepts_oauth_tokens: bool = False
    """The host also accepts an OAuth token, which is sent as a bearer token regardless of `key_header`."""
    needs_key: bool = True
    envelope: str | None = None
    """The name of the field that holds the reply, if the host wraps it."""

    @property
    def is_self_hosted(self) -> bool:
        return not self.needs_key

    def get_capabilities(self, model: str) -> Capabilities:
        for pattern, changes in self.by_model.items():
            if fnmatchcase(model, pattern):
                return replace(self.capabilities, **changes)
        return self.capabilities


_WEB_IMAGES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_OPENAI = Capabilities(
    max_questions=400,
    images=True,
    image_types=_WEB_IMAGES,
    max_images=128,
    images_in_instructions=True,
    url_kinds=("image",),
    hints=openai.OPENAI.hints,
    features=("input_json", "system_roles"),
    usage_counts=COUNT_FIELDS,
)
_GEMINI = Capabilities(
    max_questions=1000,
    max_levels=255,
    empty_content=False,
    max_body_bytes=100_000_000,
    images=True,
    audio=True,
    video=True,
    documents=True,
    image_types=(*_WEB_IMAGES, "image/heic", "image/heif", "image/bmp", "image/tiff"),
    max_document_bytes=50_000_000,
    url_kinds=("image", "audio", "video", "document"),
    url_schemes=("https",),
    untyped_urls=False,
)
_SYSTEM_ONE = Capabilities(
    min_options=1,
    min_levels=1,
    max_depth=64,
    max_body_bytes=32 * MIB,
    optional_instructions=True,
    json_instructions=True,
    json_criteria=True,
    any_question_names=True,
)
_JEV: dict[str, Any] = {
    "min_options": 1,
    "min_levels": 1,
    "max_levels": 10,
    "max_body_bytes": 32 * MIB,
    "box": True,
    "images": True,
    "audio": False,
    "video": False,
    "documents": False,
    "image_types": ("image/png", "image/jpeg"),
    "max_image_bytes": 16 * MIB,
    "min_image_side": 280,
    "max_image_side": 1568,
    "images_in_instructions": True,
    "images_in_criteria": True,
    "asset_references": True,
    "url_kinds": (),
}
# OpenRouter applies the serving model's limits. For a model not in `by_model`, OpenRouter enforces them itself.
_OPENROUTER = replace(
    _SYSTEM_ONE,
    max_levels=255,
    max_body_bytes=100_000_000,
    images=True,
    audio=True,
    video=True,
    documents=True,
    image_types=_WEB_IMAGES,
    url_kinds=("image", "video", "document"),
    reads_media_parts=True,
    hints=openrouter.OPENROUTER.hints,
)
_JEV_ON_OPENROUTER = _JEV | {"min_image_side": 256, "min_image_pixels": 78_400}
_MIN_TWO_OPTIONS_AND_LEVELS = {"min_options": 2, "min_levels": 2}
_INSTRUCTIONS_REQUIRED: dict[str, Any] = {**_MIN_TWO_OPTIONS_AND_LEVELS, "optional_instructions": False}
_IMAGES_ONLY = {"audio": False, "video": False, "documents": False, "max_images": 128}
_STILL_IMAGES: dict[str, Any] = {"images": True, "image_types": ("image/png", "image/jpeg", "image/webp")}
_CLEF_WINDOW_TOKENS, _CLEF_FLASH_WINDOW_TOKENS = 65_536, 24_576
_CLEF_OMNI_WINDOW_TOKENS = 64_000  # sources give both 64,000 and 65,536, and the lower value misses no truncation
_FIREWORKS_LIMITS: dict[str, Any] = {
    "max_questions": 256,
    "max_options": 208,
    "min_levels": 2,
    "max_body_bytes": 8 * MIB,
}


def _get_vertex_origin(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def _wrap_in_input(body: Mapping[str, Any]) -> dict[str, Any]:
    return {"model": body["model"], "input": {name: value for name, value in body.items() if name != "model"}}


def _request_mean_score(body: Mapping[str, Any]) -> dict[str, Any]:
    """Without `score_readout`, some llama.cpp models report the median level, which fails verification."""
    return {**body, "score_readout": "mean"}


def _build_system_one_preset(
    origin: str | None, path: str = "/v1/systemone", patterns: tuple[ErrorPattern, ...] = (), **limits: Any
) -> Preset:
    capabilities = replace(_SYSTEM_ONE, **limits)
    return Preset(adapter=TYPESAFE, origin=origin, path=path, capabilities=capabilities, error_patterns=patterns)


def _build_self_hosted_preset(origin: str | None = None, **settings: Any) -> Preset:
    return replace(_build_system_one_preset(origin, **settings), needs_key=False)


PRESETS: dict[str, Preset] = {
    "openai": Preset(
        adapter=OPENAI,
        origin="https://api.openai.com",
        path="/v1/decisions",
        capabilities=_OPENAI,
        error_patterns=signs.OPENAI,
    ),
    "gemini": Preset(
        adapter=GEMINI,
        origin="https://generativelanguage.googleapis.com",
        path="/v1beta/decisions",
        capabilities=_GEMINI,
        error_patterns=signs.GEMINI,
        key_header="x-goog-api-key",
    ),
    "typesafe": replace(
        _build_system_one_preset("https://api.typesafe.ai", **_JEV), by_model={"jev-1.13*": {"box": False}}
    ),
    "openrouter": Preset(
        adapter=OPENROUTER,
        origin="https://openrouter.ai",
        path="/api/alpha/decisions",
        capabilities=_OPENROUTER,
        by_model={
            "*jev-1.13*": _JEV_ON_OPENROUTER | {"box": False},
            "*jev*": _JEV_ON_OPENROUTER,
            "*openai/*": {**_MIN_TWO_OPTIONS_AND_LEVELS, **_IMAGES_ONLY, "max_questions": 400, "max_levels": 10},
            "*google/*": {**_INSTRUCTIONS_REQUIRED, "max_questions": 1000, "any_question_names": False},
            "*cloudflare/clef-flash*": {"truncates_at_tokens": _CLEF_FLASH_WINDOW_TOKENS},
            "*cloudflare/clef-omni*": {"truncates_at_tokens": _CLEF_OMNI_WINDOW_TOKENS},
            "*cloudflare/clef*": {"truncates_at_tokens": _CLEF_WINDOW_TOKENS},
        },
        error_patterns=signs.OPENROUTER,
    ),
    "vertex": Preset(
        adapter=GEMINI,
        origin=_get_vertex_origin,
        path="/v1beta1/projects/{project}/locations/{location}/decisions",
        capabilities=_GEMINI,
        error_patterns=signs.GEMINI,
    ),
    "azure-foundry": replace(
        _build_system_one_preset(None, "/providers/microsoft/v1/systemone", signs.AZURE, **_INSTRUCTIONS_REQUIRED),
        key_header="api-key",
        accepts_oauth_tokens=True,
    ),
    "databricks": _build_system_one_preset(None, "/ai-gateway/typesafe/v1/systemone"),
    "azure-openai": Preset(
        adapter=OPENAI,
        origin=None,
        path="/openai/v1/decisions",
        capabilities=_OPENAI,
        error_patterns=signs.AZURE,
        key_header="api-key",
        accepts_oauth_tokens=True,
    ),
    "vercel": _build_system_one_preset("https://ai-gateway.vercel.sh", "/typesafe/v1/systemone", signs.VERCEL),
    "vercel-openai": Preset(
        adapter=OPENAI,
        origin="https://ai-gateway.vercel.sh",
        path="/v1/decisions",
        capabilities=replace(
            _OPENAI,
            hints=("safety_identifier",),
            features=(),
            usage_counts=_SYSTEM_ONE.usage_counts,
            url_kinds=(),
            images_in_instructions=False,
        ),
        error_patterns=(*signs.VERCEL, *signs.OPENAI),
    ),
    "cloudflare": replace(
        _build_system_one_preset(
            "https://api.cloudflare.com",
            "/client/v4/accounts/{account}/ai/run/@cf/cloudflare/{model}",
            signs.CLOUDFLARE,
            **_INSTRUCTIONS_REQUIRED,
            max_questions=64,
            max_body_bytes=13 * MIB,
            any_question_names=False,
            **_STILL_IMAGES,
            image_form="data_urls",
            max_images=4,
            max_image_bytes=4 * MIB,
            max_total_image_bytes=8 * MIB,
            max_image_pixels=16_000_000,
            truncates_at_tokens=_CLEF_WINDOW_TOKENS,
        ),
        by_model={
            "clef-flash*": {"truncates_at_tokens": _CLEF_FLASH_WINDOW_TOKENS},
            "clef-omni*": {
                "truncates_at_tokens": _CLEF_OMNI_WINDOW_TOKENS,
                "max_body_bytes": 34 * MIB,  # 8 MiB of images and 16 MiB of clips, as base64, plus text
                "audio": True,
                "max_audio_clips": 4,
                "max_audio_bytes": 8 * MIB,
                "video": True,
                "max_videos": 2,
                "max_video_bytes": 16 * MIB,
            },
        },
        envelope="result",
    ),
    "cloudflare-jev": replace(
        _build_system_one_preset(
            "https://api.cloudflare.com",
            "/client/v4/accounts/{account}/ai/run",
            signs.CLOUDFLARE,
            **_JEV | {"box": False, "min_levels": 2, "optional_instructions": False, "images_in_instructions": False},
        ),
        adapter=replace(TYPESAFE, wrap_body=_wrap_in_input),
        envelope="result",
    ),
    "perplexity": _build_system_one_preset(
        "https://api.perplexity.ai",
        "/v1/decisions",
        max_questions=128,
        reads_media_parts=True,
        **_STILL_IMAGES,
        image_form="items",
        max_images=8,
        max_image_pixels=2_000_000,  # the host times out, with no error, above 2,048 tiles of 32x32 pixels
        hints=perplexity.HINTS,
    ),
    "liquid": _build_system_one_preset(
        "https://api.liquid.ai",
        "/decisions/v1/systemone",
        **_INSTRUCTIONS_REQUIRED,
        max_questions=128,
        box=True,
        **_STILL_IMAGES,
        image_form="data_urls",
        max_images=8,
        audio=True,
        max_audio_clips=8,
    ),
    "alibaba": _build_system_one_preset(
        "https://dashscope-intl.aliyuncs.com",
        "/compatible-mode/v1/systemone",
        signs.ALIBABA,
        min_levels=2,
        max_levels=255,
        json_instructions=False,
        json_criteria=False,
        optional_descriptions=False,
    ),
    "fireworks": _build_system_one_preset(
        "https://api.fireworks.ai",
        "/inference/v1/systemone",
        signs.FIREWORKS,
        **_FIREWORKS_LIMITS,
        optional_instructions=False,
        json_instructions=False,
    ),
    "fireworks-openai": Preset(
        adapter=OPENAI,
        origin="https://api.fireworks.ai",
        path="/inference/v1/decisions",
        capabilities=Capabilities(**_FIREWORKS_LIMITS, hints=("safety_identifier",), usage_counts=COUNT_FIELDS),
        error_patterns=signs.FIREWORKS,
    ),
    "deepinfra": _build_system_one_preset(
        "https://api.deepinfra.com", **_INSTRUCTIONS_REQUIRED, images=True, image_form="data_urls", max_images=4
    ),
    "vllm": _build_self_hosted_preset(
        "http://127.0.0.1:8000", max_questions=64, max_options=26, min_levels=2, **_STILL_IMAGES, image_form="data_urls"
    ),
    "lmstudio": _build_self_hosted_preset(
        "http://127.0.0.1:1234", **_INSTRUCTIONS_REQUIRED, **_STILL_IMAGES, image_form="data_urls"
    ),
    "sglang": _build_self_hosted_preset("http://127.0.0.1:30000", any_question_names=False),
    "tensorrt-llm": _build_self_hosted_preset("http://127.0.0.1:8000", optional_instructions=False),
    "ollama": replace(
        _build_self_hosted_preset(
            "http://127.0.0.1:11434",
            patterns=signs.OLLAMA,
            **_INSTRUCTIONS_REQUIRED,
            max_questions=64,
            max_options=26,
            empty_content=False,
            json_criteria=False,
            **_STILL_IMAGES,
            image_form="base64",
        ),
        by_model={"*[Tt]ev1*": {"max_options": 24, "optional_descriptions": False}},
    ),
    "llamacpp": replace(
        _build_self_hosted_preset(
            patterns=signs.LLAMACPP,
            min_levels=2,
            optional_instructions=False,
            image_form="data_urls",
            reads_media_parts=True,
        ),
        adapter=replace(TYPESAFE, wrap_body=_request_mean_score),
    ),
    "opendecider": _build_self_hosted_preset(
        patterns=signs.OPENDECIDER,
        **_INSTRUCTIONS_REQUIRED,
        max_questions=64,
        max_levels=255,
        max_body_bytes=MIB,
        max_content_chars=200_000,
        json_instructions=False,
        json_criteria=False,
    ),
    "decision-toolkit": _build_self_hosted_preset(max_questions=128, min_levels=2, optional_instructions=False),
}

FORWARDED_HEADERS = frozenset(name for preset in PRESETS.values() for name in preset.adapter.forwarded_headers)
