"""The part of a stored outcome that scoring needs. It decodes several times as fast as `StoredOutcome`.

The answer types read the arrays that `entry.py` writes. Their `probability` and `top_index` equal the results of
`get_prediction` and `get_top_index` on the full answer.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ...decision.answers import ChoiceAnswer, ScoreAnswer, YesNoAnswer
from .entry import LabelSource, QuestionSet

ENCODED_REFUSAL = '["r",null]'
_RAW_REFUSAL = msgspec.Raw(ENCODED_REFUSAL)


class _Answer(Struct, array_like=True, gc=False):
    confidence: float | None


class _YesNo(_Answer, tag="y"):
    probability: float

    @property
    def top_index(self) -> int:
        return self.probability >= 0.5

    def to_answer(self) -> YesNoAnswer:
        return YesNoAnswer(self.probability, self.confidence)


class _Choice(_Answer, tag="c"):
    top_index: int
    probabilities: tuple[float, ...]

    @property
    def probability(self) -> float:
        return max(self.probabilities)

    def to_answer(self) -> ChoiceAnswer:
        return ChoiceAnswer(self.top_index, self.probabilities, self.confidence)


class _Score(_Answer, tag="s"):
    score: float
    probabilities: tuple[float, ...]

    @property
    def probability(self) -> float:
        return max(self.probabilities)

    @property
    def top_index(self) -> int:
        return self.probabilities.index(max(self.probabilities))

    def to_answer(self) -> ScoreAnswer:
        return ScoreAnswer(self.score, self.probabilities, self.confidence)


ScannedDistribution = _YesNo | _Choice | _Score
ScannedLabel = tuple[int, LabelSource]
"""The true option's index, and the label's source."""


class ScannedOutcome(Struct, gc=False):
    answers: tuple[msgspec.Raw, ...] = ()
    """`decode_answers` reads them, for only the questions that have labels."""
    model: str | None = None
    models: tuple[str, ...] = ()
    escalated: tuple[int, ...] = ()
    shadow: str | None = None
    wording_digests: str = msgspec.field(default="", name="wording")
    labels: Mapping[int, ScannedLabel] | None = None
    """By question index. The scan adds this field and the next."""
    served: "ScannedOutcome | None" = None
    """For a shadow, the outcome that the caller received."""


class RowOrigin(NamedTuple):
    key: str
    alias: str
    question_set: int
    result: str
    """One of SUCCESS_RESULTS, or empty for a shadow."""
    is_recent: bool
    """Whether the row is newer than `ScanScope.mature_through`."""
    is_censored: bool
    """Whether the row is from a time whose unlabelled entries were pruned, or are outside the scan."""


class ScanPage(NamedTuple):
    outcomes: Mapping[RowOrigin, Sequence[ScannedOutcome]]
    question_sets: Mapping[int, QuestionSet]
    """By digest. A set that was pruned during the scan is absent."""
    may_have_refusals: bool
    """If False, every answer has the type of its question."""


class ScanScope(Struct, frozen=True, kw_only=True):
    """The entries to read. Timestamps are Unix times in microseconds."""

    key: str | None = None
    alias: str | None = None
    since: int = 0
    mature_through: int | None = None
    """The newest decision that has had time to get its outcome. None if all have."""
    max_label_count: int | None = None
    """Start at the oldest of this many newest labels, if that is later than `since`."""
    max_unlabelled_count: int | None = None
    """Read unlabelled entries only among this many newest rows of the journal."""


decode_scanned_outcome = msgspec.json.Decoder(ScannedOutcome).decode
decode_outcome_lines = msgspec.json.Decoder(ScannedOutcome).decode_lines
_decode_distributions = msgspec.json.Decoder(list[ScannedDistribution]).decode


def decode_answers(outcomes: Iterable[ScannedOutcome], index: int) -> list[ScannedDistribution]:
    """Decode each outcome's answer to the yes/no, choice or score question at `index`. None may be a refusal."""
    return _decode_distributions(b"[%b]" % b",".join([outcome.answers[index] for outcome in outcomes]))


def is_refused(outcome: ScannedOutcome, index: int) -> bool:
    return outcome.answers[index] == _RAW_REFUSAL
