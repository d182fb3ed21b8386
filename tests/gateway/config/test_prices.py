"""Which price list a target gets, and that published prices agree with genai-prices' own calculation."""

import subprocess
import sys
from datetime import UTC, datetime
from unittest import mock

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given, settings
from hypothesis import strategies as st

from probity.gateway.config import published_prices
from probity.gateway.config.prices import load_price_list
from probity.gateway.config.schema import TargetConfig, UpstreamConfig
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import build_clean_environment, write_config

LOOPBACK_URL = "http://127.0.0.1:9"


def find_price(model, provider, *, target=None, **upstream):
    """No call is made to the upstream's URL."""
    upstream_config = UpstreamConfig(provider=provider, api_key=["k"], **upstream)
    price_list = load_price_list(upstream_config, TargetConfig(upstream="u", **target or {}))
    return price_list and price_list(model)


@pytest.mark.parametrize(
    ("model", "provider", "upstream", "expected_ids"),
    [
        ("jev-1.14.0", "typesafe", {}, "(typesafe, jev-1.14.0)"),
        ("jev-1.14.0", "typesafe", {"url": LOOPBACK_URL}, "(typesafe, jev-1.14.0)"),
        ("gpt-6-luna", "openai", {}, "(openai-decisions, gpt-6-luna)"),
        ("gemini-decision-2", "gemini", {}, "(google, gemini-decision-2)"),
        ("gemini-decision-2", "vertex", {"project": "p"}, "(google, gemini-decision-2)"),
        ("typesafe/jev-1.14", "openrouter", {}, "(openrouter, typesafe/jev-1.14)"),
        ("pplx-decider-v1-27b", "perplexity", {}, "(perplexity, pplx-decider-v1-27b)"),
        ("clef-flash", "cloudflare", {"account": "a"}, "(cloudflare, @cf/cloudflare/clef-flash)"),
        ("clef", "cloudflare", {"url": f"{LOOPBACK_URL}/run/{{model}}"}, "(cloudflare, @cf/cloudflare/clef)"),
        ("clef-flash", "typesafe", {"url": "https://oai.endpoints.kepler.ai.cloud.ovh.net"}, "(ovhcloud, clef-flash)"),
        (
            "microsoft-decision-1",
            "azure-foundry",
            {"url": "https://example.services.ai.azure.com"},
            "(azure, microsoft-decision-1)",
        ),
    ],
)
def test_model_gets_the_price_of_its_host(model, provider, upstream, expected_ids):
    assert find_price(model, provider, **upstream).source.endswith(expected_ids)


@pytest.mark.parametrize(
    ("model", "provider", "upstream"),
    [
        ("jev-1.14.0", "vllm", {}),
        ("clef", "ollama", {}),
        ("jev-1.14.0", "typesafe", {"url": "https://decisions.example"}),
        ("jev-1.14.0", "typesafe", {"url": "https://api.typesafe.ai.corp.example"}),
        ("jev-1.14.0", "vercel", {}),
        ("jev-1.14.0", "perplexity", {}),
        ("clef", "typesafe", {"url": LOOPBACK_URL}),
        ("gpt-6-luna", "azure-openai", {"url": "https://example.openai.azure.com"}),
        ("gpt-6-luna", "azure-openai", {"url": LOOPBACK_URL}),
    ],
)
def test_model_never_gets_the_price_of_another_host(model, provider, upstream):
    assert find_price(model, provider, **upstream) is None


@pytest.mark.parametrize("rate", [0, 3])
def test_configured_price_wins(rate):
    price = find_price("gpt-6-luna", "openai", target={"usd_per_million_input_tokens": rate})
    assert price.compute_cost(10**6, 5, cached_tokens=1000) == rate


def test_configured_output_price_is_not_replaced_by_a_published_one():
    assert find_price("gpt-6-luna", "openai", target={"usd_per_million_output_tokens": 1}) is None


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    host=st.sampled_from(
        [
            ("openai", "openai-decisions", "gpt-6-luna"),
            ("typesafe", "typesafe", "jev-1.16.0"),
            ("openrouter", "openrouter", "openai/gpt-6-luna"),
            ("openrouter", "openrouter", "parallel/decisions-fast"),
            ("openrouter", "openrouter", "perplexity/pplx-decider-v1.3:free"),
        ]
    ),
    input_tokens=st.sampled_from([0, 271_999, 272_000, 272_001]) | st.integers(0, 10**6),
    output_tokens=st.integers(0, 1000),
    cached_share=st.floats(0, 0.5),
    cache_write_share=st.floats(0, 0.5),
    now=st.sampled_from(["2026-10-21T23:59:59", "2026-10-22", "2026-12-31T23:59:59", "2027-01-01"]),
)
def test_cost_equals_the_librarys(host, input_tokens, output_tokens, cached_share, cache_write_share, now):
    provider, provider_id, model = host
    timestamp = datetime.fromisoformat(now).replace(tzinfo=UTC)
    cached_tokens, cache_write_tokens = int(input_tokens * cached_share), int(input_tokens * cache_write_share)
    usage = Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cached_tokens,
        cache_write_tokens=cache_write_tokens,
    )
    expected = calc_price(usage, model, provider_id=provider_id, genai_request_timestamp=timestamp).total_price
    with mock.patch("time.time", timestamp.timestamp):
        cost = find_price(model, provider).compute_cost(input_tokens, output_tokens, cached_tokens, cache_write_tokens)
    assert cost == pytest.approx(float(expected), rel=1e-12)


def test_model_names_that_never_repeat_are_not_all_cached():
    price_list = published_prices.find_price_list("https://api.typesafe.ai")
    for index in range(10_000):
        price_list(f"jev-1.14-{index:08}")
    assert published_prices._find_model.cache_info().currsize == 1024


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "is_imported"),
    [
        (build_target("typesafe", usd_per_million_input_tokens=1), False),
        ({"upstream": "local", "model": "m"}, False),
        (build_target("typesafe"), True),
    ],
    ids=["priced", "self-hosted", "unpriced"],
)
def test_loading_a_config_imports_the_library_only_if_it_is_needed(tmp_path, target, is_imported):
    config = build_config({"m": build_alias(target)}, upstreams={"local": {"provider": "vllm", "url": LOOPBACK_URL}})
    write_config(tmp_path / "probity.yaml", config)
    program = (
        "import sys, probity.gateway.server.worker; from probity.gateway.config.loader import ConfigSource;"
        "ConfigSource.find(None).load(); print('genai_prices' in sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=build_clean_environment(), text=True
    )
    assert output == f"{is_imported}\n"
