"""The garbage collector counts objects, not bytes, so no code path may leave a request in a reference cycle."""

import asyncio
import gc
from contextlib import suppress

import httpx
import pytest

from probity.decision.request import Request
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.images import build_image, build_image_fields
from tests.support.virtual_clock import use_virtual_clock, wait_forever


def raise_connect_error(_request_body):
    raise httpx.ConnectError("refused")


def respond_with_500(_request_body):
    return httpx.Response(500)


def respond_without_answers(_request_body):
    return {"answers": {}}


@pytest.mark.parametrize(
    "policy", [{}, {"cache": {"ttl": 1}}, {"split": True}, {"escalate": {"below": 1, "to": "other"}}], ids=str
)
@pytest.mark.parametrize(
    ("respond", "fallback", "client_timeout"),
    [
        *(
            (respond, None, 1000)
            for respond in (None, wait_forever, raise_connect_error, respond_with_500, respond_without_answers)
        ),
        *(
            (respond, wait_forever, seconds)
            for respond in (wait_forever, respond_with_500)
            for seconds in (1, 30, 1000)
        ),
    ],
)
@use_virtual_clock
async def test_a_request_is_freed_when_it_ends(policy, respond, fallback, client_timeout):
    body = wire_formats.build_request_body("typesafe", **build_image_fields("typesafe", build_image()))
    batch = {"states": [body["state"]]} | {key: value for key, value in body.items() if key != "state"}
    upstream_overrides = {"openai": {"capabilities": {"max_questions": 2}}} if "split" in policy else {}
    async with start_gateway_in_process(
        {"m": build_alias("openai", "gemini", **policy), "other": build_alias("openai")}, upstreams=upstream_overrides
    ) as gateway:
        gateway["openai"].respond, gateway["gemini"].respond = respond, fallback
        gc.disable()
        gc.freeze()  # hides existing objects, such as other tests' requests, from `get_objects`
        try:
            for request_body, path in ((body, None), (batch, "/v1/systemone/batch")):
                with suppress(TimeoutError):
                    async with asyncio.timeout(client_timeout):
                        await gateway.post("typesafe", request_body, path=path)
            await asyncio.sleep(60)  # a detached attempt keeps its request for up to the alias's timeout
            assert [tracked for tracked in gc.get_objects() if type(tracked) is Request] == []
        finally:
            gc.unfreeze()
            gc.enable()
