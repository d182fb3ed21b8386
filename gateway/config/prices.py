"""What a target charges: the price in the config, or else the one that its host publishes."""

from collections.abc import Callable
from urllib.parse import urlsplit

from msgspec import Struct

from .hosts import is_loopback
from .schema import Config, TargetConfig, UpstreamConfig

CONFIG_SOURCE = "config"


class PriceTier(Struct, frozen=True, kw_only=True):
    """The rates of every token of a call with at least `min_input_tokens`. The field names are `--json` keys."""

    min_input_tokens: int = 0
    usd_per_million_input_tokens: float
    usd_per_million_output_tokens: float
    usd_per_million_cached_tokens: float
    usd_per_million_cache_write_tokens: float
    usd_per_call: float = 0


class Price(Struct, frozen=True, cache_hash=True):
    """The field names are `--json` keys."""

    source: str
    """`CONFIG_SOURCE`, or the version of genai-prices with its provider and model ids."""
    tiers: tuple[PriceTier, ...]
    """Sorted by `min_input_tokens`, which is 0 in the first."""

    def compute_cost(
        self, input_tokens: int, output_tokens: int, cached_tokens: int = 0, cache_write_tokens: int = 0
    ) -> float:
        """Return one call's cost in dollars. `input_tokens` includes `cached_tokens` and `cache_write_tokens`."""
        for tier in reversed(self.tiers):
            if input_tokens >= tier.min_input_tokens:
                break
        input_rate = tier.usd_per_million_input_tokens
        micro_usd = (
            input_tokens * input_rate
            + output_tokens * tier.usd_per_million_output_tokens
            + cached_tokens * (tier.usd_per_million_cached_tokens - input_rate)
            + cache_write_tokens * (tier.usd_per_million_cache_write_tokens - input_rate)
        )
        return max(micro_usd, 0) / 1e6 + tier.usd_per_call


PriceList = Callable[[str], Price | None]
"""Returns the current price of a model name, or None if the model is not listed."""


def load_price_list(upstream: UpstreamConfig, target: TargetConfig) -> PriceList | None:
    """Return None if no model of `target` can have a price. The first published list imports genai-prices."""
    input_rate, output_rate = target.usd_per_million_input_tokens, target.usd_per_million_output_tokens
    if input_rate is not None:
        tier = PriceTier(
            usd_per_million_input_tokens=input_rate,
            usd_per_million_output_tokens=output_rate,
            usd_per_million_cached_tokens=input_rate,
            usd_per_million_cache_write_tokens=input_rate,
        )
        price = Price(CONFIG_SOURCE, (tier,))
        return lambda _model: price
    if output_rate or upstream.preset.is_self_hosted:
        return None
    from .published_prices import find_price_list  # deferred, because the data costs start-up time and memory

    return find_price_list(_get_billing_endpoint(upstream))


def load_price_lists(config: Config) -> None:
    """Import genai-prices now if `config` needs it, because a reload builds its routes on the event loop."""
    for alias in config.models.values():
        for target in alias.targets:
            load_price_list(config.upstreams[target.upstream], target)


def _get_billing_endpoint(upstream: UpstreamConfig) -> str:
    """A loopback `url` is taken to be a local proxy for the preset's own host, or the simulator."""
    endpoint = upstream.endpoint
    if is_loopback(urlsplit(endpoint).hostname or ""):
        return upstream.model_copy(update={"url": None, "account": "account"}).endpoint
    return endpoint
