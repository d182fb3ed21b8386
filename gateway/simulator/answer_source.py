"""The interface of a source of fixed answers, which replaces the simulator's generated ones."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from ...decision.answers import Refusal
from ...decision.errors import ProbityError
from ...decision.request import Request
from ...decision.verifier import UnverifiedAnswer


class NoAnswerError(ProbityError):
    """A request has no valid scripted or recorded answer. Only `excerpt` may quote content or wording."""

    def __init__(self, message: str, excerpt: str = "") -> None:
        super().__init__(message)
        self.message, self.excerpt = message, excerpt


class FixedAnswers(Struct, frozen=True):
    answers: Sequence[UnverifiedAnswer | Refusal]
    recorded_model: str | None = None
    """Set for recorded answers, which keep their own `confidence`."""


AnswerSource = Callable[[Request], FixedAnswers]
"""Raises NoAnswerError."""
