"""`probity init`: writes a config for the provider keys in the environment. It never overwrites a file."""

import os
from pathlib import Path

import click

from ..config.defaults import MISSING_PROVIDER_KEY_HINT, build_default_yaml, find_providers
from ..config.schema import hash_secret
from .keys import generate_secret


def run_init(config_path: Path) -> None:
    providers = find_providers(os.environ)
    if not providers:
        raise click.ClickException(f"There is no provider key in the environment; {MISSING_PROVIDER_KEY_HINT}.")
    key = generate_secret()
    try:
        with open(config_path, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(build_default_yaml(providers, hash_secret(key), journal=True))
    except FileExistsError:
        raise click.ClickException(
            f"{config_path} already exists. Move it, or name another file with --config."
        ) from None
    option = "" if config_path == Path("probity.yaml") else f" --config {config_path}"
    click.echo(f"Wrote {config_path} for {', '.join(provider.name for provider in providers)}.")
    click.echo(f"It contains only a hash of the caller key, so save the key now: {key}")
    click.echo(f"Next: `probity check --live{option}`, then `probity serve{option}`.")
