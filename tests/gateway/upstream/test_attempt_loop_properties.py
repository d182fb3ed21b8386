"""Property tests of the attempt loop: its limits, its cleanup and its charges. The clock is virtual."""

import asyncio
import json
import time
from contextlib import suppress

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probity.gateway.stores.backend import get_date
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import (
    measure_duration,
    respond_after_delay,
    run_on_virtual_clock,
    wait_forever,
)

PRICE = {"usd_per_million_input_tokens": 100}  # a cent for a reply's 100 tokens


RESPONDERS = {
    "ok": None,
    "slow": respond_after_delay(3),
    "hang": wait_forever,
    "500": respond_after_delay(0.5, httpx.Response(500)),
    "429": lambda _request_body: httpx.Response(429, headers={"retry-after": "1"}),
    "401": lambda _request_body: httpx.Response(401),
    "invalid": lambda _request_body: {"answers": {}},
}


@pytest.mark.slow
@given(
    st.lists(st.sampled_from(wire_formats.DIALECTS), min_size=1, max_size=4),
    st.lists(st.sampled_from(list(RESPONDERS)), min_size=8, max_size=8),
    st.integers(1, 6),
    st.floats(0.05, 20),
    st.none() | st.floats(0.05, 5),
)
def test_attempts_never_exceed_max_attempts_or_the_deadline(upstreams, script, max_attempts, timeout, attempt_timeout):
    executed_behaviours = []

    def respond(request_body):
        executed_behaviours.append(script[len(executed_behaviours)])
        return RESPONDERS[executed_behaviours[-1]] and RESPONDERS[executed_behaviours[-1]](request_body)

    async def run_scenario():
        options = {"max_attempts": max_attempts, "timeout": timeout, "attempt_timeout": attempt_timeout}
        async with start_gateway_in_process({"m": build_alias(*upstreams, **options)}) as gateway:
            for upstream in gateway.upstreams.values():
                upstream.respond = respond
            return await measure_duration(gateway.post("typesafe"))

    response, duration = run_on_virtual_clock(run_scenario())
    assert 1 <= len(executed_behaviours) == int(response.headers["x-probity-attempts"]) <= max_attempts
    assert duration <= timeout + 1e-6
    assert not {"ok", "invalid"} & set(executed_behaviours[:-1])
    assert response.is_success or executed_behaviours[-1] != "ok"


UNBILLED_BEHAVIOURS = ("500", "429", "401", "dropped", "unreachable")


BEHAVIOUR_STRATEGY = st.tuples(
    st.sampled_from(
        ["answer", "answer", "slow body", "hang", "invalid", "cut", "truncated", "block", *UNBILLED_BEHAVIOURS]
    ),
    st.sampled_from([0, 0.3, 1.1, 3, 4.5, 9, 25]) | st.floats(0, 30),
)


class ScriptedUpstream(httpx.AsyncBaseTransport):
    """Executes one behaviour of `script` for each call, and counts the billable calls independently."""

    def __init__(self, script):
        self.script, self.call_count, self.in_flight_count, self.billed_count = script, 0, 0, 0

    async def handle_async_request(self, request):
        kind, seconds = self.script[self.call_count]
        self.call_count += 1
        self.in_flight_count += 1
        try:
            if kind == "unreachable":
                await asyncio.sleep(seconds)
                raise httpx.ConnectError("refused")
            reply = wire_formats.build_response_body(
                "typesafe",
                json.loads(await request.aread()),
                get_probability=lambda _index: 2 if kind == "invalid" else 0.5,
            )
            self.billed_count += 1
            await asyncio.sleep({"hang": 10**5, "slow body": seconds / 2}.get(kind, seconds))
        finally:
            self.in_flight_count -= 1
        self.billed_count -= kind in (*UNBILLED_BEHAVIOURS, "block")
        if kind == "dropped":
            raise httpx.ReadError("reset")
        if kind == "block":
            return httpx.Response(400, json={"error": {"code": "content_filter"}})
        if kind in UNBILLED_BEHAVIOURS:
            return httpx.Response(int(kind), headers={"retry-after": "1"} if kind == "429" else {})
        # With no counts, every call costs the same: the estimate.
        text = json.dumps(reply | {"usage": {}, "truncated": kind == "truncated"}).encode()
        return httpx.Response(
            200,
            content=self._iter_delayed_body(text, seconds / 2)
            if kind == "slow body"
            else text[: -9 if kind == "cut" else None],
        )

    async def _iter_delayed_body(self, text, seconds):
        self.in_flight_count += 1
        try:
            await asyncio.sleep(seconds)
        finally:
            self.in_flight_count -= 1
        yield text


@pytest.mark.slow
@settings(max_examples=400)
@given(
    script=st.lists(BEHAVIOUR_STRATEGY, min_size=6, max_size=6),
    caller=st.sampled_from(["typesafe", "openai", "gemini"]),
    target_count=st.integers(1, 4),
    options=st.fixed_dictionaries(
        {"timeout": st.floats(0.5, 40)},
        optional={
            "max_attempts": st.integers(1, 6),
            "attempt_timeout": st.floats(0.05, 5),
            "on_invalid": st.just("fallback"),
            "cache": st.just({"ttl": 1}),
        },
    ),
    disconnect_delay=st.none() | st.floats(0.01, 30),
    is_detachable=st.booleans(),
)
def test_invariants_hold_for_any_latencies_faults_and_disconnects(
    script, caller, target_count, options, disconnect_delay, is_detachable
):
    upstream, body = (
        ScriptedUpstream(script),
        wire_formats.build_request_body(caller, wire_formats.build_yes_no_questions(1)),
    )
    upstreams = {f"u{index}": {"provider": "typesafe", "url": "http://127.0.0.1:9"} for index in range(target_count)}
    models = {"m": build_alias(*({"upstream": name, **PRICE} for name in upstreams), **options)}

    async def run_scenario():
        async with start_gateway_in_process(models, upstreams=upstreams, transport=upstream) as gateway:
            for route in gateway.app.pipeline.table.list_routes() if is_detachable else ():
                route.health.latency.record_overtaken(route.model, (0, 0, None), time.monotonic())
            response, started, tasks = None, time.monotonic(), asyncio.all_tasks()
            with suppress(TimeoutError):
                async with asyncio.timeout(disconnect_delay):
                    response = await gateway.post(caller, body)
            duration, call_count = time.monotonic() - started, upstream.call_count
            may_be_detached = is_detachable and response and "overtaken" in response.headers.get("x-probity-trail", "")
            assert upstream.in_flight_count <= len(asyncio.all_tasks() - tasks) <= bool(may_be_detached)
            # A detached call is charged as abandoned, even if it later ends in an error.
            billed_call_count = upstream.billed_count
            await asyncio.sleep(100)
            assert upstream.in_flight_count == 0
            assert asyncio.all_tasks() == tasks
            assert upstream.call_count == call_count
            return (
                response,
                duration,
                billed_call_count,
                gateway.get_metric("cost_usd_total"),
                gateway.app.pipeline.services.ledger.get_own_spend("", get_date()),
            )

    response, duration, billed_call_count, metric_cost, ledger_cost = run_on_virtual_clock(run_scenario())
    kind, seconds = script[0]
    if kind in ("answer", "slow body") and seconds < min(options["timeout"], disconnect_delay or 99) - 0.01:
        assert response.status_code == 200
        assert "refusal" not in response.text
        assert "block_reason" not in response.text
        assert duration <= seconds + 1e-6
    assert duration <= options["timeout"] + 1e-6
    assert upstream.call_count <= options.get("max_attempts", max(3, target_count))
    estimate = len(json.dumps(body)) // 4 / 10_000
    assert metric_cost == pytest.approx(billed_call_count * estimate)
    assert ledger_cost == pytest.approx(billed_call_count * estimate)
