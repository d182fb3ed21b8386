"""Decides, for each question group, whether the app would act the same on a candidate's answers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from msgspec import Struct, structs

from ....decision.answers import get_top_index
from ....decision.groups import MIN_FIT_ROW_COUNT
from ....decision.request import YesNo
from ..actions import AnswerPair, RuleResult, measure_rules, select_rules
from ..binomial import is_significantly_greater
from ..results import ActionRates, GroupActions, GroupStatus, PairedAccuracy, RuleActions
from ..rules import Rule
from .evidence import MAX_DIFFERING_SHARE, DifferingRows, Evidence, Outcome, compute_paired_accuracy, is_non_inferior
from .paired_samples import PairedSample, merge_samples

_PASSING_OUTCOMES = ("matches", "too_few_rows")
_STATUS_RANKS = {status: rank for rank, status in enumerate(get_args(GroupStatus))}


class Criteria(Struct, frozen=True):
    app_rules: Sequence[Rule] = ()
    """If there are any, they replace the standard rules, and the groups that they do not apply to are not assessed."""
    thresholds: Sequence[float] = ()
    """Each adds a standard rule on P(yes) or the top probability."""
    min_agreement: float | None = None
    """If set, it replaces each group's test of top answers, and can raise the limit on a rule's differing rows."""


class AssessedSample(Struct, frozen=True):
    sample: PairedSample
    actions: GroupActions
    worst_rules: list[Rule]
    """The rule with the largest rate gap for each measure or, for the app's rules, for each number that they read."""


def assess_samples(
    samples: Sequence[PairedSample], criteria: Criteria, accuracy: PairedAccuracy | None
) -> list[AssessedSample]:
    """Return the samples that some rule applies to, worst first. `accuracy` is that of all questions together.

    Wordings of one name that are inconclusive apart are pooled, so that rare wordings do not prevent a verdict.
    """
    is_more_accurate = bool(accuracy and is_significantly_greater(accuracy.win_count, accuracy.loss_count))
    assessor = _Assessor(criteria, len(samples), is_more_accurate)
    assessed, inconclusive = [], defaultdict[object, list[AssessedSample]](list)
    for item in filter(None, map(assessor.assess_sample, samples)):
        if item.actions.status == "too_few_rows":
            group = item.sample.group
            inconclusive[group.base_name, group.observations[0].keys[-1]].append(item)
        else:
            assessed.append(item)
    for items in inconclusive.values():
        pooled = len(items) > 1 and assessor.assess_sample(merge_samples([item.sample for item in items]))
        assessed.append(pooled or items[0])
    return sorted(assessed, key=lambda item: (_STATUS_RANKS[item.actions.status], -item.actions.max_rate_gap))


class _Assessor:
    def __init__(self, criteria: Criteria, group_count: int, is_more_accurate_overall: bool) -> None:
        self._criteria, self._group_count = criteria, group_count
        self._is_more_accurate_overall = is_more_accurate_overall

    def assess_sample(self, sample: PairedSample) -> AssessedSample | None:
        rules = self._select_rules(sample)
        before = self._collect_evidence(sample, rules, sample.pairs)
        if self._criteria.app_rules and not before.results and before.classify() != "less_accurate":
            return None
        after = self._collect_evidence(sample, rules, sample.calibrated_pairs) if sample.calibrated_pairs else None
        after = after and structs.replace(after, is_calibrated=True)
        status, reason, required_row_count = _classify_group(sample.group.identity.question, before, after)
        calibrated_results = {result.rule: result for result in after.results} if after else {}
        results = sorted(before.results, key=lambda result: (-result.rate_gap, -result.differing_share))
        rule_actions = [_build_rule_actions(result, calibrated_results.get(result.rule)) for result in results]
        row_count = before.row_count
        actions = GroupActions(sample.group.identity, row_count, status, reason, required_row_count, rule_actions)
        worst_rules: dict[object, Rule] = {}
        for rule in (result.rule for result in results):
            worst_rules.setdefault((rule.measure, rule.question, rule.question and rule.option), rule)
        return AssessedSample(sample, actions, list(worst_rules.values()))

    def _select_rules(self, sample: PairedSample) -> list[Rule]:
        rules = select_rules(self._criteria.app_rules, sample.pairs)
        if not self._criteria.app_rules:
            is_yes_no = sample.group.identity.type == YesNo.kind
            rules += [Rule("yes" if is_yes_no else "top", threshold) for threshold in self._criteria.thresholds]
        return list(dict.fromkeys(rules))

    def _collect_evidence(self, sample: PairedSample, rules: Sequence[Rule], pairs: Sequence[AnswerPair]) -> Evidence:
        results = measure_rules(rules, pairs)
        counts: list[tuple[Rule | None, int, int]] = []
        if self._criteria.app_rules:
            counts += [(result.rule, result.differing_count, result.row_count) for result in results]
        elif self._criteria.min_agreement is None:
            differing_count = sum(get_top_index(pair.reference) != get_top_index(pair.candidate) for pair in pairs)
            counts.append((None, differing_count, len(pairs)))
        unpaired_count, min_agreement = sample.unpaired_count, self._criteria.min_agreement
        return Evidence(
            row_count=len(pairs),
            results=results,
            differing_rows=[
                DifferingRows(rule, differing_count + unpaired_count, row_count + unpaired_count)
                for rule, differing_count, row_count in counts
            ],
            accuracy=compute_paired_accuracy(pairs),
            group_count=self._group_count,
            is_more_accurate_overall=self._is_more_accurate_overall,
            max_differing_share=max(MAX_DIFFERING_SHARE, 0 if min_agreement is None else 1 - min_agreement),
        )


def _classify_group(name: str, before: Evidence, after: Evidence | None) -> tuple[GroupStatus, str | None, int | None]:
    """Return a group's status, the reason if it does not match, and the rows that it needs if it has too few."""
    outcome = before.classify()
    if outcome in _PASSING_OUTCOMES:
        return "matches" if outcome == "matches" else "too_few_rows", None, before.estimate_required_row_count()
    is_small = before.row_count < MIN_FIT_ROW_COUNT
    fit_row_count = MIN_FIT_ROW_COUNT if is_small else None
    is_fixed = bool(after and _is_fixed_by_calibration(after, outcome))
    if not before.find_rate_gap():  # calibration only moves rates, so a gain from it is noise or an undetected gap
        if is_fixed and is_small:
            return "too_few_rows", None, fit_row_count
        status: GroupStatus = "too_few_labels" if outcome == "too_few_labels" else "differs"
        return status, _describe_outcome(name, before, outcome), before.estimate_required_row_count()
    rate_gap = _describe_outcome(name, before, "rates_differ")
    if is_fixed or (is_small and outcome == "rates_differ"):
        return "needs_calibration", rate_gap, fit_row_count or (after.estimate_required_row_count() if after else None)
    if after and after.classify() not in _PASSING_OUTCOMES:
        reason = f"{rate_gap}, and even with calibration {_describe_outcome(name, after, after.classify())}"
        return "differs", reason, after.estimate_required_row_count() or fit_row_count
    return "differs", _describe_outcome(name, before, outcome), fit_row_count


def _is_fixed_by_calibration(after: Evidence, uncalibrated_outcome: Outcome) -> bool:
    if uncalibrated_outcome == "less_accurate" and not (after.accuracy and is_non_inferior(after.accuracy)):
        return False
    return after.classify() in _PASSING_OUTCOMES


def _describe_outcome(name: str, evidence: Evidence, outcome: Outcome) -> str:
    if outcome == "rates_differ" and (result := evidence.find_rate_gap()):
        rule = result.rule if result.rule.question == name else f"{result.rule} on {name}"
        return f"{rule} acts on {result.candidate_rate:.0%} of its answers, against {result.reference_rate:.0%}"
    accuracy = evidence.accuracy
    if outcome == "less_accurate" and accuracy:
        return f"it is right on {name} {accuracy.accuracy:.1%} of the time, against {accuracy.baseline_accuracy:.1%}"
    rows = evidence.find_disagreement()
    assert rows is not None
    if rows.rule:
        reason = f"{rows.rule} acts differently on {rows.share:.1%} of rows"
    else:
        reason = f"it gives the same answer to {name} only {1 - rows.share:.1%} of the time"
    if accuracy:
        return f"{reason}, and {accuracy.label_count} labels are too few to show that it is as accurate"
    return f"{reason} ({evidence.max_differing_share:.0%} may differ; --min-agreement changes that)"


def _build_rule_actions(result: RuleResult, calibrated: RuleResult | None) -> RuleActions:
    return RuleActions(
        rule=str(result.rule),
        measure=result.rule.measure,
        is_standard=result.rule.question is None,
        row_count=result.row_count,
        baseline_rate=result.reference_rate,
        uncalibrated=_get_rates(result),
        calibrated=_get_rates(calibrated) if calibrated else None,
    )


def _get_rates(result: RuleResult) -> ActionRates:
    return ActionRates(result.candidate_rate, result.rate_gap, result.differing_share)
