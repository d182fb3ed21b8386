"""The request log: one line for each request, to a file descriptor or, in a host application, to `logging`."""

import json
import logging
import os
import select
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Literal, Protocol

from ...decision.jsontext import dump_json
from .summary import RequestSummary, quote_log_value

LogFormat = Literal["text", "json"]

_MAX_QUEUED_LINES = 10_000
_CLOSE_TIMEOUT_SECONDS = 5
_ATOMIC_WRITE_BYTES = getattr(select, "PIPE_BUF", 512)  # Windows lacks it


class RequestLog(Protocol):
    def log_request(self, summary: RequestSummary) -> None: ...


class EmbeddedRequestLog:
    """Logs each request to `probity.requests` at level INFO. The host's handlers add the time and the level."""

    def __init__(self, log_format: LogFormat) -> None:
        self._logger, self._log_format = logging.getLogger("probity.requests"), log_format

    def log_request(self, summary: RequestSummary) -> None:
        if not self._logger.isEnabledFor(logging.INFO):
            return
        if self._log_format == "json":
            self._logger.info("%s", dump_json({"message": "request", **summary.build_log_fields()}).decode())
        else:
            self._logger.info("request %s", _format_text_fields(summary))


class LogWriter(logging.Handler):
    """The server's request log. A thread does the writing, so a blocked sink drops lines and blocks no request.

    It is also a `logging` handler, so that libraries' warnings use the same queue and format.
    """

    def __init__(self, descriptor: int, log_format: LogFormat, on_drop: Callable[[], None]) -> None:
        super().__init__()
        self._descriptor, self._log_format, self._on_drop = descriptor, log_format, on_drop
        self._lines: deque[bytes] = deque()
        self._wake_event = threading.Event()
        self._is_closing = False
        self._writer_thread = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer_thread.start()

    def log_request(self, summary: RequestSummary) -> None:
        if self._log_format == "json":
            fields = summary.build_log_fields()
            self._enqueue_line(
                dump_json({"time": _format_current_time(), "level": "info", "message": "request", **fields}) + b"\n"
            )
        else:
            self._enqueue_line(f"{_format_current_time()} info request {_format_text_fields(summary)}\n".encode())

    def emit(self, record: logging.LogRecord) -> None:
        level, message = record.levelname.lower(), record.getMessage()
        if record.exc_info and record.exc_info[1]:
            message = f"{message.partition(chr(10))[0]}: {_describe_exception(record.exc_info[1])}"
        if self._log_format == "json":
            line = json.dumps(
                {"time": _format_current_time(), "level": level, "message": message}, separators=(",", ":")
            )
        else:
            line = f"{_format_current_time()} {level} {message.encode('unicode_escape').decode()}"
        self._enqueue_line(f"{line}\n".encode())

    def close(self) -> None:
        self._is_closing = True
        self._wake_event.set()
        self._writer_thread.join(_CLOSE_TIMEOUT_SECONDS)
        super().close()

    def _enqueue_line(self, line: bytes) -> None:
        if len(self._lines) < _MAX_QUEUED_LINES:
            self._lines.append(line)
            if not self._wake_event.is_set():
                self._wake_event.set()
        else:
            self._on_drop()

    def _write_until_closed(self) -> None:
        while not self._is_closing or self._lines:
            if not self._is_closing:
                self._wake_event.wait()
                self._wake_event.clear()
            while self._lines:
                # A write of up to PIPE_BUF bytes to a pipe is atomic, so workers' lines never interleave.
                batch = self._lines.popleft()
                while self._lines and len(batch) + len(self._lines[0]) <= _ATOMIC_WRITE_BYTES:
                    batch += self._lines.popleft()
                with suppress(OSError):
                    while batch:
                        batch = batch[os.write(self._descriptor, batch) :]
                for _ in range(batch.count(b"\n")):
                    self._on_drop()


def log_internal_error(request_id: str, error: Exception) -> None:
    """Log `error` without `exc_info`, from which a host's handler would print its message."""
    message = "Internal error in request %s: %s"
    logging.getLogger("probity").error(message, quote_log_value(request_id), _describe_exception(error))


def _describe_exception(error: BaseException) -> str:
    """Return the type and the stack of `error`, without its message, which could quote request content."""
    frames = traceback.extract_tb(error.__traceback__)
    stack = " > ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {stack}"


def _format_text_fields(summary: RequestSummary) -> str:
    fields = summary.build_log_fields()
    fields["id"] = quote_log_value(summary.id)
    if "model" in fields:
        fields["model"] = quote_log_value(str(fields["model"]))
    return _build_line_template(*fields) % tuple(fields.values())


@cache
def _build_line_template(*names: str) -> str:
    return " ".join(f"{name}=%s" for name in names)


def _format_current_time() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_format_epoch_seconds(seconds)}.{milliseconds:03}Z"


@lru_cache(maxsize=1)
def _format_epoch_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
