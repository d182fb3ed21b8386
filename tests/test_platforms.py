"""Windows, as far as Linux can show: the dependency markers, and the features in processes with its restrictions."""

import json
import signal
import subprocess
import sys
import tomllib
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from packaging.requirements import Requirement

from probity.gateway.stores.state_directory import build_sqlite_uri
from tests.support import sheets
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import (
    PROBITY_COMMAND,
    REPOSITORY_ROOT,
    build_clean_environment,
    start_gateway_process,
    start_process,
    wait_until,
    write_config,
)
from tests.support.sheets import TABLE_OPTIONS, build_request_line, parse_jsonl
from tests.support.wire_formats import PATHS, build_request_body

WINDOWS_VARIABLES = {
    "PYTHONPATH": f"{REPOSITORY_ROOT}/tests/support/windows_emulation:{build_clean_environment()['PYTHONPATH']}",
    "PYTHONIOENCODING": "cp1252",
    "PYTHONWARNDEFAULTENCODING": "1",
}
WINDOWS_ENVIRONMENT = build_clean_environment(**WINDOWS_VARIABLES)
NON_ANSI_TEXT = "返金 é"


def list_requirements(file_name, platform):
    text = (REPOSITORY_ROOT / file_name).read_text()
    lines = tomllib.loads(text)["project"]["dependencies"] if file_name.endswith(".toml") else text.splitlines()
    requirements = map(Requirement, lines)
    return [item.name for item in requirements if not item.marker or item.marker.evaluate({"sys_platform": platform})]


@pytest.mark.parametrize("file_name", ["pyproject.toml", "requirements/demo.txt", "requirements/dev.txt"])
@pytest.mark.parametrize(("platform", "is_required"), [("win32", False), ("darwin", True), ("linux", True)])
def test_uvloop_is_required_except_on_windows(file_name, platform, is_required):
    assert ("uvloop" in list_requirements(file_name, platform)) == is_required


@pytest.mark.parametrize(
    ("path", "expected_uri"),
    [
        (PurePosixPath("/state/a b?#%/é.db"), "file:///state/a%20b%3F%23%25/%C3%A9.db"),
        (PureWindowsPath(r"C:\Users\a b\ledger.db"), "file:///C:/Users/a%20b/ledger.db"),
        (PureWindowsPath(r"\\server\share\ledger.db"), "file:////server/share/ledger.db"),
    ],
)
def test_sqlite_uri_has_no_host(path, expected_uri):
    assert build_sqlite_uri(path) == expected_uri


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the emulation reads /proc")
class TestWithWindowsRestrictions:
    @pytest.fixture
    def config(self, tmp_path, simulator):
        models = {"m": build_alias(build_target("typesafe"), "gemini"), "other": build_alias("gemini")}
        config = build_config(models, simulator.url) | {"journal": {"content": True}}
        write_config(tmp_path / "probity.yaml", config)
        return config

    @pytest.fixture
    def run_python(self, tmp_path, config):
        def run(*arguments, expected_status=0, input=None, **variables):
            command, environment = [sys.executable, *arguments], WINDOWS_ENVIRONMENT | variables
            result = subprocess.run(
                command, cwd=tmp_path, env=environment, input=input, capture_output=True, encoding="utf-8", timeout=120
            )
            assert result.returncode == expected_status, result.stdout + result.stderr
            assert expected_status or "Traceback" not in result.stderr
            return result

        return run

    @pytest.fixture
    def run_command(self, run_python):
        return lambda *arguments, **options: run_python(*PROBITY_COMMAND[1:], *arguments, **options)

    @pytest.mark.parametrize(
        ("code", "expected_error"),
        [
            ("import uvloop", "ModuleNotFoundError"),
            ("import os; os.geteuid()", "AttributeError"),
            ("import os; file = open('a', 'wb'); os.rename('a', 'b')", "PermissionError"),
            ("open('probity.yaml')", "EncodingWarning"),
        ],
    )
    def test_the_emulation_rejects_unix_only_code(self, run_python, code, expected_error):
        result = run_python("-c", f"__name__ = __package__ = 'probity'; {code}", expected_status=1)
        assert result.stderr.splitlines()[-1].startswith(expected_error)

    def test_run_resumes_after_a_kill(self, run_command, simulator, tmp_path):
        lines = [build_request_line(model="other" if index == 1 else "m", content=str(index)) for index in range(20)]
        (tmp_path / "in.jsonl").write_text("\n".join(lines))
        arguments, output = ("run", "in.jsonl", "-o", "out.jsonl"), tmp_path / "out.jsonl"
        simulator.faults["gemini"] = "hang"
        with start_process([*PROBITY_COMMAND, *arguments], cwd=tmp_path, env=WINDOWS_ENVIRONMENT) as process:
            wait_until(lambda: (output.read_text() + (tmp_path / ".out.jsonl.resume").read_text()).count("\n") >= 20)
            assert "Another run" in run_command(*arguments, expected_status=1).stderr
            process.kill()
        simulator.faults.clear()
        run_command(*arguments)
        assert [row["line"] for row in parse_jsonl(output.read_text())] == list(range(1, 21))
        assert simulator.call_counts["typesafe"] == 19

    @pytest.mark.parametrize("output_name", ["out.csv", "out.parquet"])
    def test_run_replaces_its_output_to_retry_failed_rows(self, run_command, simulator, tmp_path, output_name):
        sheets.write_tickets(tmp_path, 3)
        arguments = ("run", "tickets.csv", *TABLE_OPTIONS, "--model", "other", "-o", output_name)
        simulator.faults["gemini"] = "bad-key"
        assert "retries the rows" in run_command(*arguments, expected_status=1).stderr
        simulator.faults.clear()
        assert "3 answered, 0 failed" in run_command(*arguments).stderr

    def test_run_reads_a_table_from_a_pipe(self, run_command, tmp_path):
        (tmp_path / "questions.yaml").write_text(sheets.QUESTIONS)
        result = run_command("run", "-", *TABLE_OPTIONS, "--model", "m", input=f"body\n{NON_ANSI_TEXT}\n")
        assert sheets.read_csv(result.stdout)[0]["body"] == NON_ANSI_TEXT

    def test_compare_and_calibrate_write_their_files(self, run_command, tmp_path):
        sheets.write_tickets(tmp_path, 120)
        run_command("compare", "tickets.csv", *TABLE_OPTIONS, "m", "other", "--html", "report.html")
        run_command("calibrate", "m", "tickets.csv", *TABLE_OPTIONS, "-o", "map.json")
        assert "</html>" in (tmp_path / "report.html").read_text()
        assert "gemini" in (tmp_path / "map.json").read_text()

    def test_init_writes_a_config_that_check_accepts(self, run_command):
        config_name = f"{NON_ANSI_TEXT}.yaml"
        assert config_name in run_command("init", "--config", config_name, OPENAI_API_KEY="simulated").stdout
        assert "auto" in run_command("check", "--config", config_name, OPENAI_API_KEY="simulated").stdout

    def test_a_worker_serves_reloads_and_stops_and_commands_read_its_state(self, run_command, config, tmp_path):
        with start_gateway_process(tmp_path, config, **WINDOWS_VARIABLES) as gateway:
            config["models"]["added"] = build_alias("gemini")
            write_config(gateway.config, config | {"server": {"drain_delay": 0}})
            body = build_request_body("typesafe") | {"model": "added"}
            wait_until(lambda: gateway.post(PATHS["typesafe"], body, **{"x-request-id": "order-17"}).is_success)
            gateway.process.send_signal(signal.SIGINT)
            assert gateway.process.wait(20) == 0
        assert "status=200" in gateway.log
        assert " error " not in gateway.log
        assert "added" in run_command("spend", "--csv", "--by", "alias").stdout
        run_command("journal", "export", "--alias", "added", "-o", "export.jsonl")
        assert len(parse_jsonl((tmp_path / "export.jsonl").read_text())) == 1
        assert b"order-17" in (tmp_path / ".probity/journal.db").read_bytes()
        run_command("journal", "delete", "--request-id", "order-17")
        assert b"order-17" not in (tmp_path / ".probity/journal.db").read_bytes()

    def test_entries_within_one_clock_tick_have_increasing_timestamps(self, run_python):
        code = """if True:
            from probity.gateway.journal.timestamps import generate_entry_timestamp
            print([generate_entry_timestamp() for _ in range(1000)])
        """
        timestamps = json.loads(run_python("-c", code).stdout)
        assert timestamps == sorted(set(timestamps))

    def test_several_workers_are_a_clear_error(self, run_command):
        assert "Windows supports only 1" in run_command("serve", "--workers", "2", expected_status=1).stderr

    def test_the_demo_calibrates_in_a_child_process(self, run_command):
        assert "openai/alarmist is calibrated" in run_command("demo").stdout

    def test_both_clients_decide(self, run_python, simulator):
        code = """if True:
            import asyncio, json, sys, probity
            request = json.loads(sys.argv[1])
            with probity.Client("probity.yaml") as client:
                replies = [client.decide(request), *client.decide_many([request] * 20)]
            async def decide():
                async with probity.AsyncClient("probity.yaml") as client:
                    return await client.decide(request)
            print(sum("answers" in reply for reply in [*replies, asyncio.run(decide())]))
        """
        assert run_python("-c", code, json.dumps(build_request_body("typesafe") | {"model": "m"})).stdout == "22\n"

    def test_the_pytest_fixture_answers(self, run_python, tmp_path):
        (tmp_path / "test_app.py").write_text("""if True:
            import httpx
            def test_refund(probity_gateway):
                probity_gateway.set_answer("refund", 0.9)
                body = {"model": "m", "state": "x", "questions": {"refund": {"type": "noul", "instructions": "Is it?"}}}
                reply = httpx.post(probity_gateway.url + "/v1/systemone", json=body, trust_env=False).json()
                assert reply["answers"]["refund"]["noul"] == 0.9
        """)
        options = ("-p", "probity.gateway.testing.plugin", "-p", "no:cacheprovider")
        assert "1 passed" in run_python("-m", "pytest", *options, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1").stdout
