"""Matches the names of columns, sheets, questions and options, and lists them in error messages."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence

from .errors import truncate_text

_MAX_LISTED_NAMES = 12
_MAX_NAME_LENGTH = 40


def normalize_text(text: str) -> str:
    """Remove differences in letter case, white space and Unicode normalization form."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\u200b", "").replace("\ufeff", "").casefold().split())


def find_name_indexes(names: Sequence[str], name: str, normalize: Callable[[str], str] = normalize_text) -> list[int]:
    """Return the indexes of the exact matches of `name`, or if there are none, of the matches after `normalize`."""
    exact_indexes = [index for index, candidate in enumerate(names) if candidate == name]
    return exact_indexes or [index for index, candidate in enumerate(names) if normalize(candidate) == normalize(name)]


def format_names(names: Iterable[str]) -> str:
    names = list(names)
    listed_names = ", ".join(truncate_text(name, _MAX_NAME_LENGTH) for name in names[:_MAX_LISTED_NAMES])
    return f"{listed_names}, …" if len(names) > _MAX_LISTED_NAMES else listed_names
