"""Mergeable counts of one model version's answers to one question group."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from typing import Literal, NamedTuple, cast

from ....decision.answers import Distribution, get_top_index
from ..actions import MEASURE_FUNCTIONS, OPERATORS
from ..ranking import Prediction
from ..rules import Rule

_CELLS_PER_UNIT = 10_000
_CELL_TOLERANCE = 1e-7  # 0.29 * 10_000 is slightly below 2900


class PredictionCounts:
    """Values are rounded down to four decimals. That bounds the size, and is exact for a threshold with four."""

    def __init__(self) -> None:
        self._cell_counts = defaultdict[bool | None, Counter[int]](Counter)

    def add(self, values: Iterable[float], is_incorrect: bool | None) -> None:
        scaled_values = map(operator.mul, values, repeat(float(_CELLS_PER_UNIT)))
        self._cell_counts[is_incorrect].update(
            map(math.floor, map(operator.add, scaled_values, repeat(_CELL_TOLERANCE)))
        )

    def add_labelled(self, values: Sequence[float], is_correct: Sequence[bool]) -> None:
        self.add(compress(values, is_correct), False)
        self.add(compress(values, map(operator.not_, is_correct)), True)

    def merge(self, other: "PredictionCounts", *, keeps_labels: bool = True) -> None:
        for is_incorrect, counts in other._cell_counts.items():
            self._cell_counts[is_incorrect if keeps_labels else None].update(counts)

    def to_predictions(self, *, assumes_errors: bool = False) -> Counter[Prediction]:
        """With `assumes_errors`, every unlabelled prediction counts as incorrect."""
        predictions = Counter[Prediction]()
        for is_incorrect, counts in self._cell_counts.items():
            outcome = True if assumes_errors and is_incorrect is None else is_incorrect
            predictions.update({(cell / _CELLS_PER_UNIT, outcome): count for cell, count in counts.items()})
        return predictions


class BoundRule(NamedTuple):
    rule: Rule
    option_index: int | None
    """The index of `rule.option` in one question."""


def is_upper_bound(rule: Rule) -> bool:
    return rule.operator in ("<", "<=")


class RuleCounts:
    def __init__(self) -> None:
        self.predictions = PredictionCounts()
        """The rule's values, negated for an upper bound, so that a higher value always passes."""
        self.confusion = Counter[tuple[bool, bool | None]]()
        """By whether the rule acts, and whether acting is correct (None without a label)."""

    def add(self, bound_rule: BoundRule, answers: Sequence[Distribution], label: int | None) -> None:
        """`answers` share `label`, and each has the rule's measure."""
        rule, option_index = bound_rule
        if option_index is None:
            values = cast(list[float], list(map(MEASURE_FUNCTIONS[rule.measure], answers)))
        else:
            values = [answer.probabilities[option_index] for answer in answers]
        actions = map(OPERATORS[rule.operator], values, repeat(rule.threshold))
        ranked_values = list(map(operator.neg, values)) if is_upper_bound(rule) else values
        if label is None:
            self.predictions.add(ranked_values, None)
            self.confusion.update(zip(actions, repeat(None)))
        else:
            should_act = _list_correct_actions(bound_rule, answers, label)
            self.predictions.add_labelled(ranked_values, should_act)
            self.confusion.update(zip(actions, should_act, strict=True))

    def merge(self, other: "RuleCounts", *, keeps_labels: bool = True) -> None:
        self.predictions.merge(other.predictions, keeps_labels=keeps_labels)
        for (acts, should_act), count in other.confusion.items():
            self.confusion[acts, should_act if keeps_labels else None] += count


def _list_correct_actions(bound_rule: BoundRule, answers: Sequence[Distribution], label: int) -> list[bool]:
    """A rule claims that the label is yes, its option or a passing level, or else that the top answer is correct."""
    rule, option_index = bound_rule
    if rule.measure == "score":
        return [OPERATORS[rule.operator](label, rule.threshold)] * len(answers)
    is_negated = is_upper_bound(rule)
    if rule.measure in ("yes", "option"):
        return [(label == (1 if option_index is None else option_index)) != is_negated] * len(answers)
    return [(get_top_index(answer) == label) != is_negated for answer in answers]


class AnswerCounts:
    def __init__(self) -> None:
        self.decision_count = self.label_count = self.correct_count = 0
        self.predictions = PredictionCounts()
        self.rules = defaultdict[Rule, RuleCounts](RuleCounts)
        self.pairs = Counter[tuple[bool, bool]]()
        """For a shadow: by whether the served answer was correct, and whether the shadow's was."""

    def merge(self, other: "AnswerCounts", *, keeps_labels: bool = True) -> None:
        """Without `keeps_labels`, the decisions of `other` are added as unlabelled."""
        self.decision_count += other.decision_count
        self.predictions.merge(other.predictions, keeps_labels=keeps_labels)
        for rule, counts in other.rules.items():
            self.rules[rule].merge(counts, keeps_labels=keeps_labels)
        if keeps_labels:
            self.label_count += other.label_count
            self.correct_count += other.correct_count
            self.pairs += other.pairs


Period = Literal["censored", "mature", "recent"]
"""A censored period has only its labelled entries left. A recent one is too young for its outcomes to have arrived."""
LabelKind = Literal["none", "audit", "other", "default"]


class Stratum(NamedTuple):
    period: Period
    label_kind: LabelKind


class ModelCounts:
    """Each decision is in one stratum, so any sample of the labels is a merge of strata."""

    def __init__(self) -> None:
        self.strata = defaultdict[Stratum, AnswerCounts](AnswerCounts)
        self.role_counts = Counter[str]()
        self.decision_counts_by_key = Counter[str]()
        """Without the censored period."""
        self.audit_counts_by_key = Counter[str]()

    def merge(self, other: "ModelCounts") -> None:
        for stratum, counts in other.strata.items():
            self.strata[stratum].merge(counts)
        self.role_counts += other.role_counts
        self.decision_counts_by_key += other.decision_counts_by_key
        self.audit_counts_by_key += other.audit_counts_by_key
