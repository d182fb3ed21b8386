"""Token counts and cost, as an upstream reported them. None means unknown, and is never treated as zero."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from .errors import VerificationError

TOTAL_COUNT_FIELDS = ("input_tokens", "output_tokens")
DETAIL_COUNT_FIELDS = ("cached_tokens", "cache_write_tokens", "reasoning_tokens")
COUNT_FIELDS = (*TOTAL_COUNT_FIELDS, *DETAIL_COUNT_FIELDS)
_MAX_COUNT = 2**53  # JavaScript numbers lose integer precision above this


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    provider: str
    basis: str
    """The provider's definition of `input_tokens`, such as `billable_input`."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    other_tokens: Sequence[int] = ()
    """Counts that the total includes besides input and output."""
    by_modality: Sequence[tuple[str, int]] | None = None
    cost: float | None = None
    is_cost_partial: bool = False
    """`cost` is only a reseller's fee. The provider bills for the tokens separately, and that amount is unknown."""
    unreported: Sequence[str] = ()
    """Counts that are 0 only because the caller's schema requires a number."""

    def __post_init__(self) -> None:
        """Raise VerificationError if the counts are invalid or inconsistent, so that every instance is valid."""
        input_tokens, output_tokens, total = self.input_tokens, self.output_tokens, self.total_tokens
        cached_tokens, cache_write_tokens, reasoning_tokens = (
            self.cached_tokens,
            self.cache_write_tokens,
            self.reasoning_tokens,
        )
        for count in (
            input_tokens,
            output_tokens,
            total,
            cached_tokens,
            cache_write_tokens,
            reasoning_tokens,
            *self.other_tokens,
        ):
            if count is not None and not _is_count(count):
                raise VerificationError("usage", "a token count is not a non-negative integer")
        if total is not None:
            known_sum = (input_tokens or 0) + (output_tokens or 0) + sum(self.other_tokens)
            if total < known_sum or (total != known_sum and input_tokens is not None and output_tokens is not None):
                raise VerificationError("usage", f"total_tokens is {total}, but its parts sum to {known_sum}")
        for part, whole in (
            (cached_tokens, input_tokens),
            (cache_write_tokens, input_tokens),
            (reasoning_tokens, output_tokens),
        ):
            if part and whole is not None and part > whole:
                raise VerificationError("usage", f"a token detail count of {part} exceeds its total of {whole}")
        if self.by_modality:
            if not all(type(name) is str and _is_count(count) for name, count in self.by_modality):
                raise VerificationError("usage", "a count by modality is not a non-negative integer")
            if input_tokens is not None and sum(count for _, count in self.by_modality) != input_tokens:
                raise VerificationError("usage", f"the counts by modality do not sum to input_tokens, {input_tokens}")
        if self.cost is not None and not is_cost(self.cost):
            raise VerificationError("usage", "the cost is not a non-negative number")

    def find_missing_counts(self, counts: Sequence[str]) -> list[str]:
        return [count for count in counts if getattr(self, count) is None]

    @property
    def total(self) -> int | None:
        if self.total_tokens is not None or self.input_tokens is None or self.output_tokens is None:
            return self.total_tokens
        return self.input_tokens + self.output_tokens + sum(self.other_tokens)


def sum_usage(usages: Sequence[Usage]) -> Usage:
    """Sum each field. A field of the result is None if it is None in any of `usages`."""

    def sum_field(name: str) -> Any:
        terms = [getattr(usage, name) for usage in usages]
        return None if None in terms else (math.fsum if name == "cost" else sum)(terms)

    def join_distinct_values(name: str) -> str:
        return "+".join(dict.fromkeys(getattr(usage, name) for usage in usages))

    by_modality: dict[str, int] = {}
    if all(usage.by_modality for usage in usages):
        for usage in usages:
            for modality, count in usage.by_modality or ():
                by_modality[modality] = by_modality.get(modality, 0) + count
    return Usage(
        provider=join_distinct_values("provider"),
        basis=join_distinct_values("basis"),
        total_tokens=sum_field("total"),
        other_tokens=[count for usage in usages for count in usage.other_tokens],
        by_modality=list(by_modality.items()) or None,
        **{name: sum_field(name) for name in (*COUNT_FIELDS, "cost")},
    )


def is_cost(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _MAX_COUNT


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < _MAX_COUNT
