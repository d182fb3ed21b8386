"""Decides whether a request's content may be sent to an upstream, according to `keys.NAME.upstreams`.

The attempt loop uses it to skip targets. Each call uses it again just before it is sent, because a reload may have
removed the upstream from the list while the request was in flight.
"""

from collections.abc import Mapping

from ..config.schema import KeyConfig
from ..core.interface import Context


class UpstreamPolicy:
    """Persists across reloads, so that requests on a previous pipeline see the current lists."""

    def __init__(self) -> None:
        self._upstreams_by_key: dict[str, frozenset[str]] = {}

    def configure(self, keys: Mapping[str, KeyConfig]) -> None:
        self._upstreams_by_key = {
            name: frozenset(key.upstreams) for name, key in keys.items() if key.upstreams is not None
        }

    def get_allowed_upstreams(self, context: Context) -> frozenset[str] | None:
        """Return the upstreams that were allowed when the request arrived and still are, or None for all."""
        caller = context.key_holder
        initial, current = caller.allowed_upstreams, self._upstreams_by_key.get(caller.name)
        if initial is None:
            return current
        return initial if current is None else initial & current
