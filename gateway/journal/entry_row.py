"""A serialized entry, as it is queued and then inserted."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct, structs

from ..core.interface import RequestRecord
from .entry import StoredOutcome

_ROW_OVERHEAD_BYTES = 150  # the fixed-size columns and the row's index entries


class EntryRow(Struct, frozen=True, gc=False):
    record: RequestRecord
    cost: float | None
    outcome: str
    """The `StoredOutcome` as JSON."""
    content: str | None
    size: int
    """The estimated bytes in the database, excluding the question set."""

    @classmethod
    def from_outcome(cls, record: RequestRecord, cost: float | None, outcome: StoredOutcome) -> "EntryRow":
        if record.wording_digests and not outcome.shadow:
            outcome = structs.replace(outcome, wording_digests=record.wording_digests)
        text, content = msgspec.json.encode(outcome), None if outcome.shadow else record.content
        size = _ROW_OVERHEAD_BYTES + len(text) + 2 * len(record.request_id) + len(record.key_name) + len(record.alias)
        return cls(record, cost, text.decode(), content, size + (len(content.encode()) if content else 0))

    def omit_content(self) -> "EntryRow":
        size = self.size - len((self.content or "").encode())
        return EntryRow(structs.replace(self.record, content=None), self.cost, self.outcome, None, size)


def estimate_bytes(rows: Sequence[EntryRow]) -> int:
    """Return the bytes that writing `rows` adds to the database if their question sets are new."""
    return sum(row.size for row in rows) + sum(map(len, dict(row.record.question_set for row in rows).values()))
