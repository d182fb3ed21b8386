"""Builds a request's trail: the targets that it tried, and those that it skipped with the reason for each."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from operator import attrgetter

from ...decision.capabilities import CapabilityMismatch
from ..core.interface import Attempt, CallTotals
from ..routing.candidates import NOT_ALLOWED, get_skip_reason
from ..routing.table import Route
from .attempt_state import AttemptState

_MAX_MODEL_VERSION_LENGTH = 128

_get_call_totals = attrgetter(*CallTotals.__struct_fields__)


class TrailBuilder:
    def __init__(
        self,
        alias: str,
        ranked_routes: Sequence[Route],
        mismatches: dict[Route, CapabilityMismatch],
        billed_attempt_counts: Mapping[str, int],
        caller_name: str,
    ) -> None:
        self._caller_name = caller_name
        self._alias, self._ranked_routes, self.mismatches, self._billed_attempt_counts = (
            alias,
            ranked_routes,
            mismatches,
            billed_attempt_counts,
        )
        self._entries: list[AttemptState | Attempt] = []
        self._listed_routes: list[Route] = []

    def add_attempt(self, attempt: AttemptState) -> None:
        """Add `attempt`, preceded by a skipped entry for each unlisted route that ranks above it."""
        if attempt.route is not self._ranked_routes[0]:
            self._add_skipped_routes(
                takewhile(lambda route: route is not attempt.route, self._ranked_routes), attempt.started
            )
        self._entries.append(attempt)
        self._listed_routes.append(attempt.route)

    def add_remaining_routes(self, now: float) -> None:
        """Add every unlisted route as skipped, for a request that ran out of targets, attempts or time."""
        self._add_skipped_routes(self._ranked_routes, now)

    def build(self) -> list[Attempt]:
        attempts, previous_route = [], None
        for entry in self._entries:
            if isinstance(entry, AttemptState):
                attempts.append(
                    self._build_attempt(entry, follows_other_target=previous_route not in (None, entry.route))
                )
                previous_route = entry.route
            else:
                attempts.append(entry)
        return attempts

    def _add_skipped_routes(self, routes: Iterable[Route], now: float) -> None:
        for route in routes:
            if route not in self._listed_routes:
                self._listed_routes.append(route)
                self._entries.append(
                    Attempt(
                        alias=self._alias,
                        upstream=route.target.upstream,
                        target=route.label,
                        started=now,
                        outcome="skipped",
                        skip_reason=self._get_skip_reason(route, now),
                    )
                )

    def _get_skip_reason(self, route: Route, now: float) -> str:
        if route in self.mismatches:
            return get_skip_reason(self.mismatches[route])
        if route.pause.until > now:
            return "retry_after"
        if route.label in self._billed_attempt_counts:
            return "already_paid"
        is_allowed = route.health.breaker.allows_request(route.model, self._caller_name, now)
        return "no_attempt_left" if is_allowed else "breaker_open"

    def _is_first_allowed(self, route: Route) -> bool:
        """Return whether the key's `upstreams` exclude every preferred route, so that `route` is not a fallback."""
        return all(
            other in self.mismatches and self.mismatches[other].limit == NOT_ALLOWED
            for other in self._ranked_routes
            if other.priority < route.priority
        )

    def _build_attempt(self, attempt: AttemptState, *, follows_other_target: bool) -> Attempt:
        return Attempt(
            *_get_call_totals(attempt),
            alias=self._alias,
            upstream=attempt.route.target.upstream,
            target=attempt.route.label,
            started=attempt.started,
            seconds=(attempt.ended or attempt.started) - attempt.started,
            outcome=attempt.outcome,
            rule=attempt.failure.rule if attempt.failure else None,
            follows_other_target=follows_other_target,
            is_first_choice=attempt.route.is_first_choice or self._is_first_allowed(attempt.route),
            provider=attempt.route.upstream.provider,
            model=attempt.route.model,
            model_version=attempt.result.model[:_MAX_MODEL_VERSION_LENGTH]
            if attempt.result and attempt.reply_count
            else None,
        )
