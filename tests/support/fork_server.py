"""Starts `probity` processes by forking one that has already imported the server. Linux only.

Imports are most of a gateway's start-up time. The fork server forks a monitor for each command. The monitor forks the
command's process, and writes its pid and then its exit status to a pipe.
"""

import atexit
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from functools import cache

_MAX_MESSAGE_BYTES = 2**20
_PRELOADED_MODULES = (
    "probity.gateway.cli.main",
    "probity.gateway.server.worker",
    "redis.asyncio",
    "sqlalchemy.dialects.sqlite",
    "wreq",
)


class ForkedProcess:
    """Runs `probity ARGUMENTS` with stdout and stderr on `output_file`. It has the interface of `subprocess.Popen`."""

    def __init__(self, arguments, environment, output_file):
        self.args, self.returncode = [str(argument) for argument in arguments], None
        message = json.dumps({"arguments": self.args, "environment": environment, "cwd": os.getcwd()})
        read_descriptor, write_descriptor = os.pipe()
        self._status_pipe = os.fdopen(read_descriptor, "rb", buffering=0)
        control_socket = _start_fork_server(environment["PYTHONPATH"])
        socket.send_fds(control_socket, [message.encode()], [write_descriptor, output_file.fileno()])
        os.close(write_descriptor)
        self.pid = self._read_integer()

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.wait()
        self._status_pipe.close()

    def poll(self):
        return self._read_returncode(timeout=0)

    def wait(self, timeout=None):
        if self._read_returncode(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, signal_number):
        if self.poll() is None:
            try:
                os.kill(self.pid, signal_number)
            except ProcessLookupError:  # it exited after the poll
                self.wait()

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _read_returncode(self, timeout):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._status_pipe, select.POLLIN)
            if poller.poll(None if timeout is None else timeout * 1000):
                self.returncode = self._read_integer()
        return self.returncode

    def _read_integer(self):
        line = self._status_pipe.readline()
        assert line, "the fork server closed the status pipe; see its stderr"
        return int(line)


@cache
def _start_fork_server(python_path):
    """Return the control socket. The fork server exits when this socket closes."""
    control_socket, server_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with server_socket:
        process = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import main; main({server_socket.fileno()})"],
            env=os.environ | {"PYTHONPATH": python_path},
            pass_fds=[server_socket.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    atexit.register(process.wait)
    atexit.register(control_socket.close)
    return control_socket


def _spawn_monitors(control_socket):
    """Return (request, status_descriptor, output_descriptor) in each forked monitor. The server never returns."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the monitors
    while True:
        message, descriptors, _, _ = socket.recv_fds(control_socket, _MAX_MESSAGE_BYTES, 2)
        if not message:
            os._exit(0)
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return json.loads(message), *descriptors
        for descriptor in descriptors:
            os.close(descriptor)


def _spawn_monitored_child(status_descriptor):
    """Return only in the child. The parent reports the child's pid and exit status, and exits."""
    if pid := os.fork():
        try:
            os.write(status_descriptor, b"%d\n" % pid)
            os.write(status_descriptor, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.close(status_descriptor)


def main(control_descriptor):
    for module_name in _PRELOADED_MODULES:
        importlib.import_module(module_name)
    assert len(os.listdir("/proc/self/task")) == 1, "an import started a thread, which a fork would not copy"
    with socket.socket(fileno=control_descriptor) as control_socket:
        request, status_descriptor, output_descriptor = _spawn_monitors(control_socket)
    _spawn_monitored_child(status_descriptor)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output_descriptor, stream.fileno())
    os.close(output_descriptor)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.modules["probity.gateway.cli.main"].main(request["arguments"], prog_name="probity")
