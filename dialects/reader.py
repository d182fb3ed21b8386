"""Converts a request body to its requests, parsing as little of it as possible.

Applications send the same questions with new content each time, so a body is split in two. The content is validated but
remains bytes. The *template* is the rest of the body, which the dialect reads with a placeholder for the content.
Repeated templates are cached.

The whole body is parsed if its content must be inspected, as for images, or if the split is ambiguous.
"""

import re
import secrets
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw, Struct, structs

from ..decision import workload
from ..decision.content import RawContent
from ..decision.errors import DecisionError, OffloadRequiredError
from ..decision.jsonscan import exceeds_value_limit, is_utf8, measure_depth
from ..decision.jsontext import (
    BOM,
    MAX_DEPTH,
    Document,
    build_invalid_json_error,
    build_too_deep_error,
    dump_json,
    parse_document,
)
from ..decision.request import Request
from ..decision.workload import MAX_VALUES, build_too_large_error
from .dialect import BatchRoute, Dialect
from .media import compute_text_size
from .schemas.typesafe import MAX_BATCH

_PLACEHOLDER = secrets.token_hex(16)
_PLACEHOLDER_JSON = f'"{_PLACEHOLDER}"'.encode()
_TO_SPACES = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))
_MAX_INLINE_SPLIT_BYTES, _MAX_INLINE_PARSE_BYTES, _MAX_INLINE_VALUES = 2**20, 2**18, 10_000
_SMALL_BODY_BYTES = 2**14
_MAX_CACHED_BYTES, _MAX_SEEN_HASHES = 32 * 2**20, 4096
_MAX_FIELD_MATCHES = 8


class ParsedBody(Struct, frozen=True, gc=False):
    requests: Sequence[Request]
    """One request, or one for each state of a batch."""
    footprint: int
    """The estimated memory, in bytes, that `requests` need while in flight."""


class _RequestTemplate(Struct, frozen=True):
    request: Request
    footprint: int


class RequestReader:
    """Reads bodies and caches their templates. Thread-safe: a race can only cause a template to be read again."""

    def __init__(self) -> None:
        self._templates: dict[Hashable, _RequestTemplate] = {}
        self._cached_bytes = 0
        self._seen_hashes: set[int] = set()

    def read(
        self,
        body: bytes,
        dialect: Dialect,
        batch: BatchRoute | None = None,
        files: Mapping[str, bytes] | None = None,
        key_name: str = "",
        inline_only: bool = False,
    ) -> ParsedBody:
        """Read and validate `body`. Raises DecisionError.

        If `inline_only` is true, raises OffloadRequiredError for a body that is too large to read on the event loop.
        Templates are cached per `key_name`, so that response times do not reveal one key's questions to another.
        """
        if len(body) > _MAX_INLINE_SPLIT_BYTES:
            if inline_only:
                raise OffloadRequiredError
            if exceeds_value_limit(body, MAX_VALUES):
                raise build_too_large_error(f"it has over {MAX_VALUES:,} JSON values")
        if not files and (split_body := _split_body(body.removeprefix(BOM), dialect, batch)):
            prefix, contents, suffix = split_body
            key = (key_name, dialect.name, batch is None, prefix, suffix)
            if template := self._templates.get(key) or self._cache_template(
                key, _read_template(body, split_body, dialect, batch, inline_only)
            ):
                return _fill_template(template, contents)
        document, value_count = _parse_body(body, files, inline_only)
        requests = batch.read_requests(document) if batch else [dialect.read_request(document)]
        footprint = _check_limits_and_estimate_footprint(document, value_count, requests)
        return ParsedBody(requests, footprint + sum(map(workload.estimate_state_memory, requests)))

    def _cache_template(self, key: Hashable, template: _RequestTemplate | None) -> _RequestTemplate | None:
        """Return `template`, and cache it if `key` was seen before, so that unique questions use no memory."""
        if hash(key) not in self._seen_hashes:
            if len(self._seen_hashes) >= _MAX_SEEN_HASHES:
                self._seen_hashes.clear()
            self._seen_hashes.add(hash(key))
        elif template and template.footprint <= _MAX_CACHED_BYTES // 2:
            if self._cached_bytes + template.footprint > _MAX_CACHED_BYTES:
                self._templates, self._cached_bytes = {}, 0
            self._templates[key] = template
            self._cached_bytes += template.footprint
        return template


_SplitBody = tuple[bytes, list[RawContent], bytes]
"""The bytes before the content, the content of each state, and the bytes after the content."""


def _split_body(body: bytes, dialect: Dialect, batch: BatchRoute | None) -> _SplitBody | None:
    """Split `body` around its content, or return None if it must be parsed whole. Raises DecisionError."""
    field = batch.content_field if batch else dialect.content_field
    decoder, field_pattern = _build_content_locator(field)
    if len(body) > _SMALL_BODY_BYTES and not batch:
        # The value's first bytes can show that a full parse is required, which saves a pass over a large image.
        value_prefixes = (
            body[match.end() : match.end() + 3] for match in islice(field_pattern.finditer(body), _MAX_FIELD_MATCHES)
        )
        if not any(map(dialect.can_keep_raw, map(Raw, value_prefixes))):
            return None
    try:
        raw_fields = decoder.decode(body)
        if not raw_fields.content or (raw_fields.assets and bytes(raw_fields.assets) not in (b"null", b"{}")):
            return None
        states = _decode_states(raw_fields.content) if batch else (raw_fields.content,)
    except msgspec.ValidationError:
        return None
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        if len(body) < workload.MAX_PARSED_VALUES:
            return None  # the full parser reports the line and column
        if isinstance(error, RecursionError):
            raise build_too_deep_error("in body") from None
        raise build_invalid_json_error(str(error).removeprefix("JSON is malformed: ")) from None
    contents = []
    parent_depth = 3 if dialect.unwrap_content else 2 if batch else 1
    for state in states:
        if not dialect.can_keep_raw(state):
            return None
        if not (content := dialect.unwrap_content(state) if dialect.unwrap_content else state):
            return None
        contents.append(_validate_content(bytes(content), field, parent_depth))
    # msgspec does not report a value's offset, so search for it. `_read_template` verifies the match.
    start = match_count = 0
    while contents and match_count < _MAX_FIELD_MATCHES and (match := field_pattern.search(body, start)):
        start, match_count = match.end(), match_count + 1
        if body.startswith(raw_fields.content, start):
            return body[:start], contents, body[start + len(raw_fields.content) :]
    return None


@cache
def _build_content_locator(field: str) -> tuple[msgspec.json.Decoder[Any], re.Pattern[bytes]]:
    """Return a decoder and a pattern that matches the key `field`.

    The decoder validates a body's syntax, and builds only views of its content and its assets.
    """
    fields = [("content", Raw, Raw()), ("assets", Raw, Raw())]
    raw_fields = msgspec.defstruct("RawFields", fields, rename={"content": field}, gc=False)
    return msgspec.json.Decoder(raw_fields), re.compile(rb'"%b"\s*:\s*' % field.encode())


@cache
def _build_states_decoder() -> msgspec.json.Decoder[Any]:
    """Return a decoder of up to MAX_BATCH states. Unlike a list decoder, it stops at the first excess state."""
    fields = [(f"state{index}", Raw, Raw()) for index in range(MAX_BATCH)]
    return msgspec.json.Decoder(msgspec.defstruct("States", fields, array_like=True, forbid_unknown_fields=True))


def _decode_states(states: Raw) -> Sequence[Raw]:
    return [state for state in structs.astuple(_build_states_decoder().decode(states)) if state]


def _validate_content(text: bytes, field: str, parent_depth: int) -> RawContent:
    if not is_utf8(text):
        raise build_invalid_json_error(f"{field} is not UTF-8")
    depth = 0 if text.startswith(b'"') else measure_depth(text)
    if parent_depth + depth > MAX_DEPTH:
        raise build_too_deep_error(f"in {field}", (field,))
    return RawContent(text, depth)


def _read_template(
    body: bytes, split_body: _SplitBody, dialect: Dialect, batch: BatchRoute | None, inline_only: bool
) -> _RequestTemplate | None:
    """Read the template, or return None if `split_body` matched the wrong field. Raises DecisionError."""
    prefix, _, suffix = split_body
    placeholder = [_PLACEHOLDER] if batch else dialect.wrap_content(_PLACEHOLDER)
    try:
        document, value_count = _parse_body(prefix + dump_json(placeholder) + suffix, None, inline_only)
    except DecisionError as error:
        if error.code != "invalid_request":
            raise
        # Parse again with the content replaced by whitespace, so that the error's line and column match `body`.
        content_bytes = body.removeprefix(BOM)[len(prefix) + 1 : len(body.removeprefix(BOM)) - len(suffix)]
        parse_document(b"%b0%b%b" % (prefix, content_bytes.translate(_TO_SPACES), suffix))
        return None
    if document.value.get(batch.content_field if batch else dialect.content_field) != placeholder:
        return None
    (request,) = batch.read_requests(document) if batch else (dialect.read_request(document),)
    template_request = structs.replace(
        request,
        content="",
        original={**request.original, dialect.content_field: ""},
        text_bytes=request.text_bytes - len(_PLACEHOLDER_JSON),
    )
    return _RequestTemplate(template_request, _check_limits_and_estimate_footprint(document, value_count, [request]))


def _fill_template(template: _RequestTemplate, contents: list[RawContent]) -> ParsedBody:
    template_request, requests, footprint = template.request, [], template.footprint
    if len(contents) > 1:
        workload.check_batch_limits(template_request, len(contents), template_request.text_bytes)
    for content in contents:
        size, depth = template_request.text_bytes + len(content.text), max(template_request.depth, 1 + content.depth)
        requests.append(request := structs.replace(template_request, content=content, text_bytes=size, depth=depth))
        footprint += workload.estimate_state_memory(request)
    return ParsedBody(requests, footprint)


def _parse_body(body: bytes, files: Mapping[str, bytes] | None, inline_only: bool) -> tuple[Document, int]:
    """Return the parsed document and its approximate number of JSON values."""
    if inline_only and len(body) > _MAX_INLINE_PARSE_BYTES:
        raise OffloadRequiredError
    if len(body) <= _SMALL_BODY_BYTES:
        value_count = body.count(b",") + body.count(b"{") + body.count(b"[")
    elif (value_count := workload.check_parsable(body)) > _MAX_INLINE_VALUES and inline_only:
        raise OffloadRequiredError
    return parse_document(body, files), value_count


def _check_limits_and_estimate_footprint(document: Document, value_count: int, requests: Sequence[Request]) -> int:
    """Return the estimated memory of the parsed `document` in bytes. Raises DecisionError if it exceeds a limit."""
    first_request = requests[0]
    media = {item for request in requests for item in request.media} if len(requests) > 1 else first_request.media
    parsed_bytes = compute_text_size(document, media)
    workload.check_parsed_bytes(parsed_bytes)
    workload.check_questions(first_request)
    if len(requests) > 1:
        workload.check_batch_limits(first_request, len(requests), min(request.text_bytes for request in requests))
    return workload.estimate_parsed_memory(value_count, parsed_bytes, media)
