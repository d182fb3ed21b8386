"""Decides whether a candidate alias can replace the baseline, and states the reason in one sentence."""

from collections.abc import Sequence

from ..results import AgreementCounts, AliasSummary, GroupActions, PairStatistics, Substitutability, Verdict
from .evidence import MIN_ROW_COUNT, is_less_accurate, is_non_inferior

_MAX_UNANSWERED_SHARE = 0.01

_CONCLUSIONS: dict[Substitutability, str] = {
    "yes": "{candidate} can stand in for {baseline}",
    "with_calibration": "{candidate} can stand in for {baseline} only with calibration or new thresholds",
    "no": "{candidate} cannot stand in for {baseline}",
    "unknown": "This does not show whether {candidate} can stand in for {baseline}",
}


def build_verdict(
    baseline: AliasSummary, candidate: AliasSummary, pair: PairStatistics, min_agreement: float | None
) -> Verdict:
    substitutability, reason = _check_answers(baseline, candidate, pair, min_agreement) or _check_actions(
        baseline, candidate, pair
    )
    conclusion = _CONCLUSIONS[substitutability].format(candidate=candidate.display_name, baseline=baseline.display_name)
    meets_min_agreement = None if min_agreement is None else _compute_strict_agreement(pair.agreement) >= min_agreement
    return Verdict(substitutability, f"{conclusion}: {reason}.", meets_min_agreement)


def _check_answers(
    baseline: AliasSummary, candidate: AliasSummary, pair: PairStatistics, min_agreement: float | None
) -> tuple[Substitutability, str] | None:
    """Return the classification and reason if missing answers, `min_agreement` or the row count decide it."""
    unanswered_count = pair.agreement.only_baseline_answered_count
    question_count = pair.agreement.compared_count + unanswered_count
    if not question_count:
        return "unknown", f"{baseline.alias} gave no answer to compare with"
    if unanswered_count > _MAX_UNANSWERED_SHARE * question_count:
        failures = _describe_failures(candidate)
        return "no", f"it left {unanswered_count} of {question_count} questions unanswered{failures}"
    reason = _describe_agreement(candidate, pair)
    if min_agreement is not None and _compute_strict_agreement(pair.agreement) < min_agreement:
        return "no", f"{reason}, and --min-agreement is {min_agreement:g}"
    if baseline.error_count > _MAX_UNANSWERED_SHARE * baseline.answered_count:
        return "unknown", f"the baseline failed on {baseline.error_count} rows"
    if pair.same_model_count:
        return "unknown", f"through a fallback, one model answered for both on {pair.same_model_count} rows"
    if (row_count := min(baseline.answered_count, candidate.answered_count)) < MIN_ROW_COUNT:
        return "unknown", f"{reason}, but on only {_format_count(row_count, 'row')}, of at least {MIN_ROW_COUNT} needed"
    return None


def _check_actions(
    baseline: AliasSummary, candidate: AliasSummary, pair: PairStatistics
) -> tuple[Substitutability, str]:
    """Classify by the accuracy over all questions, and then by the worst group."""
    if accuracy_loss := _describe_accuracy_loss(pair):
        return "no", f"{accuracy_loss}{_describe_failures(candidate)}"
    worst = next(iter(pair.actions), None)
    if worst and worst.status == "differs":
        return "no", f"{worst.reason}{_describe_failures(candidate)}"
    if pair.unmeasured_rules:
        return "unknown", f"on no row did both give the number that {pair.unmeasured_rules[0]} reads"
    if worst and worst.status == "too_few_labels":
        return "unknown", str(worst.reason)
    agreement = _describe_agreement(candidate, pair)
    if worst and worst.status == "needs_calibration":
        return "with_calibration", f"{agreement}, but {worst.reason}"
    if short_count := _count_short_groups(pair.actions):
        return "unknown", f"{agreement}, but the sample is too small for {_format_count(short_count, 'question group')}"
    return "yes", f"{agreement}, and each rule acts about as often as on {baseline.alias}"


def _describe_accuracy_loss(pair: PairStatistics) -> str | None:
    """Describe a significant loss over all questions together, unless calibration is needed and removes it."""
    accuracy, calibrated = pair.accuracy, pair.calibrated_accuracy
    if not (accuracy and is_less_accurate(accuracy)):
        return None
    needs_calibration = any(group.status == "needs_calibration" for group in pair.actions)
    if needs_calibration and calibrated and is_non_inferior(calibrated) and not is_less_accurate(calibrated):
        return None
    return (
        f"it is right on {accuracy.accuracy:.1%} of {accuracy.label_count:,} labelled answers,"
        f" against {accuracy.baseline_accuracy:.1%}"
    )


def _count_short_groups(groups: Sequence[GroupActions]) -> int:
    """Return 0 if the groups with too few rows hold a negligible share of the answers, and no `--rule` names them."""
    row_counts = [group.row_count for group in groups if group.status == "too_few_rows"]
    is_negligible = sum(row_counts) <= _MAX_UNANSWERED_SHARE * sum(group.row_count for group in groups)
    is_standard = all(rule.is_standard for group in groups for rule in group.rules)
    return 0 if is_negligible and is_standard else len(row_counts)


def _compute_strict_agreement(counts: AgreementCounts) -> float:
    """Return the agreement rate, counting an answer from only one alias as a disagreement."""
    total_count = counts.compared_count + counts.only_baseline_answered_count + counts.only_candidate_answered_count
    return counts.agreed_count / max(1, total_count)


def _describe_agreement(candidate: AliasSummary, pair: PairStatistics) -> str:
    agreement = _compute_strict_agreement(pair.agreement)
    return f"it gives the same answer {agreement:.1%} of the time{_describe_failures(candidate)}"


def _describe_failures(alias: AliasSummary) -> str:
    """Return a clause to append to a sentence, or "" if `alias` has no errors or refusals."""
    if not (alias.error_count or alias.refusal_count):
        return ""
    return f", with {_format_count(alias.error_count, 'error')} and {_format_count(alias.refusal_count, 'refusal')}"


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
