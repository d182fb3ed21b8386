"""Reads the lines of a JSONL file, without parsing them."""

from collections.abc import Iterator
from pathlib import Path

from ...decision.jsontext import BOM
from .dataset import DatasetRow


def iter_json_lines(source: Path | int, max_length: int) -> Iterator[DatasetRow]:
    """Yield each non-blank line of a path or a file descriptor. A line longer than `max_length` has no `text`."""
    # surrogateescape preserves invalid UTF-8, so that only the line that contains it fails.
    with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=isinstance(source, Path)) as file:
        for line_number, text in enumerate(iter(lambda: file.readline(max_length + 1), ""), 1):
            if len(text) > max_length and not text.endswith("\n"):
                while text and not text.endswith("\n"):
                    text = file.readline(max_length)
                yield DatasetRow(line_number)
            elif not text.isspace():
                yield DatasetRow(line_number, text.rstrip("\n").encode(errors="surrogateescape"))


def strip_line(text: bytes) -> bytes:
    return text.strip().removeprefix(BOM)  # concatenated files have a BOM at the start of an inner line
