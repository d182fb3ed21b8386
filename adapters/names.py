"""Assigns question and option names that an upstream accepts. Legal names are preserved, since models read them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from ..decision.request import Option, format_option

NameValidator = Callable[[Any], object]

SIMPLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_MAX_RENAMED_CHARS = 100


def assign_question_names(names: Sequence[str | None], is_legal: NameValidator) -> list[str]:
    """Replace each illegal or repeated name with q0, q1, ... Models do not read question names."""
    return _assign_unique_names(names, is_legal, lambda index, _used_names: f"q{index}", "{}_{}")


def assign_option_names(options: Sequence[Option], is_legal: NameValidator) -> list[str]:
    def rename_option(index: int, used_names: set[str]) -> str:
        option = options[index]
        if isinstance(option, bool):
            literal = format_option(option)
            return f"{literal} (boolean)" if literal in used_names else literal
        readable = _UNPRINTABLE.sub(" ", option).strip() or "(empty)"
        return readable if len(readable) <= _MAX_RENAMED_CHARS else readable[:_MAX_RENAMED_CHARS] + "…"

    return _assign_unique_names(options, is_legal, rename_option, "{} ({})")


def _assign_unique_names(
    names: Sequence[Any], is_legal: NameValidator, rename_option: Callable[[int, set[str]], str], suffix_format: str
) -> list[str]:
    used_names = {name for name in names if type(name) is str and is_legal(name)}
    if len(used_names) == len(names):
        return list(names)
    unassigned_names = set(used_names)
    suffix_counters: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(2))  # one counter per base name
    assigned_names = []
    for index, name in enumerate(names):
        if name in unassigned_names:
            unassigned_names.remove(name)
        else:
            name = base = rename_option(index, used_names)
            while name in used_names:
                name = suffix_format.format(base, next(suffix_counters[base]))
            used_names.add(name)
        assigned_names.append(name)
    return assigned_names
