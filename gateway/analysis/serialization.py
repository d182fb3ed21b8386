"""Converts result Structs to JSON values. Unlike `msgspec.to_builtins`, it supports flattened fields."""

from functools import cache
from typing import Annotated, TypeVar

from msgspec import UNSET, Struct, structs

_T = TypeVar("_T")
_FLATTEN = object()

Flattened = Annotated[_T, _FLATTEN]
"""Marks a field whose Struct's keys are written into the parent object. A None value writes no keys."""


def to_json_object(result: Struct) -> dict[str, object]:
    """Convert `result` recursively, in field order, omitting UNSET fields."""
    json_object: dict[str, object] = {}
    for field in _get_fields(type(result)):
        value = getattr(result, field.name)
        if _FLATTEN in getattr(field.type, "__metadata__", ()):
            json_object |= {} if value is None else to_json_object(value)
        elif value is not UNSET:
            json_object[field.encode_name] = _to_json_value(value)
    return json_object


def _to_json_value(value: object) -> object:
    if isinstance(value, list):
        return list(map(_to_json_value, value))
    return to_json_object(value) if isinstance(value, Struct) else value


_get_fields = cache(structs.fields)
