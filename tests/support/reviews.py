"""Builds journals whose entries have content, for Review."""

import json
import time

from msgspec import structs

from probity.gateway.core.interface import Context
from probity.gateway.datasets.requests import read_request
from probity.gateway.journal.entry import StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.request_record import build_request_record
from tests.support import wire_formats

FRAUD_QUESTION = {"fraud": ("noul", "Is it fraud?", None)}


def build_reviewable_row(
    request_id, age=0.0, *, key="app", alias="m", questions=FRAUD_QUESTION, answers=None, probability=0.9, content=None
):
    """Return a row whose content defaults to `request_id`. `answers` are in their stored format; `age` is seconds."""
    body = wire_formats.build_request_body("typesafe", questions, content or request_id)
    context = Context(request_id=request_id, started=0, deadline=0)
    record = build_request_record(context, alias, read_request(json.dumps(body).encode(), None), store_content=True)
    record = structs.replace(record, timestamp=int((time.time() - age) * 1e6), key_name=key)
    answers = answers or [("y", None, probability)] * len(questions)
    return EntryRow.from_outcome(record, None, StoredOutcome(answers, "jev-1.14.0"))


def read_stored_labels(database):
    """Return {request id: [(option index, source), ...]} for the labelled entries."""
    return {
        entry.request_id: [(label.option_index, label.source) for label in entry.labels]
        for entry in database.iter_entries()
        if entry.labels
    }
