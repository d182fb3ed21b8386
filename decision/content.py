"""Content types for states, instructions and criteria: text, JSON, or a sequence of those and media."""

from collections.abc import Hashable, Iterator
from typing import Any

import jiter
import msgspec
from msgspec import Struct

from .jsonscan import quote_json
from .media import Blob, Media

Json = dict[str, Any] | list[Any]


class Parts(Struct, frozen=True):
    """Pieces of content in reading order. Adjacent non-media pieces are separate paragraphs.

    A `Parts` that holds only text and media may also replace a string inside JSON.
    """

    pieces: tuple[str | Json | Media, ...]


class RawContent:
    """A request's whole content as the caller's unparsed bytes: a valid JSON string, object or array.

    Most content is only forwarded, so it is not parsed, and all upstream calls for a request share `text`.
    """

    __slots__ = ("_as_string", "depth", "text", "translation_cache")

    def __init__(self, text: bytes, depth: int = 0) -> None:
        self.text, self.depth = text, depth
        self._as_string: RawContent | None = None
        self.translation_cache: dict[Hashable, list[bytes | Blob]] = {}
        """The serialized content for targets of other dialects, by (dialect, capabilities)."""

    @property
    def is_json(self) -> bool:
        """True for an object or an array, and false for a string."""
        return self.depth > 0

    def to_compact_json(self) -> bytes:
        return msgspec.json.format(self.text, indent=-1) if self.is_json else self.text

    def as_string(self) -> "RawContent":
        """Return the content as a JSON string, for upstreams that accept only text."""
        if not self.is_json:
            return self
        self._as_string = self._as_string or RawContent(quote_json(self.to_compact_json()))
        return self._as_string

    def as_text(self) -> str:
        return msgspec.json.decode(self.as_string().text, type=str)

    def parse(self) -> str | Json:
        """Parse `text`, which must have passed `workload.check_parsable`. Raises ValueError if a number is too long."""
        value: str | Json = jiter.from_json(self.text, float_mode="lossless-float")
        return value


Content = str | Json | Parts | RawContent


def is_json(content: Content) -> bool:
    return content.is_json if isinstance(content, RawContent) else isinstance(content, dict | list)


def build_content(pieces: list[str | Json | Media]) -> Content:
    """Return the simplest `Content` type that can hold `pieces`."""
    if not pieces:
        return ""
    if len(pieces) == 1 and not isinstance(pieces[0], Media):
        return pieces[0]
    return Parts(tuple(pieces))


def get_pieces(content: Content) -> tuple[str | Json | Media, ...]:
    if isinstance(content, RawContent):
        return (content.as_text(),)
    return content.pieces if isinstance(content, Parts) else (content,)


def iter_media(value: object) -> Iterator[Media]:
    """Yield every occurrence of media in `value`, in reading order."""
    if isinstance(value, Media):
        yield value
    elif isinstance(value, Parts):
        yield from iter_media(value.pieces)
    elif isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            if not isinstance(child, str):
                yield from iter_media(child)
