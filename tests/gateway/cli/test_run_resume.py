"""`probity run -o` resumes an interrupted run, and never overwrites results."""

import hashlib
import json
import shutil
import subprocess

import pytest

from tests.support import sheets
from tests.support.processes import PROBITY_COMMAND, start_process, wait_until
from tests.support.sheets import TABLE_OPTIONS, build_request_line, parse_jsonl


def test_kill_loses_and_repeats_no_finished_row(cli, simulator, tmp_path):
    lines = [build_request_line(model="jev-latest", content=str(index)) for index in range(60)]
    lines[10] = build_request_line(model="other")
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    output, resume_file = tmp_path / "out.jsonl", tmp_path / ".out.jsonl.resume"
    arguments = ("run", "in.jsonl", "-o", output)
    simulator.faults["gemini"] = "hang"

    def read_saved_line_numbers():
        return {row.get("line") for path in (output, resume_file) for row in parse_jsonl(path.read_text())}

    with start_process([*PROBITY_COMMAND, *arguments], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: read_saved_line_numbers() >= set(range(1, 61)) - {11})
        assert "Another run" in cli(*arguments).stderr
        process.kill()
    with output.open("a") as file:
        file.write('{"line":11,"resp')
    simulator.faults.clear()
    for _ in range(2):
        assert cli(*arguments).returncode == 0
        assert [row["line"] for row in parse_jsonl(output.read_text())] == list(range(1, 61))
        assert simulator.call_counts == {"typesafe": 59, "gemini": 2}


def test_results_are_never_overwritten(cli, simulator, tmp_path):
    input_path, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    input_path.write_text(build_request_line() + "\n")
    cli("run", input_path, "-o", output)
    input_path.write_text(f"{build_request_line()}\n{build_request_line(content='added')}\n")
    cli("run", input_path, "-o", output)
    original_output = output.read_text()
    assert len(parse_jsonl(original_output)) == 2
    assert simulator.call_counts.total() == 2

    assert "another input" in cli("run", input_path, "-o", output, "--model", "other").stderr
    input_path.write_text(changed_line := build_request_line(content="changed"))
    assert "another input" in cli("run", input_path, "-o", output).stderr
    cli("run", input_path, "-o", "unterminated.jsonl")
    input_path.write_text(changed_line + " and more")
    assert "another input" in cli("run", input_path, "-o", "unterminated.jsonl").stderr
    input_path.write_text(changed_line)
    output_copy = shutil.copy(output, tmp_path / "copy.jsonl")
    assert "no .copy.jsonl.resume to identify their input" in cli("run", input_path, "-o", output_copy).stderr
    assert "contains data other than" in cli("run", input_path, "-o", input_path).stderr
    assert output.read_text() == original_output
    assert input_path.read_text() == changed_line
    assert simulator.call_counts.total() == 3


@pytest.mark.slow
def test_csv_output_survives_kills_including_during_retries(cli, simulator, tmp_path):
    rows = sheets.generate_tickets(400)
    for row in rows[1::7]:
        row[1] += '\r\n"two", lines'
    sheets.write_tickets(tmp_path, 0)
    sheets.write_csv(tmp_path / "tickets.csv", rows)
    arguments, output = ("run", "tickets.csv", *TABLE_OPTIONS, "--model", "other", "-o"), tmp_path / "out.csv"
    cli(*arguments, "expected.csv")
    expected = (tmp_path / "expected.csv").read_bytes()

    def kill_after(call_count):
        simulator.call_counts.clear()
        command = [*PROBITY_COMMAND, *arguments, output, "--rpm", "12000"]
        with start_process(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
            wait_until(lambda: simulator.call_counts.total() >= call_count)
            process.kill()

    kill_after(100)
    for truncation_marker in (b'\r\n""two', b",gemini-de"):
        output.write_bytes(expected[: expected.index(truncation_marker, 15_000) + 2])
        assert cli(*arguments, output).returncode == 0
        assert output.read_bytes() == expected

    output.write_bytes(expected.replace(b",\r\n", b",timeout: No answer.\r\n", 300))
    kill_after(100)
    assert len(sheets.read_csv(output.read_bytes().decode(errors="ignore"))) == 400
    assert cli(*arguments, output).returncode == 0
    assert output.read_bytes() == expected
    assert 300 <= simulator.call_counts.total() <= 316
    assert not list(tmp_path.glob(".*.draft"))

    output.write_bytes(edited := expected.replace(b"00007", b"7"))
    assert "contains data other than" in cli(*arguments, output).stderr
    assert output.read_bytes() == edited


def test_run_of_release_0_1_0_resumes_and_retries_failed_rows(cli, simulator, tmp_path):
    input_path = tmp_path / "in.jsonl"
    input_path.write_text("".join(build_request_line(content=str(number)) + "\n" for number in range(1, 7)))
    old_rows = [
        '{"line":1,"response":{"paid":1}}',
        '{"line":2,"error":{"code":"upstream_unavailable","status":503,"message":"m"}}',
        '{"line":3,"error":{"code":"upstream_client_error","status":400,"message":"m"}}',
        '{"line":5,"response":{"paid":5}}',
    ]
    size, digest = input_path.stat().st_size, hashlib.sha256(input_path.read_bytes()).hexdigest()
    header = f'{{"format":1,"size":{size},"sha256":"{digest}","model":null,"dialect":null}}'
    (tmp_path / "out.csv").write_text("\n".join([*old_rows[:3], ""]))
    (tmp_path / ".out.csv.resume").write_text(f"{header}\n{old_rows[3]}\n")
    assert cli("run", "in.jsonl", "-o", "out.csv").stderr.startswith("5 answered, 1 failed.")
    assert (tmp_path / "out.csv").read_text().splitlines()[::2] == [old_rows[0], old_rows[2], old_rows[3]]
    assert sorted(json.loads(request.body)["state"] for request in simulator.received_requests) == ["2", "4", "6"]


def test_stored_keys_of_a_table_run_are_stable(cli, tmp_path):
    sheets.write_tickets(tmp_path, 1)
    cli("run", "tickets.csv", *TABLE_OPTIONS, "--model", "m", "-o", "out.jsonl")
    header = json.loads((tmp_path / ".out.jsonl.resume").read_text())
    assert list(header) == ["format", "size", "sha256", "model", "dialect", "questions", "text", "sheet"]
    assert list(json.loads((tmp_path / "out.jsonl").read_text())) == ["line", "response", "columns"]


def test_stored_keys_of_a_jsonl_run_are_stable(cli, tmp_path):
    envelope = f'{{"id": 0, "labels": {{"team": "billing"}}, "request": {build_request_line()}}}'
    (tmp_path / "in.jsonl").write_text(f"{envelope}\n{{broken\n")
    cli("run", "in.jsonl", "-o", "out.jsonl")
    header = json.loads((tmp_path / ".out.jsonl.resume").read_text())
    answered_row, failed_row = parse_jsonl((tmp_path / "out.jsonl").read_text())
    assert list(header) == ["format", "size", "sha256", "model", "dialect"]
    assert list(answered_row) == ["line", "response", "id", "labels"]
    assert list(failed_row) == ["line", "error"]
    assert list(failed_row["error"]) == ["code", "status", "message"]
