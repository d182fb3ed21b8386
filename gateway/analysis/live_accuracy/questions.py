"""Finds the group of each scanned question, and the rules and default label that apply to it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from ....decision.description import QuestionDescription
from ....decision.errors import ProbityError
from ....decision.groups import MIN_REPORT_ROW_COUNT, GroupCounter, GroupKey, find_group, get_group_keys
from ....decision.labels import LabelParser
from ...journal.entry import QuestionSet
from ...journal.question_statistics import QuestionGroup
from ...journal.scanned_outcome import ScanPage
from ..rules import DEFAULT_MEASURES, Rule, find_option_index
from .counts import BoundRule

_POOLED_DIGEST = "-"


class ScoredQuestion(NamedTuple):
    """Everything that counting needs of a question, so that questions that differ otherwise are counted together."""

    group: QuestionGroup
    rules: tuple[BoundRule, ...]
    default_label: int | None
    dialect: str


def count_page_questions(page: ScanPage, counters: Mapping[str, GroupCounter]) -> None:
    """Add the questions of the live outcomes of `page` to the counter of their alias."""
    for origin, outcomes in page.outcomes.items():
        if origin.result and (question_set := page.question_sets.get(origin.question_set)):
            for digests, row_count in Counter([outcome.wording_digests for outcome in outcomes]).items():
                for question in question_set.attach_digests(digests).descriptions:
                    counters[origin.alias].add(get_group_keys(question), row_count)


class QuestionResolver:
    def __init__(
        self, counters: Mapping[str, GroupCounter], rules: Sequence[Rule], default_labels: Mapping[str, str]
    ) -> None:
        """`counters` has the questions of each alias, and `default_labels` is by question name."""
        self._keys_by_alias = defaultdict(set, {alias: _assign_keys(counter) for alias, counter in counters.items()})
        self._digests = {key.value for keys in self._keys_by_alias.values() for key in keys if key.level == "wording"}
        self._rules, self._default_labels = rules, default_labels
        self._groups: dict[tuple[str, GroupKey], QuestionGroup] = {}
        self.unused_defaults = dict.fromkeys(default_labels, "no decision of the period has a question of that name.")
        """The reason for each default label that has applied to no question."""

    def mask_digests(self, wording_digests: str) -> str:
        """Replace each digest that identifies no group, so that wording that never repeats has one value."""
        return " ".join([digest if digest in self._digests else _POOLED_DIGEST for digest in wording_digests.split()])

    def resolve_set(self, alias: str, question_set: QuestionSet) -> tuple[ScoredQuestion | None, ...]:
        """Return an item for each question, which is None if its type takes no label."""
        defaults = dict(self._iter_default_labels(question_set.descriptions))
        return tuple(
            ScoredQuestion(
                self._get_group(alias, question), self._bind_rules(question), defaults.get(index), question_set.dialect
            )
            if question.type in DEFAULT_MEASURES
            else None
            for index, question in enumerate(question_set.descriptions)
        )

    def _get_group(self, alias: str, question: QuestionDescription) -> QuestionGroup:
        key = find_group(get_group_keys(question), self._keys_by_alias[alias])
        if (alias, key) not in self._groups:
            if key.level != "wording":
                question = structs.replace(question, name=key.value or None, instructions=None)
            self._groups[alias, key] = QuestionGroup(alias, key, question)
        return self._groups[alias, key]

    def _bind_rules(self, question: QuestionDescription) -> tuple[BoundRule, ...]:
        return tuple(
            BoundRule(rule, None if rule.option is None else find_option_index(question, rule.option))
            for rule in self._rules
            if rule.applies_to(question)
        )

    def _iter_default_labels(self, questions: Sequence[QuestionDescription]) -> Iterable[tuple[int, int | None]]:
        for name, value in self._default_labels.items():
            parser = LabelParser(questions)
            try:
                index = parser.find_question_index(name)
            except ProbityError:
                continue
            try:
                yield index, parser.parse(index, value)
                self.unused_defaults.pop(name, None)
            except ProbityError as error:
                if name in self.unused_defaults:
                    self.unused_defaults[name] = str(error)


def _assign_keys(counter: GroupCounter) -> set[GroupKey]:
    """As on the Questions page, a question for which no level has enough rows is a group by itself."""
    row_counts = counter.assign_groups(MIN_REPORT_ROW_COUNT)
    group_keys = {key for key, row_count in row_counts.items() if row_count >= MIN_REPORT_ROW_COUNT}
    return group_keys | {keys[0] for keys in counter.row_counts if group_keys.isdisjoint(keys)}
