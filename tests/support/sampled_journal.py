"""Writes simulated calibration samples to a journal, and runs a worker's steps on it without a thread or a child."""

import itertools
import json
import math
import random
import time

from msgspec import structs

from probity.decision.calibration.format import Calibration
from probity.gateway.analysis.calibration.fit_schedule import is_fit_due
from probity.gateway.analysis.calibration.refitting import refit_alias
from probity.gateway.core.interface import Context
from probity.gateway.datasets.requests import read_request
from probity.gateway.journal.entry import SAMPLE_PREFIX, StoredAttempt, StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from probity.gateway.journal.request_record import build_request_record
from probity.gateway.routing.calibration_index import CalibrationIndex
from probity.gateway.server.calibration.alias_synchronizer import AliasSynchronizer
from probity.gateway.telemetry.metrics import Metrics
from tests.support import wire_formats

REFERENCE, FALLBACK = "typesafe/jev-latest", "openai/gpt-6-luna"
FRAUD_QUESTION = {"fraud": ("noul", "Is it fraud?", None)}

_microsecond_offsets = itertools.count()


def build_request(questions=FRAUD_QUESTION):
    return read_request(json.dumps(wire_formats.build_request_body("typesafe", questions)).encode(), None)


def build_outcome(target, model, probabilities, **fields):
    answers = [("y", None, round(probability, 4)) for probability in probabilities]
    return StoredOutcome(answers, model, trail=[StoredAttempt(target, "ok", 0, 1)], **fields)


def build_rows(outcomes, questions=FRAUD_QUESTION, age=0):
    """Return the rows of one entry of the alias "m". `age` is in seconds."""
    context = Context(request_id=f"req_{(offset := next(_microsecond_offsets))}", started=0, deadline=0)
    record = build_request_record(context, "m", build_request(questions), store_content=False)
    record = structs.replace(record, timestamp=record.timestamp - int(age * 1e6) + offset)
    return [EntryRow.from_outcome(record, None, outcome) for outcome in outcomes]


class SampledJournal:
    def __init__(self, database, reference=REFERENCE):
        self.database, self._rng = database, random.Random(0)
        self.index = CalibrationIndex(Calibration(reference_target=reference, maps=()))
        self._synchronizer = AliasSynchronizer("m", self.index, database, Metrics())
        self.key = self._synchronizer.key

    def add_pairs(self, count, questions=FRAUD_QUESTION, *, models=("v1",), reference_model="r1", exponent=3, age=0):
        """The fallback cycles through `models`, and says the reference's P(yes) to the power of `exponent`.

        `questions` may be a function of the row's index.
        """
        rows = []
        for row_index, model in zip(range(count), itertools.cycle(models)):
            row_questions = questions(row_index) if callable(questions) else questions
            probabilities = [self._rng.random() for _ in row_questions]
            live = build_outcome(REFERENCE, reference_model, probabilities)
            sample = build_outcome(
                FALLBACK, model, [p**exponent for p in probabilities], shadow=SAMPLE_PREFIX + FALLBACK
            )
            rows += build_rows([live, sample], row_questions, age)
        self.database.write(rows)

    def update_state(self):
        """Count every new sample, and return the state."""
        self.database.calibrations.create(self.key)
        self._synchronizer.load_changes(self.database.calibrations.read_headers(["m"])[self.key])
        self._synchronizer.update_row(deadline=math.inf)
        return self.index.state

    def fit_if_due(self, seconds_ahead=0):
        """Return whether a fit was due."""
        now, store = time.time() + seconds_ahead, self.database.calibrations
        if is_due := is_fit_due(self.update_state(), now):
            store.acquire_lease(self.key, "test")
            refit_alias(self.database, self.key, "test", now)
            store.release_lease(self.key, "test")
            self.update_state()
        return is_due

    def list_pair_counts(self, target=FALLBACK):
        groups = self.update_state().progress.get_target(target).current.groups
        return [(group.key.level, group.name, group.pair_count) for group in groups]

    def list_maps(self):
        return sorted((item.group.level, item.model, item.row_count) for item in self.index.calibration.maps)

    def needs_pairs(self, questions=FRAUD_QUESTION):
        self.update_state()
        return bool(self.index.pair_demand.list_short_groups(build_request(questions), FALLBACK))
