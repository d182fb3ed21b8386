"""Builds a journal of simulated decisions with chosen request ids, and imports label files into it."""

import json
import time

from msgspec import structs

from probity.gateway.core.interface import Context
from probity.gateway.journal.entry import StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.request_record import build_request_record
from tests.support.cli import run_cli
from tests.support.journals import fill_journal, open_database, write_journal_config
from tests.support.sampled_journal import build_request

QUESTIONS = {
    "fraud": ("noul", "Is it fraud?", None),
    "team": ("choice", "Which team?", {"billing": "", "=sales": ""}),
    "stars": ("score", "How good?", ["1 poor", "2 fine", "3 great"]),
}
_OUTCOME = StoredOutcome([("y", None, 0.9), ("c", None, 0, [0.6, 0.4]), ("s", None, 1.5, [0.2, 0.1, 0.7])], "v1")


class ImportJournal:
    def __init__(self, directory, **journal):
        self.directory, self.config_path = directory, write_journal_config(directory, **journal)

    def add_entries(self, *request_ids, key="app", batch_index=None, store_content=False):
        context = Context(request_id="", started=0, deadline=0)
        template = build_request_record(context, "m", build_request(QUESTIONS), store_content=store_content)
        template, start = structs.replace(template, key_name=key, batch_index=batch_index), time.time_ns() // 1000
        records = (
            structs.replace(template, request_id=request_id, timestamp=start + index)
            for index, request_id in enumerate(request_ids)
        )
        fill_journal(self.config_path, (EntryRow.from_outcome(record, None, _OUTCOME) for record in records))

    def run_command(self, *arguments, **options):
        return run_cli("journal", *arguments, cwd=self.directory, **options)

    def import_text(self, text, *arguments, name="labels.csv"):
        """Without `arguments`, the column `fraud` labels the question of that name."""
        (self.directory / name).write_text(text)
        return self.run_command("label", name, "--json", *(arguments or ("--label", "fraud")))

    def list_entries(self):
        with open_database(self.config_path) as database:
            return list(database.iter_entries())

    def read_labels(self):
        """Return the option indexes of each labelled entry, by request id."""
        entries = self.list_entries()
        return {entry.request_id: [label.option_index for label in entry.labels] for entry in entries if entry.labels}


def list_skipped_rows(result):
    return [(row["line"], row["id"], row["problem"]) for row in json.loads(result.stdout)["skipped"]]
