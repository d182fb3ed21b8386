"""The official Python SDKs raise exceptions that carry their own provider's error codes."""

import openai
import openrouter.errors
import pytest
import typesafe_sdk
from google.genai._gaos.lib.compat_errors import APIStatusError as GeminiStatusError

from tests.support import sdks, wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import start_gateway_process

EXCEPTION_TYPES = {
    "openai": openai.APIStatusError,
    "gemini": GeminiStatusError,
    "typesafe": typesafe_sdk.TypeSafeAPIError,
    "openrouter": openrouter.errors.OpenRouterError,
}
MODELS = {
    fault: build_alias(build_target("gemini", model=f"gemini-decision-1+{fault}"), max_attempts=1)
    for fault in ("overflow", "rate-limit")
}
KEYS = {"app": {"key": "key"}, "restricted": {"key": "restricted", "models": ["overflow"]}}
# (key, model): the expected code for each of wire_formats.DIALECTS
EXPECTED_CODES = {
    ("key", "overflow"): (
        "context_length_exceeded",
        "invalid_request",
        "max_tokens_exceeded",
        "context_length_exceeded",
    ),
    ("key", "rate-limit"): (
        "rate_limit_exceeded",
        "rate_limit_exceeded",
        "upstream_rate_limited",
        "rate_limit_exceeded",
    ),
    ("key", "unknown"): ("model_not_found", "not_found", "api_usage_error", "not_found"),
    ("wrong", "overflow"): ("invalid_api_key", "authentication", "authentication_error", "authentication"),
    ("restricted", "rate-limit"): ("forbidden", "permission_denied", "authentication_error", "permission_denied"),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, simulator_url):
    with start_gateway_process(
        tmp_path_factory.mktemp("error_codes"), build_config(MODELS, simulator_url, keys=KEYS)
    ) as process:
        yield process


def get_exception_code(caller, exception):
    match caller:
        case "openai":
            return exception.code
        case "gemini":
            return exception.body["error"]["code"]
        case "typesafe":
            return exception.body["detail"]["error_type"]
    return exception.data.error.metadata["error_type"]


@pytest.mark.parametrize(("key", "model"), EXPECTED_CODES)
@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_exception_has_the_providers_code(gateway, simulator, caller, key, model):
    with pytest.raises(EXCEPTION_TYPES[caller]) as raised:
        sdks.decide_with_sdk(caller, gateway.url, key, model)
    assert get_exception_code(caller, raised.value) == EXPECTED_CODES[key, model][wire_formats.DIALECTS.index(caller)]
