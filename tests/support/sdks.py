"""Clients of the four official SDKs. Only the URL and key are set, and SDK retries are disabled by default."""

import json
from collections.abc import Iterator

import openai
import openrouter
import typesafe_sdk
from google import genai
from google.genai._gaos.types.decisions import CreateDecisionRequest
from openai.types.decision_create_params import DecisionCreateParams
from openai.types.shared import DecisionInputJSON
from openrouter.components import DecisionsRequest
from openrouter.utils import BackoffStrategy, RetryConfig
from pydantic import TypeAdapter
from typesafe_sdk._schemas.models import SystemOneRequest

from tests.support import wire_formats

_OPENAI_PARAMS = TypeAdapter(DecisionCreateParams)


def build_client(dialect, url, key, retries=False):
    assert url.startswith("http://127.0.0.1:")
    no_retries = {
        "openai": {"max_retries": 0},
        "gemini": {"retry_options": {"attempts": 1}},
        "typesafe": {"retry": typesafe_sdk.RetryPolicy(max_retries=0)},
        "openrouter": {"retry_config": RetryConfig("none", BackoffStrategy(1, 1, 1, 1), False)},
    }
    options = {} if retries else no_retries[dialect]
    if dialect == "openai":
        return openai.OpenAI(base_url=f"{url}/v1", api_key=key, **options)
    if dialect == "gemini":
        return genai.Client(api_key=key, http_options={"base_url": url, **options})
    if dialect == "typesafe":
        return typesafe_sdk.TypeSafeClient(base_url=url, api_key=key, **options)
    return openrouter.OpenRouter(api_key=key, server_url=f"{url}/api/v1", **options)


def decide_with_sdk(dialect, url, key="key", model="m", retries=False, **request):
    """Send a request with the SDK of `dialect`, and return its parsed response as plain JSON."""
    sdk, body = (
        build_client(dialect, url, key, retries),
        wire_formats.build_request_body(dialect, model=model, **request),
    )
    with sdk:
        if dialect == "typesafe":
            parsed = sdk.system_one(**body)
        elif dialect == "openrouter":
            parsed = sdk.alpha.decisions.create(**body, server_url=url)
        else:
            parsed = sdk.decisions.create(**body)
    return json.loads(parsed.model_dump_json(by_alias=True))


def parse_with_sdk(provider, request_body):
    """Round-trip `request_body` through the SDK's request types, which drop or reject unknown fields."""
    if provider == "openai":
        return _consume_iterables(_OPENAI_PARAMS.validate_python(request_body), request_body)
    model = {"gemini": CreateDecisionRequest, "typesafe": SystemOneRequest, "openrouter": DecisionsRequest}[provider]
    return model.model_validate(request_body).model_dump(mode="json", by_alias=True, exclude_unset=True)


def _consume_iterables(value, request_body):
    """Iterate over `value` recursively: OpenAI types its lists as Iterable, which pydantic validates lazily."""
    if isinstance(value, dict) and value.get("type") == "input_json":
        return DecisionInputJSON.model_validate(request_body).model_dump()  # a dict would validate as an Iterable
    if isinstance(value, dict):
        return {key: _consume_iterables(child, request_body[key]) for key, child in value.items()}
    return list(map(_consume_iterables, value, request_body)) if isinstance(value, list | Iterator) else value
