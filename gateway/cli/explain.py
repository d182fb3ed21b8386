"""`probity explain`: prints an `Explanation`. The exit status is 1 if no target can serve the request."""

import sys
from pathlib import Path

import click
import msgspec
from msgspec.structs import asdict

from ..analysis.formatting import format_dollars
from ..config.redaction import redact_if_secret
from ..config.schema import Config
from ..config.validation import format_suggestion
from ..core.caller import ANONYMOUS_CALLER, Caller
from ..datasets.requests import read_request
from ..pipeline.stored_calibration import load_stored_calibrations
from ..routing.table import RoutingTable
from .destinations import print_destinations
from .explanation import CalibrationExplanation, Explanation, explain_request
from .terminal import convert_errors, escape_control_characters, load_config, print_heading, print_json, print_table


def run_explain(
    file: Path, config_path: Path | None, model: str | None, dialect: str | None, key_name: str | None, as_json: bool
) -> None:
    config = load_config(config_path)
    routing_table, caller = RoutingTable(config), _build_caller(config, key_name)
    load_stored_calibrations(config, routing_table)
    with convert_errors():
        request = read_request(file.read_bytes(), dialect)
        model = model or request.model or config.default_model
        alias = routing_table.find_alias(model)
        caller.require_model(alias.name, model)
        explanation = explain_request(routing_table, alias, request, caller, include_media=as_json)
    if as_json:
        _print_as_json(explanation)
    else:
        _print_as_text(explanation)
    sys.exit(not explanation.candidates)


def _build_caller(config: Config, key_name: str | None) -> Caller:
    if key_name is None:
        return ANONYMOUS_CALLER
    if key_name not in config.keys:
        hint = format_suggestion(key_name, config.keys, "give a name under keys, not a secret")
        raise click.BadParameter(f"unknown key {redact_if_secret(key_name)}; {hint}", param_hint="--key")
    return Caller.from_config(key_name, b"", config.keys[key_name])


def _print_as_json(explanation: Explanation) -> None:
    # `msgspec.to_builtins` does not support the lossless floats in `bodies`.
    candidates, ruled_out = list(map(asdict, explanation.candidates)), list(map(asdict, explanation.ruled_out))
    fields = asdict(explanation) | {"candidates": candidates, "ruled_out": ruled_out}
    fields["destinations"] = msgspec.to_builtins(explanation.destinations)
    if calibration := fields.pop("calibration"):
        fields["calibration"] = msgspec.to_builtins(calibration)
    print_json(fields)


def _print_as_text(explanation: Explanation) -> None:
    candidates = explanation.candidates
    click.echo(f"A request in the {explanation.dialect} dialect, for the alias {explanation.alias}.")
    if len(candidates) > 1:
        click.echo(f"With no latency measured yet, the next target starts after {explanation.attempt_timeout:.1f} s.")
        if len({candidate.priority for candidate in candidates}) < len(candidates):
            click.echo("Targets of equal priority are selected at random, by weight.")
    click.echo()
    rows: list[tuple[object, ...]] = [
        (order, candidate.target, candidate.priority, f"{candidate.weight:g}", candidate.mode)
        for order, candidate in enumerate(candidates, 1)
    ]
    rows += [("-", excluded.target, None, None, f"ruled out: {excluded.reason}") for excluded in explanation.ruled_out]
    print_table(("order", "target", "priority", "weight", "mode"), rows)
    if explanation.destinations:
        print_destinations(explanation.destinations)
    if explanation.calibration:
        _print_calibration(explanation.calibration)
    for candidate in candidates:
        print_heading(f"{candidate.target}: POST {candidate.url}")
        cost = "no price" if (usd := candidate.estimated_cost_usd) is None else format_dollars(usd)
        click.echo(f"Estimated: {candidate.estimated_input_tokens:,} input tokens, {cost}")
        for name, value in candidate.headers.items():
            click.secho(escape_control_characters(f"{name}: {value}"), dim=True)
        for body in candidate.bodies:
            print_json(body)


def _print_calibration(calibration: CalibrationExplanation) -> None:
    print_heading(f"Calibration to the reference, {calibration.reference}")
    print_table(
        ("target", "question", "map", "matched by", "rows", "fitted on"),
        [
            (row.target, row.question, row.method or "no map", row.group_level, row.row_count, row.model)
            for row in calibration.questions
        ],
    )
