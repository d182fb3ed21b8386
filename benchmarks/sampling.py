"""The CPU that `calibration: auto` adds to the journal once its groups have their pairs.

The difference is smaller than the noise between runs, so both gateways take the load at once, on one core.
"""

from dataclasses import replace
from statistics import median

from benchmarks.measurement import start_wrk, wait_for_wrk
from benchmarks.scenarios import Scenario, build_unique_question_fields
from benchmarks.subjects import API_KEY
from tests.support.processes import build_auth_headers, http_client

_ROUND_COUNT, _ROUND_SECONDS = 3, 8
_BASE_SCENARIO = Scenario("fixed questions", fallback=Scenario("fallback"))
SAMPLING_SCENARIOS = [
    _BASE_SCENARIO,
    replace(_BASE_SCENARIO, name="new questions", build_fields=build_unique_question_fields, body_count=20_000),
]


def measure_sampling(testbed, scenario):
    def start_gateway(name, **alias):
        settings = {"journal": {"keep_days": 1}, "state_dir": str(testbed.directory / f"{scenario.name}, {name}")}
        settings["keys"] = {"app": {"key": API_KEY, "admin": True}}  # for /metrics
        return testbed.start_probity(replace(scenario, settings=settings, alias=alias), name)

    def run_round(*subjects):
        """Return the CPU µs for each request of each of `subjects`, and the samples for each request of the last."""
        start_sample_count = count_samples(subjects[-1])
        start_cpu_seconds = [subject.read_cpu_seconds() for subject in subjects]
        loads = [start_wrk(testbed, subject, scenario, "m", _ROUND_SECONDS) for subject in subjects]
        results = list(map(wait_for_wrk, loads))
        assert not any(result["errors"] for result in results), f"calls failed in {scenario.name}"
        cpu_us = [
            (subject.read_cpu_seconds() - start) / result["calls"] * 1e6
            for subject, start, result in zip(subjects, start_cpu_seconds, results, strict=True)
        ]
        return *cpu_us, (count_samples(subjects[-1]) - start_sample_count) / results[-1]["calls"]

    # With the default cap, sampling would stop during the measurement.
    with start_gateway("journal") as journal, start_gateway("auto", calibration={"max_calls_per_day": 10**9}) as auto:
        while run_round(journal, auto)[-1] > 0.02 or len(auto.list_processes()) > 1:
            pass  # it is still collecting, or its fit is running
        rounds = [run_round(journal, auto) for _ in range(_ROUND_COUNT)]
    return {
        "journal_us": median(journal_us for journal_us, _, _ in rounds),
        "auto_us": median(auto_us for _, auto_us, _ in rounds),
        "ratio": median(auto_us / journal_us for journal_us, auto_us, _ in rounds),
        "sampled_percent": 100 * median(share for _, _, share in rounds),
    }


def count_samples(subject):
    lines = http_client.get(f"{subject.url}/metrics", headers=build_auth_headers(API_KEY)).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("probity_calibration_samples_total"))
