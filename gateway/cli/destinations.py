"""Lists the upstreams that content can reach, for each alias and for each key, for `explain` and `check`.

The field names of the result types are `--json` keys.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal

from msgspec import Struct

from ..config.schema import Config
from ..core.caller import ANONYMOUS_CALLER, Caller
from ..routing.table import Alias, RoutingTable
from .terminal import print_heading, print_table

Policy = Literal["escalation", "shadow", "calibration"]


class Destination(Struct, frozen=True):
    upstream: str
    target: str
    alias: str
    via: tuple[Policy, ...]
    """The policies that lead to the target, in order. It is empty for the request's own attempts."""

    @property
    def via_text(self) -> str:
        return " > ".join(self.via) or "request"


class KeyDestinations(Struct):
    key: str
    upstreams: dict[str, list[str]]
    """The upstreams that the key's content can reach, for each alias that it may request. Empty means a 403."""


def list_destinations(table: RoutingTable, alias: Alias, caller: Caller = ANONYMOUS_CALLER) -> list[Destination]:
    """Return every target to which a request of `caller` for `alias` can be sent, whatever its questions."""

    def iter_destinations(alias: Alias, via: tuple[Policy, ...]) -> Iterator[Destination]:
        alias_config, routes = alias.config, caller.select_routes(alias.routes)
        if not routes:  # with no answer, nothing is escalated or copied
            return
        yield from (Destination(route.target.upstream, route.label, alias.name, via) for route in routes)
        if alias_config.escalate:
            yield from iter_destinations(table.find_alias(alias_config.escalate.to), (*via, "escalation"))
        if "shadow" in via:  # a copy is not copied again
            return
        if alias_config.shadow and alias_config.shadow.sample:
            yield from iter_destinations(table.find_alias(alias_config.shadow.to), (*via, "shadow"))
        if alias_config.auto_calibration and not via and len(routes) > 1:
            for route in routes:
                yield Destination(route.target.upstream, route.label, alias.name, ("calibration",))

    return list(dict.fromkeys(iter_destinations(alias, ())))


def list_key_destinations(config: Config, table: RoutingTable) -> list[KeyDestinations]:
    """Return an item for each key that has `upstreams` or `models`."""

    @cache
    def list_upstreams(name: str, allowed_upstreams: frozenset[str] | None) -> list[str]:
        alias = table.aliases.get(name) or table.find_alias(name)
        return _list_upstreams(list_destinations(table, alias, Caller(name="", allowed_upstreams=allowed_upstreams)))

    results = []
    for key_name, key in config.keys.items():
        if key.upstreams is not None or key.models is not None:
            allowed_upstreams = Caller.from_config(key_name, b"", key).allowed_upstreams
            names = config.models if key.models is None else key.models
            results.append(KeyDestinations(key_name, {name: list_upstreams(name, allowed_upstreams) for name in names}))
    return results


def list_key_warnings(keys: Iterable[KeyDestinations]) -> list[str]:
    return [
        f"The key {key.key} gets a 403 from {', '.join(names)}, as no target is on an upstream in "
        f"keys.{key.key}.upstreams; add one, or list only the other aliases in keys.{key.key}.models"
        for key in keys
        if (names := [name for name, upstreams in key.upstreams.items() if not upstreams])
    ]


def format_destinations(destinations: Iterable[Destination]) -> str:
    """Return one line that names each upstream once, with the ways to reach it."""
    paths_by_upstream: dict[str, dict[str, None]] = {}
    for destination in destinations:
        paths_by_upstream.setdefault(destination.upstream, {})[destination.via_text] = None
    return ", ".join(f"{upstream} ({', '.join(paths)})" for upstream, paths in paths_by_upstream.items())


def print_destinations(destinations: Iterable[Destination]) -> None:
    print_heading("Where content sent to this alias can go")
    print_table(
        ("upstream", "target", "alias", "via"),
        [(row.upstream, row.target, row.alias, row.via_text) for row in destinations],
    )


def print_key_destinations(keys: Iterable[KeyDestinations]) -> None:
    """Print a row for each key and set of upstreams, so that a key with many aliases usually has one."""
    rows = []
    for key in keys:
        names_by_upstreams: dict[str, list[str]] = {}
        for name, upstreams in key.upstreams.items():
            names_by_upstreams.setdefault(", ".join(sorted(upstreams)) or "none (403)", []).append(name)
        rows += [(key.key, upstreams, ", ".join(names)) for upstreams, names in names_by_upstreams.items()]
    if rows:
        print_heading("Keys with upstreams or models")
        print_table(("key", "content can reach", "when sent to"), rows)


def _list_upstreams(destinations: Iterable[Destination]) -> list[str]:
    return list(dict.fromkeys(destination.upstream for destination in destinations))
