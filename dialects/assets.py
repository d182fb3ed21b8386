"""TypeSafe's and OpenRouter's `assets`: media that is sent once and inserted by a reference inside any string."""

from collections.abc import Iterator, Mapping
from typing import Any

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from ..decision.content import Parts
from ..decision.errors import build_validation_error
from ..decision.media import Blob, Media
from .media import build_inline_media, read_base64_media

MAX_REFERENCE_COUNT = 4096
_MAX_REFERENCE_LENGTH = 256
_WINDOW_LENGTH = 65536


class AssetResolver:
    def __init__(self, entries: dict[str, Any], files: Mapping[str, bytes] | None) -> None:
        """Read the assets. Each entry that names a multipart part in `files` is rewritten to contain its bytes."""
        unused_files = dict(files or {})
        self._media_by_reference = {reference: _read_asset(entries, reference, unused_files) for reference in entries}
        reject_unused_files(unused_files)
        self._unreferenced = dict.fromkeys(entries)
        self._reference_count = 0
        # A regular expression would take O(text length * reference count) time.
        self._matcher = AhoCorasick(
            list(entries), matchkind=MatchKind.LeftmostLongest, implementation=Implementation.NoncontiguousNFA
        )

    def resolve_references(self, value: Any) -> Any:
        """Return a copy of `value` in which each string that contains a reference is replaced with `Parts`."""
        if isinstance(value, dict):
            return {key: self.resolve_references(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.resolve_references(child) for child in value]
        if not isinstance(value, str):
            return value
        pieces: list[str | Media] = []
        previous_end = 0
        for start, end in self._iter_reference_spans(value):
            self._reference_count += 1
            if self._reference_count > MAX_REFERENCE_COUNT:
                raise build_validation_error(("assets",), f"are referenced more than {MAX_REFERENCE_COUNT} times")
            self._unreferenced.pop(value[start:end], None)
            pieces += (value[previous_end:start], self._media_by_reference[value[start:end]])
            previous_end = end
        return Parts(tuple(filter(None, (*pieces, value[previous_end:])))) if pieces else value

    def _iter_reference_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the (start, end) offsets of the references in `text`.

        Scanning one window at a time lets the caller enforce MAX_REFERENCE_COUNT before all matches are in memory.
        """
        offset = 0
        while offset < len(text):
            matches = self._matcher.find_matches_as_indexes(
                text[offset : offset + _WINDOW_LENGTH + _MAX_REFERENCE_LENGTH]
            )
            spans = [(offset + start, offset + end) for _, start, end in matches if start < _WINDOW_LENGTH]
            yield from spans
            offset = max(offset + _WINDOW_LENGTH, spans[-1][1] if spans else 0)

    def reject_unreferenced(self) -> None:
        for reference in self._unreferenced:
            raise build_validation_error(
                ("assets", reference), "is not referenced in the state, instructions or criteria"
            )


def reject_unused_files(files: Mapping[str, bytes] | None) -> None:
    for name in files or ():
        raise build_validation_error((name,), "this multipart part is not named by any asset")


def _read_asset(entries: dict[str, Any], reference: str, unused_files: dict[str, bytes]) -> Media:
    asset, path = entries[reference], ("assets", reference)
    if not 0 < len(reference) <= _MAX_REFERENCE_LENGTH:
        raise build_validation_error(path, f"a reference must have 1 to {_MAX_REFERENCE_LENGTH} characters")
    if isinstance(part := asset.get("part"), str):
        if part not in unused_files:
            raise build_validation_error(
                (*path, "part"), "does not match a multipart part name, or matches one that another asset uses"
            )
        media = build_inline_media("image", Blob(unused_files.pop(part)), None, path, reference=reference)
        entries[reference] = write_asset(media)
        return media
    if asset.get("data_base64") is None or asset.get("format") is None:
        raise build_validation_error(path, "needs format and data_base64, or part")
    if asset["format"] == "pdf":
        return read_base64_media(asset, "data_base64", "document", "application/pdf", path, reference=reference)
    return read_base64_media(asset, "data_base64", "image", None, path, reference=reference)


def write_asset(media: Media) -> dict[str, Any]:
    return {"type": "image", "format": str(media.mime).removeprefix("image/"), "data_base64": media.source}
