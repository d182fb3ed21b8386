"""Measures one subject's throughput, latency, CPU time and memory."""

import json
import os
import subprocess
import time
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.subjects import (
    API_KEY,
    BENCHMARK_COMMAND,
    DISCARD_OUTPUT,
    OTHER_CORES_PREFIX,
    SUBJECT_CORE_PREFIX,
    Subject,
)
from tests.support.processes import REPOSITORY_ROOT, build_clean_environment
from tests.support.sheets import write_csv

_WRK_SCRIPT = Path(__file__).with_name("load.lua")


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float

    def compute_row_metrics(self, row_count):
        cpu_us = self.cpu_seconds / row_count * 1e6
        return {"per_second": row_count / self.seconds, "cpu_us": cpu_us, "peak_mb": self.peak_mb}


def measure_scenario(testbed, subject, scenario, *, is_litellm=False):
    model = scenario.name if is_litellm else "m"
    # LiteLLM takes several seconds to complete one request on every connection.
    seconds = max(5, scenario.seconds) if is_litellm else scenario.seconds
    if scenario.warm_up:
        wait_for_wrk(
            start_wrk(testbed, subject, scenario, model, 1, min(scenario.in_flight, 32) if is_litellm else None)
        )
        wait_until_idle(subject)
    start_cpu_seconds, start_call_count = subject.read_cpu_seconds(), testbed.get_upstream_call_count()
    background_wrk = scenario.background_load and start_wrk(
        testbed, subject, scenario.background_load, "background", seconds
    )
    result = wait_for_wrk(start_wrk(testbed, subject, scenario, model, seconds))
    error_count = result["errors"] + (wait_for_wrk(background_wrk)["errors"] if background_wrk else 0)
    assert not error_count, f"{error_count} calls failed in {scenario.name}"
    wait_until_idle(subject)
    # LiteLLM completes few calls, so those still in flight at the end are counted, which lowers its CPU per call.
    call_count = (
        max(result["calls"], testbed.get_upstream_call_count() - start_call_count) if is_litellm else result["calls"]
    )
    metrics = {"per_second": result["calls"] / result["seconds"], **{key: result[key] for key in ("p50", "p99", "max")}}
    if subject.process:
        metrics |= {
            "cpu_us": (subject.read_cpu_seconds() - start_cpu_seconds) / call_count * 1e6,
            "peak_mb": subject.read_memory_mb("VmHWM"),
        }
    return metrics


def measure_idle(subject, seconds=5):
    time.sleep(1)
    start_cpu_seconds = subject.read_cpu_seconds()
    time.sleep(seconds)
    cpu_ms = (subject.read_cpu_seconds() - start_cpu_seconds) / seconds * 1000
    return {"seconds": subject.start_seconds, "idle_mb": subject.read_memory_mb("VmRSS"), "idle_cpu_ms": cpu_ms}


def measure_run_on_jsonl(testbed, scenario, row_count):
    input_path, output_path = testbed.directory / "run.jsonl", testbed.directory / f"out-{time.monotonic_ns()}.jsonl"
    bodies = [scenario.encode(body) + b"\n" for body in scenario.build_requests()]
    with input_path.open("wb") as file:
        file.writelines(bodies[index % len(bodies)] for index in range(row_count))
    return _measure_run(testbed, scenario, row_count, input_path, output_path)


def measure_run_on_csv(testbed, scenario, row_count):
    input_path, questions, bodies = (
        testbed.directory / "run.csv",
        testbed.directory / "questions.json",
        scenario.build_requests(),
    )
    questions.write_text(json.dumps(bodies[0]["questions"]))
    cells = ([f"{index:07}", f"{bodies[index % len(bodies)]['state']}, {index}"] for index in range(row_count))
    write_csv(input_path, chain([["id", "body"]], cells))
    output_path = testbed.directory / f"out-{time.monotonic_ns()}.csv"
    return _measure_run(
        testbed,
        scenario,
        row_count,
        input_path,
        output_path,
        "--questions",
        questions,
        "--text",
        "body",
        "--model",
        "m",
    )


def _measure_run(testbed, scenario, row_count, input_path, output_path, *options):
    config = testbed.write_probity_config(scenario)
    command = [
        *SUBJECT_CORE_PREFIX,
        *BENCHMARK_COMMAND,
        "run",
        input_path,
        "-o",
        output_path,
        "--config",
        config,
        *options,
    ]
    usage = measure_command(command, poll_seconds=0.05)
    output_path.unlink()
    return usage.compute_row_metrics(row_count)


def measure_command(command, *, poll_seconds, cwd=None):
    """Run `command` to completion, sampling its peak memory every `poll_seconds`, and return its ResourceUsage."""
    start_time, peak_mb = time.monotonic(), 0
    with subprocess.Popen(command, cwd=cwd, env=build_clean_environment(), **DISCARD_OUTPUT) as process:
        subject = Subject("", psutil.Process(process.pid))
        while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
            peak_mb = max(peak_mb, subject.read_memory_mb("VmHWM"))
            time.sleep(poll_seconds)
    _, status, usage = wait_result
    assert status == 0, f"{command} exited with wait status {status}"
    return ResourceUsage(time.monotonic() - start_time, usage.ru_utime + usage.ru_stime, peak_mb)


def start_wrk(testbed, subject, scenario, model, seconds, in_flight=None):
    directory = testbed.directory / "bodies" / f"{scenario.name} as {model}"
    if not directory.exists():
        directory.mkdir(parents=True)
        for number, body in enumerate(scenario.build_requests(model), 1):
            (directory / str(number)).write_bytes(scenario.encode(body))
    headers = ["Content-Type: application/json", f"Authorization: Bearer {API_KEY}"]
    headers += [f"ai-model-id: {model}"] if scenario.caller == "ai-sdk" else []
    command = [
        *OTHER_CORES_PREFIX,
        "wrk",
        "-t1",
        f"-c{in_flight or scenario.in_flight}",
        f"-d{seconds}s",
        "--timeout",
        "60s",
        "-s",
        _WRK_SCRIPT,
    ]
    command += [
        *(f"-H{header}" for header in headers),
        subject.url + scenario.path,
        directory,
        str(scenario.body_count),
        str(scenario.pause_ms),
    ]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, env=build_clean_environment(PAUSES=str(scenario.pause_ms > 0).lower())
    )


def wait_for_wrk(wrk):
    return json.loads(wrk.communicate()[0].splitlines()[-1])


def wait_until_idle(subject):
    while subject.process:
        start_cpu_seconds = subject.read_cpu_seconds()
        time.sleep(0.1)
        if subject.read_cpu_seconds() - start_cpu_seconds < 0.01:
            return


def measure_calibration():
    """Run benchmarks/calibration.py on the subjects' Python and core. Return its metrics by question."""
    command = [*SUBJECT_CORE_PREFIX, BENCHMARK_COMMAND[0], "-m", "benchmarks.calibration"]
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY_ROOT, env=build_clean_environment()))
