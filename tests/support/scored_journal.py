"""Writes decisions of the alias "m" with their labels straight to a journal, and runs `probity journal accuracy`."""

import json
import time
from typing import NamedTuple

from msgspec import structs

from probity.gateway.core.interface import Context
from probity.gateway.journal.entry import EntryKey, StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.label_items import LabelChange
from probity.gateway.journal.label_table import apply_changes
from probity.gateway.journal.request_record import build_request_record
from tests.support.cli import run_cli
from tests.support.journals import open_database
from tests.support.sampled_journal import FRAUD_QUESTION, build_request


class ScoredDecision(NamedTuple):
    outcomes: list[StoredOutcome]
    """The live outcome, then any shadows."""
    label: int | None = None
    """The label of the first question."""
    source: str = "feedback"
    age_days: float = 0
    key: str = "app"
    questions: dict = FRAUD_QUESTION
    request_id: str | None = None


def build_fraud_decision(probability, label=None, *, model="v1", **fields):
    return ScoredDecision([StoredOutcome([("y", None, probability)], model)], label, **fields)


def write_decisions(config_path, decisions, *, store_wording=False):
    rows, changes_by_source, templates, now = [], {}, {}, int((time.time() - 1) * 1e6)
    for index, decision in enumerate(decisions):
        if (text := repr(decision.questions)) not in templates:
            context, request = Context(request_id="", started=0, deadline=0), build_request(decision.questions)
            templates[text] = build_request_record(
                context, "m", request, store_content=False, store_wording=store_wording
            )
        entry = EntryKey(
            now - int(decision.age_days * 86400e6) + index, decision.request_id or f"req_{index}", None, decision.key
        )
        record = structs.replace(
            templates[text], timestamp=entry.timestamp, request_id=entry.request_id, key_name=entry.key
        )
        rows += [EntryRow.from_outcome(record, None, outcome) for outcome in decision.outcomes]
        if decision.label is not None:
            change = LabelChange(entry, "m", record.question_set[0], 0, decision.label)
            changes_by_source.setdefault(decision.source, []).append(change)
    with open_database(config_path) as database:
        database.write(rows)
        with database.open_transaction() as connection:
            for source, changes in changes_by_source.items():
                apply_changes(connection, changes, source)


def run_accuracy(config_path, *arguments):
    return run_cli("journal", "accuracy", *arguments, cwd=config_path.parent)


def read_accuracy(config_path, *arguments):
    result = run_accuracy(config_path, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
