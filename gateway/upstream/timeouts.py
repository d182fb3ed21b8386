"""The hedge delay of an attempt, and the latency above which it counts as a failure of the target. All are in seconds.

The two differ because the hedge delay depends on the client's timeout. A client that declares a short timeout gets an
early fallback, but must not be able to open a breaker for other callers.
"""

import math

from msgspec import Struct

from ...decision.request import Request
from ...dialects.registry import DIALECTS
from ..config.schema import AliasConfig
from ..routing.latency import SizeClass, classify_size
from ..routing.table import Route

MIN_FAILBACK_DELAY = 1.0

_MIN_HEDGE_DELAY = 1.0
_SHORT_CLIENT_TIMEOUT = 10
_SHORT_HEDGE_DELAY, _LONG_HEDGE_DELAY = 4, 15
_BYTES_PER_EXTRA_SECOND = 64 * 1024
# Fractions of the client timeout.
_MAX_HEDGE_FRACTION, _MAX_LATENCY_FRACTION = 0.75, 0.9
_MAX_DETACHED_SLOWDOWN = 4


class AttemptTimeouts(Struct, frozen=True):
    """Computes the timeouts of one request."""

    alias_config: AliasConfig
    size_class: SizeClass
    default_hedge_delay: float
    """Applies when neither the target's latency nor the client's timeout is known."""
    default_client_timeout: float
    """The default timeout of the dialect's SDKs."""

    @classmethod
    def from_request(cls, alias_config: AliasConfig, request: Request) -> "AttemptTimeouts":
        client_timeout = DIALECTS[request.dialect].client_timeout
        base_delay = (
            _SHORT_HEDGE_DELAY if client_timeout <= _SHORT_CLIENT_TIMEOUT and not request.media else _LONG_HEDGE_DELAY
        )
        default_delay = alias_config.attempt_timeout or base_delay + request.text_bytes / _BYTES_PER_EXTRA_SECOND
        return cls(alias_config, classify_size(request), default_delay, client_timeout)

    def compute_hedge_delay(self, route: Route, client_timeout: float, *, is_probe: bool = False) -> float:
        """Return how long an attempt at `route` runs before the next candidate starts concurrently."""
        if self.alias_config.attempt_timeout:
            return self.alias_config.attempt_timeout
        client_timeout = min(client_timeout, self.alias_config.timeout)
        latency = route.health.latency
        typical_seconds, slow_seconds = latency.get_thresholds(route.model, self.size_class) or (0, None)
        if typical_seconds > client_timeout and latency.is_too_slow_for(route.model, self.size_class, client_timeout):
            typical_seconds, slow_seconds = 0, None  # the thresholds were learned from clients with a longer timeout
        if slow_seconds is None:
            # A probe gets more time, or a slightly slow target would always be overtaken before it was measured.
            slow_seconds = min(self.default_hedge_delay, client_timeout * (_MAX_HEDGE_FRACTION if is_probe else 0.5))
        # A long tail must leave a fallback time to answer, but the target's typical latency is never hedged.
        return max(_MIN_HEDGE_DELAY, typical_seconds, min(slow_seconds, _MAX_HEDGE_FRACTION * client_timeout))

    def compute_slow_threshold_on_hedge(self, route: Route) -> float:
        """Return the latency above which an overtaken attempt counts as a failure."""
        return self.compute_hedge_delay(route, self.default_client_timeout)

    def compute_slow_threshold_on_timeout(self, route: Route) -> float:
        """Return the latency above which an attempt that the deadline or a disconnect ended counts as a failure."""
        typical_seconds, _ = route.health.latency.get_thresholds(route.model, self.size_class) or (0, None)
        threshold = min(self.compute_hedge_delay(route, math.inf), self.alias_config.timeout / 2)
        return max(typical_seconds, min(threshold, _MAX_LATENCY_FRACTION * self.default_client_timeout))

    def get_failback_delay(self, route: Route) -> float:
        """Return how long a fallback runs before `route`, which ranks above it, may start concurrently."""
        typical_seconds, _ = route.health.latency.get_thresholds(route.model, self.size_class) or (0, None)
        return max(MIN_FAILBACK_DELAY, typical_seconds)

    def get_detached_timeout(self, route: Route, client_timeout: float) -> float:
        """Return the maximum total duration of a detached attempt.

        A later answer must not raise the hedge delay: the client would have disconnected, or the target is so far
        from its known latency that it is in an incident.
        """
        timeout = min(_MAX_LATENCY_FRACTION * client_timeout, self.alias_config.timeout)
        if route.health.latency.get_thresholds(route.model, self.size_class) is None:
            return timeout
        hedge_delay = self.compute_hedge_delay(route, client_timeout)
        return min(timeout, max(self.default_hedge_delay, _MAX_DETACHED_SLOWDOWN * hedge_delay))
