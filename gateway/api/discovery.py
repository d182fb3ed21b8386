"""The JSON bodies of the discovery routes: the model lists and /v1/info."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from ...dialects.openai import ENVELOPE_FORMAT
from ...dialects.registry import DIALECTS
from .. import __version__
from ..core.caller import Caller
from ..routing.table import Alias, Route, RoutingTable

JsonObject = dict[str, Any]
"""A response body in a format that an SDK defines. It is only serialized, never read."""

# SDKs require a date, and an alias has none.
_PLACEHOLDER_DATE = "1970-01-01"


def build_model_list(table: RoutingTable, caller: Caller, offset: int) -> JsonObject:
    """Return one body that every official SDK can parse. It omits patterns, which are not model names."""
    names = table.aliases if caller.allowed_models is None else [*table.aliases, *sorted(caller.allowed_models)]
    models = [
        describe_model(name, routes)
        for name in dict.fromkeys(names)
        if "*" not in name
        and caller.can_use_model(name)
        and (routes := caller.select_routes(table.find_alias(name).routes))
    ]
    return {
        "object": "list",
        "data": models[offset:],
        "models": [{key: model[key] for key in ("name", "description", "release_date")} for model in models],
        "total_count": len(models),
        "links": {"next": None},
    }


def describe_model(name: str, routes: Sequence[Route]) -> JsonObject:
    flags_by_modality = {"image": "images", "audio": "audio", "video": "video", "file": "documents"}
    modalities = [
        modality
        for modality, flag in flags_by_modality.items()
        if any(getattr(route.capabilities, flag) for route in routes)
    ]
    return {
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": "probity",
        "name": name,
        "description": "A Probity alias for " + ", ".join(route.model for route in routes),
        "release_date": _PLACEHOLDER_DATE,
        "canonical_slug": name,
        "context_length": None,
        "default_parameters": None,
        "per_request_limits": None,
        "supported_voices": None,
        "supported_parameters": [],
        "endpoints": [],
        "links": {"details": f"/v1/models/{name}"},
        # OpenRouter's SDK requires prices. -1 is how OpenRouter itself marks a router, whose price varies.
        "pricing": {"prompt": "-1", "completion": "-1"},
        "top_provider": {"is_moderated": False},
        "architecture": {
            "modality": None,
            "input_modalities": ["text", *modalities],
            "output_modalities": ["decisions"],
        },
    }


def build_decision_model_list(table: RoutingTable, caller: Caller) -> JsonObject:
    return {
        "object": "list",
        "data": [
            _describe_alias_capabilities(alias, routes)
            for name, alias in table.aliases.items()
            if caller.can_use_model(name) and (routes := caller.select_routes(alias.routes))
        ],
    }


def _describe_alias_capabilities(alias: Alias, routes: Sequence[Route]) -> JsonObject:
    alias_config = alias.config
    return {
        "id": alias.name,
        "pattern": "*" in alias.name,
        "usage_policy": alias_config.usage_policy,
        "policies": alias_config.policies,
        "targets": [
            {
                "target": route.label,
                "provider": route.upstream.provider,
                "dialect": route.adapter.dialect,
                "priority": route.priority,
                "capabilities": structs.asdict(route.capabilities),
            }
            for route in routes
        ],
    }


def describe_gateway(*, simulated: bool) -> JsonObject:
    dialects = {name: {"version": dialect.version, "paths": dialect.paths} for name, dialect in DIALECTS.items()}
    return {
        "name": "probity",
        "version": __version__,
        "contracts": dialects,
        "envelope": ENVELOPE_FORMAT,
        "simulated": simulated,
    }
