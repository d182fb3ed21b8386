"""The data of the HTML report's plots of a candidate against the baseline."""

import random
from collections.abc import Sequence

from msgspec import Struct, structs

from ....decision.answers import get_top_index
from ..actions import AnswerPair, ValueExtractor, count_actions
from ..results import GroupIdentity
from ..rules import DEFAULT_MEASURES, Measure, Rule
from .assessment import AssessedSample

_MAX_SCATTER_POINT_COUNT = 600
_CURVE_STEP_COUNT = 100
_AXIS_LABELS: dict[Measure, str] = {
    "yes": "probability of yes",
    "score": "score",
    "option": "probability of {}",
    "margin": "margin of the top two",
    "top": "top probability",
    "confidence": "confidence",
}

Curve = list[tuple[float, float]]
"""(threshold, action rate) points. The threshold is a fraction of `ActionPlot.max_threshold`."""


class ActionPlot(Struct, frozen=True):
    axis_label: str
    max_threshold: int
    rule: Rule
    baseline: Curve
    uncalibrated: Curve
    calibrated: Curve | None


class ScatterPlot(Struct, frozen=True):
    axis_label: str
    max_value: int
    points: list[tuple[float, float, bool]]
    """A random sample of both models' values, as fractions of `max_value`, and whether their top answers agree."""


class GroupPlots(Struct, frozen=True):
    identity: GroupIdentity
    action_plots: list[ActionPlot]
    scatter_plot: ScatterPlot


def build_group_plots(assessed: AssessedSample) -> GroupPlots:
    sample = assessed.sample
    action_plots = [_build_action_plot(rule, sample.pairs, sample.calibrated_pairs) for rule in assessed.worst_rules]
    return GroupPlots(sample.group.identity, action_plots, _build_scatter_plot(sample.pairs))


def _build_scatter_plot(pairs: Sequence[AnswerPair]) -> ScatterPlot:
    pairs = random.Random(0).sample(pairs, min(len(pairs), _MAX_SCATTER_POINT_COUNT))
    measure = DEFAULT_MEASURES[pairs[0].question.type]
    max_value = _get_max_value(measure, pairs)
    points = [
        (baseline / max_value, candidate / max_value, get_top_index(pair.reference) == get_top_index(pair.candidate))
        for pair, baseline, candidate in zip(
            pairs, *ValueExtractor(pairs).extract_values(Rule(measure, 0)), strict=True
        )
    ]
    return ScatterPlot(_AXIS_LABELS[measure], max_value, points)


def _build_action_plot(
    rule: Rule, pairs: Sequence[AnswerPair], calibrated_pairs: Sequence[AnswerPair] | None
) -> ActionPlot:
    max_threshold = _get_max_value(rule.measure, pairs)
    baseline, uncalibrated = _compute_curves(rule, pairs, max_threshold)
    calibrated = _compute_curves(rule, calibrated_pairs, max_threshold)[1] if calibrated_pairs else None
    axis_label = _AXIS_LABELS[rule.measure].format("any option" if rule.option is None else rule.option)
    return ActionPlot(axis_label, max_threshold, rule, baseline, uncalibrated, calibrated)


def _get_max_value(measure: Measure, pairs: Sequence[AnswerPair]) -> int:
    return max(1, len(pairs[0].question.options) - 1) if measure == "score" else 1


def _compute_curves(rule: Rule, pairs: Sequence[AnswerPair], max_threshold: int) -> tuple[Curve, Curve]:
    """Return the baseline's curve and the candidate's."""
    values = ValueExtractor(pairs).extract_values(rule)
    fractions = [step / _CURVE_STEP_COUNT for step in range(_CURVE_STEP_COUNT + 1)] if values[0] else []
    results = {
        fraction: count_actions(structs.replace(rule, threshold=fraction * max_threshold), values)
        for fraction in fractions
    }
    return (
        [(fraction, result.reference_rate) for fraction, result in results.items()],
        [(fraction, result.candidate_rate) for fraction, result in results.items()],
    )
