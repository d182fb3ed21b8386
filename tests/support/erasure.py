"""Builds the entries of end users, erases them, and searches for what remains."""

import itertools
import json

import sqlalchemy as sql
from msgspec import structs

from probity.gateway.core.interface import Context
from probity.gateway.journal import tables
from probity.gateway.journal.entry import StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.erasure import erase_entries
from probity.gateway.journal.request_record import build_request_record
from probity.gateway.journal.subjects import parse_subjects
from tests.support.sampled_journal import FRAUD_QUESTION, build_request

_request_numbers = itertools.count()


def build_private_questions(user):
    """Return questions whose name, wording and top option all contain `user`."""
    return {f"about_{user}": ("choice", f"Is it {user}?", {f"is_{user}": f"It is {user}", "other": "It is not"})}


def build_user_row(user, questions=FRAUD_QUESTION, *, key="app", age=0, store_content=True, **record_fields):
    """Return a row whose content is `user`, and whose answers are each question's first option. `age` is in seconds."""
    context = Context(request_id=f"req-{next(_request_numbers)}", started=0, deadline=0, user_id=user)
    record = build_request_record(context, "m", build_request(questions), store_content=store_content)
    content = json.dumps(f"text of {user}") if store_content else None
    record = structs.replace(record, key_name=key, content=content, timestamp=record.timestamp - int(age * 1e6))
    answers = [("c", None, 0, [0.9, 0.1]) if kind == "choice" else ("y", None, 0.9) for kind, *_ in questions.values()]
    return EntryRow.from_outcome(structs.replace(record, **record_fields), None, StoredOutcome(answers, "v1"))


def erase_user(database, user, key=None):
    return erase_entries(database, parse_subjects([user.encode()], []), key)


def dump_tables(database):
    """Return the text of every row in the journal."""
    with database.open_connection() as connection:
        results = [connection.execute(sql.select(table)) for table in tables.META.metadata.sorted_tables]
        return str([tuple(row) for result in results for row in result])  # the repr of a `Row` truncates its values


def read_directory_bytes(directory):
    """Closing a file releases this process's SQLite locks on it, so no other process may then close it last."""
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
