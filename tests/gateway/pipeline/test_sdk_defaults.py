"""The official SDKs with their default timeouts and retries, against slow, hung and corrupt providers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import typesafe_sdk

from tests.support import sdks, wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.images import build_image, build_image_fields
from tests.support.processes import build_raw_request, start_gateway_process, wait_until
from tests.support.wire_formats import build_request_body, parse_answers

pytestmark = pytest.mark.slow

HUNG_TARGET, CORRUPT_TARGET = (build_target("typesafe", model=f"jev-latest+{fault}") for fault in ("hang", "phantom"))
MODELS = {
    "two": build_alias("typesafe", "openai"),
    "hung-first": build_alias(HUNG_TARGET, "openai"),
    "escalating": build_alias("openai", escalate={"below": 1, "to": "hung"}),
    "hung": build_alias(HUNG_TARGET | {"usd_per_million_input_tokens": 100}),
    "corrupt": build_alias(CORRUPT_TARGET),
    "corrupt-first": build_alias(CORRUPT_TARGET, "openai"),
}
KEYS = {
    "app": {"key": "key", "admin": True},
    "budgeted": {"key": "budgeted", "daily_budget_usd": 0.05, "models": ["hung"]},
}


@pytest.fixture
def gateway(tmp_path, simulator):
    with start_gateway_process(tmp_path, build_config(MODELS, simulator.url, keys=KEYS)) as gateway_process:
        yield gateway_process


def decide_concurrently(gateway, caller, model, *requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(
            pool.map(
                lambda fields: sdks.decide_with_sdk(caller, gateway.url, model=model, retries=True, **fields), requests
            )
        )


def test_slow_providers_answer_openrouter_sdk_and_hedging_stops_once_latency_is_learned(gateway, simulator):
    simulator.latency = 4.2  # the SDK's timeout is 5 s
    for expected_call_counts in ({"typesafe": 6, "openai": 6}, {"typesafe": 12, "openai": 6}):
        assert {reply["model"] for reply in decide_concurrently(gateway, "openrouter", "two", *[{}] * 6)} == {
            "jev-latest-simulated"
        }
        assert simulator.call_counts == expected_call_counts


def test_large_request_falls_back_before_typesafe_sdk_times_out(gateway, simulator):
    image_fields = build_image_fields("typesafe", build_image()) | {
        "assets": {"<photo>": typesafe_sdk.Image(build_image())}
    }
    replies = decide_concurrently(gateway, "typesafe", "hung-first", image_fields, {"content": "." * 500_000})
    assert {reply["model"] for reply in replies} == {"gpt-6-luna-simulated"}
    assert simulator.call_counts == {"typesafe": 2, "openai": 2}


def test_hung_escalation_returns_the_initial_answers_before_the_client_timeout(gateway, simulator):
    (reply,) = decide_concurrently(gateway, "typesafe", "escalating", {})
    assert reply["model"] == "gpt-6-luna-simulated"
    assert simulator.call_counts == {"openai": 1, "typesafe": 1}


@pytest.mark.parametrize("caller", wire_formats.DIALECTS)
def test_corrupt_reply_is_billed_at_most_twice(gateway, simulator, caller):
    with pytest.raises(Exception, match="rule sum"):
        decide_concurrently(gateway, caller, "corrupt", {})
    assert simulator.call_counts == {"typesafe": 1 if caller == "openai" else 2}


@pytest.mark.parametrize("caller", ["gemini", "typesafe", "openrouter"])
def test_sdk_retry_is_answered_by_the_next_target(gateway, simulator, caller):
    (reply,) = decide_concurrently(gateway, caller, "corrupt-first", {})
    assert list(parse_answers(reply)) == list(wire_formats.TICKET_QUESTIONS)
    assert simulator.call_counts == {"typesafe": 1, "openai": 1}


def test_disconnected_requests_are_charged_to_the_budget(gateway, simulator):
    body = build_request_body("typesafe", model="hung")
    for count in range(1, 6):
        with gateway.connect() as connection:
            connection.sendall(build_raw_request(body, headers=b"authorization: Bearer budgeted\r\n"))
            wait_until(lambda count=count: simulator.call_counts["typesafe"] == count)
        wait_until(lambda count=count: gateway.log.count("estimated_usd") == count)
    assert gateway.post("/v1/systemone", body, "budgeted").status_code == 402
