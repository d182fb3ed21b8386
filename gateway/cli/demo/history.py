"""Generates eight days of simulated journal entries and spend for the console.

The history has a daily traffic cycle, outages, shadow traffic, and a new model version that drifts.
It includes calibration samples but no maps: the gateway fits those after it starts. Some decisions have simulated
labels, and the rest can be reviewed.
"""

import json
import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from msgspec import structs

from ....decision.errors import DecisionError
from ....decision.request import Request
from ....decision.rounding import Tolerance
from ....decision.usage import Usage
from ....decision.verifier import UnverifiedAnswer, UnverifiedReply, Verified, verify_reply
from ...config.schema import AutoCalibrationConfig, Config, KeyConfig
from ...core.caller import CALIBRATION_CALLER, SHADOW_CALLER
from ...core.interface import Attempt, Context, Decision
from ...datasets.requests import read_request
from ...journal.database import JournalDatabase
from ...journal.entry import SAMPLE_PREFIX, EntryKey, LabelSource, build_stored_outcome
from ...journal.entry_row import EntryRow
from ...journal.label_items import LabelChange
from ...journal.label_table import apply_changes
from ...journal.request_record import build_request_record
from ...routing.calibration_state import FULL_PAIR_COUNT
from ...stores.backend import Account, AccountLine, format_epoch_day
from ...stores.connection import run_background_tasks
from ...stores.sqlite_backend import SqliteBackend
from ...telemetry.metrics import Metrics

KEYS = {
    "helpdesk": KeyConfig(key=["simulated"], daily_budget_usd=0.05, monthly_budget_usd=1),
    "checkout": KeyConfig(key=["simulated"], daily_budget_usd=0.025, monthly_budget_usd=0.25),
}
"""The history's callers, for the budget gauge. They are not in the config, so that the demo needs no key."""

_ALIAS, _SHADOW_ALIAS = "triage", "gemini"
_FIRST_TARGET, _FALLBACK_TARGET, _SHADOW_TARGET = "typesafe/jev-latest", "openai/gpt-6-luna", "gemini/gemini-decision-1"
_HOUR, _DAY = 3600, 86400
_MEAN_INTERVAL_SECONDS = 60  # short enough to fill the per-minute chart of the last hour
_SHADOW_RATE = 0.2
_USD_PER_TOKEN = {_FIRST_TARGET: 0.04e-6, _FALLBACK_TARGET: 0.1e-6, _SHADOW_TARGET: 0.08e-6}
_LABEL_RATES: dict[LabelSource, float] = {"audit": 0.02, "feedback": 0.05}
_TICKETS = {
    "billing": [
        "I was charged twice for invoice {}. Please send the second payment back.",
        "We cancelled in March, but you still took ${} from our card. I would like that returned.",
        "Order {} was billed at the full price, although we had a discount code. Can you repay the difference?",
    ],
    "technical": [
        "The export has crashed since update {}.",
        "Nobody on our team can sign in. The page shows error {} and then reloads.",
        "Search takes {} seconds, and sometimes returns nothing. It was fine last week.",
    ],
    "sales": [
        "What would {} more seats cost?",
        "We are a school with {} teachers. Do you have a plan for education?",
        "Could someone show us the enterprise plan? We would start with {} users.",
    ],
}
_QUESTIONS = {
    "refund": {"type": "noul", "instructions": "Does the customer want a refund?"},
    "team": {"type": "choice", "instructions": "Which team should take this?", "criteria": dict.fromkeys(_TICKETS)},
}


class _HistoryRow(NamedTuple):
    row: EntryRow
    charged_key: str
    decision: Decision
    true_answers: Sequence[int] = ()
    """The index of each question's true answer. Empty unless a caller received answers."""


def build_aliases(targets: Mapping[str, Any]) -> dict[str, Any]:
    policies = {"shadow": {"to": _SHADOW_ALIAS, "sample": _SHADOW_RATE}, "calibration": "auto"}
    return {_ALIAS: {"targets": [targets["typesafe"], targets["openai"]], **policies}}


async def write_history(config: Config) -> None:
    assert config.state_dir
    rows = list(_generate_entries(random.Random(0), time.time()))
    account_lines: dict[tuple[str, str], dict[str, AccountLine]] = {}
    for row, key_name, decision, _ in rows:
        lines = account_lines.setdefault((key_name, format_epoch_day(row.record.timestamp // (_DAY * 10**6))), {})
        last_attempt = decision.trail[-1]
        line = lines.setdefault(last_attempt.target, AccountLine(last_attempt.alias, last_attempt.target))
        line.requests, line.usd = line.requests + 1, line.usd + (decision.cost or 0)
    with closing(JournalDatabase(config)) as database:
        database.write([history_row.row for history_row in rows])
        _write_labels(database, rows, random.Random(0))
    ledger = SqliteBackend(config.state_dir, Metrics())
    async with run_background_tasks([ledger.serve()]):
        for (key_name, day), lines in account_lines.items():
            await ledger.store_account(Account(key_name, day, "history", list(lines.values())))


def _write_labels(database: JournalDatabase, rows: Sequence[_HistoryRow], rng: random.Random) -> None:
    with database.open_transaction() as connection:
        for source, rate in _LABEL_RATES.items():
            changes = []
            for row, _, _, true_answers in rng.sample(rows, round(rate * len(rows))):
                record = row.record
                entry = EntryKey(record.timestamp, record.request_id, record.batch_index, record.key_name)
                changes += [
                    LabelChange(entry, _ALIAS, record.question_set[0], *label) for label in enumerate(true_answers)
                ]
            apply_changes(connection, changes, source)


def _generate_content(team: str, number: int) -> object:
    """Return a ticket as text, as a JSON object or as a conversation."""
    text = _TICKETS[team][number % len(_TICKETS[team])].format(number)
    if number % 5 == 0:
        return {"channel": "email", "customer": {"plan": "business", "seats": number % 40 + 1}, "message": text}
    if number % 5 == 1:
        return [{"role": "assistant", "content": "Hello! How can I help?"}, {"role": "user", "content": text}]
    return text


def _generate_entries(rng: random.Random, now: float) -> Iterator[_HistoryRow]:
    """Yield the journal's rows, oldest first."""
    age_seconds, pair_counts = 8.0 * _DAY, Counter[str | None]()
    sample_rate = AutoCalibrationConfig().sample
    while age_seconds > 0:
        team, key_name = rng.choice(list(_TICKETS)), rng.choice(["helpdesk", "helpdesk", "checkout"])
        body = {"state": _generate_content(team, rng.randint(2, 900)), "questions": _QUESTIONS}
        request = read_request(json.dumps(body).encode(), "typesafe")
        context = Context(request_id=f"req_{rng.getrandbits(96):024x}", started=0, deadline=0)
        record = structs.replace(
            build_request_record(context, _ALIAS, request, store_content=True),
            timestamp=int((now - age_seconds) * 1e6),
            key_name=key_name,
        )
        decision = _simulate_decision(rng, request, team, age_seconds)
        row = EntryRow.from_outcome(record, decision.cost, build_stored_outcome(decision))
        true_answers = () if decision.error_code else (int(team == "billing"), list(_TICKETS).index(team))
        yield _HistoryRow(row, key_name, decision, true_answers)
        if not decision.error_code and rng.random() < _SHADOW_RATE:
            result = _simulate_result(rng, request, team, "gemini-decision-1-simulated", logit_scale=0.6)
            shadow = Decision(outcome=result, trail=[_simulate_attempt(rng, _SHADOW_TARGET, "ok", 260, result)])
            yield _HistoryRow(
                EntryRow.from_outcome(record, shadow.cost, build_stored_outcome(shadow, shadow=_SHADOW_ALIAS)),
                SHADOW_CALLER.name,
                shadow,
            )
        attempt = decision.trail[-1]
        is_sampled = pair_counts[attempt.model_version] < FULL_PAIR_COUNT or rng.random() < sample_rate
        if is_sampled and attempt.target == _FIRST_TARGET and not decision.error_code:
            pair_counts[attempt.model_version] += 1
            sample = _simulate_fallback(rng, request, team)
            outcome = build_stored_outcome(sample, shadow=SAMPLE_PREFIX + _FALLBACK_TARGET)
            yield _HistoryRow(EntryRow.from_outcome(record, sample.cost, outcome), CALIBRATION_CALLER.name, sample)
        load_factor = 1 + math.cos(2 * math.pi * age_seconds / _DAY) * 0.7  # peaks at the current time of day
        age_seconds -= rng.expovariate(load_factor / _MEAN_INTERVAL_SECONDS)


def _simulate_decision(rng: random.Random, request: Request, team: str, age_seconds: float) -> Decision:
    is_new_version = age_seconds < 20 * _HOUR
    if 50 * _HOUR < age_seconds < 55 * _HOUR or 1200 < age_seconds < 1800 or rng.random() < 0.01:
        failed_attempt = _simulate_attempt(rng, _FIRST_TARGET, "unavailable", 60)
        fallback = _simulate_fallback(rng, request, team)
        fallback_attempt = structs.replace(fallback.trail[0], started=failed_attempt.seconds)
        return structs.replace(fallback, trail=[failed_attempt, fallback_attempt])
    if rng.random() < 0.008:
        message = (
            f"{_FIRST_TARGET} sent a reply that failed verification (rule sum: the probabilities sum to 0.93, not 1)."
        )
        attempt = structs.replace(_simulate_attempt(rng, _FIRST_TARGET, "invalid", 190), rule="sum")
        return Decision(outcome=DecisionError("upstream_protocol_error", message), trail=[attempt])
    result = _simulate_result(
        rng, request, team, f"jev-1.{14 + is_new_version}-simulated", yes_bias=1.5 * is_new_version
    )
    return Decision(outcome=result, trail=[_simulate_attempt(rng, _FIRST_TARGET, "ok", 190, result)])


def _simulate_fallback(rng: random.Random, request: Request, team: str) -> Decision:
    result = _simulate_result(rng, request, team, "gpt-6-luna-simulated", logit_scale=2)
    return Decision(outcome=result, trail=[_simulate_attempt(rng, _FALLBACK_TARGET, "ok", 380, result)])


def _simulate_attempt(
    rng: random.Random, target: str, outcome: str, median_ms: float, result: Verified | None = None
) -> Attempt:
    return Attempt(
        alias=_SHADOW_ALIAS if target == _SHADOW_TARGET else _ALIAS,
        upstream=target.partition("/")[0],
        target=target,
        started=0,
        seconds=median_ms / 1000 * rng.lognormvariate(0, 0.3),
        outcome=outcome,
        model_version=result.model if result else None,
        cost=None if outcome == "unavailable" else rng.randint(300, 500) * _USD_PER_TOKEN[target],
    )


def _simulate_result(
    rng: random.Random, request: Request, team: str, model: str, logit_scale: float = 1, yes_bias: float = 0
) -> Verified:
    """`logit_scale` above 1 makes the model overconfident, and `yes_bias` is added to the logit of yes."""
    yes_probability = 1 / (1 + math.exp(-logit_scale * (rng.gauss(2 if team == "billing" else -2, 1.2) + yes_bias)))
    weights = {option: math.exp(logit_scale * rng.gauss(2.5 * (option == team), 0.8)) for option in _TICKETS}
    probabilities = {option: weight / sum(weights.values()) for option, weight in weights.items()}
    answers = [
        UnverifiedAnswer("yes/no", round(yes_probability, 2)),
        UnverifiedAnswer("choice", max(probabilities, key=probabilities.__getitem__), probabilities=probabilities),
    ]
    return verify_reply(request.questions, UnverifiedReply(model, answers, Usage(provider="", basis="")), Tolerance())
