"""The data that `compare` retains, and its question groups. Content and wording are excluded to keep a row small."""

from array import array
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct, structs

from ...decision.answers import Answer, Distribution, Refusal, YesNoAnswer, get_top_index, get_top_probability
from ...decision.description import QuestionDescription
from ...decision.groups import MIN_REPORT_ROW_COUNT, GroupKeys, group_rows
from ...decision.request import YesNo
from .group_names import format_group_name
from .ranking import Prediction
from .results import GroupIdentity

_MIN_PACKED_OPTION_COUNT = 8

ObservedAnswer = Distribution | Refusal | None
"""None if the alias failed, or if its answer has no distribution."""


class QuestionObservation(Struct, frozen=True, gc=False):
    """One question of one row."""

    question: QuestionDescription
    keys: GroupKeys
    index: int
    """The question's index in its request."""
    label: int | None
    answers: Sequence[ObservedAnswer]
    """One for each alias."""

    @property
    def name(self) -> str:
        return self.question.name or f"#{self.index}"

    def get_distribution(self, alias_index: int) -> Distribution | None:
        answer = self.answers[alias_index]
        return None if isinstance(answer, Refusal) else answer


class RowObservation(Struct, frozen=True, gc=False):
    line_number: int
    questions: Sequence[QuestionObservation]
    costs: Sequence[float | None]
    """One for each alias, in US dollars."""


class ObservedGroup(Struct, frozen=True):
    identity: GroupIdentity
    base_name: str
    """The group's name, without the suffix that distinguishes several wordings of one name."""
    observations: Sequence[QuestionObservation]

    @property
    def measure(self) -> str:
        """The quantity that `--threshold` and `--precision` apply to."""
        return describe_measure(self.identity.type)


def describe_measure(question_type: str) -> str:
    """Name the probability that `get_prediction` returns for a question of `question_type`."""
    return "probability of yes" if question_type == YesNo.kind else "top probability"


def observe_answer(answer: Answer | None) -> ObservedAnswer:
    if isinstance(answer, Distribution):
        return pack_answer(answer)
    return answer if isinstance(answer, Refusal) else None


def pack_answer(answer: Distribution) -> Distribution:
    if len(answer.probabilities) < _MIN_PACKED_OPTION_COUNT:
        return answer
    return structs.replace(answer, probabilities=array("d", answer.probabilities))  # a quarter of a list's size


def get_prediction(answer: Distribution, label: int | None = None) -> Prediction:
    """Return the prediction for the `ObservedGroup.measure` of `answer`."""
    index = 1 if isinstance(answer, YesNoAnswer) else get_top_index(answer)
    probability = answer.probability if isinstance(answer, YesNoAnswer) else get_top_probability(answer)
    return probability, None if label is None else label != index


def group_observations(rows: Sequence[RowObservation]) -> list[ObservedGroup]:
    """Return the groups in order of first appearance. A question that every row has is apart even in a tiny file."""
    observations = (observation for row in rows for observation in row.questions)
    groups, name_counts = [], Counter[str]()
    for key, members in group_rows(observations, attrgetter("keys"), min(MIN_REPORT_ROW_COUNT, len(rows))).items():
        base_name = format_group_name(key, (member.name for member in members))
        name_counts[base_name] += 1
        name = base_name if name_counts[base_name] == 1 else f"{base_name} ({name_counts[base_name]})"
        groups.append(ObservedGroup(GroupIdentity(name, key.level, key.type), base_name, members))
    return groups
