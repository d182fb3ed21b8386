"""The rules by which an app acts on an answer: its own, from `--rule`, or the standard ones."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, cast

from msgspec import Struct

from ...decision.description import YES_NO, QuestionDescription
from ...decision.errors import ProbityError, truncate_text
from ...decision.request import Choice, Score, YesNo, format_option

Measure = Literal["yes", "score", "option", "margin", "top", "confidence"]
"""The number that a rule reads: P(yes), the mean level, an option's probability, the difference between the two highest
probabilities, the highest probability, or `confidence`.
"""
Operator = Literal[">=", ">", "<=", "<"]

_STANDARD_THRESHOLDS: dict[Measure, tuple[float, ...]] = {
    "yes": (0.1, 0.3, 0.5, 0.7, 0.9),
    "option": (0.05, 0.2, 0.5, 0.8),
    "margin": (0.2, 0.4),
    "top": (0.6, 0.8, 0.95),
}
_MIN_OPTION_ROW_COUNT = 100
"""An option that only some rows have gets its own standard rules from this many rows."""
DEFAULT_MEASURES: dict[str, Measure] = {YesNo.kind: "yes", Score.kind: "score", Choice.kind: "top"}
"""What a rule reads if it gives only the name of a question of each type."""
_NAMED_MEASURES = ("score", "margin", "top", "confidence")
_MAX_LISTED_NAME_COUNT = 12
_WILDCARDS = {"*": ".*", "#": r"\d+"}
_EXPRESSION_PATTERN = re.compile(r"(.*[^<>\s])\s*([<>]=?)([^<>=]+)", re.DOTALL)
_FUNCTION_PATTERN = re.compile(rf"({'|'.join(_NAMED_MEASURES)})\((.+)\)", re.DOTALL)


class RuleError(ProbityError):
    """A rule that cannot be parsed, or that applies to no question."""


class RuleExpression(Struct, frozen=True):
    """A parsed `--rule`. Names may contain dots, so only `resolve_rules` can split `subject`."""

    subject: str
    operator: Operator
    threshold: float

    def __str__(self) -> str:
        return f"{self.subject}{self.operator}{self.threshold:.15g}"


class Rule(Struct, frozen=True):
    """The app acts if `measure` compares to `threshold` by `operator`."""

    measure: Measure
    threshold: float
    operator: Operator = ">="
    option: str | None = None
    """For the measure "option". None applies the rule to every option of every row."""
    question: str | None = None
    """A question's name, in which * matches any text and # any digits. None for a standard rule of a whole group."""

    def __str__(self) -> str:
        attribute = self.measure if self.measure != "option" else "(any option)" if self.option is None else self.option
        if self.question is not None:
            attribute = self.question if self.measure == "yes" else f"{self.question}.{attribute}"
        return str(RuleExpression(attribute, self.operator, self.threshold))

    def applies_to(self, question: QuestionDescription) -> bool:
        if question.type not in DEFAULT_MEASURES or not _matches_name(self.question, question.name):
            return False
        if self.measure in ("yes", "score"):
            return self.measure == DEFAULT_MEASURES[question.type]
        return self.option is None or find_option_index(question, self.option) is not None


def parse_rule(text: str) -> RuleExpression:
    """Raises RuleError."""
    match = _EXPRESSION_PATTERN.fullmatch(text.strip())
    try:
        if match and math.isfinite(threshold := float(match[3])):
            return RuleExpression(match[1], cast(Operator, match[2]), threshold)
    except ValueError:
        pass
    raise RuleError(
        f"{truncate_text(text)!r} is not a rule: expected a question, one of >=, >, <= and <, and a number, such as"
        " 'fraud>=0.85', 'urgency.score>=2.5' or 'topic.selfharm>=0.05'. Quote it, since a shell reads > as a redirect."
    )


def resolve_rules(expressions: Sequence[RuleExpression], questions: Iterable[QuestionDescription]) -> list[Rule]:
    """Validate `expressions` in one pass over `questions`, and return their distinct rules.

    Raises RuleError for an unknown question or option, or a threshold outside its measure's range.
    """
    if not expressions:
        return []
    resolvers = list(map(_RuleResolver, expressions))
    for question in questions:
        for resolver in resolvers:
            resolver.add_question(question)
    return list(dict.fromkeys(resolver.get_rule() for resolver in resolvers))


def list_standard_rules(questions: Collection[QuestionDescription]) -> list[Rule]:
    """Return the standard rules of a group. `questions` has the question of each of its rows."""
    if (question := next(iter(questions), None)) is None:
        return []
    if question.type == Score.kind:
        return [Rule("score", step / 2) for step in range(1, 2 * len(question.options) - 2)]
    if question.type == YesNo.kind:
        return _build_standard_rules("yes")
    option_rules = [rule for option in _select_options(questions) for rule in _build_standard_rules("option", option)]
    return [*option_rules, *_build_standard_rules("margin"), *_build_standard_rules("top")]


def list_option_names(question: QuestionDescription) -> Sequence[str]:
    """Return a name for each of an answer's `probabilities`."""
    return YES_NO if question.type == YesNo.kind else list(map(format_option, question.options))


def find_option_index(question: QuestionDescription, option: str) -> int | None:
    """Return the index of the option named `option`. A score's level may also be named by its index."""
    if option in (names := list_option_names(question)):
        return names.index(option)
    if question.type == Score.kind and option in map(str, range(len(names))):
        return int(option)
    return None


def _build_standard_rules(measure: Measure, option: str | None = None) -> list[Rule]:
    return [Rule(measure, threshold, option=option) for threshold in _STANDARD_THRESHOLDS[measure]]


def _select_options(questions: Collection[QuestionDescription]) -> Sequence[str | None]:
    """Return the options that have enough rows for their own rules, then None if there are any others."""
    row_counts = Counter(option for question in questions for option in question.options)
    min_row_count = min(len(questions), _MIN_OPTION_ROW_COUNT)
    options = [format_option(option) for option, row_count in row_counts.items() if row_count >= min_row_count]
    return [*dict.fromkeys(options), *([None] if len(options) < len(row_counts) else [])]


def _matches_name(pattern: str | None, name: str | None) -> bool:
    return pattern in (None, name) or bool(pattern and _compile_name_pattern(pattern).fullmatch(name or ""))


@lru_cache(maxsize=256)
def _compile_name_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile("".join(_WILDCARDS.get(character) or re.escape(character) for character in pattern), re.DOTALL)


class _RuleResolver:
    """Selects the first interpretation of an expression that applies to some question."""

    def __init__(self, expression: RuleExpression) -> None:
        self._expression = expression
        self._rules = list(self._iter_interpretations())
        self._selected_index = len(self._rules)
        self._max_score = 0
        self._named_question: QuestionDescription | None = None
        self._question_names: dict[str, None] = {}

    def add_question(self, question: QuestionDescription) -> None:
        if question.name and len(self._question_names) <= _MAX_LISTED_NAME_COUNT:
            self._question_names[question.name] = None
        for index, rule in enumerate(self._rules[: self._selected_index + 1]):
            if not _matches_name(rule.question, question.name):
                continue
            self._named_question = question
            # A bare name means the top probability only for a choice.
            is_bare_name = rule.question == self._expression.subject
            if rule.applies_to(question) and (not is_bare_name or rule.measure == DEFAULT_MEASURES[question.type]):
                self._selected_index = index
                self._max_score = max(self._max_score, len(question.options) - 1)
                return

    def get_rule(self) -> Rule:
        if self._selected_index == len(self._rules):
            raise self._build_error(self._describe_mismatch())
        rule = self._rules[self._selected_index]
        max_value = self._max_score if rule.measure == "score" else 1
        if not 0 <= rule.threshold <= max_value:
            raise self._build_error(f"expected a threshold from 0 to {max_value}")
        return rule

    def _iter_interpretations(self) -> Iterator[Rule]:
        """Yield each meaning of the subject in order of precedence: a name, NAME.OPTION, NAME.MEASURE, the others."""
        subject, operator, threshold = self._expression.subject, self._expression.operator, self._expression.threshold
        for measure in DEFAULT_MEASURES.values():
            yield Rule(measure, threshold, operator, None, subject)
        name, _, attribute = subject.rpartition(".")
        if attribute == "score":  # takes precedence over a level of that name
            yield Rule("score", threshold, operator, None, name)
        for dot in reversed(list(re.finditer(r"\.", subject))):
            yield Rule("option", threshold, operator, subject[dot.end() :], subject[: dot.start()])
        if attribute in _NAMED_MEASURES:
            yield Rule(cast(Measure, attribute), threshold, operator, None, name)
        if attribute == "probability":  # the column that `probity run` writes
            yield Rule("yes", threshold, operator, None, name)
            yield Rule("top", threshold, operator, None, name)
        if match := _FUNCTION_PATTERN.fullmatch(subject):
            yield Rule(cast(Measure, match[1]), threshold, operator, None, match[2])
        for bracket in re.finditer(r"\[(?=.*\]$)", subject, re.DOTALL):
            yield Rule("option", threshold, operator, subject[bracket.end() : -1], subject[: bracket.start()])

    def _describe_mismatch(self) -> str:
        if (question := self._named_question) is None:
            if not (names := _format_names(list(self._question_names))):
                return "no question has a name. An unnamed question matches only *, as in '*>=0.85' or '*.OPTION>=0.5'"
            return f"no question has that name. The names are: {names}. In a name, * matches any text and # any digits"
        subject = f"the {question.type} question {truncate_text(question.name or '')!r}"
        if question.type not in DEFAULT_MEASURES:
            return f"{subject} has no probabilities to act on"
        measures = ", ".join(_NAMED_MEASURES[question.type != Score.kind :])
        options = _format_names(list_option_names(question))
        return f"{subject} has no such option or measure. Its options are: {options}. Its measures are: {measures}"

    def _build_error(self, reason: str) -> RuleError:
        return RuleError(f"Invalid rule {truncate_text(str(self._expression))!r}: {reason}.")


def _format_names(names: Sequence[str]) -> str:
    listed_names = [repr(truncate_text(name, 40)) for name in names[:_MAX_LISTED_NAME_COUNT]]
    return ", ".join(listed_names) + " and others" * (len(names) > _MAX_LISTED_NAME_COUNT)
