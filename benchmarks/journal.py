"""Measures the journal commands and the console's pages on eight days of simulated entries."""

import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle, takewhile
from statistics import quantiles

from benchmarks.measurement import measure_command
from benchmarks.subjects import BENCHMARK_COMMAND
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.journals import fill_journal, generate_rows
from tests.support.processes import (
    find_free_port,
    is_listening,
    start_gateway_process,
    start_process,
    wait_until,
    write_config,
)

ENTRY_COUNTS = (200_000, 2_000_000)


def measure_journal(directory, entry_count):
    directory.mkdir()
    config = write_config(
        directory / "probity.yaml", build_config({"m": build_alias("typesafe")}, journal={"keep_days": 30})
    )
    rng = random.Random(0)

    def generate_answers():
        yes_probability = rng.randint(0, 100) / 100
        return [("y", None, yes_probability), ("c", 0.55, 1, [0.1, 0.7, 0.2]), ("s", 0.55, 1.5, [0.2, 0.1, 0.7])]

    entries = generate_rows((7.9 * 86400 * (1 - index / entry_count) for index in range(entry_count)), generate_answers)
    oldest_row = next(entries)
    fill_journal(config, chain([oldest_row], generate_rows([7.8 * 86400], generate_answers, model="rare"), entries))
    metrics = {"bytes_per_entry": (directory / ".probity/journal.db").stat().st_size / entry_count}
    commands = {"show": [oldest_row.record.request_id], "export": ["-o", "out.csv"], "drift": []}
    for name, arguments in commands.items():
        usage = measure_command([*BENCHMARK_COMMAND, "journal", name, *arguments], poll_seconds=0.01, cwd=directory)
        metrics[f"{name}_seconds"], metrics[f"{name}_mb"] = usage.seconds, usage.peak_mb
    (directory / "out.csv").unlink()
    return metrics | _measure_console(directory, oldest_row.record.request_id)


def _measure_console(directory, oldest_id):
    """Measure each page's slowest first query, and the latency that continuous page queries add to a decision."""
    pages = {
        "status": [f"status?range={period}" for period in ("1h", "24h", "7d", "30d")],
        "requests": ["requests", "requests?outcome=error", "requests?model=rare", f"request?id={oldest_id}"],
        "questions": ["questions"],
    }

    def measure_ms(call, *arguments):
        start_time = time.monotonic()
        call(*arguments).raise_for_status()
        return 1000 * (time.monotonic() - start_time)

    def measure_decision_percentiles():
        latencies = [(time.sleep(0.005), measure_ms(gateway.post, "/v1/systemone", body))[1] for _ in range(400)]
        return quantiles(latencies, n=100)

    body, metrics = wire_formats.build_request_body("typesafe"), {}
    with start_process(
        [*BENCHMARK_COMMAND, "simulate", "--port", str(port := find_free_port())], stdout=subprocess.DEVNULL
    ):
        wait_until(lambda: is_listening(port))
        config = build_config({"m": build_alias("typesafe")}, f"http://127.0.0.1:{port}", journal={"keep_days": 30})
        with (
            start_gateway_process(directory, config, program=BENCHMARK_COMMAND) as gateway,
            ThreadPoolExecutor(1) as pool,
        ):
            for name, paths in pages.items():
                metrics[f"{name}_ms"] = max(measure_ms(gateway.get, f"/console/{path}") for path in paths)
            idle_percentiles, future = measure_decision_percentiles(), pool.submit(measure_decision_percentiles)
            for path in takewhile(lambda _: not future.done(), cycle(chain(*pages.values()))):
                gateway.get(f"/console/{path}")
    loaded_percentiles = future.result()
    return metrics | {
        "added_p50_ms": loaded_percentiles[49] - idle_percentiles[49],
        "added_p99_ms": loaded_percentiles[98] - idle_percentiles[98],
    }
