"""The cost of a call in US dollars, as a host reports it in a reply's `usage`."""

from typing import Any

from ..decision.usage import is_cost


def read_cost(usage: dict[str, Any]) -> float | None:
    """Return `usage.cost`, or None if it is absent or is not a non-negative number.

    Only OpenRouter's contract defines the field, so another host may use the name for something else.
    """
    cost = usage.get("cost")
    return cost if cost is not None and is_cost(cost) else None
