"""The CPU time of the Python clients, against that of the server and of `probity run`. The subjects take turns."""

import subprocess
from statistics import median

from benchmarks.measurement import measure_command, measure_run_on_jsonl, measure_scenario
from benchmarks.scenarios import Scenario
from benchmarks.subjects import BENCHMARK_COMMAND, SUBJECT_CORE_PREFIX
from tests.support.processes import REPOSITORY_ROOT, build_clean_environment

_ROUND_COUNT, _ROW_COUNT = 3, 50_000
_PROGRAM_COMMAND = [*SUBJECT_CORE_PREFIX, BENCHMARK_COMMAND[0], "-m", "benchmarks.client_program"]
CLIENT_SCENARIOS = [Scenario(f"{in_flight} in flight", in_flight=in_flight) for in_flight in (1, 32)]


def measure_decide(testbed, scenario):
    """Return the median CPU µs for each call: of the server over HTTP, and of the whole process of each client."""
    arguments = [*_write_program_files(testbed, scenario), str(scenario.in_flight)]

    def measure_client(mode):
        command = [*_PROGRAM_COMMAND, mode, *arguments]
        return float(subprocess.check_output(command, cwd=REPOSITORY_ROOT, env=build_clean_environment()))

    with testbed.start_probity(scenario) as server:
        rounds = [
            {
                "server_us": measure_scenario(testbed, server, scenario)["cpu_us"],
                "sync_us": measure_client("sync"),
                "async_us": measure_client("async"),
            }
            for _ in range(_ROUND_COUNT)
        ]
    return {name: median(metrics[name] for metrics in rounds) for name in rounds[0]}


def measure_decide_many(testbed):
    """Return the metrics of `probity run` and of `decide_many` on the same requests, start-up included."""
    scenario = Scenario("run")
    command = [*_PROGRAM_COMMAND, "many", *_write_program_files(testbed, scenario), str(_ROW_COUNT)]
    usage = measure_command(command, poll_seconds=0.05, cwd=REPOSITORY_ROOT)
    return {
        "probity run": measure_run_on_jsonl(testbed, scenario, _ROW_COUNT),
        "decide_many": usage.compute_row_metrics(_ROW_COUNT),
    }


def _write_program_files(testbed, scenario):
    input_path = testbed.directory / "client.jsonl"
    input_path.write_bytes(b"\n".join(map(scenario.encode, scenario.build_requests())))
    return testbed.write_probity_config(scenario, "client"), input_path
