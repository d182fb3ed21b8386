"""Fits a map for each target and question group of a sample, and reports how the maps change an app's actions."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from msgspec import structs

from ....decision.answers import get_top_index
from ....decision.calibration.format import Calibration, GroupMap
from ....decision.errors import truncate_text
from ....decision.request import Choice, YesNo
from ..actions import (
    MAX_RATE_GAP,
    ActionSummary,
    AnswerPair,
    RuleResult,
    measure_rules,
    select_rules,
    summarize_by_measure,
)
from ..group_names import format_group_name
from ..group_sample import SampledGroup
from ..rules import Rule, find_option_index
from .map_fitting import GroupFit, fit_group
from .report import (
    ActionRate,
    CalibrationReport,
    GroupGaps,
    GroupReport,
    MatchVerdict,
    RuleReport,
    TargetVerdict,
    UnfittedGroup,
)
from .samples import CalibrationSamples, SampledPair

_Z_95 = NormalDist().inv_cdf(0.975)


class CalibrationResult(NamedTuple):
    calibration: Calibration | None
    """None if no group has enough rows."""
    report: CalibrationReport


def build_calibration(
    alias_name: str,
    samples: CalibrationSamples,
    *,
    rules: Sequence[Rule] = (),
    thresholds: Sequence[float] = (),
    use_labels: bool = True,
) -> CalibrationResult:
    """Fit `samples`, and measure the app's `rules`, or the standard ones if there are none.

    `thresholds` of P(yes) and of a choice's top probability are also measured, but do not affect a verdict.
    """
    maps: list[GroupMap] = []
    group_reports: list[GroupReport] = []
    unfitted: list[UnfittedGroup] = []
    verdicts = []
    for target in samples.targets:
        groups, target_unfitted = samples.partition_groups(target)
        target_reports = []
        for group in groups:
            group_map, fit = fit_map(target, group, use_labels=use_labels)
            maps.append(group_map)
            target_reports.append(_build_group_report(group, group_map, fit, rules, thresholds))
        is_short = any(group.missing_row_count for group in target_unfitted)
        verdicts.append(TargetVerdict(target, _combine_verdicts(target_reports, is_short=is_short)))
        group_reports += target_reports
        unfitted += target_unfitted
    maps.sort(key=lambda group_map: (group_map.target, group_map.name or "", group_map.group))
    report = CalibrationReport(
        alias=alias_name,
        reference_target=samples.reference_target,
        verdicts=verdicts,
        groups=sorted(group_reports, key=_get_severity, reverse=True),
        unfitted=unfitted,
    )
    return CalibrationResult(
        Calibration(reference_target=samples.reference_target, maps=maps) if maps else None, report
    )


def fit_map(target: str, group: SampledGroup[SampledPair], *, use_labels: bool = True) -> tuple[GroupMap, GroupFit]:
    fit = fit_group([row.pair for row in group.values], use_labels=use_labels)
    group_map = fit.build_map(
        target=target,
        model=Counter(row.model for row in group.values).most_common(1)[0][0],
        reference_model=Counter(row.reference_model for row in group.values).most_common(1)[0][0],
        group=group.key,
        name=group.values[0].pair.question.name,
    )
    return structs.replace(group_map, row_count=group.row_count), fit


def _build_group_report(
    group: SampledGroup[SampledPair],
    group_map: GroupMap,
    fit: GroupFit,
    app_rules: Sequence[Rule],
    thresholds: Sequence[float],
) -> GroupReport:
    def measure_before_and_after(rules: Sequence[Rule]) -> list[tuple[RuleResult, RuleResult]]:
        after = {result.rule: result for result in measure_rules(rules, fit.held_out_pairs)}
        before = measure_rules(rules, fit.uncalibrated_pairs)
        return [(result, after[result.rule]) for result in before if result.rule in after]

    results = measure_before_and_after(select_rules(app_rules, fit.uncalibrated_pairs))
    actions = _summarize_actions(results, len(fit.held_out_pairs), is_standard=not app_rules) if results else None
    does_app_rule_differ = bool(app_rules) and any(after.exceeds_tolerance for _, after in results)
    threshold_rules = [
        Rule("yes" if group.key.type == YesNo.kind else "top", threshold)
        for threshold in dict.fromkeys(thresholds)
        if group.key.type in (YesNo.kind, Choice.kind)
    ]
    results = [pair for pair in results if pair[0].rule not in threshold_rules]
    results += measure_before_and_after(threshold_rules)
    requested_rules = {*app_rules, *threshold_rules}
    return GroupReport(
        question=format_group_name(group.key, (row.display_name for row in group.values)),
        type=group.key.type,
        level=group.key.level,
        target=group_map.target,
        model=group_map.model,
        method=group_map.method,
        row_count=group.row_count,
        label_count=sum(row.pair.label is not None for row in group.values),
        verdict=_get_group_verdict(actions, group_map, does_app_rule_differ) if actions else None,
        actions=actions,
        rules=_build_rule_reports(results, requested_rules, fit),
        warnings=[*fit.warnings, *_describe_mixed_versions(group.values)],
    )


def _summarize_actions(
    results: Sequence[tuple[RuleResult, RuleResult]], row_count: int, *, is_standard: bool
) -> GroupGaps:
    before, after = (
        list(summarize_by_measure(column).values())
        if is_standard
        else [ActionSummary(result.rate_gap, result.differing_share) for result in column]
        for column in zip(*results, strict=True)
    )
    differing_share = max(summary.differing_share for summary in after)
    return GroupGaps(
        rate_gap_before=max(summary.rate_gap for summary in before),
        rate_gap_after=max(summary.rate_gap for summary in after),
        differing_share_before=max(summary.differing_share for summary in before),
        differing_share_after=differing_share,
        margin_of_error=_Z_95 * math.sqrt(differing_share / row_count),
    )


def _get_group_verdict(actions: GroupGaps, group_map: GroupMap, does_app_rule_differ: bool) -> MatchVerdict:
    if does_app_rule_differ or actions.rate_gap_after > MAX_RATE_GAP:
        return "differs"
    return "already_matches" if group_map.method == "identity" else "matches"


def _combine_verdicts(groups: Sequence[GroupReport], *, is_short: bool) -> MatchVerdict:
    verdicts = {group.verdict for group in groups if group.verdict}
    if "differs" in verdicts:
        return "differs"
    if is_short or not verdicts:
        return "needs_rows"
    return "matches" if "matches" in verdicts else "already_matches"


def _get_severity(group: GroupReport) -> tuple[float, float]:
    return (group.actions.rate_gap_after, group.actions.rate_gap_before) if group.actions else (-1, -1)


def _build_rule_reports(
    results: Sequence[tuple[RuleResult, RuleResult]], requested_rules: set[Rule], fit: GroupFit
) -> list[RuleReport]:
    before_pairs, after_pairs = (
        [pair for pair in pairs if pair.label is not None] for pairs in (fit.uncalibrated_pairs, fit.held_out_pairs)
    )
    reference_pairs = [structs.replace(pair, candidate=pair.reference) for pair in before_pairs]
    return [
        RuleReport(
            rule=str(rule := before.rule),
            measure=rule.measure,
            threshold=rule.threshold,
            is_requested=rule in requested_rules,
            reference=ActionRate(before.reference_rate, _compute_error_rate(rule, reference_pairs)),
            before=ActionRate(before.candidate_rate, _compute_error_rate(rule, before_pairs)),
            after=ActionRate(after.candidate_rate, _compute_error_rate(rule, after_pairs)),
            differing_share_before=before.differing_share,
            differing_share_after=after.differing_share,
        )
        for before, after in results
    ]


def _compute_error_rate(rule: Rule, labelled_pairs: Sequence[AnswerPair]) -> float | None:
    """Return the share of the candidate's actions that the labels contradict, for a rule that asserts an answer."""

    def count_candidate_actions(pairs: Sequence[AnswerPair]) -> int:
        return sum(result.candidate_count for result in measure_rules([rule], pairs))

    is_lower_bound = rule.operator in (">=", ">")
    if rule.measure == "yes":
        incorrect_pairs = [pair for pair in labelled_pairs if pair.label != is_lower_bound]
    elif rule.measure == "option" and rule.question and rule.option and is_lower_bound:
        incorrect_pairs = [
            pair for pair in labelled_pairs if pair.label != find_option_index(pair.question, rule.option)
        ]
    elif rule.measure in ("top", "margin", "confidence") and is_lower_bound:
        incorrect_pairs = [pair for pair in labelled_pairs if pair.label != get_top_index(pair.candidate)]
    else:
        return None
    action_count = count_candidate_actions(labelled_pairs)
    return count_candidate_actions(incorrect_pairs) / action_count if action_count else None


def _describe_mixed_versions(rows: Sequence[SampledPair]) -> list[str]:
    reference_models, models = sorted({row.reference_model for row in rows}), sorted({row.model for row in rows})
    if len(reference_models) == len(models) == 1:
        return []
    return [f"The sample mixes model versions: {truncate_text(', '.join([*reference_models, *models]), 200)}."]
