"""Starts the simulator and a gateway, and runs the demo's steps."""

import asyncio
import json
import os
import tempfile
from contextlib import AsyncExitStack, suppress
from typing import Any

import click
import httpx

from ...config.defaults import DEFAULT_PROVIDERS
from ...config.loader import parse_config
from ...config.schema import Config
from ...server.app_factory import open_app
from ...server.background import serve_in_background
from ...server.sockets import create_listeners
from ...simulator.app import Simulator
from ..terminal import print_heading, print_table
from . import history, thresholds

_TICKET = "I was charged twice for the same invoice. Please refund the duplicate payment today."
_QUESTIONS = [
    {"type": "predicate", "name": "refund", "instructions": "Does the customer want a refund of a payment?"},
    {
        "type": "choice",
        "name": "team",
        "instructions": "Which team should take this?",
        "choices": [
            {"value": "billing", "description": "An invoice, a payment or a refund"},
            {"value": "technical", "description": "Bugs and outages"},
            {"value": "sales", "description": "Plans and upgrades"},
        ],
    },
    {
        "type": "score",
        "name": "urgency",
        "instructions": "How urgent is it?",
        "levels": [{"label": "Can wait"}, {"label": "Needs a reply today"}, {"label": "Blocks their work"}],
    },
]


def run_demo(keep_serving: bool, port: int) -> None:
    with suppress(KeyboardInterrupt):
        asyncio.run(_run_servers_and_steps(keep_serving, port if keep_serving else 0))


async def _run_servers_and_steps(keep_serving: bool, port: int) -> None:
    async with AsyncExitStack() as stack:
        (listener,) = create_listeners("127.0.0.1", port)
        simulator = Simulator(0.02, thresholds.SCRIPT)
        simulator_url = await stack.enter_async_context(
            serve_in_background(simulator.app, create_listeners("127.0.0.1", 0)[0])
        )
        log_descriptor = stack.enter_context(open(os.devnull, "wb")).fileno()  # noqa: ASYNC230, SIM115
        state_dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="probity-demo-"))
        config = _build_config(simulator_url, state_dir, keep_serving)
        if keep_serving:
            await history.write_history(config)
        app = await stack.enter_async_context(open_app(config, log_descriptor, simulated=True))
        app.pipeline.services.budget_monitor.configure(history.KEYS)
        url = await stack.enter_async_context(serve_in_background(app, listener))
        client = await stack.enter_async_context(httpx.AsyncClient(base_url=url, trust_env=False))
        await _run_request_steps(client)
        if not keep_serving:  # skipped with --serve, since its request burst would dominate the console's charts
            await thresholds.run_calibration_step(client, app.pipeline.table, simulator)
        else:
            click.echo("\nStill running on simulated providers, with a week of simulated history. Ctrl-C stops it.")
            click.echo(f"Open {url}/console, or point an SDK at {url} (OpenAI's at {url}/v1) with the model auto.")
            click.echo(f"{url}/console#calibration shows what `calibration: auto` learns from that history.")
            click.echo(f"{url}/console#review has simulated decisions to label.")
            await asyncio.Event().wait()
        click.echo("\nNext: `probity demo --serve` for the console, or `probity serve` with a provider's key set.")


def _build_config(simulator_url: str, state_dir: str, keep_serving: bool) -> Config:
    targets = {
        provider.name: {"upstream": provider.name, "model": provider.model, "usd_per_million_input_tokens": 0.1}
        for provider in DEFAULT_PROVIDERS
    }

    def build_faulty_target(fault: str) -> dict[str, Any]:
        return targets["typesafe"] | {"model": f"jev-latest+{fault}"}

    chains = {name: [target] for name, target in targets.items()}
    chains |= {
        "fallback": [build_faulty_target("down"), targets["openai"]],
        "phantom": [build_faulty_target("phantom")],
    }
    chains["auto"] = list(targets.values())
    chains |= {provider.pattern: [targets[provider.name] | {"model": None}] for provider in DEFAULT_PROVIDERS}
    upstreams = {name: {"provider": name, "url": simulator_url, "api_key": "simulated"} for name in targets}
    models = {name: {"targets": chain} for name, chain in chains.items()}
    models |= history.build_aliases(targets) if keep_serving else thresholds.build_aliases()
    state = {"state_dir": state_dir, "journal": {"content": True}}
    document = {"upstreams": upstreams, "models": models, "default_model": "auto", **state}
    return parse_config(json.dumps(document).encode(), {}, "demo")


async def _run_request_steps(client: httpx.AsyncClient) -> None:
    async def send_request(model: str) -> httpx.Response:
        return await client.post("/v1/decisions", json={"model": model, "input": _TICKET, "questions": _QUESTIONS})

    click.secho("Probity demo. The gateway is real; every answer is SIMULATED, and no provider is called.", bold=True)
    click.echo(f"Ticket: {_TICKET}")
    headers = ("upstream", "answered by", "refund?", "team", "urgency (0-2)")

    print_heading("1. One OpenAI-style request through each provider (simulated)")
    print_table(headers, [_format_response_row(await send_request(provider.name)) for provider in DEFAULT_PROVIDERS])

    print_heading("2. The first target is down, so the second answers (simulated)")
    response = await send_request("fallback")
    entry_url = f"/v1/journal/{response.headers['x-request-id']}"
    click.echo(f"Attempts: {response.headers['x-probity-trail']}")
    print_table(headers, [_format_response_row(response)])

    print_heading("3. An invalid reply: the provider returns 200, but its probabilities sum to 0.93 (simulated)")
    response = await send_request("phantom")
    click.echo(
        f"HTTP {response.status_code} {response.headers['x-probity-error']}\n{response.json()['error']['message']}"
    )

    print_heading("4. Afterwards, the journal can say how the second request was answered (simulated)")
    async with asyncio.timeout(10):
        while not (response := await client.get(entry_url)).is_success:
            await asyncio.sleep(0.1)
    (entry,) = response.json()["entries"]
    click.echo(f"GET {entry_url}")
    print_table(
        ("target", "outcome", "ms"),
        [(attempt["target"], attempt["outcome"], attempt["ms"]) for attempt in entry["attempts"]],
    )


def _format_response_row(response: httpx.Response) -> tuple[str, ...]:
    refund, team, urgency = response.raise_for_status().json()["answers"]
    top_probability = max(row["probability"] for row in team["probabilities"])
    answer_cells = (
        f"{refund['probability']:.2f}",
        f"{team['choice']} ({top_probability:.2f})",
        f"{urgency['score']:.2f}",
    )
    return response.headers["x-probity-upstream"], response.headers["x-probity-model"], *answer_cells
