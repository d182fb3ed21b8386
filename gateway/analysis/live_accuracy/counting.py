"""Counts scanned pages. Rows that share their questions and models are counted together, a column at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec import structs

from ....decision.request import YesNo
from ....dialects.registry import DIALECTS
from ...journal.entry import SAMPLE_PREFIX, sanitize_model_name
from ...journal.question_statistics import QuestionGroup
from ...journal.scanned_outcome import (
    ScannedDistribution,
    ScannedLabel,
    ScannedOutcome,
    ScanPage,
    decode_answers,
    is_refused,
)
from .counts import AnswerCounts, LabelKind, ModelCounts, Period, Stratum
from .questions import QuestionResolver, ScoredQuestion

_get_shape = attrgetter("wording_digests", "model", "models", "escalated", "shadow")


class AnswerSource(NamedTuple):
    model: str
    shadow: str | None
    """`StoredOutcome.shadow`: None for the answers that the caller received."""


class _Cohort(NamedTuple):
    questions: tuple[ScoredQuestion | None, ...]
    period: Period
    result: str
    model: str | None
    models: tuple[str, ...]
    escalated: tuple[int, ...]
    shadow: str | None

    def get_source(self, index: int) -> AnswerSource:
        return AnswerSource(sanitize_model_name(self.models[index] if self.models else self.model or ""), self.shadow)

    def get_role(self, index: int) -> str:
        if self.shadow:
            return "sample" if self.shadow.startswith(SAMPLE_PREFIX) else "shadow"
        return "escalation" if index in self.escalated else "first" if self.result == "ok" else self.result


class AccuracyCounter:
    """Add every labelled page before the first unlabelled one."""

    def __init__(self, resolver: QuestionResolver) -> None:
        self._resolver = resolver
        self._labelled_groups = set[QuestionGroup]()
        self.groups = defaultdict[QuestionGroup, defaultdict[AnswerSource, ModelCounts]](
            lambda: defaultdict(ModelCounts)
        )

    def add_page(self, page: ScanPage, *, is_labelled: bool) -> None:
        for cohort, outcomes_by_key in self._build_cohorts(page).items():
            for index, question in enumerate(cohort.questions):
                if question:
                    answered = _omit_refusals(outcomes_by_key, index) if page.may_have_refusals else outcomes_by_key
                    self._add_column(cohort, index, question, answered, is_labelled=is_labelled)

    def _build_cohorts(self, page: ScanPage) -> dict[_Cohort, dict[str, list[ScannedOutcome]]]:
        cohorts = defaultdict[_Cohort, dict[str, list[ScannedOutcome]]](dict)
        resolved_sets: dict[tuple[str, int, str], tuple[ScoredQuestion | None, ...]] = {}
        for origin, outcomes in page.outcomes.items():
            if not (question_set := page.question_sets.get(origin.question_set)):
                continue
            period: Period = "censored" if origin.is_censored else "recent" if origin.is_recent else "mature"
            for digests, members in self._group_by_shape(outcomes):
                if (set_key := (origin.alias, origin.question_set, digests)) not in resolved_sets:
                    questions = question_set.attach_digests(digests)
                    resolved_sets[set_key] = self._resolver.resolve_set(origin.alias, questions)
                cohort = _Cohort(resolved_sets[set_key], period, origin.result, *_get_shape(members[0])[1:])
                cohorts[cohort].setdefault(origin.key, []).extend(members)
        return cohorts

    def _group_by_shape(self, outcomes: Sequence[ScannedOutcome]) -> Iterator[tuple[str, list[ScannedOutcome]]]:
        """Yield the answered outcomes that have the same models and masked wording digests, with those digests."""
        exact_shapes = defaultdict[tuple[str, ...], list[ScannedOutcome]](list)
        for shape, adjacent_outcomes in groupby(filter(attrgetter("answers"), outcomes), _get_shape):
            exact_shapes[shape] += adjacent_outcomes
        masked_shapes = defaultdict[tuple[str, tuple[str, ...]], list[ScannedOutcome]](list)
        for shape, members in exact_shapes.items():
            masked_shapes[self._resolver.mask_digests(shape[0]), shape[1:]] += members
        return ((digests, members) for (digests, _), members in masked_shapes.items())

    def _add_column(
        self,
        cohort: _Cohort,
        index: int,
        question: ScoredQuestion,
        outcomes_by_key: dict[str, list[ScannedOutcome]],
        *,
        is_labelled: bool,
    ) -> None:
        """Count the answers to the question at `index`."""
        model_counts = self.groups[question.group][cohort.get_source(index)]
        outcomes_by_label = defaultdict[ScannedLabel | None, list[ScannedOutcome]](list)
        for key, answered in outcomes_by_key.items():
            model_counts.role_counts[cohort.get_role(index)] += len(answered)
            if cohort.period != "censored":
                model_counts.decision_counts_by_key[key] += len(answered)
            if not is_labelled:
                outcomes_by_label[None] += answered
                continue
            for outcome in answered:
                label = outcome.labels.get(index) if outcome.labels else None
                outcomes_by_label[label].append(outcome)
                if label and label[1] == "audit":
                    model_counts.audit_counts_by_key[key] += 1
        for label, outcomes in outcomes_by_label.items():
            option_index, label_kind = _resolve_label(label, question, cohort.period)
            counts = model_counts.strata[Stratum(cohort.period, label_kind)]
            counts.decision_count += len(outcomes)
            if label or question.rules or question.default_label is not None:
                self._labelled_groups.add(question.group)
            if is_labelled or question.group in self._labelled_groups:
                answers = decode_answers(outcomes, index)
                _count_answers(counts, question, answers, option_index)
                _count_actions(counts, question, answers, option_index)
                if cohort.shadow and option_index is not None:
                    counts.pairs += _count_pairs(outcomes, index, option_index)


def _omit_refusals(outcomes_by_key: dict[str, list[ScannedOutcome]], index: int) -> dict[str, list[ScannedOutcome]]:
    """A refusal is not scored, as in `compare`."""
    return {
        key: [outcome for outcome in outcomes if not is_refused(outcome, index)]
        for key, outcomes in outcomes_by_key.items()
    }


def _resolve_label(
    label: ScannedLabel | None, question: ScoredQuestion, period: Period
) -> tuple[int | None, LabelKind]:
    if label:
        return label[0], "audit" if label[1] == "audit" else "other"
    if question.default_label is not None and period == "mature":
        return question.default_label, "default"
    return None, "none"


def _count_answers(
    counts: AnswerCounts, question: ScoredQuestion, answers: Sequence[ScannedDistribution], label: int | None
) -> None:
    probabilities = [answer.probability for answer in answers]
    if label is None:
        counts.predictions.add(probabilities, None)
        return
    is_correct = [answer.top_index == label for answer in answers]
    counts.label_count += len(answers)
    counts.correct_count += is_correct.count(True)
    if question.group.key.type == YesNo.kind:  # its prediction is always about "yes"
        counts.predictions.add(probabilities, label != 1)
    else:
        counts.predictions.add_labelled(probabilities, is_correct)


def _count_actions(
    counts: AnswerCounts, question: ScoredQuestion, scanned_answers: Sequence[ScannedDistribution], label: int | None
) -> None:
    if not question.rules:
        return
    answers = [answer.to_answer() for answer in scanned_answers]
    if any(bound_rule.rule.measure == "confidence" for bound_rule in question.rules):
        compute_confidence = DIALECTS[question.dialect].compute_confidence  # as the caller's reply had it
        answers = [
            structs.replace(answer, confidence=compute_confidence(answer)) if answer.confidence is None else answer
            for answer in answers
        ]
    for bound_rule in question.rules:
        counts.rules[bound_rule.rule].add(bound_rule, answers, label)


def _count_pairs(outcomes: Sequence[ScannedOutcome], index: int, label: int) -> Counter[tuple[bool, bool]]:
    shadows = [outcome for outcome in outcomes if outcome.served and not is_refused(outcome.served, index)]
    served_answers = decode_answers([shadow.served for shadow in shadows if shadow.served], index)
    pairs = zip(served_answers, decode_answers(shadows, index), strict=True)
    return Counter((served.top_index == label, shadow.top_index == label) for served, shadow in pairs)
