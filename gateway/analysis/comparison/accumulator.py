"""Accumulates the statistics of `probity compare`. The first alias is the baseline, and the others are candidates."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import fsum
from operator import attrgetter
from statistics import fmean

from msgspec import Struct, structs

from ....decision.answers import Distribution, Refusal, get_top_index
from ....decision.description import QuestionDescription, describe_questions
from ....decision.groups import GroupKeys, list_group_keys
from ....decision.request import Request
from ....dialects.registry import DIALECTS
from ..accuracy import compute_accuracy
from ..alias_result import AliasResult
from ..observations import (
    ObservedAnswer,
    ObservedGroup,
    QuestionObservation,
    RowObservation,
    get_prediction,
    group_observations,
    observe_answer,
)
from ..percentiles import compute_latency_percentiles
from ..ranking import Ranking
from ..results import (
    AliasSummary,
    ComparisonSummary,
    InvalidLine,
    PairComparison,
    PairStatistics,
    QuestionAccuracy,
    QuestionAgreement,
    QuestionThreshold,
    ThresholdMatch,
)
from .agreement import compute_agreement
from .assessment import AssessedSample, Criteria, assess_samples
from .disagreements import DisagreementHeap
from .escalation import estimate_escalation
from .evidence import compute_paired_accuracy
from .paired_samples import PairedSample, build_paired_samples
from .verdict import build_verdict


class ComparisonResult(Struct, frozen=True):
    summary: ComparisonSummary
    samples: dict[str, list[AssessedSample]]
    """The answers behind each candidate alias's `actions`, in the same order."""


class _AliasAccumulator:
    def __init__(self, name: str) -> None:
        self.name = name
        self.answered_count = self.refusal_count = self.same_model_count = 0
        self.latency_seconds: list[float] = []
        self.costs: list[float] = []
        self.error_counts: Counter[str] = Counter()
        self.model_counts: Counter[str] = Counter()
        self.disagreements = DisagreementHeap()

    def add_result(self, alias_result: AliasResult, baseline: AliasResult) -> None:
        if alias_result.cost is not None:
            self.costs.append(alias_result.cost)
        if alias_result.error:
            self.error_counts[alias_result.error] += 1
            return
        self.answered_count += 1
        self.refusal_count += sum(isinstance(answer, Refusal) for answer in alias_result.answers)
        self.model_counts.update(set(alias_result.models))
        if alias_result.is_fallback or baseline.is_fallback:
            self.same_model_count += not set(alias_result.models).isdisjoint(baseline.models)
        if alias_result.seconds is not None:
            self.latency_seconds.append(alias_result.seconds)

    def summarize(self, questions: list[QuestionAccuracy]) -> AliasSummary:
        return AliasSummary(
            alias=self.name,
            model_counts=dict(self.model_counts.most_common()),
            answered_count=self.answered_count,
            error_counts=dict(self.error_counts),
            refusal_count=self.refusal_count,
            cost_usd=fsum(self.costs) if self.costs else None,
            usd_per_1000_rows=1000 * fmean(self.costs) if self.costs else None,
            latency=compute_latency_percentiles(self.latency_seconds),
            questions=questions,
        )


class Comparison:
    def __init__(self, aliases: Sequence[str], criteria: Criteria) -> None:
        self._aliases, self._criteria = list(map(_AliasAccumulator, aliases)), criteria
        self._reads_confidence = any(rule.measure == "confidence" for rule in criteria.app_rules)
        self._rows: list[RowObservation] = []
        self._questions: dict[object, tuple[QuestionDescription, GroupKeys]] = {}

    def add_row(
        self, line_number: int, request: Request, labels: Sequence[int | None], alias_results: Sequence[AliasResult]
    ) -> None:
        """Record one row, with a label for each question and a result for each alias."""
        for alias, alias_result in zip(self._aliases, alias_results, strict=True):
            alias.add_result(alias_result, alias_results[0])
        questions = [self._add_question(line_number, request, *item, alias_results) for item in enumerate(labels)]
        self._rows.append(RowObservation(line_number, questions, [result.cost for result in alias_results]))

    def summarize(
        self, thresholds: Sequence[float], precision: float | None = None, invalid_lines: Sequence[InvalidLine] = ()
    ) -> ComparisonResult:
        self._rows.sort(key=attrgetter("line_number"))  # the order of completion would change the folds
        groups = group_observations(self._rows)
        aliases = [
            alias.summarize([result for group in groups if (result := compute_accuracy(group, index, precision))])
            for index, alias in enumerate(self._aliases)
        ]
        comparisons, samples = [], {}
        for index, candidate in enumerate(aliases[1:], 1):
            pair, samples[candidate.alias] = self._compare_candidate(index, groups, thresholds)
            verdict = build_verdict(aliases[0], candidate, pair, self._criteria.min_agreement)
            comparisons.append(PairComparison(**structs.asdict(pair), verdict=verdict))
        summary = ComparisonSummary(len(self._rows), list(invalid_lines), aliases[0].alias, aliases, comparisons)
        return ComparisonResult(summary, samples)

    def _add_question(
        self, line_number: int, request: Request, index: int, label: int | None, alias_results: Sequence[AliasResult]
    ) -> QuestionObservation:
        answers = [observe_answer(result.answers[index] if result.answers else None) for result in alias_results]
        if self._reads_confidence:
            answers = [_fill_confidence(answer, request) for answer in answers]
        observation = QuestionObservation(*self._intern_question(request, index), index, label, answers)
        baseline = observation.get_distribution(0)
        for alias, answer in zip(self._aliases[1:], answers[1:], strict=True):
            if baseline and isinstance(answer, Distribution) and get_top_index(baseline) != get_top_index(answer):
                alias.disagreements.add(line_number, request, index, observation.name, label, baseline, answer)
        return observation

    def _intern_question(self, request: Request, index: int) -> tuple[QuestionDescription, GroupKeys]:
        """Return the question without its instructions and criteria, and its keys. Equal questions share both."""
        question, keys = describe_questions(request)[index], list_group_keys(request)[index]
        retained = QuestionDescription(question.name, question.type, None, tuple(question.options), (), keys[0].value)
        return self._questions.setdefault(retained, (retained, keys))

    def _compare_candidate(
        self, index: int, groups: Sequence[ObservedGroup], thresholds: Sequence[float]
    ) -> tuple[PairStatistics, list[AssessedSample]]:
        candidate, alias_names = self._aliases[index], [alias.name for alias in self._aliases]
        samples = build_paired_samples(groups, index)
        accuracy = compute_paired_accuracy(pair for sample in samples for pair in sample.pairs)
        calibrated_pairs = (pair for sample in samples for pair in sample.calibrated_pairs or sample.pairs)
        is_calibrated = any(sample.calibrated_pairs for sample in samples)
        assessed = assess_samples(samples, self._criteria, accuracy)
        measured_rules = {result.rule for item in assessed for result in item.actions.rules}
        statistics = PairStatistics(
            alias=candidate.name,
            agreement=compute_agreement((item for group in groups for item in group.observations), index),
            same_model_count=candidate.same_model_count,
            actions=[item.actions for item in assessed],
            unmeasured_rules=[rule for rule in map(str, self._criteria.app_rules) if rule not in measured_rules],
            accuracy=accuracy,
            calibrated_accuracy=compute_paired_accuracy(calibrated_pairs) if is_calibrated else None,
            questions=[
                QuestionAgreement(group.identity, compute_agreement(group.observations, index)) for group in groups
            ],
            thresholds=[match for sample in samples for match in _iter_matching_thresholds(sample, thresholds)],
            escalations=[
                estimate
                for from_index, to_index in ((0, index), (index, 0))
                for threshold in thresholds
                if (estimate := estimate_escalation(self._rows, alias_names, from_index, to_index, threshold))
            ],
            disagreements=candidate.disagreements.list_largest_first(),
        )
        return statistics, assessed


def _fill_confidence(answer: ObservedAnswer, request: Request) -> ObservedAnswer:
    """Add the `confidence` that the request's dialect computes when the provider sends none."""
    if not isinstance(answer, Distribution) or answer.confidence is not None:
        return answer
    return structs.replace(answer, confidence=DIALECTS[request.dialect].compute_confidence(answer))


def _iter_matching_thresholds(sample: PairedSample, thresholds: Sequence[float]) -> Iterator[QuestionThreshold]:
    probabilities = [(get_prediction(pair.reference)[0], get_prediction(pair.candidate)[0]) for pair in sample.pairs]
    confidences = [
        (pair.reference.confidence, pair.candidate.confidence)
        for pair in sample.pairs
        if pair.reference.confidence is not None and pair.candidate.confidence is not None
    ]
    for measure, value_pairs in ((sample.group.measure, probabilities), ("confidence", confidences)):
        rankings = [Ranking((values[index], None) for values in value_pairs) for index in (0, 1)]
        for threshold in thresholds if value_pairs else ():
            match = find_matching_threshold(*rankings, threshold=threshold)
            yield QuestionThreshold(sample.group.identity, measure, match)


def find_matching_threshold(baseline: Ranking, candidate: Ranking, *, threshold: float) -> ThresholdMatch:
    """Find the `candidate` threshold nearest in coverage to `threshold` on `baseline`. Ties can prevent equality."""
    passed_count = baseline.find_point(threshold).passed_count
    index = max(candidate.find_nearest_index(passed_count), passed_count > 0)
    return ThresholdMatch(
        baseline_threshold=threshold,
        baseline_share=passed_count / baseline.total_count,
        share_if_unchanged=candidate.compute_coverage(threshold),
        threshold=candidate.compute_threshold(index) if index else None,
        share=candidate.points[index].passed_count / candidate.total_count,
    )
