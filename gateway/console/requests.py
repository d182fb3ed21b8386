"""Lists and looks up requests. A caller can read only its own key's requests, unless it is an admin."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct, field, structs

from ..core.caller import Caller
from ..journal.entry import (
    EntryHeader,
    JournalEntry,
    QuestionSet,
    StoredOutcome,
    compute_duration_ms,
    get_result,
    sanitize_model_name,
)
from ..journal.entry_filter import EntryFilter, FilterFields, FilterValues, collect_filter_values
from ..journal.entry_view import render_entry
from ..runtime.worker_thread import run_in_worker_thread
from ..telemetry.summary import RequestSummary
from .journal_reader import read_journal
from .recent import build_recent_entries

if TYPE_CHECKING:
    from ..journal.database import JournalDatabase
    from ..journal.writer import JournalWriter

_PAGE_ROW_COUNT = 50
_MAX_RESPONSE_BYTES = 16 * 2**20
_EMPTY_QUESTION_SET = QuestionSet("", (), msgspec.Raw(b"null"))


class RequestRow(Struct, kw_only=True):
    timestamp: int = field(name="at")
    request_id: str
    batch_index: int | None = field(name="state")
    key: str
    alias: str
    cost_usd: float | None
    result: str
    is_escalated: bool
    model: str | None
    duration_ms: float = field(name="ms")


class RequestsPage(Struct, kw_only=True):
    journal: Literal["on", "off"]
    rows: list[RequestRow]
    next_cursor: int | None = field(name="older")
    """The `before` parameter of the next page, or None on the last page."""
    filter_values: FilterValues = field(name="values")


class EntriesResponse(Struct, omit_defaults=True):
    entries: list[msgspec.Raw]
    """Each is an encoded `EntryView`."""
    has_more: bool
    from_memory: bool = False


def get_key_restriction(caller: Caller) -> str | None:
    """Return the name of the only key whose requests `caller` may read, or None if it may read all."""
    return None if caller.is_admin else caller.name


async def build_requests_page(
    journal: "JournalWriter | None", summaries: Sequence[RequestSummary], caller: Caller, entry_filter: EntryFilter
) -> RequestsPage:
    """List the newest matching requests from `journal`, or from `summaries` if it is None. Raises DecisionError."""
    key = get_key_restriction(caller)
    if key is not None:
        entry_filter = structs.replace(entry_filter, key=key)

    def query_journal(database: "JournalDatabase") -> tuple[list[tuple[EntryHeader, StoredOutcome]], FilterValues]:
        return database.list_newest_entries(entry_filter, _PAGE_ROW_COUNT + 1), database.list_filter_values(key)

    if journal:
        entries, filter_values = await read_journal(journal, query_journal)
    else:
        visible_summaries = [summary for summary in summaries if key in (None, summary.key)]
        entries, filter_values = await run_in_worker_thread(_filter_recent_entries, visible_summaries, entry_filter)
    rows = [
        RequestRow(
            **header._asdict(),
            result=get_result(outcome),
            is_escalated=bool(outcome.escalated),
            model=outcome.model,
            duration_ms=compute_duration_ms(outcome),
        )
        for header, outcome in entries[:_PAGE_ROW_COUNT]
    ]
    next_cursor = None
    if len(entries) > _PAGE_ROW_COUNT:
        # Entries can share a timestamp, so the next page starts at the first omitted entry's, but must also advance.
        next_cursor = min(entries[_PAGE_ROW_COUNT][0].timestamp + 1, rows[0].timestamp)
    return RequestsPage(
        journal="on" if journal else "off", rows=rows, next_cursor=next_cursor, filter_values=filter_values
    )


def _filter_recent_entries(
    summaries: Sequence[RequestSummary], entry_filter: EntryFilter
) -> tuple[list[tuple[EntryHeader, StoredOutcome]], FilterValues]:
    matches, distinct_fields = [], set()
    for header, outcome in build_recent_entries(summaries):
        fields = FilterFields(header.alias, header.key, get_result(outcome), sanitize_model_name(outcome.model or ""))
        distinct_fields.add(fields)
        if header.timestamp < entry_filter.before and all(entry_filter.build_conditions(fields)):
            matches.append((header, outcome))
    return matches, collect_filter_values(distinct_fields)


async def read_journal_entries(journal: "JournalWriter", caller: Caller, request_id: str) -> EntriesResponse | None:
    """Return the entries of `request_id` that `caller` may read, or None if there are none. Raises DecisionError."""

    def query_journal(database: "JournalDatabase") -> EntriesResponse | None:
        entries, byte_count = list[msgspec.Raw](), 0
        for entry in database.iter_entries(request_id=request_id, key=get_key_restriction(caller)):
            if byte_count > _MAX_RESPONSE_BYTES:
                return EntriesResponse(entries, has_more=True)
            entries.append(_encode_entry(entry))
            byte_count += len(entries[-1])
        return EntriesResponse(entries, has_more=False) if entries else None

    return await read_journal(journal, query_journal)


def find_recent_entries(summaries: Sequence[RequestSummary], caller: Caller, request_id: str) -> EntriesResponse | None:
    """Like `read_journal_entries`, but from `summaries`, and therefore without questions or answers."""
    key = get_key_restriction(caller)
    matches = (summary for summary in summaries if summary.id == request_id and key in (None, summary.key))
    entries = [
        JournalEntry(
            **header._asdict(),
            questions=_EMPTY_QUESTION_SET,
            content_hash=b"",
            content=None,
            outcome=outcome,
            shadows=[],
        )
        for header, outcome in build_recent_entries(matches)
    ]
    return EntriesResponse(list(map(_encode_entry, entries)), has_more=False, from_memory=True) if entries else None


def _encode_entry(entry: JournalEntry) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(render_entry(entry)))
