"""Under any combination of policies and faults, a key's content reaches only the upstreams in its list.

Each request's content names its key, and the assertions read the bodies that the mock upstreams received.
"""

import asyncio
import itertools
import re
from collections import Counter

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probity.gateway.cli.destinations import list_key_destinations
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.virtual_clock import respond_after_delay, run_on_virtual_clock, wait_forever
from tests.support.wire_formats import DIALECTS, TICKET_QUESTIONS, build_request_body

ALIAS_NAMES = ("a", "b", "c")
KEY_NAMES = ("first", "second", "third")
RESPONDERS = {
    "ok": None,
    "slow": respond_after_delay(4),
    "hung": wait_forever,
    "unavailable": lambda _request_body: httpx.Response(503),
    "rate_limited": lambda _request_body: httpx.Response(429, headers={"retry-after": "1"}),
}
ROUND_COUNT = 3
KEY_MARKER = re.compile(rb"content of (\w+)")

upstream_names = st.sampled_from(DIALECTS)
key_lists = st.fixed_dictionaries(
    {name: st.lists(upstream_names, min_size=index, max_size=3, unique=True) for index, name in enumerate(KEY_NAMES)}
)
behaviours = st.fixed_dictionaries(dict.fromkeys(DIALECTS, st.sampled_from(["ok", *RESPONDERS])))


@st.composite
def draw_models(draw):
    models = {}
    for index, name in enumerate(ALIAS_NAMES):
        target_settings = {"priority": 0} if draw(st.booleans()) else {}
        upstreams = draw(st.lists(upstream_names, min_size=1, unique=True))
        policies = {
            "split": st.just(True),
            "attempt_timeout": st.just(0.5),
            "cache": st.just({"ttl": 60}),
            "calibration": st.just("auto"),
        }
        if later_names := ALIAS_NAMES[index + 1 :]:  # so that there is no cycle
            policies["escalate"] = st.fixed_dictionaries({"below": st.just(1), "to": st.sampled_from(later_names)})
            policies["shadow"] = st.fixed_dictionaries({"to": st.sampled_from(later_names)})
        models[name] = build_alias(
            *(build_target(upstream, **target_settings) for upstream in upstreams),
            **draw(st.fixed_dictionaries({}, optional=policies)),
        )
    return models


async def send_requests(gateway, key, alias, round_index):
    """Send two identical requests, which share a call if the alias has a cache, and a batch."""
    content, dialect = f"content of {key}, round {round_index}", DIALECTS[round_index]
    body = build_request_body(dialect, TICKET_QUESTIONS, content, alias)
    batch = {
        "model": alias,
        "states": [content, f"{content}."],
        "questions": build_request_body("typesafe")["questions"],
    }
    await asyncio.gather(
        gateway.post(dialect, body, key),
        gateway.post(dialect, body, key),
        gateway.post("typesafe", batch, key, "/v1/systemone/batch"),
    )


async def run_traffic(state_directory, models, upstreams_by_key, behaviour_by_upstream):
    """Send concurrent requests from every key, and from one with no list, to every alias. Return the gateway."""
    keys = {name: {"key": name, "upstreams": upstreams} for name, upstreams in upstreams_by_key.items()}
    keys["unrestricted"] = {"key": "unrestricted"}
    async with start_gateway_in_process(
        models,
        keys=keys,
        upstreams={"gemini": {"capabilities": {"max_questions": 2}}},
        state_dir=str(state_directory),
        journal={},
    ) as gateway:
        for upstream, behaviour in behaviour_by_upstream.items():
            gateway[upstream].respond = RESPONDERS[behaviour]
        for round_index in range(ROUND_COUNT):
            pairs = itertools.product(keys, models)
            await asyncio.gather(*(send_requests(gateway, key, alias, round_index) for key, alias in pairs))
            await asyncio.sleep(5)  # for shadow calls, samples and detached attempts
    return gateway


def list_reached_upstreams(gateway, key):
    return {
        name
        for name, upstream in gateway.upstreams.items()
        if any(KEY_MARKER.search(request.content)[1] == key.encode() for request in upstream.requests)
    }


def count_mechanisms(gateway):
    return {
        "skip": gateway.get_metric("skips_total", reason="not_allowed"),
        "fallback": gateway.get_metric("fallbacks_total"),
        "hedge": gateway.get_metric("attempts_total", outcome="overtaken"),
        "escalation": gateway.get_metric("escalated_questions_total", result="answered"),
        "shadow": gateway.get_metric("shadow_calls_total", result="ok"),
        "shared call": gateway.get_metric("cache_requests_total", result="shared"),
        "split": sum(list(body["questions"]) == ["refund"] for body in gateway["gemini"].bodies),
        "sample": gateway.get_metric("calibration_samples_total", outcome="ok"),
    }


@pytest.mark.slow
def test_no_call_of_a_key_reaches_an_upstream_outside_its_list(tmp_path_factory):
    mechanism_counts = Counter()

    @settings(max_examples=40)
    @given(draw_models(), key_lists, behaviours)
    def check_calls(models, upstreams_by_key, behaviour_by_upstream):
        state_directory = tmp_path_factory.mktemp("state")
        gateway = run_on_virtual_clock(run_traffic(state_directory, models, upstreams_by_key, behaviour_by_upstream))
        pipeline = gateway.app.pipeline
        for reported in list_key_destinations(pipeline.config, pipeline.table):
            reached = list_reached_upstreams(gateway, reported.key)
            assert reached <= set(upstreams_by_key[reported.key])
            assert reached <= set().union(*reported.upstreams.values()), "`probity check` omits a destination"
        mechanism_counts.update(count_mechanisms(gateway))

    check_calls()
    assert [name for name, count in mechanism_counts.items() if not count] == [], "the examples never used these"
