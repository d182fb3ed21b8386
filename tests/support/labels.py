"""Builds entries to label, and reads their labels back."""

from msgspec import structs

from probity.gateway.journal.entry import StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.label_items import LabelItem
from probity.gateway.journal.label_store import store_labels
from tests.support import wire_formats
from tests.support.journals import generate_rows

TICKET_OUTCOME = StoredOutcome(
    [("y", None, 0.9), ("c", None, 1, [0.1, 0.7, 0.2]), ("s", None, 1.1, [0.1, 0.7, 0.2])], "jev-1.14.0"
)
FAILED_OUTCOME = StoredOutcome(error={"code": "timeout", "status": 504, "message": ""})


def build_ticket_row(request_id, age, outcome=TICKET_OUTCOME, questions=wire_formats.TICKET_QUESTIONS, **fields):
    """Return a row of the key "app" that is `age` seconds old. `fields` replace those of its `RequestRecord`."""
    (row,) = generate_rows([age], list, questions=questions)
    return EntryRow.from_outcome(structs.replace(row.record, request_id=request_id, **fields), None, outcome)


def label_rows(database, rows):
    """Label the only question of each of `rows`, which come from `make_rows`."""
    store_labels(database, [LabelItem(row.record.request_id, {"q0": True}) for row in rows], "import", None)


def list_labels(database, **filters):
    """Return each entry's labels as {question index: option index}, oldest entry first."""
    return [
        {label.question_index: label.option_index for label in entry.labels}
        for entry in database.iter_entries(**filters)
    ]
