"""The gateway's own handling of a large request does not count against the target."""

import asyncio

import anyio.to_thread
import pytest

from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import respond_after_delay, use_virtual_clock
from tests.support.wire_formats import build_request_body


@pytest.mark.parametrize("policy", [{}, {"split": True}])
@use_virtual_clock
async def test_wait_for_the_worker_thread_is_excluded_from_the_attempt_timeout(policy):
    async def run_after_queue_delay(function, *arguments, **_settings):
        await asyncio.sleep(3)
        return function(*arguments)

    anyio.to_thread.run_sync = (
        run_after_queue_delay  # replaces the virtual clock's patch, which restores the original on exit
    )
    upstreams = {"typesafe": {"capabilities": {"max_questions": 2}}} if policy else {}
    models = {"m": build_alias("typesafe", "openai", attempt_timeout=1, **policy)}
    async with start_gateway_in_process(models, upstreams=upstreams) as gateway:
        gateway["typesafe"].respond = respond_after_delay(0.5)
        body = build_request_body("typesafe", content=["x" * 800_000])
        for _ in range(6):
            assert (await gateway.post("typesafe", body)).is_success
        assert list(gateway.call_counts) == ["typesafe"]
        assert gateway.get_metric("breaker_state") == 0


@use_virtual_clock
async def test_error_pattern_classifies_a_request_too_long_for_the_echo_check_without_opening_the_breaker():
    async with start_gateway_in_process({"m": build_alias("gemini")}) as gateway:
        gateway["gemini"].fail(400, {"error": {"message": "API key not valid"}})
        for _ in range(6):
            response = await gateway.post("gemini", build_request_body("gemini", content="x" * 200_000))
        assert response.headers["x-probity-error"] == "upstream_misconfigured"
        assert gateway.get_metric("breaker_state") == 0
