"""`probity keys new`: generates a caller key, and prints the config lines with its hash."""

import re
import secrets

import click

from ..config.schema import NAME_PATTERN, hash_secret


def generate_secret() -> str:
    return f"probity-{secrets.token_urlsafe(24)}"


def print_new_key(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise click.BadParameter("Expected 1 to 64 letters, digits, dots, dashes or underscores.", param_hint="NAME")
    secret = generate_secret()
    click.echo(f"The secret, which is shown only now and stored nowhere:\n\n  {secret}\n")
    click.echo("Add this under `keys:` in the config. It contains only a hash, so it is safe to commit:\n")
    click.echo(f"  {name}:\n    key: {hash_secret(secret)}\n")
    click.echo(f"To rotate {name}'s secret and keep its spend, list both until callers have changed: key: [OLD, NEW]")
