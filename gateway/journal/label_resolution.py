"""Finds the entries that a request id refers to, and parses labels against their questions.

Several entries can share an id: an SDK's retries, or an order's decisions in two aliases. In each alias, a label goes
to the newest answered entry that has its question, and supersedes the labels of earlier ones.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sql

from ...decision.description import QuestionDescription
from ...decision.errors import truncate_text
from ...decision.labels import LabelError, LabelParser, UnknownQuestionError
from ..core.request_id import REQUEST_ID_PATTERN
from .entry import SUCCESS_RESULTS, EntryKey, QuestionSet
from .entry_identity import build_entry_key, list_identity_columns
from .label_items import LabelChange, LabelFailure, LabelItem, LabelResolution, SupersededLabel
from .tables import ENTRIES, QUESTION_SETS

MAX_ENTRIES_PER_ID = 10_000

_MAX_CHUNK_ITEM_COUNT = 500
_IS_LIVE = ENTRIES.c.result.is_not(None)
_UNKNOWN_ID = LabelFailure("unknown_id", "The journal has no entry with this request id.")
_TOO_MANY_ENTRIES = LabelFailure(
    "too_many_entries", f"Over {MAX_ENTRIES_PER_ID} entries have this request id, so it does not identify a decision."
)


class Candidate(NamedTuple):
    """A live entry that has an item's request id."""

    entry: EntryKey
    alias: str
    question_set: int
    content_hash: bytes
    result: str


class ItemChunk(NamedTuple):
    """Consecutive items whose entries can be read in one short transaction."""

    items: Sequence[LabelItem]
    entry_counts: Mapping[str, int]
    """By request id, for the ids that the journal has."""


def split_into_chunks(connection: sql.Connection, items: Sequence[LabelItem], key: str | None) -> list[ItemChunk]:
    """Count the entries of `items`, and split them so that no chunk has over `MAX_ENTRIES_PER_ID`."""
    chunks = []
    for start in range(0, len(items), _MAX_CHUNK_ITEM_COUNT):
        page = items[start : start + _MAX_CHUNK_ITEM_COUNT]
        is_match = _build_id_condition({item.request_id for item in page}, key)
        query = sql.select(ENTRIES.c.request_id, sql.func.count()).where(is_match)
        counts = dict(connection.execute(query.group_by(ENTRIES.c.request_id)).all())
        chunk_items, chunk_counts, entry_count = list[LabelItem](), dict[str, int](), 0
        for item in page:
            if item.request_id not in chunk_counts and (count := counts.get(item.request_id)):
                if chunk_items and entry_count + count > MAX_ENTRIES_PER_ID:
                    chunks.append(ItemChunk(chunk_items, chunk_counts))
                    chunk_items, chunk_counts, entry_count = [], {}, 0
                chunk_counts[item.request_id] = count
                entry_count += count
            chunk_items.append(item)
        chunks.append(ItemChunk(chunk_items, chunk_counts))
    return chunks


def resolve_chunk(connection: sql.Connection, chunk: ItemChunk, key: str | None) -> list[LabelResolution]:
    """Return each item's changes, or its failure. Only the entries of `key` are visible, unless it is None."""
    request_ids = [request_id for request_id, count in chunk.entry_counts.items() if count <= MAX_ENTRIES_PER_ID]
    candidates = read_candidates(connection, request_ids, key)
    questions = read_questions(connection, {candidate.question_set for candidate in _iter_candidates(candidates)})
    parsers = {digest: LabelParser(descriptions) for digest, descriptions in questions.items()}
    return [
        _TOO_MANY_ENTRIES
        if chunk.entry_counts.get(item.request_id, 0) > MAX_ENTRIES_PER_ID
        else _resolve_item(item, candidates.get(item.request_id, {}), parsers)
        for item in chunk.items
    ]


def read_candidates(
    connection: sql.Connection, request_ids: Collection[str], key: str | None
) -> dict[str, dict[int | None, list[Candidate]]]:
    """Return the live entries by request id and batch index, newest first."""
    if not request_ids:
        return {}
    columns = ENTRIES.c.alias, ENTRIES.c.question_set, ENTRIES.c.content_hash, ENTRIES.c.result
    query = sql.select(*list_identity_columns(ENTRIES), *columns).where(_build_id_condition(request_ids, key))
    # The set deduplicates a row that was inserted twice after a lost commit acknowledgement.
    unique_candidates = {
        Candidate(build_entry_key(row), row.alias, row.question_set, row.content_hash, row.result)
        for row in connection.execute(query).all()
    }
    candidates: dict[str, dict[int | None, list[Candidate]]] = defaultdict(lambda: defaultdict(list))
    for candidate in sorted(unique_candidates, key=lambda candidate: -candidate.entry.timestamp):
        candidates[candidate.entry.request_id][candidate.entry.batch_index].append(candidate)
    return candidates


def read_questions(connection: sql.Connection, digests: Collection[int]) -> dict[int, Sequence[QuestionDescription]]:
    if not digests:
        return {}
    query = sql.select(QUESTION_SETS.c.digest, QUESTION_SETS.c.questions).where(QUESTION_SETS.c.digest.in_(digests))
    return {digest: _decode_questions(text) for digest, text in connection.execute(query)}


def _decode_questions(text: str) -> Sequence[QuestionDescription]:
    question_set = msgspec.json.decode(text, type=QuestionSet)
    if question_set.is_wording_omitted:
        # The digests are stored in each entry. `LabelParser` needs only their presence, to explain a rejected level.
        question_set = question_set.attach_digests("omitted " * len(question_set.descriptions))
    return question_set.descriptions


def _build_id_condition(request_ids: Collection[str], key: str | None) -> sql.ColumnElement[bool]:
    # No entry has an id outside the pattern, and PostgreSQL rejects a NUL character.
    valid_ids = [value for value in request_ids if value.isascii() and REQUEST_ID_PATTERN.fullmatch(value.encode())]
    condition = ENTRIES.c.request_id.in_(valid_ids) & _IS_LIVE
    return condition if key is None else condition & (ENTRIES.c.key == key)


def _iter_candidates(candidates: Mapping[str, Mapping[int | None, list[Candidate]]]) -> Iterator[Candidate]:
    for candidates_by_index in candidates.values():
        for group in candidates_by_index.values():
            yield from group


def _resolve_item(
    item: LabelItem, candidates_by_index: Mapping[int | None, list[Candidate]], parsers: Mapping[int, LabelParser]
) -> LabelResolution:
    def is_selected(candidate: Candidate) -> bool:
        return item.key in (None, candidate.entry.key) and item.alias in (None, candidate.alias)

    if not (candidates := list(filter(is_selected, candidates_by_index.get(item.batch_index, ())))):
        if not any(is_selected(candidate) for group in candidates_by_index.values() for candidate in group):
            return _UNKNOWN_ID
        if item.batch_index is None:
            return LabelFailure("index_required", "This request id is a batch's, so the index of a state is required.")
        return LabelFailure("unknown_index", f"This request id has no batch state with the index {item.batch_index}.")
    if len(keys := {candidate.entry.key for candidate in candidates}) > 1:
        message = f"Several keys used this request id, so one must be named: {truncate_text(', '.join(sorted(keys)))}."
        return LabelFailure("ambiguous_key", message)
    if not (answered := [candidate for candidate in candidates if candidate.result in SUCCESS_RESULTS]):
        return LabelFailure("unanswered", f"This request failed with {candidates[0].result}, so it has no answers.")
    if not (answered := [candidate for candidate in answered if candidate.question_set in parsers]):
        return _UNKNOWN_ID  # it was partly pruned
    changes = list[LabelChange]()
    try:
        for name, value in item.labels.items():
            changes += _resolve_label(name, value, answered, parsers, is_for_any_alias=item.alias is None)
    except LabelError as error:
        return LabelFailure(
            "unknown_question" if isinstance(error, UnknownQuestionError) else "invalid_label", str(error)
        )
    if len({(change.entry, change.question_index) for change in changes}) < len(changes):
        return LabelFailure("invalid_label", "Two of the labels' names refer to the same question.")
    return changes


def _resolve_label(
    name: str,
    value: object,
    candidates: Sequence[Candidate],
    parsers: Mapping[int, LabelParser],
    *,
    is_for_any_alias: bool,
) -> list[LabelChange]:
    """Return a change for each alias that asked the question `name`. Raises LabelError."""
    matches_by_alias = defaultdict[str, list[tuple[Candidate, int]]](list)
    message = ""
    for candidate in candidates:
        try:
            question_index = parsers[candidate.question_set].find_question_index(name)
        except UnknownQuestionError as error:
            message = message or str(error)
        else:
            matches_by_alias[candidate.alias].append((candidate, question_index))
    if not matches_by_alias:
        raise UnknownQuestionError(message)
    changes = []
    for alias, ((newest, question_index), *earlier_matches) in matches_by_alias.items():
        try:
            option_index = parsers[newest.question_set].parse(question_index, value)
        except LabelError as error:
            if len(matches_by_alias) == 1:
                raise
            raise LabelError(f"In the alias {alias}, one of several with this request id: {error}") from None
        if option_index is None and value is not None:
            raise LabelError(f"The label for {truncate_text(name)!r} is blank. Use null to remove a label.")
        superseded = [
            SupersededLabel(candidate.entry, index, candidate.content_hash == newest.content_hash)
            for candidate, index in earlier_matches
        ]
        changes.append(
            LabelChange(
                newest.entry, alias, newest.question_set, question_index, option_index, superseded, is_for_any_alias
            )
        )
    return changes
