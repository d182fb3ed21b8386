import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from probity.gateway.runtime.file_lock import lock_file, lock_output
from tests.support.processes import start_process


def test_a_blocking_lock_admits_one_holder_at_a_time(tmp_path):
    events = []

    def hold_lock(_index):
        with lock_file(tmp_path / "lock"):
            events.append("acquired")
            time.sleep(0.005)
            events.append("released")

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(hold_lock, range(8)))
    assert events == ["acquired", "released"] * 8


def test_a_kill_releases_the_lock(tmp_path):
    output = tmp_path / "out.csv"
    code = """if True:
        import pathlib, sys
        from probity.gateway.runtime.file_lock import lock_output
        with lock_output(pathlib.Path(sys.argv[1])):
            print(flush=True)
            input()
    """
    with start_process([sys.executable, "-c", code, output], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(BlockingIOError), lock_output(output):
            pass
        process.kill()
    with lock_output(output):
        pass
    assert list(tmp_path.iterdir()) == []


def test_a_symbolic_link_has_the_lock_of_its_target(tmp_path):
    (tmp_path / "link.csv").symlink_to("out.csv")
    with lock_output(tmp_path / "out.csv"), pytest.raises(BlockingIOError), lock_output(tmp_path / "link.csv"):
        pass


def test_a_missing_directory_is_reported_as_such(tmp_path):
    with pytest.raises(FileNotFoundError), lock_output(tmp_path / "missing/out.csv"):
        pass
