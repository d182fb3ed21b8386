"""Mergeable statistics of a set of answers. Their JSON names are persisted."""

import zlib

from msgspec import Struct, field

from ...decision.answers import Answer, Distribution, Refusal, ScoreAnswer, YesNoAnswer, get_top_index
from ...decision.description import YES_NO, QuestionDescription
from ...decision.request import Score, format_option

REFUSED, FAILED, OTHER = "(refused)", "(failed)", "(other)"
"""Labels that are not options. FAILED is a shadow's error, and OTHER pools the rarest options."""

MAX_LABEL_COUNT = 260  # 255 options or levels, and the labels above
_RETAINED_LABEL_COUNT = 64
_MAX_LABEL_LENGTH = 80


class AnswerStatistics(Struct, omit_defaults=True, gc=False):
    """The probability of an answer is that of yes for a yes/no question, and otherwise that of its top option."""

    count: int = 0
    top_counts: dict[str, int] = field(default_factory=dict, name="tops")
    """Counts by the top option's label. See `get_option_label`."""
    probability_count: int = field(default=0, name="measured")
    probability_sum: float = field(default=0.0, name="total")
    probability_square_sum: float = field(default=0.0, name="squares")
    high_probability_count: int = field(default=0, name="high")
    """The number of answers with a probability of at least 0.9."""
    compared_count: int = field(default=0, name="compared")
    """The number of shadow answers that were compared with a live answer."""
    agreed_count: int = field(default=0, name="agreed")
    score_count: int = 0
    """The number of scores in `score_sum`. Release 0.2.0 counted none."""
    score_sum: float = 0.0
    score_square_sum: float = 0.0

    def add_label(self, label: str) -> None:
        self.count += 1
        self.top_counts[label] = self.top_counts.get(label, 0) + 1

    def add_answer(
        self, answer: Distribution | Refusal, question: QuestionDescription, live_answer: Answer | None
    ) -> None:
        """Count `answer`. If it is a shadow's, `live_answer` is the answer that the caller received."""
        if type(answer) is Refusal:
            self.add_label(REFUSED)
            return
        top_index = get_top_index(answer)
        self.add_label(get_option_label(question, top_index))
        probability = answer.probability if type(answer) is YesNoAnswer else answer.probabilities[top_index]
        self.probability_count += 1
        self.probability_sum += probability
        self.probability_square_sum += probability * probability
        self.high_probability_count += probability >= 0.9
        if type(answer) is ScoreAnswer:
            self.score_count += 1
            self.score_sum += answer.score
            self.score_square_sum += answer.score * answer.score
        if live_answer and isinstance(live_answer, Distribution):
            self.compared_count += 1
            self.agreed_count += top_index == get_top_index(live_answer)

    def merge(self, other: "AnswerStatistics") -> None:
        self.count += other.count
        self.probability_count += other.probability_count
        self.probability_sum += other.probability_sum
        self.probability_square_sum += other.probability_square_sum
        self.compared_count += other.compared_count
        self.agreed_count += other.agreed_count
        self.high_probability_count += other.high_probability_count
        self.score_count += other.score_count
        self.score_sum += other.score_sum
        self.score_square_sum += other.score_square_sum
        top_counts = self.top_counts
        for label, count in other.top_counts.items():
            top_counts[label] = top_counts.get(label, 0) + count
        if len(top_counts) > MAX_LABEL_COUNT:
            self.limit_labels()

    def limit_labels(self) -> None:
        """Above MAX_LABEL_COUNT labels, pool the rarest as OTHER, leaving space for a new one to become frequent."""
        if len(counts := self.top_counts) > MAX_LABEL_COUNT:
            ranked = sorted(counts, key=lambda label: (label not in (REFUSED, FAILED), label == OTHER, -counts[label]))
            self.top_counts = {label: counts[label] for label in ranked[:_RETAINED_LABEL_COUNT]}
            self.top_counts[OTHER] = self.count - sum(self.top_counts.values())

    @property
    def mean(self) -> float:
        return self.probability_sum / self.probability_count

    @property
    def mean_score(self) -> float:
        return self.score_sum / self.score_count


def get_option_label(question: QuestionDescription, index: int) -> str:
    """A score's level is labelled by its index, because its text is wording.

    A long option is truncated, with a checksum that keeps it distinct from others of the same prefix.
    """
    if not question.options:
        return YES_NO[index]
    if question.type == Score.kind:
        return str(index)
    if len(label := format_option(question.options[index])) <= _MAX_LABEL_LENGTH:
        return label
    return f"{label[:_MAX_LABEL_LENGTH]}…{zlib.crc32(label.encode()):08x}"
