"""Measures the memory of `probity run` on a Parquet file with one row group, which is killed half-way and resumed.

Usage: python -m benchmarks.parquet [ROW_COUNT ...]. The upstream is simulated.
"""

import json
import sys
import tempfile
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measurement import measure_command
from benchmarks.scenarios import Scenario
from benchmarks.subjects import DISCARD_OUTPUT, Subject, Testbed
from tests.support.processes import PROBITY_COMMAND, start_process, wait_until

_TIMEOUT_SECONDS = 3600


def measure_killed_run(testbed, row_count):
    scenario, directory = Scenario("run"), testbed.directory
    bodies = scenario.build_requests()
    input_path, output_path = directory / "in.parquet", directory / f"out-{row_count}.parquet"
    texts = [f"{bodies[index % len(bodies)]['state']}, {index}" for index in range(row_count)]
    table = pa.table({"id": range(2**60, 2**60 + row_count), "body": texts})
    pq.write_table(table, input_path, row_group_size=row_count)
    (questions_path := directory / "questions.json").write_text(json.dumps(bodies[0]["questions"]))
    command = [*PROBITY_COMMAND, "run", input_path, "-o", output_path, "--questions", questions_path]
    command += ["--text", "body", "--model", "m", "--config", testbed.write_probity_config(scenario)]
    initial_call_count = testbed.get_upstream_call_count()

    def count_calls():
        return testbed.get_upstream_call_count() - initial_call_count

    with start_process(command, **DISCARD_OUTPUT) as process:
        wait_until(lambda: process.poll() is not None or count_calls() >= row_count // 2, _TIMEOUT_SECONDS)
        killed_peak_mb = Subject("", psutil.Process(process.pid)).read_memory_mb("VmHWM")
        process.kill()
    assert not output_path.exists(), "the killed run left an output"
    usage = measure_command(command, poll_seconds=0.05)
    output = pq.read_table(output_path)
    assert output.select(table.column_names).equals(table), "the output's input columns differ from the input"
    assert output["probity.model"].null_count == 0, "some rows have no answer"
    return {
        "rows": row_count,
        "row_group_mb": round(pq.read_metadata(input_path).row_group(0).total_byte_size / 2**20),
        "killed_peak_mb": round(killed_peak_mb),
        "resumed_peak_mb": round(usage.peak_mb),
        "resumed_cpu_seconds": round(usage.cpu_seconds, 1),
        "repeated_calls": count_calls() - row_count,
    }


def main():
    with tempfile.TemporaryDirectory() as directory, (testbed := Testbed(Path(directory))).start_upstream():
        for row_count in map(int, sys.argv[1:] or (100_000, 1_000_000)):
            print(json.dumps(measure_killed_run(testbed, row_count)), flush=True)


if __name__ == "__main__":
    main()
