"""Builds and inspects journals without a gateway, with entries of any age."""

import json
import random
import time
from contextlib import closing
from itertools import islice
from urllib.parse import quote

import sqlalchemy as sql
from msgspec import structs

from probity.gateway.config.loader import ConfigSource
from probity.gateway.core.interface import Context
from probity.gateway.datasets.requests import read_request
from probity.gateway.journal import tables
from probity.gateway.journal.database import JournalDatabase
from probity.gateway.journal.entry import StoredAttempt, StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.request_record import build_request_record
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import wait_until, write_config

ONE_QUESTION = wire_formats.build_yes_no_questions(1)


def generate_rows(ages, build_answers, model="jev-1.14.0", questions=wire_formats.TICKET_QUESTIONS, content=None):
    """Yield one row for each age in seconds. `build_answers` returns a row's answers in their stored format."""
    request = read_request(json.dumps(wire_formats.build_request_body("typesafe", questions)).encode(), None)
    context = Context(request_id="", started=0, deadline=0)
    template = build_request_record(context, "m", request, store_content=False, store_wording=True)
    trail, now = [StoredAttempt("jev/jev-latest", "ok", 0, 212.4, 3.96e-05)], time.time()
    for age in ages:
        timestamp = int((now - age) * 1e6)
        request_id = f"req_{hash(str(timestamp)) % 2**96:024x}"
        record = structs.replace(template, timestamp=timestamp, request_id=request_id, key_name="app", content=content)
        yield EntryRow.from_outcome(record, 3.96e-05, StoredOutcome(build_answers(), model, trail=trail))


def build_row(questions, answers, age=0.0, *, key="app", shadow=None, store_wording=False):
    """Return one row of alias "m". `answers` are in their stored format, and `age` is in seconds."""
    request = read_request(json.dumps(wire_formats.build_request_body("typesafe", questions)).encode(), None)
    context = Context(request_id=f"req_{age}", started=0, deadline=0)
    record = build_request_record(context, "m", request, store_content=False, store_wording=store_wording)
    record = structs.replace(record, timestamp=int((time.time() - age) * 1e6), key_name=key)
    return EntryRow.from_outcome(record, None, StoredOutcome(answers, "jev-1.14.0", shadow=shadow))


def create_answer_sampler(yes_rate=0.5, rng=None):
    """Return a `build_answers` function for ONE_QUESTION that answers yes with probability `yes_rate`."""
    rng = rng or random.Random(0)
    return lambda: [("y", None, rng.uniform(0.5, 1) if rng.random() < yes_rate else rng.uniform(0, 0.5))]


def wait_for_entries(gateway, request_id, key=None, condition=bool):
    """Poll `gateway` until the entries of `request_id` exist and satisfy `condition`, and return them."""

    def fetch_entries():
        response = gateway.get(f"/v1/journal/{quote(request_id, safe='')}", key)
        return response.is_success and condition(entries := response.json()["entries"]) and entries

    return wait_until(fetch_entries)


def open_database(config_path):
    return closing(JournalDatabase(ConfigSource(config_path).load()))


def fill_journal(config_path, rows):
    with open_database(config_path) as database:
        while batch := list(islice(rows, 5000)):
            database.write(batch)


def write_journal_config(directory, state_dir=None, **journal):
    sections = {"state_dir": str(state_dir)} if state_dir else {}
    return write_config(
        directory / "probity.yaml", build_config({"m": build_alias("typesafe")}, journal=journal, **sections)
    )


def make_rows(key, ages, *, content_bytes=0, question_bytes=0):
    """Yield one row of `key` for each age in seconds. With `question_bytes`, each has a distinct question set."""
    content = json.dumps("c" * content_bytes) if content_bytes else None
    template = next(generate_rows([0], list, questions=ONE_QUESTION, content=content)).record
    outcome = StoredOutcome([("y", None, 0.7)], "jev-1.14.0", trail=[StoredAttempt("jev/jev-latest", "ok", 0, 212.4)])
    now = time.time()
    for age in ages:
        record = structs.replace(template, timestamp=int((now - age) * 1e6), key_name=key, request_id=f"{key}-{age}")
        if question_bytes:
            text = record.question_set[1].replace('"instructions":"', '"instructions":"' + "q" * question_bytes, 1)
            record = structs.replace(record, question_set=(random.getrandbits(63), text))
        yield EntryRow.from_outcome(record, None, outcome)


def prune_fully(database):
    for _ in range(10_000):
        if not database.prune():
            return
    raise AssertionError("pruning did not finish in 10,000 steps")


def list_request_ids(database, key=None):
    return [entry.request_id for entry in database.iter_entries(key=key)]


def measure_stored_bytes(database):
    """Return the total size of all rows, and assert that the journal's byte counters match it."""
    with database.open_connection() as connection:

        def sum_column(column):
            return connection.scalar(sql.select(sql.func.sum(column))) or 0

        row_bytes = sum(sum_column(table.c.size) for table in (tables.ENTRIES, tables.ROLLUPS, tables.LABELS))
        assert sum_column(tables.KEY_RETENTION.c.retained_bytes) == sum_column(tables.RETAINED_ENTRIES.c.size)
        stored_bytes = row_bytes + sum_column(tables.QUESTION_SETS.c.size)
        assert sum_column(tables.META.c.bytes) == stored_bytes
        assert sum_column(tables.USAGE.c.bytes) == row_bytes + sum_column(tables.SET_REFERENCES.c.size)
        return stored_bytes


def rollback_to_version_2(database):
    """Drop the tables that format versions 3 and 4 add."""
    with database.open_connection(writes=True) as connection:
        connection.execute(tables.META.update().values(version=2))
        version_2_tables = {tables.META, tables.QUESTION_SETS, tables.ENTRIES, tables.ROLLUPS}
        for table in set(tables.META.metadata.tables.values()) - version_2_tables:
            table.drop(connection)
        connection.commit()
    database.close()
