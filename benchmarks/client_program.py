"""The subject of benchmarks/client.py: a program that calls the Python clients."""

import asyncio
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import probity

_WARM_UP_SECONDS, _MEASURED_SECONDS = 0.5, 2


def call_from_threads(client, requests, in_flight, deadline):
    def count_calls(_index):
        for call_count, request in enumerate(cycle(requests)):
            if time.monotonic() > deadline:
                return call_count
            client.decide(request)
        return 0

    with ThreadPoolExecutor(in_flight) as executor:
        return sum(executor.map(count_calls, range(in_flight)))


def call_from_tasks(client, requests, in_flight, deadline):
    async def count_calls():
        for call_count, request in enumerate(cycle(requests)):
            if time.monotonic() > deadline:
                return call_count
            await client.decide(request)
        return 0

    async def count_all_calls():
        return sum(await asyncio.gather(*(count_calls() for _ in range(in_flight))))

    return asyncio.run(count_all_calls())


def print_cpu_per_call(mode, config_path, input_path, in_flight):
    client_class, make_calls = {
        "sync": (probity.Client, call_from_threads),
        "async": (probity.AsyncClient, call_from_tasks),
    }[mode]
    with open(input_path, "rb") as file:
        arguments = (client_class(config_path), list(map(json.loads, file)), int(in_flight))
    make_calls(*arguments, time.monotonic() + _WARM_UP_SECONDS)
    start_cpu_seconds = time.process_time()
    call_count = make_calls(*arguments, time.monotonic() + _MEASURED_SECONDS)
    print((time.process_time() - start_cpu_seconds) / call_count * 1e6)


def decide_rows(config_path, input_path, row_count):
    with open(input_path, "rb") as file, probity.Client(config_path) as client:
        requests = (request for request, _ in zip(cycle(map(json.loads, file)), range(int(row_count)), strict=False))
        assert sum(isinstance(reply, dict) for reply in client.decide_many(requests)) == int(row_count)


if __name__ == "__main__":
    if sys.argv[1] == "many":
        decide_rows(*sys.argv[2:])
    else:
        print_cpu_per_call(*sys.argv[1:])
