"""An export's entries, indexed by content. Only offsets stay in memory, and an entry is read when it is needed."""

from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from ....decision.content import Parts
from ....decision.errors import DecisionError
from ....decision.jsontext import BOM
from ....dialects.registry import DIALECTS
from .content_keys import compute_content_key
from .export_entry import ExportEntry

CONTENT_HINT = "A replay needs content, which is stored only with journal.content: true, and never with media."

_DECODER = msgspec.json.Decoder(ExportEntry)
_EXPORT_HINT = "Write the file with `probity journal export -o FILE.jsonl`."


class ExportFile:
    def __init__(self, file: BinaryIO) -> None:
        """Raises ValueError unless `file` is a JSONL export that has an entry."""
        if not file.seekable():
            raise ValueError("it must be a regular file, not a pipe")
        self._file = file
        self._offsets_by_key: dict[bytes, int | list[int]] = {}
        """Most keys have one entry, and a list for each would double the index's size."""
        self.entry_count = self.skipped_count = 0
        """The numbers of entries with and without a `request`."""
        offset = 0
        for line_number, line in enumerate(file, 1):
            if not line.isspace():
                try:
                    self._add_entry(_decode_line(line), offset)
                except (ValueError, RecursionError, DecisionError) as error:
                    raise ValueError(f"line {line_number} is not a journal entry ({error}). {_EXPORT_HINT}") from None
            offset += len(line)
        if self.skipped_count and not self.entry_count:
            raise ValueError(f"none of its {self.skipped_count:,} entries can be replayed. {CONTENT_HINT}")
        if not self.entry_count:
            raise ValueError(f"it has no entries. {_EXPORT_HINT}")

    def _add_entry(self, entry: ExportEntry, offset: int) -> None:
        if entry.dialect not in DIALECTS:
            raise ValueError("unknown dialect")
        if len(entry.answers) not in (0, len(entry.questions)):
            raise ValueError("the numbers of questions and answers differ")
        if not entry.request:
            self.skipped_count += 1
            return
        self.entry_count += 1
        keys = [compute_content_key(content := entry.read_content())]
        if isinstance(content, Parts) and not all(isinstance(piece, str) for piece in content.pieces):
            keys.append(compute_content_key(list(content.pieces)))  # the form in which TypeSafe receives JSON parts
        for key in keys:
            offsets = self._offsets_by_key.setdefault(key, offset)
            if isinstance(offsets, list):
                offsets.append(offset)
            elif offsets != offset:
                self._offsets_by_key[key] = [offsets, offset]

    def list_offsets(self, content_key: bytes) -> list[int]:
        """Return the offsets of the entries with this content, in recorded order."""
        offsets = self._offsets_by_key.get(content_key, [])
        return offsets if isinstance(offsets, list) else [offsets]

    def iter_distinct_offsets(self) -> Iterator[int]:
        """Yield the offset of the first entry with each content."""
        return (value[0] if isinstance(value, list) else value for value in self._offsets_by_key.values())

    def read_entry(self, offset: int) -> ExportEntry:
        self._file.seek(offset)
        return _decode_line(self._file.readline())


def _decode_line(line: bytes) -> ExportEntry:
    return _DECODER.decode(line.removeprefix(BOM))
