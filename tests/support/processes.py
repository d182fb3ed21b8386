"""Starts real processes on loopback for tests: the gateway, Redis, PostgreSQL and ASGI applications."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from probity.gateway.server.background import serve_in_background
from probity.gateway.server.sockets import create_listeners
from tests.support.fork_server import ForkedProcess

REPOSITORY_ROOT = Path(__file__).parents[2]
PROBITY_COMMAND = [sys.executable, "-m", "probity.gateway.cli"]
_PYTHON_PATH = os.pathsep.join([str(REPOSITORY_ROOT / "src"), str(REPOSITORY_ROOT)])
_SSL_CONTEXT = httpx.create_ssl_context(trust_env=False)


class _ThreadLocalClient(threading.local):
    """An httpx client for each thread. In a shared pool, one thread can close a socket that another is reading."""

    def __init__(self):
        limits = httpx.Limits(max_keepalive_connections=0)
        self._client = httpx.Client(trust_env=False, verify=_SSL_CONTEXT, timeout=60, limits=limits)

    def __getattr__(self, name):
        return getattr(self._client, name)


http_client = _ThreadLocalClient()


def build_clean_environment(**overrides):
    """Return the environment without the developer's keys, so that no test can call a real provider."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.endswith("_API_KEY") and not name.startswith(("OTEL_", "STATE_DIR"))
    }
    return inherited | {"PYTHONPATH": _PYTHON_PATH} | overrides


def find_free_port():
    """Return a port in TIME_WAIT: a server can bind it, but the kernel does not assign it again for a minute."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def require_program(program):
    path = shutil.which(program)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def wait_until(condition, timeout=30):
    """Poll `condition` and return its first truthy result. A connection error counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
        except (OSError, httpx.TransportError):
            pass
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)


def is_listening(port):
    socket.create_connection(("127.0.0.1", port)).close()
    return True


@contextmanager
def _terminate_on_exit(process):
    with process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def start_process(command, **options):
    """Return a context manager that yields the process, and terminates it on exit."""
    return _terminate_on_exit(subprocess.Popen(command, **({"env": build_clean_environment()} | options)))


def run_cli_process(*arguments, cwd, **environment):
    """Run a command in a new process. Prefer `run_cli` unless signals, pipes or start-up are the subject."""
    command = [*PROBITY_COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=build_clean_environment(**environment), capture_output=True, text=True, timeout=120
    )


def build_auth_headers(key):
    return {"authorization": f"Bearer {key}"} if key else {}


class GatewayProcess:
    def __init__(self, process, port, config_path, log_path):
        self.process, self.port, self.url = process, port, f"http://127.0.0.1:{port}"
        self.config, self._log_path = config_path, log_path

    @property
    def log(self):
        return self._log_path.read_text()

    def get_memory_bytes(self, field_name="VmRSS"):
        """Return a field of /proc/PID/status in bytes. VmHWM is the peak resident size."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field_name))

    def connect(self, receive_buffer=None):
        connection = socket.socket()
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.settimeout(20)
        connection.connect(("127.0.0.1", self.port))
        return connection

    def post(self, path, body, key=None, **headers):
        return http_client.post(self.url + path, json=body, headers=headers | build_auth_headers(key))

    def get(self, path, key=None):
        return http_client.get(self.url + path, headers=build_auth_headers(key))

    def run_command(self, *arguments):
        """Run a CLI command with this gateway's config."""
        from tests.support.cli import run_cli  # that module imports this one

        return run_cli(*arguments, "--config", self.config, cwd=self.config.parent)

    def get_metric(self, series, key=None):
        """Return the sum of the samples whose line starts with `probity_` and `series`."""
        text = self.get("/metrics", key).text
        return sum(float(line.rpartition(" ")[2]) for line in text.splitlines() if line.startswith(f"probity_{series}"))


def build_raw_request(body, path="/v1/systemone", headers=b""):
    content = json.dumps(body).encode()
    head = b"POST %b HTTP/1.1\r\nhost: localhost\r\n%bcontent-length: %d" % (path.encode(), headers, len(content))
    return head + b"\r\n\r\n" + content


def write_config(path, config):
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


@contextmanager
def start_gateway_process(directory, config, *options, program=None, **environment):
    """Yield a `GatewayProcess` that is ready.

    It is forked from the fork server, unless `program` or `environment` is set, since either can affect imports.
    Pass `program=PROBITY_COMMAND` to measure memory: a fork's resident size grows as it touches inherited pages.
    """
    port = find_free_port()
    config_path, log_path = directory / f"{port}.yaml", directory / f"{port}.log"
    write_config(config_path, config | {"server": {"drain_delay": 0} | config.get("server", {})})
    arguments = ["serve", "--config", config_path, "--port", str(port), *options]
    with log_path.open("wb") as log_file:
        if program or environment or sys.platform != "linux":
            command = [*(program or PROBITY_COMMAND), *arguments]
            process = subprocess.Popen(
                command, stdout=log_file, stderr=log_file, env=build_clean_environment(**environment)
            )
        else:
            process = ForkedProcess(arguments, build_clean_environment(), log_file)
    with _terminate_on_exit(process):
        gateway = GatewayProcess(process, port, config_path, log_path)
        wait_until(lambda: process.poll() is not None or gateway.get("/ready").is_success)
        assert process.poll() is None, gateway.log
        yield gateway


@contextmanager
def start_redis_server(port, *options):
    default_options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--appendonly", "no"]
    command = [require_program("redis-server"), *default_options, *options]
    with start_process(command, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: is_listening(port))
        yield process


@contextmanager
def start_postgres_server():
    """Yield the server's URL, and a function that runs `pg_ctl` with "stop" or "start"."""
    # Debian does not put PostgreSQL's programs on the PATH.
    initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    program_directory, port = (
        Path(initdb_paths[-1] if initdb_paths else require_program("initdb")).parent,
        find_free_port(),
    )
    user_option = {"user": "postgres"} if os.geteuid() == 0 else {}  # PostgreSQL does not run as root
    with tempfile.TemporaryDirectory() as directory:
        if user_option:
            shutil.chown(directory, **user_option)

        def run_program(program, *arguments):
            command = [program_directory / program, "-D", f"{directory}/data", *arguments]
            return subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, **user_option)

        def run_pg_ctl(action):
            options = f"-p {port} -h 127.0.0.1 -k {directory} -c fsync=off"
            return run_program("pg_ctl", "-w", "-m", "immediate", "-l", f"{directory}/log", "-o", options, action)

        run_program("initdb", "-U", "probity", "-A", "trust", "-E", "UTF8", "--no-sync").check_returncode()
        run_pg_ctl("start").check_returncode()
        try:
            yield f"postgresql://probity@127.0.0.1:{port}/postgres", run_pg_ctl
        finally:
            run_pg_ctl("stop")


@contextmanager
def serve_in_thread(app):
    """Serve an ASGI application in this process, where a test can inspect it, and yield its URL."""
    (listener,) = create_listeners("127.0.0.1", 0)
    url, stop_event = f"http://127.0.0.1:{listener.getsockname()[1]}", threading.Event()

    async def serve():
        async with serve_in_background(app, listener):
            await asyncio.to_thread(stop_event.wait)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        yield url
    finally:
        stop_event.set()
        thread.join()
