"""The filter for listing entries. One definition serves the SQL tables and the in-memory list of recent requests."""

from collections.abc import Collection
from typing import Any, NamedTuple

from msgspec import Struct, field

from .entry import SUCCESS_RESULTS, sanitize_model_name


class FilterFields(NamedTuple):
    """The filterable fields: either the string values of one entry, or the SQLAlchemy columns of a table."""

    alias: Any
    key: Any
    result: Any
    model: Any


class EntryFilter(Struct, frozen=True, kw_only=True):
    key: str | None = None
    alias: str | None = None
    model: str | None = None
    result: str | None = None
    """One of SUCCESS_RESULTS, an error code, or "error" for any error."""
    before: int = 2**62
    """The pagination cursor: an exclusive upper bound on the timestamp, in microseconds."""

    def build_conditions(self, fields: FilterFields) -> list[Any]:
        """Return the conditions on `fields` that must all hold: booleans for values, or SQL expressions for columns."""
        is_any_error = self.result == "error"
        expected_fields = FilterFields(
            alias=self.alias,
            key=self.key,
            result=None if is_any_error else self.result,
            model=self.model and sanitize_model_name(self.model),
        )
        conditions = [
            actual == expected for actual, expected in zip(fields, expected_fields, strict=True) if expected is not None
        ]
        if is_any_error:
            conditions += [fields.result != result for result in SUCCESS_RESULTS]
        return conditions


class FilterValues(Struct):
    """The distinct values of each filterable field, sorted."""

    aliases: list[str] = field(name="alias")
    keys: list[str] = field(name="key")
    results: list[str] = field(name="outcome")
    models: list[str] = field(name="model")


def collect_filter_values(rows: Collection[FilterFields], max_value_count: int | None = None) -> FilterValues:
    field_indexes = range(len(FilterFields._fields))
    return FilterValues(*(sorted({row[index] for row in rows} - {""})[:max_value_count] for index in field_indexes))
