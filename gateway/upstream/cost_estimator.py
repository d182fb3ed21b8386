"""Estimates the cost of a call that has no token count yet, from what similar calls to its target have cost.

A request's *nominal* token count follows from its size alone. For each class of similar calls, the estimator learns the
ratio of real cost to that count. Until it has, it uses the target's price. A key with a budget has ratios of its own,
so that another key's costlier calls cannot cause its requests to be rejected.
"""

from collections.abc import Hashable

from ...decision.media import Blob, Media
from ...decision.request import Request
from ..core.caller import Caller
from ..core.interface import CostEstimate
from ..routing.table import Route

_TEXT_BYTES_PER_TOKEN, _MEDIA_BYTES_PER_TOKEN, _MIN_TOKENS_PER_MEDIA = 4, 500, 1000
# The assumed maximum of an unmeasured call: a multiple of its nominal tokens, plus a prompt that the provider adds.
_MAX_TOKEN_FACTOR, _MAX_PROMPT_TOKENS = 16, 8192
_MAX_SHARED_FACTOR = 2
# Larger than any budget, for a target with no price, and small enough to add and subtract precisely.
_UNPRICED_MAX_USD = 1e6
_MEAN_WINDOW, _MAX_DECAY = 16, 0.99
_MAX_CLASS_COUNT = 16_384


class _CostRatio:
    """`mean` and `maximum` are in dollars for each nominal token, and `max_usd` for a whole call."""

    __slots__ = ("count", "max_usd", "maximum", "mean")

    def __init__(self) -> None:
        self.count, self.mean, self.maximum, self.max_usd = 0, 0.0, 0.0, 0.0


class CostEstimator:
    def __init__(self) -> None:
        self._ratios: dict[Hashable, _CostRatio] = {}

    def estimate_reservation(self, caller: Caller, route: Route, request: Request) -> CostEstimate:
        call_class, token_count = _classify_call(route, request)
        if ratio := self._ratios.get((caller.name, call_class)):
            # A smaller call may cost as much as a larger one, if the cost is mostly fixed.
            return CostEstimate(route.label, ratio.mean * token_count, max(ratio.maximum * token_count, ratio.max_usd))
        max_usd = route.compute_cost(_MAX_TOKEN_FACTOR * token_count + _MAX_PROMPT_TOKENS, token_count)
        if shared_ratio := self._ratios.get(call_class):
            max_usd = max(max_usd or 0, _MAX_SHARED_FACTOR * shared_ratio.max_usd)
        return CostEstimate(
            route.label, route.compute_cost(token_count, 0) or 0, _UNPRICED_MAX_USD if max_usd is None else max_usd
        )

    def estimate_charge(self, caller: Caller, route: Route, request: Request) -> float | None:
        """Return the dollars to charge for a call with no token count, or None if nothing is known of its price."""
        call_class, token_count = _classify_call(route, request)
        ratio = self._ratios.get((caller.name, call_class)) or self._ratios.get(call_class)
        return ratio.mean * token_count if ratio else route.compute_cost(token_count, 0)

    def record(self, caller: Caller, route: Route, request: Request, usd: float) -> None:
        """Learn from a call whose cost or token count the provider reported."""
        call_class, token_count = _classify_call(route, request)
        self._add_sample(call_class, usd, token_count)
        if caller.has_budget:
            self._add_sample((caller.name, call_class), usd, token_count)

    def _add_sample(self, ratio_key: Hashable, usd: float, token_count: int) -> None:
        if not (ratio := self._ratios.get(ratio_key)):
            if len(self._ratios) >= _MAX_CLASS_COUNT:
                del self._ratios[next(iter(self._ratios))]
            ratio = self._ratios[ratio_key] = _CostRatio()
        sample = usd / token_count
        ratio.count += ratio.count < _MEAN_WINDOW
        ratio.mean += (sample - ratio.mean) / ratio.count
        ratio.maximum = max(sample, ratio.mean, ratio.maximum * _MAX_DECAY)
        ratio.max_usd = max(usd, ratio.max_usd * _MAX_DECAY)


def count_nominal_tokens(request: Request) -> int:
    return _count_text_tokens(request) + sum(map(_count_media_tokens, request.media))


def _classify_call(route: Route, request: Request) -> tuple[Hashable, int]:
    """Return the call's class and nominal token count. Within a class, each size varies by under a factor of two."""
    token_count, media_class = _count_text_tokens(request), None
    text_class = token_count.bit_length()
    if request.media:
        media_token_count = sum(map(_count_media_tokens, request.media))
        media_class = media_token_count.bit_length(), frozenset((media.kind, media.detail) for media in request.media)
        token_count += media_token_count
    price = route.find_price()
    return (route.label, route.model, price, text_class, len(request.questions).bit_length(), media_class), token_count


def _count_text_tokens(request: Request) -> int:
    return request.text_bytes // _TEXT_BYTES_PER_TOKEN or 1


def _count_media_tokens(media: Media) -> int:
    """Providers scale an image down, so its file size is ignored. The cost of other media grows with its size."""
    size = media.source.size if isinstance(media.source, Blob) and media.kind != "image" else 0
    return max(_MIN_TOKENS_PER_MEDIA, size // _MEDIA_BYTES_PER_TOKEN)
