"""Turns one model's counts into its row of the report."""

from operator import attrgetter

from msgspec import structs

from ...journal.entry import SAMPLE_PREFIX
from ...journal.question_statistics import QuestionGroup
from ..accuracy import compute_error_by_coverage, compute_reliability
from ..binomial import compute_wilson_interval
from ..label_bias import UnbiasedLabels, is_nearly_complete
from ..observations import describe_measure
from ..ranking import Ranking
from ..results import GroupIdentity, PairedAccuracy
from ..rules import Rule
from .counting import AnswerSource
from .counts import AnswerCounts, ModelCounts, RuleCounts, is_upper_bound
from .results import Interval, ModelAccuracy, RuleAccuracy, UnbiasedAccuracy
from .samples import LabelSamples


def summarize_model(
    group: QuestionGroup, source: AnswerSource, counts: ModelCounts, precision: float | None, *, has_min_age: bool
) -> ModelAccuracy:
    """The main figures use every label, unless `has_min_age` selects a period that is completely labelled."""
    samples = LabelSamples(counts)
    unbiased = samples.get_sample(samples.basis)
    sample = unbiased if has_min_age and samples.basis == "complete" else samples.everything
    predictions = sample.predictions.to_predictions()
    accuracy, interval = _estimate_share(sample.correct_count, sample.label_count)
    role_counts = dict((+counts.role_counts).most_common())
    return ModelAccuracy(
        alias=group.alias,
        group=GroupIdentity(group.title, group.key.level, group.key.type),
        level_count=group.key.level_count,
        wording_digest=group.key.value if group.key.level == "wording" else None,
        model=source.model,
        role=next((role for role in role_counts if role != "cached"), "cached"),
        role_counts=role_counts,
        shadow=source.shadow and source.shadow.removeprefix(SAMPLE_PREFIX),
        decision_count=samples.everything.decision_count,
        label_count=sample.label_count,
        audit_count=samples.audited.label_count,
        default_count=samples.default_count,
        accuracy=accuracy,
        interval=interval,
        is_biased=sample.label_count > (unbiased.label_count if samples.basis else 0),
        unbiased=_summarize_unbiased(samples.basis, unbiased) if samples.basis else None,
        paired=_summarize_pairs(sample),
        measure=describe_measure(group.key.type),
        certificate=samples.certify_precision(precision, attrgetter("predictions")) if precision else None,
        rules=[_summarize_rule(rule, samples, precision) for rule in list(samples.everything.rules)],
        reliability=compute_reliability(predictions),
        error_by_coverage=compute_error_by_coverage(Ranking(predictions)) if sample.label_count else [],
    )


def _estimate_share(count: int, total_count: int) -> tuple[float | None, Interval | None]:
    return (count / total_count, compute_wilson_interval(count, total_count)) if total_count else (None, None)


def _summarize_unbiased(basis: UnbiasedLabels, sample: AnswerCounts) -> UnbiasedAccuracy:
    correct_count, label_count = sample.correct_count, sample.label_count
    interval = compute_wilson_interval(correct_count, label_count)
    return UnbiasedAccuracy(basis, label_count, correct_count / label_count, interval)


def _summarize_pairs(sample: AnswerCounts) -> PairedAccuracy | None:
    if not (pair_count := sample.pairs.total()):
        return None
    both_count, loss_count, win_count = sample.pairs[True, True], sample.pairs[True, False], sample.pairs[False, True]
    served_accuracy, accuracy = (both_count + loss_count) / pair_count, (both_count + win_count) / pair_count
    return PairedAccuracy(pair_count, served_accuracy, accuracy, loss_count, win_count)


def _summarize_rule(rule: Rule, samples: LabelSamples, target_precision: float | None) -> RuleAccuracy:
    basis = _select_rule_basis(rule, samples)
    confusion = samples.get_sample(basis or samples.basis).rules[rule].confusion
    correct_count = confusion[True, True]
    precision, precision_interval = _estimate_share(correct_count, correct_count + confusion[True, False])
    recall, recall_interval = _estimate_share(correct_count, correct_count + confusion[False, True])
    population = samples.uncensored.rules[rule]
    action_rate, _ = _estimate_share(_count_actions(population), population.confusion.total())
    certificate = None
    if target_precision:
        certificate = samples.certify_precision(
            target_precision, lambda counts: counts.rules[rule].predictions, action_rate
        )
        if certificate.threshold and is_upper_bound(rule):
            certificate = structs.replace(certificate, threshold=-certificate.threshold)
    return RuleAccuracy(
        rule=str(rule),
        action_rate=action_rate,
        label_count=confusion.total() - confusion[True, None] - confusion[False, None],
        precision=precision,
        precision_interval=precision_interval,
        recall=recall,
        recall_interval=recall_interval,
        basis=basis,
        certificate=certificate,
    )


def _select_rule_basis(rule: Rule, samples: LabelSamples) -> UnbiasedLabels | None:
    """A group's labels can be 95% complete and still miss most of the decisions on which a rare rule acts."""
    counts = samples.mature.rules[rule]
    action_count, unlabelled_count = _count_actions(counts), counts.confusion[True, None]
    are_actions_labelled = not action_count or is_nearly_complete(action_count, action_count - unlabelled_count)
    if samples.basis == "complete" and not are_actions_labelled:
        return "audits" if samples.usable_audit_count else None
    return samples.basis


def _count_actions(counts: RuleCounts) -> int:
    return sum(count for (acts, _), count in counts.confusion.items() if acts)
