"""The command `probity journal delete`."""

import os
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from ..journal.erasure import IncompleteErasureError, erase_entries
from ..journal.subjects import parse_subjects
from ..stores.connection import StoreUnavailableError
from .journal import open_journal
from .terminal import print_json


class _IncompleteError(click.ClickException):
    exit_code = 2


def delete_entries(
    user_ids: Sequence[str], request_ids: Sequence[str], key: str | None, config_path: Path | None, as_json: bool
) -> None:
    try:
        subjects = parse_subjects(list(map(os.fsencode, user_ids)), list(map(os.fsencode, request_ids)))
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if key is not None and not (key and key.isprintable()):
        raise click.BadParameter("It must be the name of a caller key.", param_hint="--key")
    with open_journal(config_path) as database:
        try:
            result = erase_entries(database, subjects, key)
        except IncompleteErasureError as error:
            raise _IncompleteError(str(error)) from None
        except StoreUnavailableError as error:
            raise _IncompleteError(f"The journal is unavailable ({error}), so the deletion is incomplete.") from None
    if as_json:
        print_json(msgspec.to_builtins(result))
    elif result.entry_count:
        click.echo(f"Entries deleted: {result.entry_count:,}. Labels deleted: {result.label_count:,}.")
    else:
        click.echo("No entry matched, so nothing was deleted.")
