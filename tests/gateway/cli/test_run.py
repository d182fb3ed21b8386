"""`probity run` on JSONL input: row order, the summary, pipes and signals."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import PROBITY_COMMAND, run_cli_process, start_process, wait_until, write_config
from tests.support.sheets import build_request_line, parse_jsonl

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def test_rows_are_written_in_input_order_despite_invalid_lines(cli, tmp_path):
    lines = [
        *map(build_request_line, wire_formats.DIALECTS),
        *("", "  ", "{broken"),
        build_request_line(model="none"),
        '"\udcff"',
        build_request_line(),
    ]
    (tmp_path / "in.jsonl").write_bytes(("\ufeff" + "\r\n".join(lines)).encode(errors="surrogateescape"))
    result = cli("run", "in.jsonl")
    outcomes = [
        (
            row["line"],
            row["error"]["code"] if "error" in row else wire_formats.parse_answers(row["response"])["team"][0],
        )
        for row in parse_jsonl(result.stdout)
    ]
    assert outcomes == [
        *((line_number, "billing") for line_number in (1, 2, 3, 4)),
        (7, "invalid_request"),
        (8, "model_not_found"),
        (9, "invalid_request"),
        (10, "billing"),
    ]
    assert result.returncode == 1
    assert result.stderr.splitlines()[0] == "5 answered, 3 failed."
    assert "2 invalid_request, first on line 7: Each line must be one whole JSON object" in result.stderr


def test_summary_reports_cost_and_models_with_and_without_fallback(cli, simulator, tmp_path):
    (tmp_path / "in.jsonl").write_text(build_request_line())
    result = cli("run", "in.jsonl")
    cost = parse_jsonl(result.stdout)[0]["response"]["usage"]["input_tokens"] / 1e6
    assert result.stderr.endswith(f"by jev-latest-simulated (1).\nThis run cost ${cost:.6f}.\n")
    simulator.faults["typesafe"] = "bad-key"
    assert "by gemini-decision-1 (1)" in cli("run", "in.jsonl").stderr
    assert "Stopped after line 1: typesafe/jev-latest refused" in cli("run", "in.jsonl", "--no-fallback").stderr


@pytest.mark.slow
def test_process_exits_cleanly_immediately_after_its_last_call(tmp_path, simulator):
    """The HTTP client's threads can crash the interpreter's shutdown on a busy machine."""
    write_config(tmp_path / "probity.yaml", build_config({"m": build_alias("typesafe")}, simulator.url))
    (tmp_path / "in.jsonl").write_text((build_request_line() + "\n") * 8)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: run_cli_process("run", "in.jsonl", cwd=tmp_path).returncode, range(16))) == {0}


@pytest.mark.slow
@pytest.mark.parametrize("stalled_pipe", ["input", "output"])
def test_stalled_pipe_causes_no_duplicate_call(tmp_path, simulator, stalled_pipe):
    write_config(tmp_path / "probity.yaml", build_config({"m": build_alias("typesafe", timeout=1)}, simulator.url))
    simulator.latency = 0.05
    lines = (build_request_line(questions=wire_formats.build_yes_no_questions(100)) + "\n").encode() * 60
    (tmp_path / "in.jsonl").write_bytes(lines * 2)
    command = [*PROBITY_COMMAND, "run", "-" if stalled_pipe == "input" else "in.jsonl"]
    with start_process(command, cwd=tmp_path, **PIPES) as process:
        with ThreadPoolExecutor() as pool:
            if stalled_pipe == "input":
                output_future = pool.submit(process.stdout.read)
                process.stdin.write(lines)
                process.stdin.flush()
            wait_until(lambda: simulator.call_counts)
            time.sleep(2)  # longer than the alias's timeout
            if stalled_pipe == "input":
                process.stdin.write(lines)
            else:
                output_future = pool.submit(process.stdout.read)
            process.stdin.close()
        assert process.wait() == 0
    assert [row["line"] for row in parse_jsonl(output_future.result())] == list(range(1, 121))
    assert simulator.call_counts.total() == 120


@pytest.mark.usefixtures("cli")
def test_sigint_stops_a_run_that_is_blocked_on_its_input(tmp_path):
    with start_process([*PROBITY_COMMAND, "run", "-"], cwd=tmp_path, text=True, **PIPES) as process:
        print(build_request_line(), file=process.stdin, flush=True)
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
        assert process.stderr.read() == "Interrupted.\n"
