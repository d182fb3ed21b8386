"""The demo's calibration step: a rule on a score whose wording changes on every call, and a biased fallback."""

import asyncio
import operator
import time
from collections.abc import Iterable
from typing import Any

import click
import httpx

from ...routing.calibration_state import FULL_PAIR_COUNT
from ...routing.readiness import assess_readiness
from ...routing.table import Alias, RoutingTable
from ...simulator.app import Simulator
from ...simulator.script import Script, SimulatedModel
from ..terminal import print_heading, print_table

SCRIPT = Script(
    models={
        "steady": SimulatedModel(skill=2),
        "alarmist": SimulatedModel(skill=2, level_bias=[0, 1, 3, 6]),
    }
)
_THRESHOLD = 2.5
_LEVELS = ("low", "normal", "high", "critical")
_TEST_TICKETS = range(200)
_TRAINING_TICKETS = range(_TEST_TICKETS.stop, _TEST_TICKETS.stop + FULL_PAIR_COUNT)
_MAX_CONCURRENCY = 4
_FIT_TIMEOUT_SECONDS = 60
_ALIAS, _REFERENCE_ALIAS = "urgency", "urgency-reference"
_REFERENCE_PROVIDER = "typesafe"


def build_aliases() -> dict[str, Any]:
    reference, fallback = (
        {"upstream": upstream, "model": model, "usd_per_million_input_tokens": 0.1}
        for upstream, model in zip((_REFERENCE_PROVIDER, "openai"), SCRIPT.models, strict=True)
    )
    return {
        _ALIAS: {"targets": [reference, fallback], "calibration": "auto"},
        _REFERENCE_ALIAS: {"targets": [reference]},  # not sampled, so that no test ticket is in the fit
    }


async def run_calibration_step(client: httpx.AsyncClient, table: RoutingTable, simulator: Simulator) -> None:
    print_heading(f"5. An app pages an engineer if urgency.score>={_THRESHOLD}. Its fallback scores higher (simulated)")
    click.echo(f'The wording changes on every call: "{_build_instructions(0)}"')
    click.echo(f"With `calibration: auto`, the gateway learns by itself from {FULL_PAIR_COUNT} ordinary requests:")
    alias, simulator.latency = table.find_alias(_ALIAS), 0
    _print_readiness(alias, "before")
    await _score_tickets(client, _ALIAS, _TRAINING_TICKETS)
    reference_replies = await _score_tickets(client, _REFERENCE_ALIAS, _TEST_TICKETS)
    await _wait_for_full_fit(alias)
    _print_readiness(alias, "after")

    click.echo(f"Then the first model goes down, and the fallback answers {len(_TEST_TICKETS)} other tickets:")
    simulator.faults[_REFERENCE_PROVIDER] = "down"
    _print_actions(reference_replies, await _score_tickets(client, _ALIAS, _TEST_TICKETS))


async def _wait_for_full_fit(alias: Alias) -> None:
    """Wait for a map that was fitted on `FULL_PAIR_COUNT` pairs. The gateway may fit one on fewer first."""
    assert alias.calibration_index
    deadline = time.monotonic() + _FIT_TIMEOUT_SECONDS
    while not any(group_map.row_count >= FULL_PAIR_COUNT for group_map in alias.calibration_index.calibration.maps):
        if time.monotonic() > deadline:
            raise click.ClickException(f"The fallback was not calibrated within {_FIT_TIMEOUT_SECONDS} s.")
        await asyncio.sleep(0.05)


def _print_readiness(alias: Alias, caption: str) -> None:
    (target,) = assess_readiness([alias])[0].targets
    pair_count = sum(group.pair_count for group in target.groups)
    click.echo(f"  {caption}: {target.target} is {target.state}, with {pair_count} pairs of answers")


def _print_actions(reference_replies: list[Any], outage_replies: list[Any]) -> None:
    reference_actions = _list_actions(reply["answers"]["urgency"] for reply in reference_replies)
    uncalibrated_actions = _list_actions(reply["usage"]["probity"]["calibration"][0] for reply in outage_replies)
    calibrated_actions = _list_actions(reply["answers"]["urgency"] for reply in outage_replies)
    rows = [
        (
            description,
            reply["model"],
            f"{sum(actions)} of {len(actions)}",
            sum(map(operator.ne, actions, reference_actions)),
        )
        for description, reply, actions in (
            ("the first model, when up", reference_replies[0], reference_actions),
            ("the fallback, uncalibrated", outage_replies[0], uncalibrated_actions),
            ("the fallback, calibrated", outage_replies[0], calibrated_actions),
        )
    ]
    print_table(("answered by", "model", "tickets paged", "actions that differ"), rows)


def _list_actions(answers: Iterable[Any]) -> list[bool]:
    return [answer["score"] >= _THRESHOLD for answer in answers]


async def _score_tickets(client: httpx.AsyncClient, alias: str, ticket_numbers: range) -> list[Any]:
    """Return the reply body of each ticket, in order."""
    semaphore = asyncio.Semaphore(_MAX_CONCURRENCY)

    async def score_ticket(ticket_number: int) -> Any:
        question = {"type": "score", "instructions": _build_instructions(ticket_number), "criteria": _LEVELS}
        body = {"model": alias, "state": _build_ticket_text(ticket_number), "questions": {"urgency": question}}
        async with semaphore:
            response = await client.post("/v1/systemone", json=body, timeout=60)
        return response.raise_for_status().json()

    return await asyncio.gather(*map(score_ticket, ticket_numbers))


def _build_instructions(ticket_number: int) -> str:
    return f"How urgent is this ticket from customer {1000 + ticket_number}?"


def _build_ticket_text(ticket_number: int) -> str:
    """Embed the label in the text. The simulator parses it and adds noise to produce each model's answer."""
    return f"Ticket {ticket_number}, urgency={_LEVELS[ticket_number % len(_LEVELS)]}"
