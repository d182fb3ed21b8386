"""Terminal output for all commands, and config loading that reports errors as messages without a traceback."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import jiter

from ...decision.errors import ProbityError
from ..config.loader import ConfigSource, require_state_access
from ..config.placeholders import SecretPlaceholders
from ..config.schema import Config, StateConfig
from ..config.state_directory import find_service_config

if TYPE_CHECKING:
    from tqdm import tqdm

    from ..datasets.dataset import Dataset

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@contextmanager
def convert_errors() -> Iterator[None]:
    """Convert a ProbityError to a ClickException, which click prints before it exits with status 1."""
    try:
        yield
    except ProbityError as error:
        raise click.ClickException("\n".join(map(escape_control_characters, str(error).splitlines()))) from None


def load_config(path: Path | None, placeholders: SecretPlaceholders | None = None) -> Config:
    with convert_errors():
        return ConfigSource.find(path).load(placeholders=placeholders)


def load_config_for_calls(path: Path | None, *, calibrated: bool = True) -> Config:
    """Load the config of a command that makes billed calls, and check that it can access the gateway's ledger."""
    with convert_errors():
        config = ConfigSource.find_for_calls(path).load(read_calibrations=calibrated)
        if not config.redis_url:
            require_state_access(config)
        return config


def load_state_config(path: Path | None) -> StateConfig:
    """Load only the stores' settings: from `path`, the working directory, or else the system service's config."""
    with convert_errors():
        config = ConfigSource(ConfigSource.find(path).path or find_service_config()).load_state()
        if not (config.redis_url or (config.journal and config.journal.url)):
            require_state_access(config)
        return config


def escape_control_characters(text: object) -> str:
    """Escape control characters, so that text from a file or an upstream cannot inject terminal escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", str(text))


def print_heading(text: str) -> None:
    click.secho(f"\n{escape_control_characters(text)}", bold=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from tabulate import tabulate

    cells = [["" if cell is None else escape_control_characters(cell) for cell in row] for row in rows]
    click.echo(tabulate(cells, list(map(escape_control_characters, headers)), disable_numparse=True))


def print_json(value: object) -> None:
    click.echo("\n".join(map(escape_control_characters, jiter.to_json(value, indent=2).decode().split("\n"))))


def create_progress_bar(dataset: "Dataset | None", completed_count: int = 0) -> "tqdm[Any]":
    """Return a bar that is displayed if stderr is a terminal. `dataset` is None for a stream of unknown length."""
    from tqdm import tqdm

    bar = tqdm(unit=" rows", initial=completed_count, disable=None, leave=False)
    if not bar.disable and dataset:
        bar.total = dataset.count_rows()
    return bar
