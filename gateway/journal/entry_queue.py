"""The write queue, with a memory limit that no single caller key can exhaust.

A key's own queued bytes count twice against the limit, so it never holds more than the space that remains for the other
keys. An entry that does not fit is retried without its content, then without its questions and answers, then dropped.
"""

import threading
from collections import Counter, deque
from itertools import islice
from typing import Literal

from msgspec import Struct, structs

from ..core.interface import RequestRecord
from .entry import StoredOutcome
from .entry_row import EntryRow
from .request_record import omit_questions

Loss = Literal["content", "questions", "entry"]

_OBJECT_BYTES = 400  # the Python object overhead of a row, excluding its strings
_CONTENT_FRACTION, _NEW_SET_FRACTION = 0.75, 0.875  # of max_bytes, for rows with content or a new question set


class _QueuedSet(Struct, gc=False):
    questions: tuple[int, str]
    row_count: int = 0


class EntryQueue:
    """Any thread may call `add`. Only one thread may peek and remove."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._lock = max_bytes, threading.Lock()
        self._rows: deque[EntryRow] = deque()
        self._sets: dict[tuple[str, int], _QueuedSet] = {}
        self._bytes_by_key: Counter[str] = Counter()
        self.byte_count = 0
        self.removed_count = 0

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, record: RequestRecord, cost: float | None, outcome: StoredOutcome) -> Loss | None:
        """Enqueue an entry. Return the part that was omitted for lack of space, or None."""
        row = EntryRow.from_outcome(record, cost, outcome)
        if self._try_append(row):
            return None
        if row.content and self._try_append(row.omit_content()):
            return "content"
        without_answers = structs.replace(outcome, answers=(), models=(), escalated=(), uncalibrated={})
        return (
            "questions"
            if self._try_append(EntryRow.from_outcome(omit_questions(record), cost, without_answers), 1)
            else "entry"
        )

    def count_appended(self) -> int:
        with self._lock:
            return self.removed_count + len(self._rows)

    def peek_batch(self, max_rows: int, max_bytes: int) -> list[EntryRow]:
        """Return the oldest rows that fit in `max_bytes`, but at least one, without removing them."""
        with self._lock:
            rows = list(islice(self._rows, max_rows))
        digests = set()
        for index, row in enumerate(rows):
            digest, text = row.record.question_set
            max_bytes -= row.size + (0 if digest in digests else len(text))
            digests.add(digest)
            if max_bytes < 0:
                return rows[: index or 1]
        return rows

    def remove_oldest(self, row_count: int) -> None:
        for _ in range(row_count):
            with self._lock:
                row = self._rows.popleft()
                self.removed_count += 1
                key, (digest, text) = row.record.key_name, row.record.question_set
                size, queued_set = _OBJECT_BYTES + row.size, self._sets[key, digest]
                queued_set.row_count -= 1
                if not queued_set.row_count:
                    del self._sets[key, digest]
                    size += len(text)
                self.byte_count -= size
                self._bytes_by_key[key] -= size
                if not self._bytes_by_key[key]:
                    del self._bytes_by_key[key]

    def _try_append(self, row: EntryRow, new_set_fraction: float = _NEW_SET_FRACTION) -> bool:
        key, questions = row.record.key_name, row.record.question_set
        with self._lock:
            queued_set = self._sets.get((key, questions[0]))
            size = _OBJECT_BYTES + row.size + (0 if queued_set else len(questions[1]))
            fraction = _CONTENT_FRACTION if row.content else 1 if queued_set else new_set_fraction
            if self.byte_count + self._bytes_by_key[key] + size > fraction * self._max_bytes:
                return False
            if not queued_set:
                queued_set = self._sets[key, questions[0]] = _QueuedSet(questions)
            if queued_set.questions is not questions or row.record.content is not row.content:
                # Retain only what is counted: one copy of the questions, and no content for a shadow's row.
                record = structs.replace(row.record, question_set=queued_set.questions, content=row.content)
                row = structs.replace(row, record=record)
            queued_set.row_count += 1
            self.byte_count += size
            self._bytes_by_key[key] += size
            self._rows.append(row)
        return True
