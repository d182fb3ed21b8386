"""Price lists from the data that is bundled with genai-prices.

The library's `calc_price` is not used. It costs as much CPU as a whole request, its caches are unbounded, it falls back
to other hosts' prices, and it reads a global snapshot that a host application can replace with a download.
"""

import re
import time
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache

from genai_prices import __version__
from genai_prices.data import providers
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from .prices import Price, PriceList, PriceTier

_PROVIDERS = {provider.id: provider for provider in providers}
_DECISION_PROVIDER_IDS = {"openai": "openai-decisions"}
"""Hosts whose decision API is priced differently from their other APIs, for the same model names."""
_HOST_BOUNDARY = r"(?:(?<=[:/?#.])|[:/?#]|$)"
"""Most of genai-prices' patterns are prefixes, which would also match a longer host name."""
_MAX_CACHED_MODELS = 1024
_MAX_MODEL_NAME_LENGTH = 256


def find_price_list(endpoint: str) -> PriceList | None:
    """Return the price list of the host at the URL `endpoint`, or None if genai-prices does not have the host."""
    for provider in providers:
        if re.match(f"(?:{provider.api_pattern}){_HOST_BOUNDARY}", endpoint):
            return _get_price_list(_DECISION_PROVIDER_IDS.get(provider.id, provider.id))
    return None


@cache
def _get_price_list(provider_id: str) -> PriceList:
    # `ModelPrice` is unhashable. Each one is a constant of the data, so its id is stable and this is bounded.
    prices_by_id: dict[int, Price] = {}

    def find_price(model_name: str) -> Price | None:
        if len(model_name) > _MAX_MODEL_NAME_LENGTH or not (model := _find_model(provider_id, model_name)):
            return None
        model_price = model.get_prices(datetime.fromtimestamp(time.time(), UTC))
        if not (price := prices_by_id.get(id(model_price))):
            source = f"genai-prices {__version__} ({provider_id}, {model.id})"
            price = prices_by_id[id(model_price)] = Price(source, _convert_tiers(model_price))
        return price

    return find_price


@lru_cache(maxsize=_MAX_CACHED_MODELS)
def _find_model(provider_id: str, model_name: str) -> ModelInfo | None:
    return _PROVIDERS[provider_id].find_model(model_name)


def _convert_tiers(price: ModelPrice) -> tuple[PriceTier, ...]:
    """Return a tier for each input size at which any rate changes. The library's tiers start after `start` tokens."""
    rates = (price.input_mtok, price.output_mtok, price.cache_read_mtok, price.cache_write_mtok, price.requests_kcount)
    boundaries = {tier.start + 1 for rate in rates if isinstance(rate, TieredPrices) for tier in rate.tiers}
    return tuple(_build_tier(price, input_tokens) for input_tokens in sorted({0, *boundaries}))


def _build_tier(price: ModelPrice, input_tokens: int) -> PriceTier:
    def select_rate(rate: Decimal | TieredPrices | None, default: float = 0) -> float:
        if isinstance(rate, TieredPrices):
            rate = next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base)
        return default if rate is None else float(rate)

    input_rate = select_rate(price.input_mtok)
    return PriceTier(
        min_input_tokens=input_tokens,
        usd_per_million_input_tokens=input_rate,
        usd_per_million_output_tokens=select_rate(price.output_mtok),
        usd_per_million_cached_tokens=select_rate(price.cache_read_mtok, input_rate),
        usd_per_million_cache_write_tokens=select_rate(price.cache_write_mtok, input_rate),
        usd_per_call=select_rate(price.requests_kcount) / 1000,
    )
