"""The identity, permissions and limits of whoever makes a request."""

from collections.abc import Iterable

from msgspec import Struct

from ...decision.errors import DecisionError
from ..config.schema import KeyConfig
from ..routing.table import Route


class Caller(Struct, frozen=True, kw_only=True):
    name: str
    key_digest: bytes = b""
    is_admin: bool = False
    allowed_models: frozenset[str] | None = None
    allowed_upstreams: frozenset[str] | None = None
    requests_per_minute: int | None = None
    daily_budget_usd: float | None = None
    monthly_budget_usd: float | None = None
    has_budget: bool = False
    is_low_priority: bool = False
    """If true, calls use only the part of an upstream's `requests_per_minute` that server traffic does not use."""
    is_background: bool = False
    """If true, its calls are copies of another caller's request. They are not retried, and never affect a breaker."""

    @classmethod
    def from_config(cls, name: str, digest: bytes, key: KeyConfig) -> "Caller":
        return cls(
            name=name,
            key_digest=digest,
            is_admin=key.admin,
            allowed_models=None if key.models is None else frozenset(key.models),
            allowed_upstreams=None if key.upstreams is None else frozenset(key.upstreams),
            requests_per_minute=key.requests_per_minute,
            daily_budget_usd=key.daily_budget_usd,
            monthly_budget_usd=key.monthly_budget_usd,
            has_budget=key.has_budget,
        )

    @property
    def is_limited(self) -> bool:
        return self.has_budget or self.requests_per_minute is not None

    def require_admin(self) -> None:
        if not self.is_admin:
            raise DecisionError("forbidden", "This route requires a key with admin: true.")

    def require_model(self, alias: str, model: str | None) -> None:
        if not self.can_use_model(alias, model):
            raise DecisionError("forbidden", f"This key may not use the model {alias!r}.", path=("model",))

    def can_use_model(self, alias: str, model: str | None = None) -> bool:
        """Return whether the key lists `alias`, which may be a pattern, or the requested `model` that matched it."""
        return self.allowed_models is None or alias in self.allowed_models or model in self.allowed_models

    def can_use_upstream(self, upstream: str) -> bool:
        return self.allowed_upstreams is None or upstream in self.allowed_upstreams

    def select_routes(self, routes: Iterable[Route]) -> list[Route]:
        """Return the `routes` to which the key may send content."""
        return [route for route in routes if self.can_use_upstream(route.target.upstream)]


def _build_background_caller(name: str) -> Caller:
    """It has no upstreams of its own, so a `Context` that lacks the `live_caller` can make no call."""
    return Caller(name=f"({name})", allowed_upstreams=frozenset(), is_low_priority=True, is_background=True)


ANONYMOUS_CALLER = Caller(name="", is_admin=True)
"""The caller of a gateway that has no keys."""
SHADOW_CALLER = _build_background_caller("shadow")
"""The caller of a request's copy to a shadow alias."""
CALIBRATION_CALLER = _build_background_caller("calibration")
"""The caller of a request's copy to another target of its alias, for `calibration: auto`."""


def build_command_caller(name: str, *, is_low_priority: bool) -> Caller:
    """Build the caller for the command `name`. Key names have no parentheses, so its ledger account is separate."""
    return Caller(name=f"({name})", is_admin=True, is_low_priority=is_low_priority)
