"""Answer types. An answer refers to options and levels by their index in the question, never by name.

The struct tags and field names are a stored format. Hot paths compare `type(answer)`, because a failing `isinstance` is
slow for a Struct.
"""

from collections.abc import Sequence
from typing import Any, final

from msgspec import Struct, field

BLOCK_REASONS = ("safety", "blocklist", "prohibited_content", "image_safety")


@final
class YesNoAnswer(Struct, frozen=True, tag="YesNoAnswer", gc=False):
    probability: float
    confidence: float | None = None

    @property
    def probabilities(self) -> Sequence[float]:
        """(P(no), P(yes)). Used to compare answers, and never sent to a caller."""
        return 1 - self.probability, self.probability


@final
class ChoiceAnswer(Struct, frozen=True, tag="ChoiceAnswer", gc=False):
    chosen: int
    probabilities: Sequence[float]
    confidence: float | None = None


@final
class ScoreAnswer(Struct, frozen=True, tag="ScoreAnswer", gc=False):
    score: float
    probabilities: Sequence[float]
    confidence: float | None = None


@final
class BoxAnswer(Struct, frozen=True, tag="BoxAnswer", gc=False):
    """A bounding box. All four edges are None if the object is absent from the image."""

    top: float | None
    bottom: float | None
    left: float | None
    right: float | None
    confidence: float | None = None
    presence_probability: float | None = field(default=None, name="found")
    """For an absent object, the probability that it is present."""

    @property
    def edges(self) -> dict[str, Any] | None:
        if self.top is None:
            return None
        return {"top": self.top, "bottom": self.bottom, "left": self.left, "right": self.right}


@final
class MultiChoiceAnswer(Struct, frozen=True, tag="MultiChoiceAnswer", gc=False):
    chosen: Sequence[int]
    probabilities: Sequence[float] | None = None
    """An independent probability for each option. They need not sum to 1."""
    confidence: float | None = None


@final
class ExtractionAnswer(Struct, frozen=True, tag="ExtractionAnswer", gc=False):
    json: str
    """The whole answer object as JSON text. It quotes the content, so the journal stores an empty string instead."""
    confidence: float | None = None


@final
class Refusal(Struct, frozen=True, tag="Refusal"):
    block_reason: str | None = None
    """Set if the provider blocked the whole request. None if the model refused only this question."""

    @classmethod
    def from_block_reason(cls, reason: object) -> "Refusal":
        return cls(str(reason) if reason in BLOCK_REASONS else "other")


Distribution = YesNoAnswer | ChoiceAnswer | ScoreAnswer
Answer = Distribution | BoxAnswer | MultiChoiceAnswer | ExtractionAnswer | Refusal
VALUE_ANSWER_TYPES = frozenset([BoxAnswer, MultiChoiceAnswer, ExtractionAnswer])
"""The answers that are neither a `Distribution` nor a `Refusal`, and so have no statistics."""


def get_top_probability(answer: Distribution) -> float:
    return max(answer.probabilities)


def get_top_index(answer: Distribution) -> int:
    if isinstance(answer, ChoiceAnswer):
        return answer.chosen
    if isinstance(answer, YesNoAnswer):
        return int(answer.probability >= 0.5)
    return answer.probabilities.index(get_top_probability(answer))


def compute_total_variation(first: Distribution, second: Distribution) -> float:
    """Return the total variation distance: 0 for identical distributions, 1 for disjoint ones."""
    return sum(abs(p - q) for p, q in zip(first.probabilities, second.probabilities, strict=True)) / 2
