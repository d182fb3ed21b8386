"""Starts and supervises the child process of one fit, which shares no GIL with the requests."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ...config.schema import StateConfig
from ...journal.calibration_store import CalibrationKey

FIT_TIMEOUT_SECONDS = 600

_NICENESS_INCREMENT = 5  # a quarter of a core that requests saturate; at 19 it would be 1%, and fits would take minutes
if sys.platform == "win32":  # the equivalent of `process_group` and niceness
    _CREATION_FLAGS = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.BELOW_NORMAL_PRIORITY_CLASS
else:
    _CREATION_FLAGS = 0
_ARGUMENTS = ("-P", "-m", f"{__package__}.fit_main")


class FitJob(Struct, frozen=True):
    """The child's input. It is sent on stdin, since the journal's URL may contain a password."""

    state_config_json: str
    key: CalibrationKey
    lease_holder: str
    now: float


class FitResult(NamedTuple):
    outcome: str
    """ok, failed, killed or timeout."""
    error: str | None = None


def build_fit_job(config: StateConfig, key: CalibrationKey, now: float) -> FitJob:
    return FitJob(config.model_dump_json(include={"state_dir", "journal"}), key, secrets.token_hex(16), now)


class FitProcess:
    """The child stores its own result. It exits when its stdin closes, so it cannot outlive a killed worker."""

    def __init__(self, job: FitJob) -> None:
        """Raises OSError."""
        self.job, self.started_at = job, time.monotonic()
        self._process = subprocess.Popen(
            [sys.executable, *_ARGUMENTS],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            process_group=0,  # so that Ctrl-C reaches only the server, which then stops the child
            creationflags=_CREATION_FLAGS,
        )
        assert self._process.stdin
        with suppress(OSError):  # the child has already exited, which `poll` reports
            self._process.stdin.write(msgspec.json.encode(job) + b"\n")
        if sys.platform != "win32":
            with suppress(OSError):
                niceness = os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS_INCREMENT
                os.setpriority(os.PRIO_PROCESS, self._process.pid, niceness)

    def poll(self) -> FitResult | None:
        """Return None while the child is running and within `FIT_TIMEOUT_SECONDS`."""
        exit_code = self._process.poll()
        if exit_code is None:
            is_overdue = time.monotonic() - self.started_at > FIT_TIMEOUT_SECONDS
            return FitResult("timeout", f"no result within {FIT_TIMEOUT_SECONDS} s") if is_overdue else None
        if exit_code < 0:
            return FitResult("killed", f"killed by signal {-exit_code}")
        if exit_code == 0:
            return FitResult("ok")
        assert self._process.stdout
        return FitResult(
            "failed", self._process.stdout.read(200).decode(errors="replace") or f"exit status {exit_code}"
        )

    def close(self) -> None:
        with self._process:
            self._process.kill()
