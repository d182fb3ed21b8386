"""Measures client latency and upstream calls per request when the first provider has high tail latency.

The load is closed-loop: each client sends its next request after a response. wrk is not used, because it corrects its
percentiles for coordinated omission.
"""

import asyncio
import itertools
import time
from functools import partial

import wreq

from benchmarks.subjects import API_KEY

CLIENT_COUNT = 24
WARM_UP_REQUEST_COUNT = 200
REQUEST_COUNT = 1500
CLIENT_TIMEOUT_SECONDS = 10
"""The timeout of TypeSafe's SDK. A request that times out is recorded with this latency."""
LITELLM_TIMEOUTS_SECONDS = (5, 1)


def iter_tail_subjects(testbed, scenario, skipped_subjects):
    """Yield each subject's name, a function that starts it, and the model name to request."""
    yield "probity", lambda: testbed.start_probity(scenario), "m"
    for timeout in LITELLM_TIMEOUTS_SECONDS if "litellm" not in skipped_subjects else ():
        yield f"litellm, timeout {timeout} s", partial(testbed.start_litellm, [scenario], timeout), scenario.name
    yield "direct", lambda: testbed.start_direct(scenario), "m"


def measure_tail_latency(testbed, subject, scenario, model):
    url, bodies = subject.url + scenario.path, scenario.build_requests(model)
    asyncio.run(_send_requests(url, bodies, WARM_UP_REQUEST_COUNT))
    start_call_count = testbed.get_upstream_call_count()
    latencies, failure_count = asyncio.run(_send_requests(url, bodies, REQUEST_COUNT))
    latencies.sort()
    return {
        "p50": 1000 * latencies[REQUEST_COUNT // 2],
        "p99": 1000 * latencies[REQUEST_COUNT * 99 // 100],
        "calls_per_request": (testbed.get_upstream_call_count() - start_call_count) / REQUEST_COUNT,
        "failed_percent": 100 * failure_count / REQUEST_COUNT,
    }


async def _send_requests(url, bodies, request_count):
    pending_bodies, latencies, failure_count = itertools.islice(itertools.cycle(bodies), request_count), [], 0

    async def run_client():
        nonlocal failure_count
        for body in pending_bodies:
            start_time = time.monotonic()
            try:
                async with asyncio.timeout(CLIENT_TIMEOUT_SECONDS):
                    response = await client.post(url, json=body)
                    await response.bytes()
                    failure_count += response.status.as_int() != 200
            except TimeoutError:
                failure_count += 1
            latencies.append(time.monotonic() - start_time)

    client = wreq.Client(no_proxy=True, headers={"authorization": f"Bearer {API_KEY}"})
    await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT)))
    return latencies, failure_count
