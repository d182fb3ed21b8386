"""Serializes a request as the body segments of one upstream call.

Calls share the segments that they have in common. For `RawContent`, the body around the content is serialized once for
each target and cached as a template.
"""

import secrets
from collections.abc import Sequence
from typing import cast

from msgspec import Struct, structs

from ..decision.capabilities import Capabilities
from ..decision.content import RawContent
from ..decision.jsontext import dump_segments
from ..decision.media import Blob
from ..decision.request import Question, Request
from ..dialects.registry import DIALECTS
from .adapter import Adapter, TranslatedRequest
from .plain_text import fill_descriptions

BodySegments = list[bytes | Blob]
"""A request body in order. A `Blob` is encoded as base64 when it is sent."""

_CONTENT_PLACEHOLDER = secrets.token_hex(16)
_CONTENT_PLACEHOLDER_JSON = f'"{_CONTENT_PLACEHOLDER}"'.encode()


class SerializedRequest(Struct, frozen=True, gc=False):
    """A `TranslatedRequest` with its body serialized, so that the intermediate values can be freed."""

    segments: BodySegments
    sent_questions: Sequence[Question]
    is_passthrough: bool
    headers: tuple[tuple[str, str], ...]


class _BodyTemplate(Struct, frozen=True):
    """A serialized body, split at the value of the adapter's `content_field`."""

    prefix: BodySegments
    suffix: BodySegments
    translated: TranslatedRequest


def serialize_request(
    adapter: Adapter,
    request: Request,
    model: str,
    capabilities: Capabilities,
    shared_segments: dict[bytes | Blob, bytes | Blob] | None = None,
) -> SerializedRequest:
    """Serialize `request` for one target.

    Calls that pass the same `shared_segments` share one copy of their parsed content and media.
    """
    content = request.content
    if isinstance(content, RawContent):
        variant = (adapter.dialect, adapter.wrap_body, model, capabilities)
        template = request.derived_cache.get_or_compute(
            _build_raw_content_template, adapter, request, model, capabilities, variant=variant
        )
        is_native = request.dialect == adapter.dialect
        content_segments = [content.text] if is_native else _translate_raw_content(adapter, content, capabilities)
        translated, segments = template.translated, template.prefix + content_segments + template.suffix
    elif shared_segments is None:
        translated = _translate_request(adapter, request, model, capabilities)
        segments = _serialize_segments(adapter.wrap_body(translated.body))
    else:
        translated = _translate_request(adapter, request, model, capabilities)
        template = _build_template(adapter, translated)
        content_segments = [
            shared_segments.setdefault(segment, segment)
            for segment in _serialize_segments(translated.body[adapter.content_field])
        ]
        segments = template.prefix + content_segments + template.suffix
    if shared_segments is not None and request.media:
        segments = [segment if isinstance(segment, bytes) else segment.base64 for segment in segments]
    return SerializedRequest(segments, translated.sent_questions, translated.is_passthrough, translated.headers)


def _build_raw_content_template(
    adapter: Adapter, request: Request, model: str, capabilities: Capabilities
) -> _BodyTemplate:
    request_without_content = structs.replace(request, content="")
    return _build_template(adapter, _translate_request(adapter, request_without_content, model, capabilities))


def _translate_request(adapter: Adapter, request: Request, model: str, capabilities: Capabilities) -> TranslatedRequest:
    if not capabilities.optional_descriptions:
        request = structs.replace(request, questions=list(map(fill_descriptions, request.questions)))
    translated = adapter.write(request, model, capabilities)
    if not request.hints or request.dialect == adapter.dialect:
        return translated
    values = DIALECTS[request.dialect].read_hint_values(request.original)
    hints = {name: values[name] for name in capabilities.hints if name in request.hints and name in values}
    return structs.replace(translated, body={**translated.body, **hints})


def _build_template(adapter: Adapter, translated: TranslatedRequest) -> _BodyTemplate:
    segments = _serialize_segments(adapter.wrap_body({**translated.body, adapter.content_field: _CONTENT_PLACEHOLDER}))
    for index, segment in enumerate(segments):
        if isinstance(segment, bytes) and _CONTENT_PLACEHOLDER_JSON in segment:
            prefix, suffix = segment.split(_CONTENT_PLACEHOLDER_JSON)
            return _BodyTemplate(
                [*segments[:index], prefix], [suffix, *segments[index + 1 :]], structs.replace(translated, body={})
            )
    raise AssertionError(f"the serialized body has no placeholder for {adapter.content_field}")


def _translate_raw_content(adapter: Adapter, content: RawContent, capabilities: Capabilities) -> BodySegments:
    segments = content.translation_cache.get(key := (adapter.dialect, capabilities))
    if segments is None:
        value = adapter.write_raw(content, capabilities)
        segments = content.translation_cache[key] = (
            [value.text] if isinstance(value, RawContent) else _serialize_segments(value)
        )
    return segments


def _serialize_segments(value: object) -> BodySegments:
    return cast(BodySegments, dump_segments(value))  # an adapter has replaced each `Media` with its source
