"""Lossless JSON parsing and serialization: key order, long integers and all digits of a float are preserved."""

import secrets
from collections.abc import Mapping
from functools import partial
from typing import Any

import jiter
from msgspec import Struct

from .content import Parts, RawContent
from .errors import DecisionError, JsonPath, truncate_text
from .jsonscan import measure_depth
from .media import Blob, Media

MAX_DEPTH = 128
BOM = b"\xef\xbb\xbf"

# Marks the position of a deferred value in serialized text. `dump_segments` removes it before returning.
_PLACEHOLDER = secrets.token_hex(16)
_DeferredValue = Media | Blob | RawContent


class Document(Struct, frozen=True):
    """A caller's parsed body."""

    value: Any
    size: int
    depth: int
    files: Mapping[str, bytes] | None = None
    """The other parts of a multipart body, by name."""


class DataUrl(Struct, frozen=True):
    """Serialized as one string: `prefix`, followed by the blob's base64."""

    prefix: str
    blob: Blob


def parse_document(raw: bytes, files: Mapping[str, bytes] | None = None) -> Document:
    """Parse a request body. Raises DecisionError. It builds every value, so limit the size of untrusted `raw` first."""
    try:
        value = jiter.from_json(
            raw.removeprefix(BOM),
            allow_inf_nan=False,
            catch_duplicate_keys=True,
            float_mode="lossless-float",
            cache_mode="keys",
        )
    except ValueError as error:
        problem, _, position = str(error).rpartition(" at line ")
        if problem.startswith("recursion limit"):
            raise build_too_deep_error(f"at line {position}") from None
        raise build_invalid_json_error(f"{truncate_text(problem, 120)} at line {position}") from None
    if (depth := measure_depth(raw)) > MAX_DEPTH:
        fields = value.items() if isinstance(value, dict) else ()
        path = tuple(name for name, child in fields if measure_depth(dump_json(child)) >= MAX_DEPTH)[:1]
        raise build_too_deep_error(f"in {truncate_text(*path or ['body'])}", path)
    return Document(value, len(raw), depth, files)


def parse_for_display(raw: bytes) -> Any:
    """Parse JSON that embeds a caller's state. The state may repeat a key, in which case the last value is used."""
    return jiter.from_json(raw, float_mode="lossless-float")


def build_invalid_json_error(problem: str) -> DecisionError:
    return DecisionError("invalid_request", f"The body is not valid JSON: {problem}.")


def build_too_deep_error(location: str, path: JsonPath = ()) -> DecisionError:
    message = f"The body is nested more than {MAX_DEPTH} levels deep, {location}."
    return DecisionError("invalid_request", message, path=path)


def parse_json(raw: bytes) -> Any:
    """Parse strict JSON with ordinary floats. Raises ValueError."""
    return jiter.from_json(raw, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")


def dump_json(value: object) -> bytes:
    """Serialize `value` as compact UTF-8, without escaping non-ASCII characters."""
    return jiter.to_json(value)


def dump_segments(value: object) -> list[bytes | Media | Blob]:
    """Serialize like `dump_json`, but return text segments alternating with the media objects, which are not read.

    The text of a `RawContent` is a separate segment, so it is not copied.
    """
    deferred_values: list[_DeferredValue] = []
    text = jiter.to_json(value, fallback=partial(_replace_with_placeholder, deferred_values))
    if not deferred_values:
        return [text]
    first, *remaining_texts = text.split(_PLACEHOLDER.encode())
    segments: list[Any] = [first]
    for deferred, following_text in zip(deferred_values, remaining_texts, strict=True):
        if isinstance(deferred, RawContent):  # it is a complete JSON value, so drop the placeholder's quotes
            segments[-1:] = segments[-1][:-1], deferred.text, following_text[1:]
        else:
            segments += (deferred, following_text)
    return segments


def _replace_with_placeholder(deferred_values: list[_DeferredValue], item: object) -> Any:
    match item:
        case str():
            return item
        case Media() | Blob() | RawContent():
            deferred_values.append(item)
            return _PLACEHOLDER
        case DataUrl(prefix, blob):
            return prefix + _replace_with_placeholder(deferred_values, blob)
        case Parts(pieces) if any(isinstance(piece, dict | list) for piece in pieces):
            return list(pieces)
        case Parts(pieces):
            return "".join([_replace_with_placeholder(deferred_values, piece) for piece in pieces])
    raise TypeError(f"{type(item).__name__} is not JSON serializable")
