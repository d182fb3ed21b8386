"""Drift detection: compares each question group's answers in the last day with those in the preceding week.

Each option's share is compared with a likelihood-ratio test, and the mean probability and score with a z-test. A shift
is reported only if it is at least MIN_SHIFT of the metric's range, each period has at least MIN_SAMPLE_SIZE answers,
and it is significant after Bonferroni correction over all tests of the run. If requests are independent, the
probability of any false positive in a run is therefore at most about FALSE_POSITIVE_RATE, for any number of groups.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct, field

from ...decision.groups import MIN_REPORT_ROW_COUNT, GroupLevel
from ..journal.answer_statistics import OTHER, AnswerStatistics
from ..journal.question_statistics import QuestionGroup, QuestionStatistics
from ..journal.rollups import DAY

LOOKBACK_SECONDS = 8 * DAY
MIN_SAMPLE_SIZE = 100
MIN_SHIFT = 0.05
FALSE_POSITIVE_RATE = 0.01
MIN_DAILY_COUNT = MIN_REPORT_ROW_COUNT
"""A group with fewer answers in the last day is not reported."""
ALL_MODELS = "all"

PeriodsByModel = dict[str, tuple[AnswerStatistics, AnswerStatistics]]
"""The week's and the day's statistics. The key is ALL_MODELS, or a model version after a space to avoid a collision."""
Periods = dict[QuestionGroup, PeriodsByModel]


class MetricChange(Struct, frozen=True, omit_defaults=True):
    metric: str = field(name="of")
    before: float
    now: float
    p_value: float
    max_value: int = field(default=1, name="max")
    """The metric ranges from 0 to this."""

    @property
    def size(self) -> float:
        return abs(self.now - self.before) / self.max_value


class DriftResult(Struct, frozen=True):
    """One row of `probity journal drift --json`."""

    alias: str
    question: str
    level: GroupLevel
    model: str
    baseline_model: str = field(name="against")
    week_count: int = field(name="week")
    day_count: int = field(name="day")
    change: MetricChange | None
    """The largest significant change, or else the largest change. None if the verdict is "too few"."""
    verdict: Literal["shift", "steady", "too few"]


class _Moments(NamedTuple):
    sample_size: int
    sum: float
    square_sum: float

    @property
    def mean(self) -> float:
        return self.sum / self.sample_size


class _PeriodPair(NamedTuple):
    model: str
    baseline_model: str
    week: AnswerStatistics
    day: AnswerStatistics

    @property
    def is_testable(self) -> bool:
        return min(self.week.count, self.day.count) >= MIN_SAMPLE_SIZE


def group_by_period(answers: Iterable[QuestionStatistics], now: float) -> Periods:
    """Split `answers` at one day before `now` (Unix seconds), excluding shadow traffic and rare groups."""
    periods: Periods = defaultdict(lambda: defaultdict(lambda: (AnswerStatistics(), AnswerStatistics())))
    for series, group, statistics, timestamp in answers:
        if not series.is_shadow:
            for model in (ALL_MODELS, f" {series.model}"):
                periods[group][model][timestamp >= now - DAY].merge(statistics)
    return {key: by_model for key, by_model in periods.items() if by_model[ALL_MODELS][1].count >= MIN_DAILY_COUNT}


def detect_drift(periods: Periods) -> list[DriftResult]:
    return [result for _, result in detect_drift_by_group(periods)]


def detect_drift_by_group(periods: Periods) -> list[tuple[QuestionGroup, DriftResult]]:
    groups = sorted(periods, key=lambda group: (group.alias, group.title, group.key))
    pairs = [(group, pair) for group in groups for pair in _iter_period_pairs(periods[group])]
    alpha = FALSE_POSITIVE_RATE / max(1, sum(pair.is_testable for _, pair in pairs))
    return [(group, _compare_periods(group, pair, alpha)) for group, pair in pairs]


def _iter_period_pairs(by_model: PeriodsByModel) -> Iterator[_PeriodPair]:
    """Yield the pair for all models combined, then one for each model version if there are several."""
    versions = {name[1:]: statistics for name, statistics in by_model.items() if name != ALL_MODELS}
    model = next(iter(versions)) if len(versions) == 1 else ALL_MODELS
    yield _PeriodPair(model, model, *by_model[ALL_MODELS])
    for model, (week, day) in sorted(versions.items()) if len(versions) > 1 else ():
        if day.count and week.count >= MIN_SAMPLE_SIZE:
            yield _PeriodPair(model, model, week, day)
        elif day.count:
            # A new version has too few answers in the preceding week, so its baseline is all models combined.
            yield _PeriodPair(model, ALL_MODELS, by_model[ALL_MODELS][0], day)


def _compare_periods(group: QuestionGroup, pair: _PeriodPair, alpha: float) -> DriftResult:
    changes = _compute_changes(group, pair.week, pair.day) if pair.is_testable else []
    shifts = [change for change in changes if change.size >= MIN_SHIFT and change.p_value < alpha / len(changes)]
    return DriftResult(
        alias=group.alias,
        question=group.title,
        level=group.key.level,
        model=pair.model,
        baseline_model=pair.baseline_model,
        week_count=pair.week.count,
        day_count=pair.day.count,
        change=max(shifts or changes, key=lambda change: change.size, default=None),
        verdict="shift" if shifts else "steady" if pair.is_testable else "too few",
    )


def _compute_changes(group: QuestionGroup, week: AnswerStatistics, day: AnswerStatistics) -> list[MetricChange]:
    options = sorted({*week.top_counts, *day.top_counts}, reverse=True)
    if len(options) == 2:  # the two shares are complementary, so one test covers both
        options = options[:1]
    # The share of OTHER depends on the number of answers, so it is not comparable between periods.
    changes = [_compare_shares(group, option, week, day) for option in options if option != OTHER]
    probabilities = [_Moments(s.probability_count, s.probability_sum, s.probability_square_sum) for s in (week, day)]
    scores = [_Moments(s.score_count, s.score_sum, s.score_square_sum) for s in (week, day)]
    for metric, (before, now), max_value in (
        ("mean probability", probabilities, 1),
        ("mean score", scores, max(1, group.key.level_count - 1)),
    ):
        if min(before.sample_size, now.sample_size) >= MIN_SAMPLE_SIZE:
            changes.append(MetricChange(metric, before.mean, now.mean, _compare_means(before, now), max_value))
    return changes


def _compare_shares(group: QuestionGroup, option: str, week: AnswerStatistics, day: AnswerStatistics) -> MetricChange:
    """Run a likelihood-ratio (G) test on the share of answers whose top option is `option`."""
    week_count, day_count = week.top_counts.get(option, 0), day.top_counts.get(option, 0)
    pooled_share = (week_count + day_count) / (week.count + day.count)
    statistic = 0.0
    for option_count, total_count in ((week_count, week.count), (day_count, day.count)):
        for observed, expected_share in ((option_count, pooled_share), (total_count - option_count, 1 - pooled_share)):
            if observed:
                statistic += 2 * observed * math.log(observed / (total_count * expected_share))
    p_value = _compute_p_value(math.sqrt(max(0.0, statistic)))
    metric = f"share of {group.format_label(option)}"
    return MetricChange(metric, week_count / week.count, day_count / day.count, p_value)


def _compare_means(week: _Moments, day: _Moments) -> float:
    """Return a z-test's p-value. The variance is pooled, since a small skewed sample underestimates its own."""
    sample_size = week.sample_size + day.sample_size
    variance = (week.square_sum + day.square_sum) / sample_size - ((week.sum + day.sum) / sample_size) ** 2
    standard_error = math.sqrt(max(variance, 1e-12) * (1 / week.sample_size + 1 / day.sample_size))
    return _compute_p_value(abs(day.mean - week.mean) / standard_error)


def _compute_p_value(z_score: float) -> float:
    """Return the two-sided p-value."""
    return math.erfc(z_score / math.sqrt(2))
