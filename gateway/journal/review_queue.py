"""Chooses the decisions that Review offers, and stores their labels. Every method can raise StoreUnavailableError.

An audit is drawn from all decisions, labelled or not: otherwise imported chargebacks would remove the positives from
the sample. A drawn decision that has a label is not shown. Its label becomes an audit when the next unlabelled draw
is labelled, and not before, so that skipping cannot fill the sample with the labels that already exist.
"""

import random
import secrets
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sql
from msgspec import structs

from ...decision.answers import Distribution
from ...decision.errors import DecisionError
from .database import JournalDatabase
from .entry import Label, QuestionSet, decode_answer, list_answer_models
from .entry_identity import build_entry_key, list_identity_columns, select_by_timestamp
from .entry_table import decode_outcome
from .label_items import LabelChange
from .label_table import apply_changes, read_labels
from .review_leases import DecisionKey, Lease, LeaseState, delete_lease, list_unexpired_leases, read_lease, store_lease
from .review_sampling import Candidate, ReviewScope, iter_candidate_pages
from .tables import ENTRIES, LABELS, QUESTION_SETS

AUDIT_SHARE = 0.5

_SEARCH_TIMEOUT_SECONDS = 2
_MAX_LEASE_ATTEMPT_COUNT = 20
_LOST_LEASE_MESSAGE = "This decision has been deleted, or its lease expired and it went to another reviewer."
_SYSTEM_RANDOM = random.SystemRandom()


class LeasedDecision(NamedTuple):
    lease: Lease
    alias: str
    question_set: int
    questions: QuestionSet
    content: str
    answer: Distribution
    model: str


class ReviewQueue:
    def __init__(self, database: JournalDatabase, key: str | None) -> None:
        """Only the entries of `key` are visible, unless it is None."""
        self._database, self._key = database, key

    def lease_next(self, scope: ReviewScope, rng: random.Random = _SYSTEM_RANDOM) -> LeasedDecision | None:
        """Lease a random audit or an uncertain decision. Return None if the search finds none that is available."""
        is_audit = rng.random() < AUDIT_SHARE
        for _ in range(_MAX_LEASE_ATTEMPT_COUNT):
            with self._database.open_connection(writes=True) as connection:
                pages = iter_candidate_pages(connection, scope, self._key, rng)
                if not (lease := _choose_decision(connection, pages, is_audit=is_audit)):
                    return None
            with self._database.open_transaction() as connection:
                is_taken = _find_unavailable(connection, [(lease.entry, lease.question_index)])
                if not is_taken and (decision := _read_decision(connection, lease)):
                    store_lease(connection, lease)
                    return decision
        return None

    def store_label(self, token: str, option_index: int) -> LeasedDecision:
        """Store the label durably and idempotently. Raises DecisionError for a lost lease or a bad index."""
        with self._database.open_transaction(durable=True) as connection:
            decision = self._require_decision(connection, token)
            lease, option_count = decision.lease, len(decision.answer.probabilities)
            if not 0 <= option_index < option_count:
                raise DecisionError("invalid_request", f"answer must be from 0 to {option_count - 1}.")
            if _has_other_label(connection, lease):  # feedback arrived meanwhile, and an outcome outranks an opinion
                lease = structs.replace(lease, stored_option_index=None)
            else:
                _change_label(connection, decision, option_index)
                lease = structs.replace(lease, stored_option_index=option_index)
            if lease.source == "audit":
                _mark_audits(connection, [*lease.preceding_draws, (lease.entry, lease.question_index)])
            store_lease(connection, structs.replace(lease, state="labelled", preceding_draws=()))
        return decision

    def skip(self, token: str) -> None:
        """Withhold the decision from every reviewer for `SKIP_SECONDS`. Raises DecisionError for a lost lease."""
        with self._database.open_transaction() as connection:
            self._reopen(connection, token, "skipped")

    def remove_label(self, token: str) -> None:
        """Remove the lease's label or skip, and renew the lease. Raises DecisionError for a lost lease."""
        with self._database.open_transaction(durable=True) as connection:
            self._reopen(connection, token, "open")

    def release(self, token: str) -> None:
        with self._database.open_transaction() as connection:
            if (lease := self._find_lease(connection, token)) and lease.state == "open":
                delete_lease(connection, token)

    def _reopen(self, connection: sql.Connection, token: str, state: LeaseState) -> None:
        """Remove the label that the lease stored. A skip needs that too, after a label whose response was lost."""
        decision = self._require_decision(connection, token)
        if not _has_other_label(connection, decision.lease):
            _change_label(connection, decision, None)
        store_lease(connection, structs.replace(decision.lease, state=state, stored_option_index=None))

    def _find_lease(self, connection: sql.Connection, token: str) -> Lease | None:
        lease = read_lease(connection, token)
        return lease if lease and self._key in (None, lease.entry.key) else None

    def _require_decision(self, connection: sql.Connection, token: str) -> LeasedDecision:
        if (lease := self._find_lease(connection, token)) and (decision := _read_decision(connection, lease)):
            return decision
        raise DecisionError("not_found", _LOST_LEASE_MESSAGE)


def _choose_decision(connection: sql.Connection, pages: Iterable[list[Candidate]], *, is_audit: bool) -> Lease | None:
    """Return an unstored lease on the first available candidate, or on the most uncertain one of its page."""
    deadline = time.monotonic() + _SEARCH_TIMEOUT_SECONDS
    preceding_draws: list[DecisionKey] = []
    for page in pages:
        ordered_page = page if is_audit else sorted(page, key=_compute_margin)
        draws = [(candidate.entry, candidate.question_index) for candidate in ordered_page]
        unavailable_draws = _find_unavailable(connection, draws)
        for draw in draws:
            if draw not in unavailable_draws:
                return Lease(
                    token=secrets.token_urlsafe(16),
                    entry=draw[0],
                    question_index=draw[1],
                    source="audit" if is_audit else "uncertainty",
                    preceding_draws=preceding_draws if is_audit else (),
                )
            preceding_draws.append(draw)
        if time.monotonic() > deadline:
            break
    return None


def _compute_margin(candidate: Candidate) -> float:
    *_, second, first = sorted(candidate.answer.probabilities)
    return first - second


def _find_unavailable(connection: sql.Connection, decisions: Sequence[DecisionKey]) -> set[DecisionKey]:
    """Return the `decisions` that have a label or were skipped, or whose entry is with a reviewer."""
    timestamps = {entry.timestamp for entry, _ in decisions}
    labels, leases = _read_labels(connection, decisions), list_unexpired_leases(connection, timestamps)
    open_entries = {lease.entry for lease in leases if lease.state == "open"}
    skipped = {(lease.entry, lease.question_index) for lease in leases if lease.state == "skipped"}
    return {
        decision for decision in decisions if decision in labels or decision in skipped or decision[0] in open_entries
    }


def _read_labels(connection: sql.Connection, decisions: Sequence[DecisionKey]) -> dict[DecisionKey, Label]:
    """The result can also have the labels of other decisions with the same timestamps."""
    labels_by_entry = read_labels(connection, {entry.timestamp for entry, _ in decisions})
    return {(entry, label.question_index): label for entry, labels in labels_by_entry.items() for label in labels}


def _has_other_label(connection: sql.Connection, lease: Lease) -> bool:
    """Return whether the decision has a label that `lease` did not store."""
    decision = lease.entry, lease.question_index
    label = _read_labels(connection, [decision]).get(decision)
    return label is not None and label.option_index != lease.stored_option_index


def _change_label(connection: sql.Connection, decision: LeasedDecision, option_index: int | None) -> None:
    lease = decision.lease
    change = LabelChange(lease.entry, decision.alias, decision.question_set, lease.question_index, option_index)
    apply_changes(connection, [change], lease.source)


def _mark_audits(connection: sql.Connection, decisions: Sequence[DecisionKey]) -> None:
    """Set the source of the labels that `decisions` have to "audit"."""
    decision_set, timestamps = set(decisions), {entry.timestamp for entry, _ in decisions}
    query = sql.select(LABELS).where(LABELS.c.source != "audit")
    changes = [
        LabelChange(build_entry_key(row), row.alias, row.question_set, row.question, row.option)
        for row in select_by_timestamp(connection, query, LABELS.c.at, timestamps)
        if (build_entry_key(row), row.question) in decision_set
    ]
    apply_changes(connection, changes, "audit")


def _read_decision(connection: sql.Connection, lease: Lease) -> LeasedDecision | None:
    """Return None if the entry or its content has been deleted."""
    columns = ENTRIES.c.alias, ENTRIES.c.question_set, ENTRIES.c.outcome, ENTRIES.c.content, QUESTION_SETS.c.questions
    query = sql.select(*list_identity_columns(ENTRIES), *columns).where(ENTRIES.c.at == lease.entry.timestamp)
    for row in connection.execute(query.join(QUESTION_SETS, QUESTION_SETS.c.digest == ENTRIES.c.question_set)).all():
        if row.content is not None and build_entry_key(row) == lease.entry:
            outcome, index = decode_outcome(row.outcome), lease.question_index
            answer = decode_answer(outcome.answers[index])
            assert isinstance(answer, Distribution)
            questions = msgspec.json.decode(row.questions, type=QuestionSet)
            model = list_answer_models(outcome)[index]
            return LeasedDecision(lease, row.alias, row.question_set, questions, row.content, answer, model)
    return None
