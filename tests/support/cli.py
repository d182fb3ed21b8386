"""Runs `probity` commands in the test process, which avoids the interpreter start and the imports of a subprocess.

A command changes process-wide state while it runs, so `run_cli` must be called from the main thread and outside an
event loop. Use `run_cli_process` for concurrent commands, for a running server, and where signals, pipes or process
start are the subject.
"""

import csv
import logging
import os
import signal
import subprocess
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from tempfile import TemporaryFile
from unittest import mock

from click.testing import CliRunner

from probity.gateway.cli.main import main
from tests.support.processes import build_clean_environment

_RESTORED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STDIN_DESCRIPTOR = 0


class _FileStdoutRunner(CliRunner):
    """Captures stdout in `stdout_file`, because `probity run` needs a file descriptor to write to."""

    def __init__(self, stdout_file):
        super().__init__(catch_exceptions=False)
        self._stdout_file = stdout_file

    @contextmanager
    def isolation(self, *arguments, **options):
        with super().isolation(*arguments, **options) as streams, redirect_stdout(self._stdout_file):
            yield streams


def run_cli(*arguments, cwd, input=None, **environment):
    """Run `probity ARGUMENTS` in the directory `cwd`, with `input` (str or bytes) as its standard input.

    Return a `CompletedProcess` with `returncode`, `stdout` and `stderr`, as `run_cli_process` does. An exception that
    the command does not handle propagates to the test.
    """
    arguments = list(map(str, arguments))
    stdin_bytes = input.encode() if isinstance(input, str) else input or b""
    variables = build_clean_environment(**{name: str(value) for name, value in environment.items()})
    with (
        TemporaryFile("w+", encoding="utf-8") as stdout_file,
        chdir(cwd),
        mock.patch.dict(os.environ, variables, clear=True),
        _replace_stdin_descriptor(stdin_bytes),
        _restore_process_state(),
    ):
        result = _FileStdoutRunner(stdout_file).invoke(main, arguments, input=stdin_bytes, prog_name="probity")
        stdout_file.seek(0)
        return subprocess.CompletedProcess(["probity", *arguments], result.exit_code, stdout_file.read(), result.stderr)


@contextmanager
def _replace_stdin_descriptor(stdin_bytes):
    """Put `stdin_bytes` on file descriptor 0, which `probity run -` reads directly."""
    with TemporaryFile() as stdin_file, open(os.dup(_STDIN_DESCRIPTOR), "rb") as original_stdin:
        stdin_file.write(stdin_bytes)
        stdin_file.seek(0)
        os.dup2(stdin_file.fileno(), _STDIN_DESCRIPTOR)
        try:
            yield
        finally:
            os.dup2(original_stdin.fileno(), _STDIN_DESCRIPTOR)


@contextmanager
def _restore_process_state():
    """Remove pytest's log handlers, so that warnings reach stderr, and restore the global state that commands set."""
    root_logger = logging.getLogger()
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(root_logger, "handlers", []))
        stack.callback(root_logger.setLevel, root_logger.level)
        stack.callback(csv.field_size_limit, csv.field_size_limit())
        for signal_number in _RESTORED_SIGNALS:
            stack.callback(signal.signal, signal_number, signal.getsignal(signal_number))
        yield
