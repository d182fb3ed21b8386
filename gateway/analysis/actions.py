"""Measures how often a rule acts on the reference's answers and on a candidate's."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import repeat
from statistics import fmean
from typing import cast

from msgspec import Struct, structs

from ...decision.answers import Distribution, ScoreAnswer, get_top_probability
from ...decision.description import QuestionDescription
from ...decision.rounding import FLOAT_NOISE
from .rules import Measure, Operator, Rule, find_option_index, list_option_names, list_standard_rules

MAX_RATE_GAP = 0.05
"""Two models match on a rule if their action rates differ by at most this."""
_MIN_RATE_GAP = 0.01

Values = tuple[list[float], list[float]]
"""The reference's values of a measure, and the candidate's for the same rows."""

OPERATORS: dict[Operator, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
}


class AnswerPair(Struct, frozen=True, gc=False):
    """Two models' answers to one question of one row. Both list their probabilities in the order of its options."""

    question: QuestionDescription
    reference: Distribution
    candidate: Distribution
    label: int | None = None


class RuleResult(Struct, frozen=True):
    """The actions of one rule. Rates are fractions of `row_count`, which is at least 1."""

    rule: Rule
    row_count: int
    """The rows that the rule applies to. A rule for every option counts each option of each row."""
    reference_count: int
    candidate_count: int
    differing_count: int

    @property
    def reference_rate(self) -> float:
        return self.reference_count / self.row_count

    @property
    def candidate_rate(self) -> float:
        return self.candidate_count / self.row_count

    @property
    def rate_gap(self) -> float:
        return abs(self.reference_count - self.candidate_count) / self.row_count

    @property
    def exceeds_tolerance(self) -> bool:
        """An app's rule may act rarely, and then a gap that doubles or halves its rate is a difference too."""
        rates = (self.reference_rate, self.candidate_rate)
        tolerance = max(_MIN_RATE_GAP, min(*rates, 1 - max(rates))) if self.rule.question else MAX_RATE_GAP
        return self.rate_gap > min(tolerance, MAX_RATE_GAP) + FLOAT_NOISE

    @property
    def differing_share(self) -> float:
        return self.differing_count / self.row_count


class ActionSummary(Struct, frozen=True):
    """The means over several rules."""

    rate_gap: float
    differing_share: float


def select_rules(app_rules: Sequence[Rule], pairs: Sequence[AnswerPair]) -> list[Rule]:
    """Return those of `app_rules` that apply to a group's `pairs`, or its standard rules if `app_rules` is empty."""
    if not app_rules:
        return list_standard_rules([pair.question for pair in pairs])
    return [rule for rule in app_rules if any(rule.applies_to(pair.question) for pair in pairs)]


def measure_rules(rules: Iterable[Rule], pairs: Sequence[AnswerPair]) -> list[RuleResult]:
    """Return a result for each of `rules` that applies to any of `pairs`. Adjacent rules share their values."""
    results, values_rule = [], None
    values: Values = [], []
    extractor = ValueExtractor(pairs)
    for rule in rules:
        if values_rule != (values_rule := structs.replace(rule, threshold=0.0, operator=">=")):
            values = extractor.extract_values(rule)
        if values[0]:
            results.append(count_actions(rule, values))
    return results


def summarize_results(results: Sequence[RuleResult]) -> ActionSummary:
    """Average non-empty `results` within each measure and then across measures, so that options do not dominate."""
    summaries = summarize_by_measure(results).values()
    return ActionSummary(fmean(item.rate_gap for item in summaries), fmean(item.differing_share for item in summaries))


def summarize_by_measure(results: Iterable[RuleResult]) -> dict[Measure, ActionSummary]:
    """Average `results` over each measure's thresholds and options."""
    results_by_measure: defaultdict[Measure, list[RuleResult]] = defaultdict(list)
    for result in results:
        results_by_measure[result.rule.measure].append(result)
    return {
        measure: ActionSummary(fmean(item.rate_gap for item in items), fmean(item.differing_share for item in items))
        for measure, items in results_by_measure.items()
    }


def count_actions(rule: Rule, values: Values) -> RuleResult:
    reference, candidate = (list(map(OPERATORS[rule.operator], column, repeat(rule.threshold))) for column in values)
    differing_count = sum(map(operator.ne, reference, candidate))
    return RuleResult(rule, len(reference), reference.count(True), candidate.count(True), differing_count)


def _compute_margin(answer: Distribution) -> float:
    *_, second, first = sorted([0, *answer.probabilities])
    return first - second


MEASURE_FUNCTIONS: dict[Measure, Callable[[Distribution], float | None]] = {
    "yes": lambda answer: answer.probabilities[1],
    "score": lambda answer: cast(ScoreAnswer, answer).score,
    "margin": _compute_margin,
    "top": get_top_probability,
    "confidence": lambda answer: answer.confidence,
}


class ValueExtractor:
    """Reads the numbers that rules act on from a group's pairs."""

    def __init__(self, pairs: Sequence[AnswerPair]) -> None:
        self._pairs = pairs

    def extract_values(self, rule: Rule) -> Values:
        """Return the values of the rows that `rule` applies to, and for which both models have its measure."""
        if rule.question is None and rule.option is not None:
            return self._values_by_option.get(rule.option, ([], []))
        reference, candidate = values = cast(Values, ([], []))
        for pair in self._pairs:
            if rule.question is not None and not rule.applies_to(pair.question):
                continue
            if rule.measure == "option":
                index = None if rule.option is None else find_option_index(pair.question, rule.option)
                options = slice(None) if index is None else slice(index, index + 1)
                reference += pair.reference.probabilities[options]
                candidate += pair.candidate.probabilities[options]
                continue
            first, second = map(MEASURE_FUNCTIONS[rule.measure], (pair.reference, pair.candidate))
            if first is not None and second is not None:
                reference.append(first)
                candidate.append(second)
        return values

    @cached_property
    def _values_by_option(self) -> dict[str, Values]:
        """Built in one pass, since a search of each row for each option would be quadratic in the option count."""
        pairs_by_options: defaultdict[tuple[str, ...], list[AnswerPair]] = defaultdict(list)
        options, rows = None, cast(list[AnswerPair], [])
        for pair in self._pairs:
            if pair.question.options is not options:
                options, rows = pair.question.options, pairs_by_options[tuple(list_option_names(pair.question))]
            rows.append(pair)
        values: defaultdict[str, Values] = defaultdict(lambda: ([], []))
        for names, rows in pairs_by_options.items():
            reference_columns = zip(*(pair.reference.probabilities for pair in rows), strict=True)
            candidate_columns = zip(*(pair.candidate.probabilities for pair in rows), strict=True)
            for name, reference, candidate in zip(names, reference_columns, candidate_columns, strict=True):
                values[name][0].extend(reference)
                values[name][1].extend(candidate)
        return values
