"""Builds the journal's record of a request: its questions and content, as text or as digests."""

import hashlib

import msgspec
from msgspec import UNSET, structs

from ...decision.content import Content, RawContent
from ...decision.description import describe_questions, dump_without_media, omit_wording
from ...decision.jsontext import dump_segments
from ...decision.media import Blob, Media
from ...decision.request import Request
from ...dialects.registry import DIALECTS
from ..core.interface import Context, RequestRecord
from .entry import QuestionSet
from .subjects import find_user_digest
from .timestamps import generate_entry_timestamp

MAX_CONTENT_BYTES = 4 * 2**20


def build_request_record(
    context: Context, alias: str, request: Request, *, store_content: bool, store_wording: bool = False
) -> RequestRecord:
    """`store_content` implies `store_wording`."""
    cache = request.derived_cache
    if store_content or store_wording:
        question_set = cache.get_or_compute(_serialize_question_set, request, variant=bool(request.media))
        wording_digests = ""
    else:
        question_set, wording_digests = cache.get_or_compute(_serialize_without_wording, request)
    content, dialect = request.content, DIALECTS[request.dialect]
    if isinstance(content, RawContent):
        content_hash = hashlib.sha256(text := content.to_compact_json()).digest()
        if store_content and dialect.unwrap_content:
            text = dump_without_media(dialect.wrap_content(content))
    else:
        content_hash = hash_parsed_content(content)
        # The caller's wire format can be replayed, so it is preferred unless it contains media.
        original_content = request.original[dialect.content_field]
        text = dump_without_media(content if request.media else original_content) if store_content else b""
    return RequestRecord(
        timestamp=generate_entry_timestamp(),
        request_id=context.request_id,
        batch_index=context.batch_index,
        key_name=context.caller.name,
        alias=alias,
        question_set=question_set,
        wording_digests=wording_digests,
        content_hash=content_hash,
        content=text.decode() if store_content and len(text) <= MAX_CONTENT_BYTES else None,
        user_digest=find_user_digest(context.user_id, request),
    )


def hash_parsed_content(content: Content) -> bytes:
    """Return the SHA-256 digest of `content` as compact JSON, with the bytes or the URL of each media item."""
    digest = hashlib.sha256()
    for segment in dump_segments(content):
        source = segment.source if isinstance(segment, Media) else segment
        for chunk in source.iter_raw_chunks() if isinstance(source, Blob) else [source]:
            digest.update(chunk.encode() if isinstance(chunk, str) else chunk)
    return digest.digest()


def _serialize_question_set(request: Request) -> tuple[int, str]:
    """Return the digest and JSON text of the request's `QuestionSet`."""
    original = None if request.media else request.original["questions"]
    descriptions = msgspec.to_builtins(describe_questions(request))
    return _add_digest(
        dump_without_media({"dialect": request.dialect, "described": descriptions, "original": original})
    )


def _serialize_without_wording(request: Request) -> tuple[tuple[int, str], str]:
    """Return the digest and JSON text of a `QuestionSet` that has only names and types, and the wording digests."""
    questions = list(map(omit_wording, describe_questions(request)))
    descriptions = [structs.replace(question, wording_digest=UNSET) for question in questions]
    question_set = QuestionSet(request.dialect, descriptions, msgspec.Raw(b"null"), is_wording_omitted=True)
    wording_digests = " ".join([str(question.wording_digest) for question in questions])
    return _add_digest(msgspec.json.encode(question_set)), wording_digests


def omit_questions(record: RequestRecord) -> RequestRecord:
    """Return a copy of `record` with no content, and an empty question set of the same dialect."""
    text = record.question_set[1]
    dialect_member = text[: text.index(",")]  # every set has this member first
    empty_set = f'{dialect_member},"described":[],"original":null}}'
    return structs.replace(record, question_set=_add_digest(empty_set.encode()), content=None, wording_digests="")


def _add_digest(text: bytes) -> tuple[int, str]:
    return int.from_bytes(hashlib.sha256(text).digest()[:8], signed=True), text.decode()
