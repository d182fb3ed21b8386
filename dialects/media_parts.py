"""OpenRouter's media parts: JSON objects such as {"type": "image_url", "image_url": {"url": ...}}.

A part of any kind may be the whole state or one of its top-level items. An image part may also appear at any depth
of the state, the instructions or the criteria.
"""

import re
from typing import Any

from ..decision.content import Parts
from ..decision.errors import JsonPath, build_validation_error, format_json_path
from ..decision.jsonscan import iter_windows
from ..decision.jsontext import dump_json
from ..decision.media import Media
from .media import parse_detail, read_base64_media, read_url_media

# For each part type: the payload's key, followed by the other keys that have equivalents in other dialects.
_KEYS_BY_PART_TYPE = {
    "image_url": ("url", "detail"),
    "video_url": ("url",),
    "input_audio": ("data", "format"),
    "file": ("file_data", "filename"),
}
_PART_PATTERNS = [
    (re.compile(rb'"type"\s*:\s*"%b"' % kind), re.compile(rb'"(?:%b|mediaType)"\s*:' % kind))
    for kind in map(str.encode, _KEYS_BY_PART_TYPE)
]
_TEXT_TYPE = re.compile(rb'"type"\s*:\s*"text"')
_ESCAPED_LETTER = re.compile(rb"\\u00(?:5[fF]|6[1-9a-fA-F]|7[0-9aA])")


def is_media_part(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    kind = value.get("type")
    # mediaType marks a file part that Vercel's AI SDK passed on unconverted. It must fail, not be read as text.
    return isinstance(kind, str) and kind in _KEYS_BY_PART_TYPE and (kind in value or "mediaType" in value)


def can_contain_parts(value: object) -> bool:
    """Return False if `value` certainly has no media part. Serializing and searching is much faster than traversal."""
    return isinstance(value, dict | list) and can_text_contain_parts(dump_json(value))


def can_text_contain_parts(text: bytes, *, include_text_items: bool = False) -> bool:
    if b'"type"' in text:
        has_part = any(
            type_pattern.search(text) and key_pattern.search(text) for type_pattern, key_pattern in _PART_PATTERNS
        )
        if has_part or (include_text_items and _TEXT_TYPE.search(text)):
            return True
    # Common encoders never escape letters, but a \u escape could hide a part from the patterns.
    return b"\\" in text and any(map(_ESCAPED_LETTER.search, iter_windows(text)))


class MediaPartReader:
    """Converts parts to Media. `native_field` describes the first part with a field that only OpenRouter supports."""

    def __init__(self) -> None:
        self.native_field: str | None = None
        self.has_media = False

    def read_part(self, part: dict[str, Any], path: JsonPath) -> Media:
        kind = part["type"]
        payload, key, payload_path = part.get(kind), _KEYS_BY_PART_TYPE[kind][0], (*path, kind)
        if not isinstance(payload, dict) or not isinstance(payload.get(key), str):
            raise build_validation_error(payload_path, f"must be an object with the string {key}")
        if part.keys() - {"type", kind} or payload.keys() - _KEYS_BY_PART_TYPE[kind]:
            self.native_field = self.native_field or f"the extra fields of {format_json_path(path)}"
        if path[0] != "state":
            payload = dict(payload)  # the reply's legend repeats the levels, so they must remain plain JSON
        self.has_media = True
        match kind:
            case "image_url":
                return read_url_media(payload, key, "image", payload_path, detail=parse_detail(payload.get("detail")))
            case "video_url":
                return read_url_media(payload, key, "video", payload_path)
            case "input_audio":
                mime = f"audio/{payload['format']}" if payload.get("format") else None
                return read_base64_media(payload, key, "audio", mime, payload_path)
        name = payload.get("filename")
        return read_url_media(payload, key, "document", payload_path, name=name if isinstance(name, str) else None)

    def resolve_images(self, value: Any, path: JsonPath) -> Any:
        """Return a copy of `value` in which each image part is replaced with `Parts`."""
        if isinstance(value, list):
            return [self.resolve_images(child, (*path, index)) for index, child in enumerate(value)]
        if not isinstance(value, dict):
            return value
        if _is_image_part(value):
            return Parts((self.read_part(value, path),))
        return {key: self.resolve_images(child, (*path, key)) for key, child in value.items()}


def _is_image_part(value: dict[str, Any]) -> bool:
    """Return whether `value` is an image part with a data or http(s) URL. Others, such as redacted ones, are data."""
    payload = value.get("image_url") if value.get("type") == "image_url" else None
    url = payload.get("url") if isinstance(payload, dict) else payload
    return isinstance(url, str) and url[:8].lower().startswith(("data:", "http://", "https://"))
