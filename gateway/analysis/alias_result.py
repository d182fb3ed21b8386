"""The outcome of one request to one alias."""

from collections.abc import Sequence

from msgspec import Struct

from ...decision.answers import Answer


class AliasResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A stored format: changing a field requires a new `_FORMAT_VERSION` in `jobs/answer_cache.py`."""

    answers: Sequence[Answer] = ()
    models: Sequence[str] = ()
    """The model version of each answer."""
    is_fallback: bool = False
    error: str | None = None
    """The error code, if the request failed."""
    cost: float | None = None
    """In US dollars."""
    seconds: float | None = None
    """The latency across all attempts."""
