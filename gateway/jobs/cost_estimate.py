"""Estimates the input tokens and cost of requests from their sizes, with no call."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from msgspec import Struct, structs

from ...adapters.serialization import serialize_request
from ...decision.errors import DecisionError
from ...decision.media import Blob
from ...decision.request import Request
from ..datasets.dataset import Dataset, DatasetRow
from ..pipeline.split import partition_questions
from ..routing.candidates import build_no_candidate_error, find_excluded_routes
from ..routing.table import Alias, Route, RoutingTable
from ..upstream.cost_estimator import count_nominal_tokens

_PROMPT_TOKENS_PER_CALL = 250
"""What a provider adds to a request's own tokens. In recorded calls to four providers, it was about 100 to 360."""


class UsageEstimate(Struct):
    """Counts are fractional where targets share requests by weight."""

    row_count: float = 0
    input_tokens: float = 0
    usd: float | None = 0
    """None if any call has no price."""

    def add(self, other: "UsageEstimate", share: float = 1) -> None:
        self.row_count += share * other.row_count
        self.input_tokens += share * other.input_tokens
        self.usd = None if self.usd is None or other.usd is None else self.usd + share * other.usd


def estimate_usage(route: Route, request: Request) -> UsageEstimate:
    """Estimate sending `request` to `route`."""
    usage = UsageEstimate(row_count=1)
    for call in _list_calls(route, request):
        token_count = count_nominal_tokens(call) + _PROMPT_TOKENS_PER_CALL
        usage.add(UsageEstimate(0, token_count, route.compute_cost(token_count, 0)))
    return usage


def _list_calls(route: Route, request: Request) -> list[Request]:
    """Each part of a split request is serialized, because `select_questions` keeps the whole request's size."""
    if len(parts := partition_questions(request, route)) == 1:
        return [request]
    calls = []
    for call in map(request.select_questions, parts):
        segments = serialize_request(route.adapter, call, route.model, route.capabilities).segments
        text_bytes = sum(len(segment) for segment in segments if not isinstance(segment, Blob))
        calls.append(structs.replace(call, text_bytes=text_bytes))
    return calls


class RunEstimate:
    """The usage of a run in which no target fails, by target label."""

    def __init__(self, table: RoutingTable, finished_lines: Container[int]) -> None:
        """`finished_lines` has the line numbers that a resumed run would not send again."""
        self._table, self._finished_lines = table, finished_lines
        self.finished_count = 0
        self.row_count = 0
        """The number of rows that would be sent."""
        self.usage_by_target: defaultdict[str, UsageEstimate] = defaultdict(UsageEstimate)
        self.max_escalation_usage = UsageEstimate()
        """The additional usage if every question of every row is escalated."""
        self.error_counts: Counter[str] = Counter()
        self.first_errors: dict[str, str] = {}

    def add_rows(self, dataset: Dataset, rows: Iterable[DatasetRow], model: str | None) -> None:
        for row in rows:
            if row.line_number in self._finished_lines:
                self.finished_count += 1
                continue
            try:
                request = dataset.build_request(row)
                self._add_request(self._table.find_alias(model or request.model), request)
            except DecisionError as error:
                self.error_counts[error.code] += 1
                self.first_errors.setdefault(error.code, f"line {row.line_number}: {error.message}")

    def _add_request(self, alias: Alias, request: Request) -> None:
        """Raise DecisionError if no target of `alias` can serve `request`."""
        if not (shares := _compute_route_shares(alias, request)):
            raise build_no_candidate_error(alias, find_excluded_routes(alias, request, None))
        self.row_count += 1
        for route, share in shares.items():
            self.usage_by_target[route.label].add(estimate_usage(route, request), share)
        for escalation_alias in self._table.list_escalation_chain(alias)[1:]:
            for route, share in _compute_route_shares(escalation_alias, request).items():
                self.max_escalation_usage.add(estimate_usage(route, request), share)


def _compute_route_shares(alias: Alias, request: Request) -> dict[Route, float]:
    """Return the probability that each route is the first one called for `request`."""
    excluded_routes = find_excluded_routes(alias, request, None)
    routes = [route for route in alias.routes if route not in excluded_routes]
    weights = {route: route.target.weight or 1 for route in routes if route.priority == routes[0].priority}
    total_weight = sum(weights.values())
    return {route: weight / total_weight for route, weight in weights.items()}
