"""The display name of a question group, in the reports of `compare` and `calibrate`."""

from collections.abc import Iterable

from ...decision.groups import GroupKey, normalize_name

_MAX_LISTED_NAME_COUNT = 3


def format_group_name(key: GroupKey, display_names: Iterable[str]) -> str:
    """Name a group by its questions. Names that differ only in their digits appear once, as in doc_#."""
    names_by_pattern: dict[str, str] = {}
    for name in dict.fromkeys(display_names):
        pattern = name if name.startswith("#") else normalize_name(name)  # "#1" is the index of an unnamed question
        names_by_pattern[pattern] = pattern if pattern in names_by_pattern else name
    names = list(names_by_pattern.values())
    if len(names) <= _MAX_LISTED_NAME_COUNT:
        return ", ".join(names)
    if key.level == "type":
        return f"other {f'{key.level_count}-level ' * bool(key.level_count)}{key.type} questions"
    return f"{names[0]} and {len(names) - 1:,} more"
