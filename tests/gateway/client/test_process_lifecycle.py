"""A client in a program of its own: imports, exit without `close`, Ctrl-C and forks."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.embedding import build_request, read_spend_rows, write_client_config
from tests.support.journals import list_request_ids, open_database
from tests.support.processes import build_clean_environment, start_process, wait_until

PREAMBLE = f"import probity\nclient = probity.Client()\nrequest = {build_request()!r}\n"
UNCLOSED_PROGRAMS = {
    "script": "client.decide(request, request_id='a')",
    "async": "import asyncio\nasyncio.run(probity.AsyncClient().decide(request, request_id='a'))",
    "thread after the main thread": """
import threading
def decide_last():
    threading.main_thread().join()
    client.decide(request, request_id='a')
client.__enter__()
threading.Thread(target=decide_last).start()
""",
    "forked child": """
import multiprocessing
multiprocessing.get_context('fork').Process(target=lambda: client.decide(request, request_id='a')).start()
""",
}


def run_program(directory, program):
    command = [sys.executable, "-c", program]
    return subprocess.run(
        command, cwd=directory, env=build_clean_environment(), capture_output=True, text=True, timeout=60
    )


def test_importing_probity_loads_nothing_else(tmp_path):
    output = run_program(tmp_path, "import probity, sys; print([name for name in sys.modules if 'probity' in name])")
    assert output.stdout == "['probity']\n"


def test_a_client_without_a_journal_loads_no_server_database_or_spreadsheet_code(config_path):
    program = PREAMBLE + "client.decide(request)\nimport json, sys\nprint(json.dumps(list(sys.modules)))"
    module_names = set(json.loads(run_program(config_path.parent, program).stdout))
    unexpected_names = {"uvicorn", "starlette", "sqlalchemy", "openpyxl", "pyarrow", "click", "probity.gateway.server"}
    assert module_names & unexpected_names == set()


@pytest.mark.slow
@pytest.mark.parametrize("name", UNCLOSED_PROGRAMS)
def test_an_unclosed_client_exits_quietly_with_its_spend_and_entries_stored(tmp_path, upstream, name):
    config_path = write_client_config(tmp_path, upstream.url, journal={})
    output = run_program(tmp_path, PREAMBLE + UNCLOSED_PROGRAMS[name])
    assert (output.returncode, output.stderr) == (0, "")
    assert read_spend_rows(tmp_path)[0]["requests"] == 1
    with open_database(config_path) as database:
        assert list_request_ids(database) == ["a"]


@pytest.mark.slow
def test_use_on_both_sides_of_a_fork_raises_instead_of_hanging(config_path):
    program = PREAMBLE + "client.decide(request)" + UNCLOSED_PROGRAMS["forked child"]
    assert (
        "RuntimeError: The client was used before this process was forked"
        in run_program(config_path.parent, program).stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize("call", ["client.decide(request)", "list(client.decide_many([request]))"])
def test_ctrl_c_cancels_the_call_and_leaves_the_client_usable(config_path, upstream, call):
    program = f"""{PREAMBLE}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
request['state'] = 'hold'
try:
    {call}
except KeyboardInterrupt:
    input()
    client.decide(request | {{'state': 'after'}})
"""
    with start_process([sys.executable, "-c", program], cwd=config_path.parent, stdin=subprocess.PIPE) as process:
        wait_until(lambda: upstream.in_flight_count)
        process.send_signal(signal.SIGINT)
        wait_until(lambda: not upstream.in_flight_count)
        process.communicate(b"\n", timeout=60)
    assert upstream.states == ["hold", "after"]
    assert read_spend_rows(config_path.parent)[0]["requests"] == 2
