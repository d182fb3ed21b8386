"""The routing table: the config's aliases, resolved once into a `Route` for each target."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct, structs

from ...adapters.adapter import Adapter
from ...decision.capabilities import Capabilities
from ...decision.errors import DecisionError, build_validation_error, truncate_text
from ...decision.rounding import Tolerance
from ...dialects.openai import CACHE_HINTS
from .. import __version__
from ..config.paths import resolve_path
from ..config.prices import Price, PriceList, load_price_list
from ..config.schema import AliasConfig, Config, TargetConfig, UpstreamConfig
from ..config.stable_json import dump_stable_json
from ..credentials.key_pool import KeyPool
from .calibration_index import CalibrationIndex
from .health import NO_PAUSE, Pause, TargetHealth

MAX_MATCHED_MODELS = 1024
"""The size of the LRU cache from requested model names to aliases."""
_URL_PUNCTUATION = "%/:?#[]@!$&'()*+,;="


class ConnectionSettings(Struct, frozen=True, kw_only=True, cache_hash=True):
    """How to connect to an upstream. Routes with equal settings share a connection pool."""

    endpoint: str
    headers: tuple[tuple[str, str], ...]
    proxy: str | None
    certificates: bytes | None
    """PEM certificates that replace the system's trust store."""


class Route(Struct, frozen=True, kw_only=True, eq=False):
    """One target of an alias, bound to a model."""

    label: str
    """upstream/model, or upstream/* where callers name the model. It is always safe to log."""
    model: str
    target: TargetConfig
    upstream: UpstreamConfig
    adapter: Adapter
    capabilities: Capabilities
    tolerance: Tolerance
    priority: int
    ignored_hints: frozenset[str]
    is_callers_model: bool
    has_strict_usage: bool
    url: str
    connection: ConnectionSettings
    key_pool: KeyPool | None
    """None if the upstream has at most one key and no `requests_per_minute`."""
    is_first_choice: bool
    health: TargetHealth
    price_list: PriceList | None

    @property
    def pause(self) -> Pause:
        return self.health.pauses.get(self.model, NO_PAUSE)

    def find_price(self, model_version: str | None = None) -> Price | None:
        """Return the price of `model_version`, the name in a reply, or if that is not listed, of `model`."""
        if not (price_list := self.price_list):
            return None
        return (price_list(model_version) if model_version else None) or price_list(self.model)

    def compute_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        """Return one call's cost in dollars at the price of `model`, or None if it has no price."""
        return price.compute_cost(input_tokens, output_tokens) if (price := self.find_price()) else None


class Alias(Struct, frozen=True, kw_only=True, eq=False):
    name: str
    """The name in the config, which may be a pattern."""
    requested_model: str
    """The model name that the caller sent. It equals `name`, unless that is a pattern."""
    config: AliasConfig
    routes: list[Route]
    """Sorted by priority."""
    reference_route: Route
    """The target to which the others are calibrated. It may not be in `routes` if a command has removed targets."""
    is_weighted: bool
    calibration_index: CalibrationIndex | None
    is_calibrated: bool
    """This alias, or one that it escalates to, has a calibration."""
    upstreams: frozenset[str]
    """The names of its upstreams, including those of the aliases that it escalates to."""
    fingerprint: bytes
    """Changes whenever the config could make its answers change."""

    def with_single_route(self, route: Route, **settings: Any) -> "Alias":
        """Return a copy that has only `route`, and none of the policies that would change or replace its answers."""
        inherited_settings = self.config.model_dump(include={"timeout", "split", "usage_policy", "journal"})
        alias_config = AliasConfig(targets=[route.target], **inherited_settings | settings)
        return structs.replace(
            self, config=alias_config, routes=[route], is_weighted=False, calibration_index=None, is_calibrated=False
        )


class RoutingTable:
    def __init__(self, config: Config, previous: "RoutingTable | None" = None) -> None:
        self._config = config
        self._health: dict[tuple[str, str], TargetHealth] = {}
        self._previous_health: dict[tuple[str, str], TargetHealth] = previous._health if previous else {}
        self._connections = {
            name: _build_connection_settings(upstream, config.config_directory)
            for name, upstream in config.upstreams.items()
        }
        self._upstream_json = {name: dump_stable_json(upstream) for name, upstream in config.upstreams.items()}
        self._alias_json = {name: dump_stable_json(alias_config) for name, alias_config in config.models.items()}
        self._key_pools: dict[str, KeyPool] = {
            self._upstream_json[name]: KeyPool(upstream)
            for name, upstream in config.upstreams.items()
            if len(upstream.api_key) > 1 or upstream.requests_per_minute
        }
        self._key_pools |= (
            {name: pool for name, pool in previous._key_pools.items() if name in self._key_pools} if previous else {}
        )
        calibrations = {name: calibration for name in config.models if (calibration := config.get_calibration(name))}
        self._calibration_indexes = {name: CalibrationIndex(calibration) for name, calibration in calibrations.items()}
        self.auto_calibration_indexes: dict[str, CalibrationIndex] = {
            name: _reuse_index(index, previous.auto_calibration_indexes.get(name) if previous else None)
            for name, index in self._calibration_indexes.items()
            if config.models[name].auto_calibration
        }
        self._calibration_indexes |= self.auto_calibration_indexes
        self._calibration_json = {name: calibration.encode_for_hashing() for name, calibration in calibrations.items()}
        self.aliases = {name: self._build_alias(name, name) for name in config.models}
        self.upstream_groups = {alias.upstreams for alias in self.aliases.values()}
        self._resolve_cached = lru_cache(maxsize=MAX_MATCHED_MODELS)(self._resolve_alias)

    def find_alias(self, model: str | None) -> Alias:
        model = model or self._config.default_model
        if model is None:
            raise build_validation_error(("model",), "is required, because the gateway has no default_model")
        return self._resolve_cached(model)

    def list_routes(self) -> list[Route]:
        """Return one route for each distinct target."""
        return list({route.label: route for alias in self.aliases.values() for route in alias.routes}.values())

    def list_escalation_chain(self, alias: Alias) -> list[Alias]:
        """Return `alias`, followed by the aliases that its calls can be escalated to."""
        escalate = alias.config.escalate
        return [alias, *(self.list_escalation_chain(self.find_alias(escalate.to)) if escalate else ())]

    def list_unpriced_routes(self, alias: Alias) -> list[Route]:
        """Return the routes with no price that a request to `alias` can be billed for."""
        return [
            route for member in self.list_escalation_chain(alias) for route in member.routes if not route.find_price()
        ]

    def _resolve_alias(self, model: str) -> Alias:
        name = self._config.find_alias_name(model)
        if name is None:
            message = f"There is no model {truncate_text(model)!r}. GET /v1/models, or `probity check`, lists them."
            raise DecisionError("model_not_found", message, path=("model",))
        return self.aliases[name] if name == model else self._build_alias(name, model)

    def _build_alias(self, name: str, requested_model: str) -> Alias:
        config, alias_config = self._config, self._config.models[name]
        priorities, chain = alias_config.priorities, config.get_escalation_chain(name)

        def build_route(target: TargetConfig, priority: int) -> Route:
            model = target.model or requested_model
            return self._build_route(target, priority, model, name, is_first_choice=priority == min(priorities))

        routes = sorted(map(build_route, alias_config.targets, priorities), key=lambda route: route.priority)
        reference = alias_config.reference_target
        reference_route = next((route for route in routes if route.target is reference), None)
        upstreams = frozenset(target.upstream for alias in chain for target in config.models[alias].targets)
        sections = [self._alias_json[alias] for alias in chain]
        sections += [self._upstream_json[upstream] for upstream in sorted(upstreams)]
        fingerprint_text = "\n".join([requested_model, *sections])
        calibrations = list(map(self._calibration_json.get, chain))
        return Alias(
            name=name,
            requested_model=requested_model,
            config=alias_config,
            routes=routes,
            reference_route=reference_route or build_route(reference, max(priorities) + 1),
            is_weighted=len(set(priorities)) < len(routes),
            calibration_index=self._calibration_indexes.get(name),
            is_calibrated=not self._calibration_indexes.keys().isdisjoint(chain),
            upstreams=upstreams,
            fingerprint=hashlib.sha256(fingerprint_text.encode() + msgspec.json.encode(calibrations)).digest(),
        )

    def _build_route(
        self, target: TargetConfig, priority: int, model: str, alias: str, *, is_first_choice: bool
    ) -> Route:
        upstream = self._config.upstreams[target.upstream]
        connection, upstream_json = self._connections[target.upstream], self._upstream_json[target.upstream]
        label = target.get_label(alias)
        # A reload keeps a target's health unless its upstream changed, so that a corrected key resets its breakers.
        identity = label, upstream_json
        health = self._health[identity] = (
            self._health.get(identity) or self._previous_health.get(identity) or TargetHealth()
        )
        return Route(
            label=label,
            model=model,
            target=target,
            upstream=upstream,
            adapter=upstream.preset.adapter,
            capabilities=upstream.get_capabilities(model),
            tolerance=Tolerance(upstream.rounding, upstream.max_sum_error),
            priority=priority,
            ignored_hints=frozenset((*target.ignore, *(CACHE_HINTS if "prompt_cache" in target.ignore else ()))),
            is_callers_model=target.model is None and "*" in alias,
            has_strict_usage=self._config.models[alias].usage_policy == "strict",
            url=quote(connection.endpoint.replace("{model}", quote(model, safe="")), safe=_URL_PUNCTUATION),
            connection=connection,
            key_pool=self._key_pools.get(upstream_json),
            is_first_choice=is_first_choice,
            health=health,
            price_list=load_price_list(upstream, target),
        )


def _reuse_index(index: CalibrationIndex, previous: CalibrationIndex | None) -> CalibrationIndex:
    """Return `previous` if it has the same reference, so that its loaded maps serve throughout a reload."""
    return (
        previous if previous and previous.calibration.reference_target == index.calibration.reference_target else index
    )


def _build_connection_settings(upstream: UpstreamConfig, config_directory: Path) -> ConnectionSettings:
    headers = {
        "content-type": "application/json",
        "accept": "application/json",
        "accept-encoding": "gzip, zstd",
        "user-agent": f"probity/{__version__}",
    }
    headers.update(map(upstream.build_key_header, upstream.api_key[:1]))
    headers |= {name.lower(): value for name, value in upstream.headers.items()}
    return ConnectionSettings(
        endpoint=upstream.endpoint,
        headers=tuple(headers.items()),
        proxy=upstream.proxy,
        certificates=resolve_path(upstream.ca_file, config_directory).read_bytes() if upstream.ca_file else None,
    )
