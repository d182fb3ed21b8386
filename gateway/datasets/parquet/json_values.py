"""Converts an Arrow array of any type to JSON values, without rounding and without pandas."""

import base64
import math
import re
import uuid
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyarrow import types

from ....decision.labels import convert_label_to_text
from ..grid import BinaryValue

_ZERO_FRACTION = re.compile(r"\.0+(?!\d)")


def list_json_values(array: pa.Array) -> list[Any]:
    """A null or NaN becomes None. A value that JSON has no type for, such as a decimal or a date, becomes a string."""
    data_type = array.type
    if isinstance(data_type, pa.BaseExtensionType):
        if data_type.extension_name == "arrow.uuid":
            return _map_values(array.storage, lambda value: str(uuid.UUID(bytes=value)))
        return list_json_values(array.storage)
    if types.is_dictionary(data_type):
        return list_json_values(array.dictionary_decode())
    if types.is_struct(data_type):
        names, rows = [field.name for field in data_type], zip(*map(list_json_values, array.flatten()), strict=True)
        return [
            dict(zip(names, row, strict=True)) if is_valid else None
            for row, is_valid in zip(rows, array.is_valid().to_pylist(), strict=True)
        ]
    if types.is_map(data_type):
        return [_convert_map(item.values) if item.is_valid else None for item in array]
    if types.is_nested(data_type):
        return [list_json_values(item.values) if item.is_valid else None for item in array]
    return _list_scalar_values(array)


def _list_scalar_values(array: pa.Array) -> list[Any]:
    data_type = array.type
    if types.is_floating(data_type):
        # Arrow's text is the shortest for the type's precision: 0.1, and not 0.10000000149011612.
        return _map_values(array if types.is_float64(data_type) else array.cast(pa.string()), _convert_float)
    if types.is_decimal(data_type):
        return _map_values(array, "{:f}".format)
    if types.is_duration(data_type):
        return _map_values(array.cast(pa.int64()), lambda count: f"{count} {data_type.unit}")
    if types.is_temporal(data_type):
        return _list_temporal_values(array)
    return _map_values(array, lambda value: _decode_bytes(value) if type(value) is bytes else value)


def _list_temporal_values(array: pa.Array) -> list[Any]:
    """Format in Arrow, because `datetime` has neither nanoseconds nor years after 9999."""
    try:
        texts, suffix = array.cast(pa.string()), ""
    except pa.ArrowInvalid:  # the system's time zone database lacks the zone
        texts, suffix = array.cast(pa.timestamp(array.type.unit)).cast(pa.string()), "Z"
    return _map_values(texts, lambda text: _ZERO_FRACTION.sub("", text) + suffix)


def _map_values(array: pa.Array, convert: Callable[[Any], object]) -> list[Any]:
    return [None if value is None else convert(value) for value in array.to_pylist()]


def _convert_map(entries: pa.StructArray) -> dict[str, object]:
    keys, values = map(list_json_values, entries.flatten())
    return dict(zip(map(convert_label_to_text, keys), values, strict=True))


def _convert_float(value: float | str) -> float | str | None:
    number = float(value)
    return number if math.isfinite(number) else None if math.isnan(number) else str(number)


def _decode_bytes(value: bytes) -> str:
    """Some programs, such as Impala, store text as binary."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return BinaryValue(base64.b64encode(value).decode())
