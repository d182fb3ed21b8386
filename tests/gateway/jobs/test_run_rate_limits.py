"""`probity run` distinguishes a row that always gets a 429 from a real rate limit. The clock is virtual."""

import asyncio
import json
import math
import random
import time

import httpx
import pytest

from probity.gateway.core.caller import ANONYMOUS_CALLER
from probity.gateway.datasets.requests import read_request
from probity.gateway.jobs.session import JobSession, process_concurrently
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock


class TokenBucket:
    """Admits one call for each `interval_seconds`. The probe request is free if `has_free_probes`."""

    def __init__(self, interval_seconds, *, has_retry_after, has_free_probes=False):
        self._interval_seconds, self._next_admission_at = interval_seconds, 0.0
        self._has_retry_after, self._has_free_probes = has_retry_after, has_free_probes

    def admit(self, row_number):
        if row_number is None and self._has_free_probes:
            return None
        if (delay := self._next_admission_at - time.monotonic()) > 0:
            return httpx.Response(429, headers={"retry-after": str(math.ceil(delay))} if self._has_retry_after else {})
        self._next_admission_at = time.monotonic() + self._interval_seconds
        return None


async def decide_rows(row_count, concurrency, rejected_rows=(), headers=None, bucket=None):
    """Return the error code of each failed row, and the duration in seconds."""
    errors, started_at, rng = {}, time.monotonic(), random.Random(0)

    async def respond(request_body):
        row_number = int(request_body["state"]) if request_body["state"].isdigit() else None
        response = (
            httpx.Response(429, headers=headers) if row_number in rejected_rows else bucket and bucket.admit(row_number)
        )
        await asyncio.sleep(0.02 if response else rng.uniform(0.1, 0.3))
        return response

    async def decide_row(row_number):
        request = read_request(
            json.dumps(wire_formats.build_request_body("typesafe", content=str(row_number))).encode(), None
        )
        if code := (await session.decide(session.pipeline.table.find_alias("m"), request)).error_code:
            errors[row_number] = code

    async with start_gateway_in_process({"m": build_alias("typesafe")}) as gateway:
        gateway["typesafe"].respond = respond
        session = JobSession(gateway.app.pipeline, ANONYMOUS_CALLER)
        await process_concurrently(range(1, row_count + 1), decide_row, concurrency)
    assert session.fatal_error is None
    return errors, time.monotonic() - started_at


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize(
    "headers", [{}, {"retry-after": "1"}, {"retry-after": "20"}, {"x-ratelimit-reset-tokens": "6s"}]
)
@pytest.mark.parametrize("rejected_rows", [{1}, {11, 12, 60}])
@use_virtual_clock
async def test_persistent_429_fails_only_its_row(concurrency, headers, rejected_rows):
    errors, seconds = await decide_rows(60, concurrency, rejected_rows, headers)
    assert errors == dict.fromkeys(rejected_rows, "upstream_rate_limited")
    assert seconds < 180 * len(rejected_rows)


@pytest.mark.parametrize(
    ("concurrency", "interval_seconds"),
    [(2, 0.5), (8, 0.5), pytest.param(1, 50, marks=pytest.mark.slow), pytest.param(2, 50, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(("has_retry_after", "has_free_probes"), [(True, False), (False, False), (False, True)])
@use_virtual_clock
async def test_real_rate_limit_fails_no_row(concurrency, interval_seconds, has_retry_after, has_free_probes):
    bucket = TokenBucket(interval_seconds, has_retry_after=has_retry_after, has_free_probes=has_free_probes)
    errors, _ = await decide_rows(10 if interval_seconds > 1 else 60, concurrency, bucket=bucket)
    assert errors == {}


@pytest.mark.parametrize("has_retry_after", [True, False])
@use_virtual_clock
async def test_rejected_row_is_detected_under_a_real_rate_limit(has_retry_after):
    errors, _ = await decide_rows(60, 8, {11}, bucket=TokenBucket(0.5, has_retry_after=has_retry_after))
    assert errors == {11: "upstream_rate_limited"}
