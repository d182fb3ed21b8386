"""`probity serve`: loads the config, binds the listeners, and starts one worker or a supervisor of several."""

import sys
from pathlib import Path
from typing import Literal

import click

from ..config.loader import ConfigSource, check_state_directory_optional
from ..server.sockets import create_listeners, raise_open_file_limit
from ..stores.state_directory import find_write_error
from .terminal import convert_errors


def run_serve(config_path: Path | None, log_format: Literal["text", "json"], **overrides: object) -> None:
    with convert_errors():
        source = ConfigSource.find(config_path, **overrides)
        config = source.load()
        server = config.server
        if config.state_dir and (write_error := find_write_error(config.state_dir)):
            check_state_directory_optional(config, write_error)
    if server.workers > 1 and sys.platform == "win32":
        raise click.ClickException(
            f"server.workers is {server.workers}, but Windows supports only 1. Pass --workers 1, or use Linux."
        )
    try:
        listeners = create_listeners(server.host, server.port, server.workers)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {server.host}:{server.port}: {error.strerror}") from None
    raise_open_file_limit()
    if server.workers == 1:
        from ..server.worker import run_worker

        run_worker(source, config, listeners[0], log_format)
    elif sys.platform != "win32":
        from ..server.supervisor import Supervisor

        Supervisor(source, config, listeners, log_format).run()
