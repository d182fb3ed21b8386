"""`probity check`: validates the config, prints each alias's routes and readiness, and with `--live` probes them."""

import asyncio
import sys
from pathlib import Path

import click
import msgspec
from msgspec import Struct

from ...adapters.presets import PRESETS
from ..config.loader import ConfigSource
from ..config.placeholders import SecretPlaceholders
from ..config.prices import Price, PriceTier
from ..config.redaction import redact_if_secret
from ..config.schema import Config
from ..config.validation import list_config_warnings
from ..jobs.session import open_session
from ..routing.readiness import AliasReadiness
from ..routing.table import Alias, Route, RoutingTable
from .destinations import (
    Destination,
    format_destinations,
    list_destinations,
    list_key_destinations,
    list_key_warnings,
    print_key_destinations,
)
from .probes import StoreProbeResult, TargetProbeResult, probe_stores, probe_targets
from .readiness import print_readiness, read_readiness
from .terminal import (
    escape_control_characters,
    load_config,
    load_config_for_calls,
    print_heading,
    print_json,
    print_table,
)

_RESULT_LABELS = {True: "ok", False: "FAILED", None: "skipped"}


class _RouteSummary(Struct):
    """The field names are `--json` keys."""

    priority: int
    weight: float
    target: str
    provider: str
    url: str
    price: Price | None
    is_priced_by_model: bool
    """Callers name the model, and each gets its published price, if it has one."""


class _AliasSummary(Struct, omit_defaults=True):
    """The field names are `--json` keys. The last is present only if the alias has a calibration."""

    alias: str
    policies: list[str]
    routes: list[_RouteSummary]
    destinations: list[Destination]
    calibration: AliasReadiness | None = None


def run_check(config_path: Path | None, live: bool, no_secrets: bool, as_json: bool) -> None:
    if live and no_secrets:
        raise click.UsageError("--live needs the secrets, so it cannot be combined with --no-secrets.")
    placeholders = SecretPlaceholders() if no_secrets else None
    config = load_config_for_calls(config_path) if live else load_config(config_path, placeholders)
    table = RoutingTable(config)
    readiness = {} if no_secrets else read_readiness(config, table)  # it connects to the journal
    keys = list_key_destinations(config, table)
    aliases = [_summarize_alias(table, alias, readiness.get(name)) for name, alias in table.aliases.items()]
    config_warnings = [] if live else list_config_warnings(config)  # with `live`, the pipeline logs them
    for warning in config_warnings + list_key_warnings(keys):
        click.echo(escape_control_characters(f"Warning: {warning}."), err=True)
    if placeholders and (unchecked_secrets := _list_unchecked_secrets(config, placeholders)):
        click.echo(escape_control_characters(f"Not checked: {', '.join(unchecked_secrets)}."), err=True)
    target_results, store_results = asyncio.run(_probe_all(config)) if live else ([], [])
    if as_json:
        print_json(
            msgspec.to_builtins({"aliases": aliases, "live": target_results, "stores": store_results, "keys": keys})
        )
    else:
        click.echo(f"The config from {ConfigSource.find(config_path)} is valid.")
        for alias in aliases:
            _print_alias(alias, is_default=alias.alias == config.default_model)
        _print_prices(aliases)
        print_key_destinations(keys)
        _print_probe_results(target_results, store_results)
    sys.exit(any(result.ok is False for result in target_results) or not all(result.ok for result in store_results))


def _list_unchecked_secrets(config: Config, placeholders: SecretPlaceholders) -> list[str]:
    return [f"${{{redact_if_secret(name)}}}" for name in placeholders.variable_names] + [
        f"upstreams.{redact_if_secret(name)}.{setting}"
        for name, upstream in config.upstreams.items()
        for setting in ("api_key_file", "api_key_command")
        if getattr(upstream, setting)
    ]


def _summarize_alias(table: RoutingTable, alias: Alias, readiness: AliasReadiness | None) -> _AliasSummary:
    routes, destinations = list(map(_summarize_route, alias.routes)), list_destinations(table, alias)
    return _AliasSummary(alias.name, alias.config.policies, routes, destinations, readiness)


def _summarize_route(route: Route) -> _RouteSummary:
    price = route.find_price()
    return _RouteSummary(
        priority=route.priority,
        weight=route.target.weight or 1,
        target=route.label,
        provider=route.upstream.provider,
        url=route.upstream.endpoint.partition("?")[0],
        price=price,
        is_priced_by_model=bool(route.is_callers_model and route.price_list and not price),
    )


async def _probe_all(config: Config) -> tuple[list[TargetProbeResult], list[StoreProbeResult]]:
    async with open_session(config, "check", is_low_priority=False) as session:
        return await probe_targets(session), await probe_stores(session)


def _print_alias(alias: _AliasSummary, *, is_default: bool) -> None:
    tags = ["default", *alias.policies] if is_default else alias.policies
    print_heading(f"{alias.alias} ({', '.join(tags)})" if tags else alias.alias)
    print_table(
        ("priority", "weight", "target", "provider", "url"),
        [(route.priority, f"{route.weight:g}", route.target, route.provider, route.url) for route in alias.routes],
    )
    click.echo(f"\nContent can reach: {format_destinations(alias.destinations)}")
    if alias.calibration:
        click.echo()
        print_readiness(alias.calibration)


def _print_prices(aliases: list[_AliasSummary]) -> None:
    print_heading("Prices, in USD for a million tokens")
    rows = dict.fromkeys((route.target, *_describe_price(route)) for alias in aliases for route in alias.routes)
    print_table(("target", "price", "source"), rows)


def _describe_price(route: _RouteSummary) -> tuple[str, str]:
    """Return the price and its source."""
    if route.price:
        return "; ".join(map(_format_tier, route.price.tiers)), route.price.source
    if route.is_priced_by_model:
        return "by the requested model", "genai-prices"
    return "no price", "self-hosted" if PRESETS[route.provider].is_self_hosted else "not published"


def _format_tier(tier: PriceTier) -> str:
    input_rate = tier.usd_per_million_input_tokens
    rates_with_defaults = {
        "output": (tier.usd_per_million_output_tokens, 0),
        "cached": (tier.usd_per_million_cached_tokens, input_rate),
        "cache write": (tier.usd_per_million_cache_write_tokens, input_rate),
        "a call": (tier.usd_per_call, 0),
    }
    other_rates = [f"{rate:g} {name}" for name, (rate, default) in rates_with_defaults.items() if rate != default]
    text = ", ".join([f"{input_rate:g} input", *other_rates])
    return f"over {tier.min_input_tokens - 1:,} tokens, {text}" if tier.min_input_tokens else text


def _print_probe_results(target_results: list[TargetProbeResult], store_results: list[StoreProbeResult]) -> None:
    if target_results:
        print_heading("Live calls")
        print_table(
            ("target", "result", "ms", "diagnosis"),
            [(result.target, _RESULT_LABELS[result.ok], result.ms, result.diagnosis) for result in target_results],
        )
    if store_results:
        print_heading("Stores")
        print_table(
            ("store", "result", "diagnosis"),
            [(result.store, _RESULT_LABELS[result.ok], result.diagnosis) for result in store_results],
        )
