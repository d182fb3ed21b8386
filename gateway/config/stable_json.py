"""Serializes config sections for hashing, so that a new setting does not change existing cache keys."""

from typing import Any

from pydantic import BaseModel

from .schema import AliasConfig, CacheConfig, EscalateConfig, ShadowConfig, TargetConfig, UpstreamConfig

_ALWAYS_SERIALIZED_COUNTS: dict[type[BaseModel], int] = {
    UpstreamConfig: 18,
    AliasConfig: 12,
    TargetConfig: 7,
    CacheConfig: 1,
    EscalateConfig: 3,
    ShadowConfig: 2,
}
"""How many fields each section had in release 0.2.0, which hashed default values too. Never change these counts."""


def dump_stable_json(section: BaseModel) -> str:
    """Return `section` as JSON, without the fields that were added after release 0.2.0 and have their default value."""
    return section.model_dump_json(exclude=_find_excluded_fields(section))


def _find_excluded_fields(value: object) -> dict[Any, Any]:
    """Return pydantic's nested `exclude` argument for `value`."""
    if isinstance(value, list):
        return {index: excluded for index, element in enumerate(value) if (excluded := _find_excluded_fields(element))}
    if not isinstance(value, BaseModel):
        return {}
    always_serialized_count = _ALWAYS_SERIALIZED_COUNTS.get(type(value), 0)
    excluded_fields: dict[str, Any] = {}
    for index, (name, field) in enumerate(type(value).model_fields.items()):
        child = getattr(value, name)
        if index >= always_serialized_count and child == field.get_default(call_default_factory=True):
            excluded_fields[name] = True
        elif excluded := _find_excluded_fields(child):
            excluded_fields[name] = excluded
    return excluded_fields
