"""`probity simulate`: serves the provider simulator on the loopback interface."""

import logging
from contextlib import ExitStack
from pathlib import Path

import click
import uvicorn

from ..runtime.event_loop import run_event_loop
from ..server.background import build_uvicorn_config
from ..server.sockets import create_listeners, get_listener_url, raise_open_file_limit
from ..simulator.app import FAULTS, Simulator
from ..simulator.replay.export_file import CONTENT_HINT, ExportFile
from ..simulator.replay.replayer import Replayer
from ..simulator.script import Script
from .terminal import escape_control_characters


def simulate(port: int, latency: float, script: Path | None, replay: Path | None) -> None:
    if script and replay:
        raise click.UsageError("Give --script or --replay, not both.")
    with ExitStack() as stack:
        try:
            if replay:
                export = ExportFile(stack.enter_context(replay.open("rb")))
                simulator = Simulator(latency, source=Replayer(export).find_answers)
                _print_export_summary(export)
            else:
                simulator = Simulator(latency, Script.parse(script.read_bytes()) if script else None)
        except ValueError as error:
            raise click.ClickException(escape_control_characters(f"{replay or script}: {error}")) from None
        _serve_simulator(simulator, port)


def _print_export_summary(export: ExportFile) -> None:
    click.echo(f"Replaying {export.entry_count:,} entries. Any other request is refused.")
    if export.skipped_count:
        click.echo(f"Skipped {export.skipped_count:,} entries. {CONTENT_HINT}", err=True)


def _serve_simulator(simulator: Simulator, port: int) -> None:
    (listener,) = create_listeners("127.0.0.1", port)
    url = get_listener_url(listener)
    click.echo(f"Simulating OpenAI, Gemini, TypeSafe and OpenRouter on {url}. Any key works. No model is run.")
    click.echo(f"For a fault, add +FAULT to the model's name, or PUT {url}/simulator/faults/PROVIDER/FAULT.")
    click.echo(f"Faults: {', '.join(FAULTS)}")
    raise_open_file_limit()
    # Suppress uvicorn's error for each response that the fault `cut` deliberately truncates.
    logging.getLogger("uvicorn.error").addFilter(lambda record: "without completing" not in record.getMessage())
    config = build_uvicorn_config(simulator.app, timeout_graceful_shutdown=1)
    run_event_loop(uvicorn.Server(config).serve([listener]))
