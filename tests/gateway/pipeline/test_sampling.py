"""Calibration samples: which requests are sampled, where they are recorded, and their isolation from live traffic."""

import asyncio
import time
from unittest import mock

import httpx
import pytest

from probity.gateway.credentials.tokens import Token
from probity.gateway.journal.entry import decode_uncalibrated_answers
from probity.gateway.runtime.worker_thread import MAX_INLINE_FOOTPRINT
from probity.gateway.stores.backend import get_date
from tests.support import wire_formats
from tests.support.harness import build_alias, build_target
from tests.support.sampling import (
    build_sampled_models,
    post_requests,
    set_pair_count,
    start_sampling_gateway,
    wait_for_samples,
)
from tests.support.virtual_clock import measure_duration, respond_after_delay, use_virtual_clock, wait_forever
from tests.support.wire_formats import build_request_body, build_response_body

PRICE_SETTINGS = {"usd_per_million_input_tokens": 100}
TWO_KEYS = {"a": {"key": "a"}, "b": {"key": "b"}}
OPENAI_LABEL = f"openai/{wire_formats.MODELS['openai']}"


def list_entries(gateway):
    return list(gateway.app.pipeline.services.journal.database.iter_entries())


def refuse_first_question(body):
    body["answers"][0] = {"type": "refusal", "name": body["answers"][0]["name"]}


@use_virtual_clock
async def test_each_other_target_is_sampled_into_the_journal(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models("typesafe", "openai", "gemini")) as gateway:
        await post_requests(gateway, 1)
    (entry,) = list_entries(gateway)
    assert {outcome.sampled_target: len(outcome.answers) for _, outcome in entry.shadows} == {
        OPENAI_LABEL: 3,
        f"gemini/{wire_formats.MODELS['gemini']}": 3,
    }
    assert gateway.get_metric("calibration_samples_total", outcome="ok") == 2


@use_virtual_clock
async def test_sample_is_charged_to_calibration_and_not_to_the_callers_limits(tmp_path):
    models = build_sampled_models(build_target("typesafe", **PRICE_SETTINGS), build_target("openai", **PRICE_SETTINGS))
    keys = {"a": {"key": "a", "daily_budget_usd": 1, "requests_per_minute": 2}}
    async with start_sampling_gateway(tmp_path, models, keys=keys) as gateway:
        await post_requests(gateway, 2, key="a", interval=1)
        ledger = gateway.app.pipeline.services.ledger
        assert ledger.get_own_spend("a", get_date()) == pytest.approx(0.02)
        assert ledger.get_own_spend("(calibration)", get_date()) == pytest.approx(0.02)


@use_virtual_clock
async def test_hanging_sample_does_not_delay_replies(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models()) as gateway:
        gateway["openai"].respond = wait_forever
        await gateway.post("typesafe")
        await asyncio.sleep(1)
        assert gateway["openai"].call_count == 1
        assert (await measure_duration(gateway.post("typesafe")))[1] == 0


@use_virtual_clock
async def test_burst_stops_at_the_missing_pairs_before_the_count_is_refreshed(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models(), pair_count=420) as gateway:
        gateway["openai"].respond = respond_after_delay(0.2)
        await post_requests(gateway, 120)
        assert gateway["openai"].call_count == 80
        await asyncio.sleep(60)
        await post_requests(gateway, 20)
        assert gateway["openai"].call_count == 80
        set_pair_count(gateway, 490)
        await post_requests(gateway, 20)
        assert gateway["openai"].call_count == 90


@use_virtual_clock
async def test_changing_questions_stop_at_the_missing_pairs_of_their_type(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models(), pair_count=490) as gateway:
        for index in range(20):
            questions = {"q" * (index + 1): ("noul", f"Is it {index}?", None)}
            await post_requests(gateway, 1, build_request_body("typesafe", questions))
    assert gateway["openai"].call_count == 10


@use_virtual_clock
async def test_full_groups_are_sampled_at_the_configured_share(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models(sample=0.1), pair_count=500) as gateway:
        await post_requests(gateway, 200)
    assert 8 <= gateway["openai"].call_count <= 35


@use_virtual_clock
async def test_new_version_of_the_reference_starts_the_sampling_again(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models(), pair_count=500) as gateway:
        await post_requests(gateway, 5)
        gateway["typesafe"].mutate_reply(lambda body: body.update(model="jev-2"))
        await post_requests(gateway, 7)
    assert gateway["openai"].call_count == 7


@use_virtual_clock
async def test_reference_is_sampled_when_another_target_answers(tmp_path):
    models = build_sampled_models("typesafe", build_target("openai", reference=True), "gemini")
    async with start_sampling_gateway(tmp_path, models) as gateway:
        await post_requests(gateway, 3)
    assert gateway.call_counts == {"typesafe": 3, "openai": 3, "gemini": 3}


@use_virtual_clock
async def test_no_target_is_sampled_while_the_reference_is_down(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models("typesafe", "openai", "gemini")) as gateway:
        gateway["typesafe"].fail(503)
        await post_requests(gateway, 10)
    assert gateway.call_counts == {"typesafe": 5, "openai": 10}


@use_virtual_clock
async def test_target_that_require_calibration_skips_is_sampled(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models(require_calibration=True)) as gateway:
        await post_requests(gateway, 1)
    assert gateway["openai"].call_count == 1


@use_virtual_clock
async def test_cache_hits_and_errors_are_not_sampled(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models(cache={"ttl": 60})) as gateway:
        await post_requests(gateway, 3)
        gateway["typesafe"].mutate_reply(lambda body: body["answers"].clear())
        assert (await gateway.post("typesafe", headers={"cache-control": "no-cache"})).status_code == 502
        await wait_for_samples(gateway)
    assert gateway["openai"].call_count == 1


@use_virtual_clock
async def test_sample_of_an_escalated_request_has_each_targets_own_answers(tmp_path):
    models = build_sampled_models(escalate={"below": 1, "to": "careful"}) | {"careful": build_alias("gemini")}
    async with start_sampling_gateway(tmp_path, models) as gateway:
        gateway["typesafe"].respond = lambda body: build_response_body(
            "typesafe", body, get_probability=lambda _index: 0.61
        )
        await post_requests(gateway, 1)
    ((_, sample),) = list_entries(gateway)[0].shadows
    assert gateway.call_counts == {"typesafe": 1, "openai": 1, "gemini": 1}
    assert decode_uncalibrated_answers(sample.paired)[0].probability == 0.61


@use_virtual_clock
async def test_shadow_and_samples_share_an_alias_and_are_not_copied_again(tmp_path):
    models = build_sampled_models(shadow={"to": "next"}) | {"next": build_alias("gemini", "openai", calibration="auto")}
    async with start_sampling_gateway(tmp_path, models) as gateway:
        await post_requests(gateway, 1)
    assert gateway.call_counts == {"typesafe": 1, "openai": 1, "gemini": 1}


@use_virtual_clock
async def test_large_request_is_sampled(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models()) as gateway:
        await post_requests(gateway, 1, build_request_body("typesafe", content="x" * MAX_INLINE_FOOTPRINT))
    assert gateway["openai"].call_count == 1


@use_virtual_clock
async def test_sample_stays_on_the_upstreams_of_its_key(tmp_path):
    keys = {"a": {"key": "a", "upstreams": ["typesafe", "gemini"]}}
    models = build_sampled_models("typesafe", "openai", "gemini")
    async with start_sampling_gateway(tmp_path, models, keys=keys) as gateway:
        await post_requests(gateway, 2, key="a")
    assert gateway.call_counts == {"typesafe": 2, "gemini": 2}


@use_virtual_clock
async def test_unsupported_request_is_neither_sampled_nor_a_failure(tmp_path):
    upstreams = {"openai": {"capabilities": {"max_questions": 2}}}
    async with start_sampling_gateway(tmp_path, build_sampled_models(), upstreams=upstreams) as gateway:
        await post_requests(gateway, 3)
    assert gateway.call_counts == {"typesafe": 3}
    assert gateway.get_metric("calibration_samples_total") == 0


@pytest.mark.parametrize("status", [401, 429, 500])
@use_virtual_clock
async def test_failed_samples_do_not_affect_live_traffic(tmp_path, status):
    models = build_sampled_models() | {"direct": build_alias("openai")}
    async with start_sampling_gateway(tmp_path, models, upstreams={"openai": {"api_key": ["a", "b"]}}) as gateway:
        gateway["openai"].fail(status, retry_after="600")
        await post_requests(gateway, 30)
        assert gateway.get_metric("breaker_state") == 0
        assert gateway.get_metric("keys_set_aside_total") == 0
        gateway["openai"].respond = None
        response, seconds = await measure_duration(gateway.post("openai", build_request_body("openai", model="direct")))
    assert (response.status_code, seconds) == (200, 0)


@use_virtual_clock
async def test_sample_waits_for_an_open_breaker_and_is_not_its_probe(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models() | {"direct": build_alias("openai")}) as gateway:
        gateway["openai"].fail(500)
        for _ in range(2):
            await gateway.post("openai", build_request_body("openai", model="direct"))
        gateway["openai"].respond, live_call_count = None, gateway["openai"].call_count
        await post_requests(gateway, 1)
        assert gateway["openai"].call_count == live_call_count
        await asyncio.sleep(10)
        await post_requests(gateway, 1)
        assert gateway["openai"].call_count == live_call_count + 1
        assert gateway.get_metric("breaker_state", target=OPENAI_LABEL) == 1


@use_virtual_clock
async def test_samples_leave_a_providers_rate_to_live_traffic(tmp_path):
    models, upstreams = (
        build_sampled_models() | {"direct": build_alias("openai")},
        {"openai": {"requests_per_minute": 60}},
    )
    async with start_sampling_gateway(tmp_path, models, upstreams=upstreams, state_dir=str(tmp_path)) as gateway:
        await post_requests(gateway, 60)
        body = build_request_body("openai", model="direct")
        assert [(await gateway.post("openai", body)).status_code for _ in range(55)] == [200] * 55
    assert gateway.get_metric("calibration_samples_total", outcome="upstream_rate_limited") == 0


@use_virtual_clock
async def test_failing_target_is_backed_off_and_sampled_again_when_it_recovers(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models(sample=0.01)) as gateway:
        gateway["openai"].fail(401)
        await post_requests(gateway, 240, interval=15)
        failure_count = gateway["openai"].call_count
        assert 10 <= failure_count <= 20
        assert gateway.get_metric("calibration_samples_total", outcome="upstream_misconfigured") == failure_count
        gateway["openai"].respond = None
        await asyncio.sleep(900)
        await post_requests(gateway, 10, interval=1)
    assert gateway["openai"].call_count == failure_count + 10


@use_virtual_clock
async def test_samples_wait_for_a_providers_retry_after(tmp_path):
    async with start_sampling_gateway(tmp_path, build_sampled_models()) as gateway:
        gateway["openai"].fail(429, retry_after="30")
        await post_requests(gateway, 25, interval=1)
    assert gateway["openai"].call_count == 1


@use_virtual_clock
async def test_question_that_the_target_always_refuses_is_backed_off(tmp_path):
    body = build_request_body("typesafe", {"q": ("noul", "Is it?", None)})
    async with start_sampling_gateway(tmp_path, build_sampled_models()) as gateway:
        gateway["openai"].mutate_reply(refuse_first_question)
        await post_requests(gateway, 100, body, interval=10)
    assert 8 <= gateway["openai"].call_count <= 14


@use_virtual_clock
async def test_question_that_the_live_target_refuses_is_not_sampled(tmp_path):
    body = build_request_body("openai", {"q": ("noul", "Is it?", None)})
    async with start_sampling_gateway(tmp_path, build_sampled_models("openai", "typesafe", sample=1)) as gateway:
        gateway["openai"].mutate_reply(refuse_first_question)
        assert (await gateway.post("openai", body)).status_code == 200
        await wait_for_samples(gateway)
    assert gateway.call_counts == {"openai": 1}


@use_virtual_clock
async def test_key_whose_samples_fail_does_not_stop_those_of_another_key(tmp_path):
    failing_body = build_request_body("typesafe", content="FAIL")
    async with start_sampling_gateway(tmp_path, build_sampled_models(), keys=TWO_KEYS) as gateway:
        gateway["openai"].respond = lambda body: httpx.Response(500) if "FAIL" in str(body) else None
        await post_requests(gateway, 40, failing_body, key="a")
        started = time.monotonic()
        while time.monotonic() < started + 40:
            await post_requests(gateway, 1, failing_body, key="a", interval=0.5)
            await post_requests(gateway, 1, key="b", interval=0.5)
    assert gateway.get_metric("calibration_samples_total", outcome="ok") >= 35


@use_virtual_clock
async def test_rejected_sample_does_not_run_the_key_command_again(tmp_path):
    upstreams = {"openai": {"api_key": None, "api_key_command": ["true"]}}
    token = Token("t", expires_at=None, is_oauth=False)
    with mock.patch("probity.gateway.credentials.key_refresh.run_token_command", return_value=token) as command:
        async with start_sampling_gateway(tmp_path, build_sampled_models(), upstreams=upstreams) as gateway:
            gateway["openai"].fail(401)
            await post_requests(gateway, 3, interval=1)
    assert (gateway["openai"].call_count, command.call_count) == (3, 1)


@use_virtual_clock
async def test_samples_of_a_batch_reserve_its_memory_once(tmp_path):
    body = build_request_body("typesafe")
    body["states"] = [f"{body.pop('state', '')} {index} {'x' * 4000}" for index in range(100)]
    async with start_sampling_gateway(tmp_path, build_sampled_models()) as gateway:
        gateway["openai"].respond = respond_after_delay(5)
        await gateway.post("typesafe", body, path="/v1/systemone/batch")
        await asyncio.sleep(1)
        assert 400_000 < gateway.get_metric("buffered_bytes") < 4_000_000
        await wait_for_samples(gateway)
        assert gateway.get_metric("buffered_bytes") == 0
    assert gateway["openai"].call_count == 100
