"""Measures how much an automatic fit adds to a caller's wait, and how soon its map serves. The models are simulated.

The gateway and its child process share one core, which is the worst case.
"""

import random
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection
from statistics import quantiles

import msgspec
from msgspec import structs

from benchmarks.calibration import QUESTIONS, simulate_distributions
from benchmarks.subjects import BENCHMARK_COMMAND, OTHER_CORES_PREFIX, SUBJECT_CORE_PREFIX, use_other_cores
from probity.gateway.journal.entry import SAMPLE_PREFIX
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.journals import fill_journal
from tests.support.processes import find_free_port, is_listening, start_gateway_process, start_process, wait_until
from tests.support.sampled_journal import FALLBACK, REFERENCE, build_outcome, build_rows

PAIR_COUNT, OPTION_COUNT = 500, 60

_ROUND_COUNT = 3
_REQUEST_INTERVAL_SECONDS = 0.005


def measure_fitting(directory):
    """In each round, a new version of the fallback reaches `PAIR_COUNT` pairs. A period with no fit follows."""
    directory.mkdir()
    port, body = find_free_port(), msgspec.json.encode(wire_formats.build_request_body("typesafe"))
    models = {"m": build_alias("typesafe", "openai", calibration={"max_calls_per_day": 0})}
    config = build_config(models, f"http://127.0.0.1:{port}", journal={})
    simulator_command = [*OTHER_CORES_PREFIX, *BENCHMARK_COMMAND, "simulate", "--port", str(port)]
    idle_latencies, fit_latencies, fit_seconds = [], [], []

    def measure_latencies_ms(seconds):
        deadline = time.monotonic() + seconds
        while (started := time.monotonic()) < deadline:
            connection.request("POST", "/v1/systemone", body)
            response = connection.getresponse()
            response.read()
            assert response.status == 200, f"expected status 200, got {response.status}"
            yield 1000 * (time.monotonic() - started)
            time.sleep(_REQUEST_INTERVAL_SECONDS)

    with (
        start_process(simulator_command, stdout=subprocess.DEVNULL),
        start_gateway_process(directory, config, program=[*SUBJECT_CORE_PREFIX, *BENCHMARK_COMMAND]) as gateway,
        closing(HTTPConnection("127.0.0.1", gateway.port)) as connection,
        use_other_cores(),
    ):
        wait_until(lambda: is_listening(port))
        list(measure_latencies_ms(1))  # warm-up
        for round_index in range(_ROUND_COUNT):
            fill_journal(gateway.config, _generate_sample_rows(f"v{round_index}"))
            started = time.monotonic()
            while gateway.log.count("Fitted the calibration") <= round_index:
                assert "calibration fit of m failed" not in gateway.log, "the fit failed"
                fit_latencies += measure_latencies_ms(0.5)
            fit_seconds.append(time.monotonic() - started)
            idle_latencies += measure_latencies_ms(fit_seconds[-1])
    metrics = {"fit_seconds": max(fit_seconds)}
    for name, latencies in (("idle", idle_latencies), ("fit", fit_latencies)):
        percentiles = quantiles(latencies, n=100)
        metrics |= {f"{name}_p50": percentiles[49], f"{name}_p99": percentiles[98], f"{name}_max": max(latencies)}
    return metrics


def _generate_sample_rows(model):
    rng = random.Random(model)
    for _ in range(PAIR_COUNT):
        outcomes = (
            build_outcome(REFERENCE, "r1", ()),
            build_outcome(FALLBACK, model, (), shadow=SAMPLE_PREFIX + FALLBACK),
        )
        yield from build_rows(
            [
                structs.replace(outcome, answers=[("c", None, probabilities.index(max(probabilities)), probabilities)])
                for outcome, probabilities in zip(outcomes, simulate_distributions(rng, OPTION_COUNT), strict=True)
            ],
            {"tool": QUESTIONS[f"{OPTION_COUNT} options"]},
        )
