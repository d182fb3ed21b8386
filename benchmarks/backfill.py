"""Measures live traffic concurrent with `probity run`, against a provider limited to 1,200 calls/minute per key."""

import asyncio
import json
import random
import subprocess
import time
from collections import Counter, defaultdict, deque

import wreq
from starlette.requests import Request
from starlette.responses import JSONResponse

from benchmarks.subjects import BENCHMARK_COMMAND
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import serve_in_thread, start_gateway_process, start_process

REQUESTS_PER_MINUTE = 1200
KEYS = ["one", "two"]
LIVE_SHARE = 0.8
"""The live traffic's share of the combined rate limit."""
LIVE_DELAY_SECONDS = 10
LIVE_DURATION_SECONDS = 130
BODY = wire_formats.build_request_body("typesafe")


def measure_backfill(directory):
    windows_by_key, counts = defaultdict(deque), Counter()

    async def handle_provider_request(scope, receive, send):
        request, now = Request(scope, receive), time.monotonic()
        dialect = "typesafe" if "systemone" in scope["path"] else "openai"
        window = windows_by_key[request.headers["authorization"]]
        while window and window[0] <= now - 60:
            window.popleft()
        window.append(now)
        counts["rate_limited"] += (is_over_limit := dialect == "typesafe" and len(window) > REQUESTS_PER_MINUTE)
        counts["peak_calls_per_minute"] = max(counts["peak_calls_per_minute"], len(window) * (dialect == "typesafe"))
        reply = (
            JSONResponse({}, 429)
            if is_over_limit
            else JSONResponse(wire_formats.build_response_body(dialect, await request.json()))
        )
        await asyncio.sleep(0.2)
        await reply(scope, receive, send)

    directory.mkdir()
    (directory / "in.jsonl").write_text((json.dumps(BODY) + "\n") * 20_000)
    with serve_in_thread(handle_provider_request) as url:
        upstreams = {"typesafe": {"api_key": KEYS, "requests_per_minute": REQUESTS_PER_MINUTE}}
        with start_gateway_process(
            directory, build_config({"m": build_alias("typesafe", "openai")}, url, upstreams), program=BENCHMARK_COMMAND
        ) as gateway:
            run_command = [
                *BENCHMARK_COMMAND,
                "run",
                directory / "in.jsonl",
                "-o",
                directory / "out.jsonl",
                "--config",
                gateway.config,
            ]
            with start_process(run_command, stderr=subprocess.DEVNULL):
                time.sleep(LIVE_DELAY_SECONDS)
                live_upstreams = asyncio.run(_send_live_traffic(gateway.url + wire_formats.PATHS["typesafe"]))
    lines = (directory / "out.jsonl").read_text().splitlines()
    return {
        "live": len(live_upstreams),
        "live_fell_back": sum(upstream != b"typesafe" for upstream in live_upstreams),
        "backfilled": len(lines),
        "backfill_fell_back": sum("jev-1.14.0" not in line for line in lines),
        "rate_limited": counts["rate_limited"],
        "peak_calls_per_minute": counts["peak_calls_per_minute"],
    }


async def _send_live_traffic(url):
    """Send requests with Poisson arrivals, and return the name of the upstream that answered each."""
    client, rng, tasks, send_time = wreq.Client(no_proxy=True), random.Random(0), [], time.monotonic()
    end_time = send_time + LIVE_DURATION_SECONDS

    async def send_request():
        return bytes((await client.post(url, json=BODY)).headers["x-probity-upstream"])

    while (send_time := send_time + rng.expovariate(LIVE_SHARE * REQUESTS_PER_MINUTE * len(KEYS) / 60)) < end_time:
        await asyncio.sleep(send_time - time.monotonic())
        tasks.append(asyncio.create_task(send_request()))
    return await asyncio.gather(*tasks)
