"""Runs the event loop of a command that makes many upstream calls."""

import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

import click

from ..runtime.event_loop import run_event_loop
from ..server.sockets import raise_open_file_limit
from .terminal import convert_errors

T = TypeVar("T")

_INTERRUPTED_EXIT_STATUS = 130


def run_job(job: Coroutine[Any, Any, T], interrupt_message: str) -> T:
    """Run `job` in a new event loop. On Ctrl-C, print `interrupt_message` and exit."""
    raise_open_file_limit()
    try:
        with convert_errors():
            return run_event_loop(job)
    except KeyboardInterrupt:
        click.echo(interrupt_message, err=True)
        sys.exit(_INTERRUPTED_EXIT_STATUS)
