"""Runs several workers, replaces any that exits, and forwards signals to them.

uvicorn's supervisor restarts its workers on SIGHUP, which would lose their circuit breakers and caches.
"""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import closing, suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from ..config.loader import ConfigError, ConfigSource
from ..config.schema import Config
from ..telemetry.log import LogFormat, LogWriter

assert sys.platform != "win32"  # `serve` rejects several workers there, and mypy skips the rest of this module


class Supervisor:
    def __init__(
        self, source: ConfigSource, config: Config, listeners: list[socket.socket], log_format: LogFormat
    ) -> None:
        self._source, self._config, self._listeners, self._log_format = source, config, listeners, log_format
        self._workers: list[BaseProcess] = []
        self._is_stopping = False

    def run(self) -> None:
        log_writer = LogWriter(sys.stdout.fileno(), self._log_format, on_drop=lambda: None)
        logging.getLogger().addHandler(log_writer)
        with closing(log_writer), tempfile.TemporaryDirectory(prefix="probity-metrics-") as metrics_directory:
            # prometheus_client reads this when it is imported.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
            from prometheus_client.multiprocess import mark_process_dead

            # Workers inherit this, so a SIGHUP cannot kill one that is still starting.
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            self._workers = [self._start_worker(listener) for listener in self._listeners]
            for signal_number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
                signal.signal(signal_number, self._forward_signal)
            while not self._is_stopping:
                wait([worker.sentinel for worker in self._workers], timeout=0.5)
                self._refresh_config()
                for index, worker in enumerate(self._workers):
                    if not worker.is_alive() and not self._is_stopping:
                        _log_worker_exit(worker)
                        mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
                        self._workers[index] = self._start_worker(self._listeners[index])
                        time.sleep(0.5)  # limits the restart rate of a worker that cannot start
            for listener in self._listeners:
                listener.close()
            for worker in self._workers:
                worker.terminate()
            for worker in self._workers:
                worker.join()

    def _start_worker(self, listener: socket.socket) -> BaseProcess:
        arguments = (self._source, self._config, listener, self._log_format, os.getpid())
        worker = multiprocessing.get_context("spawn").Process(target=_run_worker_process, args=arguments)
        worker.start()
        return worker

    def _refresh_config(self) -> None:
        """Keep the last valid config, so that a replacement worker starts even if the file is now invalid."""
        with suppress(ConfigError):
            if self._source.read_current_files() != self._source.loaded_files:
                self._config = self._source.reload(self._config)

    def _forward_signal(self, signal_number: int, _frame: object) -> None:
        self._is_stopping |= signal_number != signal.SIGHUP
        for worker in self._workers:
            if worker.pid and worker.is_alive() and signal_number != signal.SIGINT:
                os.kill(worker.pid, signal_number)


def _log_worker_exit(worker: BaseProcess) -> None:
    exit_code = worker.exitcode or 0
    cause = (
        f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
        if exit_code < 0
        else f"exited with status {exit_code}"
    )
    logging.getLogger("probity").error("Worker %s %s, and is being replaced", worker.pid, cause)


def _run_worker_process(
    source: ConfigSource, config: Config, listener: socket.socket, log_format: LogFormat, supervisor_pid: int
) -> None:
    from .worker import run_worker  # imports prometheus_client, so only in the worker

    run_worker(source, config, listener, log_format, supervisor_pid)
