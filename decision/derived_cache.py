"""The bounded, typed cache of values that are derived from a request's questions."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, TypeVarTuple

MAX_CACHE_ENTRIES = 16

_Value = TypeVar("_Value")
_Arguments = TypeVarTuple("_Arguments")


class DerivedCache:
    """Holds at most `MAX_CACHE_ENTRIES` values and evicts the oldest, so any value may be computed more than once.

    The bound is required because a cache outlives its request, and some variants contain a model name, which the
    caller of a pattern alias chooses. Two threads may use a cache at once, since each dict operation here is atomic.
    """

    __slots__ = ("_entries",)

    def __init__(self) -> None:
        self._entries: dict[tuple[Callable[..., object], Hashable], Any] = {}

    def get_or_compute(
        self, compute: Callable[[*_Arguments], _Value], *arguments: *_Arguments, variant: Hashable = None
    ) -> _Value:
        """Return the cached result of `compute(*arguments)`, calling it on a miss. A result of None is recomputed.

        The key is (`compute`, `variant`), so the key determines the value's type. `compute` must be a module-level
        function, since each closure is a different key. `arguments` are not part of the key: `variant` must identify
        every input that can differ between the requests that share this cache.
        """
        entries = self._entries
        value: _Value | None = entries.get(key := (compute, variant))
        if value is None:
            value = compute(*arguments)
            if len(entries) >= MAX_CACHE_ENTRIES:
                for oldest_key in list(entries)[: 1 - MAX_CACHE_ENTRIES]:
                    entries.pop(oldest_key, None)
            entries[key] = value
        return value
