"""A Parquet output resumes from its checkpoint or from itself, and exists only when it is complete."""

import itertools
import json
import re
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from probity.gateway.datasets.parquet.output_format import ParquetFormat
from tests.support import parquet_files, sheets
from tests.support.parquet_files import RUN_ARGUMENTS, fail_rows, read_table
from tests.support.processes import PROBITY_COMMAND, build_clean_environment, start_process, wait_until

ARGUMENTS = (*RUN_ARGUMENTS, "--no-fallback", "-o", "out.parquet")
KILL_AT_FILE_OPERATION = """
import itertools, os, signal, sys
from probity.gateway.cli.main import main

counter, kill_index = itertools.count(), int(sys.argv.pop(1))

def handle_audit_event(event, arguments):
    is_write = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if is_write and "out.parquet" in str(arguments[0]) and next(counter) == kill_index:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(handle_audit_event)
main()
"""


@pytest.fixture
def output(tmp_path):
    parquet_files.write_tickets(tmp_path, 20)
    return tmp_path / "out.parquet"


def test_only_failed_rows_are_retried(cli, simulator, tmp_path, output):
    cli(*ARGUMENTS)
    expected = read_table(output)
    fail_rows(output, {3, 7})
    assert cli(*ARGUMENTS).returncode == 0
    assert read_table(output) == expected
    assert simulator.call_counts.total() == 22
    assert [path.name for path in tmp_path.glob(".*out.parquet*")] == [".out.parquet.resume"]


def test_deleting_the_output_starts_a_new_run(cli, simulator, output):
    cli(*ARGUMENTS)
    output.unlink()
    cli(*ARGUMENTS)
    assert simulator.call_counts.total() == 40


def test_stopped_run_writes_no_output(cli, simulator, output):
    simulator.faults["typesafe"] = "bad-key"
    assert "out.parquet was not written" in cli(*ARGUMENTS, "--concurrency", 1).stderr
    assert not output.exists()
    simulator.faults.clear()
    assert cli(*ARGUMENTS).returncode == 0


def test_limit_writes_the_first_rows_and_a_later_run_adds_the_rest(cli, simulator, output):
    cli(*ARGUMENTS, "--limit", 5)
    assert read_table(output)["id"].to_pylist() == list(range(5))
    cli(*ARGUMENTS)
    assert read_table(output)["id"].to_pylist() == list(range(20))
    assert simulator.call_counts.total() == 20


def test_rows_finished_before_the_cost_limit_are_written_with_the_printed_limit(cli, simulator, output):
    result = cli(*ARGUMENTS, "--max-cost", 0.0005)
    assert not output.exists()
    call_count, row_limit = simulator.call_counts.total(), int(re.search(r"--limit (\d+)", result.stderr)[1])
    cli(*ARGUMENTS, "--limit", row_limit)
    assert read_table(output).num_rows == row_limit
    assert simulator.call_counts.total() == call_count


def test_dry_run_counts_the_failed_and_remaining_rows(cli, output):
    cli(*ARGUMENTS, "--limit", 5)
    fail_rows(output, {3})
    assert json.loads(cli(*ARGUMENTS, "--dry-run", "--json").stdout)["rows"] == 16


def test_rows_appended_to_a_csv_input_are_added(cli, simulator, tmp_path, output):
    for row_count in (3, 5):
        sheets.write_tickets(tmp_path, row_count)
        cli("run", "tickets.csv", *ARGUMENTS[2:])
    assert read_table(output).num_rows == 5
    assert simulator.call_counts.total() == 5


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table.take([0, 2, 1]),
        lambda table: table.append_column("note", [["a"] * 20]),
        lambda table: table.take([*range(20), 0]),
    ],
)
def test_edited_output_is_never_overwritten(cli, tmp_path, output, edit):
    cli(*ARGUMENTS)
    pq.write_table(edit(read_table(output)), output)
    content = output.read_bytes()
    assert "contains data other than" in cli(*ARGUMENTS).stderr
    assert output.read_bytes() == content
    assert not (tmp_path / ".out.parquet.rows").exists()


def test_other_options_and_other_files_are_refused(cli, simulator, output):
    cli(*ARGUMENTS)
    assert "another input, or other options" in cli(*ARGUMENTS, "--probabilities").stderr
    assert "contains data other than" in cli(*RUN_ARGUMENTS, "-o", "in.parquet").stderr
    assert simulator.call_counts.total() == 20


def test_input_that_changes_during_the_run_is_not_joined(cli, simulator, tmp_path, output, monkeypatch):
    write_file = ParquetFormat.write_file

    def replace_input_and_write(*arguments):
        pq.write_table(read_table(tmp_path / "in.parquet").sort_by("team"), tmp_path / "in.parquet")
        write_file(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ParquetFormat, "write_file", replace_input_and_write)
        assert "The input changed during the run" in cli(*ARGUMENTS).stderr
    assert not output.exists()
    parquet_files.write_tickets(tmp_path, 20)
    assert cli(*ARGUMENTS).returncode == 0
    assert simulator.call_counts.total() == 20


def test_jsonl_that_release_0_2_0_named_parquet_resumes_as_jsonl(cli, tmp_path, output):
    cli(*RUN_ARGUMENTS, "-o", "out.jsonl")
    output.touch()
    (tmp_path / ".out.jsonl.resume").rename(tmp_path / ".out.parquet.resume")
    cli(*ARGUMENTS)
    assert len(sheets.parse_jsonl(output.read_text())) == 20


@pytest.mark.slow
def test_kill_repeats_only_the_calls_in_flight(cli, simulator, tmp_path, output):
    parquet_files.write_tickets(tmp_path, 3000)
    with start_process([*PROBITY_COMMAND, *ARGUMENTS], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: simulator.call_counts.total() >= 1500)
        process.kill()
    assert not output.exists()
    assert cli(*ARGUMENTS).returncode == 0
    assert read_table(output)["id"].to_pylist() == list(range(3000))
    assert simulator.call_counts.total() <= 3000 + 16


@pytest.mark.slow
def test_kill_before_any_file_operation_loses_no_row(cli, simulator, tmp_path, output):
    """The killed run restores the checkpoint, retries a row in a draft, and replaces the output."""
    cli(*ARGUMENTS)
    expected = read_table(output)
    for kill_index in itertools.count():
        fail_rows(output, {3})
        simulator.call_counts.clear()
        command = [sys.executable, "-c", KILL_AT_FILE_OPERATION, str(kill_index), *ARGUMENTS]
        status = subprocess.run(command, cwd=tmp_path, env=build_clean_environment(), capture_output=True).returncode
        assert read_table(output).num_rows == 20
        assert cli(*ARGUMENTS).returncode == 0
        assert read_table(output) == expected
        assert simulator.call_counts.total() == 1
        if status != -signal.SIGKILL:
            break
    assert kill_index > 10
