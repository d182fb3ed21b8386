"""The questions page: each question group's answers over the last eight days, by model version and role."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct, field

from ...decision.description import QuestionDescription
from ...decision.groups import GroupLevel
from ...decision.request import Score
from ..analysis import drift
from ..journal.answer_statistics import FAILED, OTHER, REFUSED, AnswerStatistics
from ..journal.question_statistics import QuestionGroup, QuestionStatistics, iter_question_statistics
from ..journal.rollups import DAY, HOUR
from .accuracy import AccuracyReader, AccuracySection
from .journal_reader import RollupLimiter

if TYPE_CHECKING:
    from ..journal.database import JournalDatabase

_MAX_QUESTION_COUNT = 30
_MAX_TOP_ANSWER_COUNT = 4
_MAX_EXTRA_ANSWER_COUNT, _MIN_EXTRA_ANSWER_SHARE = 4, 0.05
_MIN_BUCKET_COUNT, _MAX_BUCKET_COUNT = 12, 48
_MIN_PLOTTED_SAMPLE_SIZE = 5  # the mean of fewer answers is mostly noise


class TopAnswerSeries(Struct):
    answer: str
    counts: list[int]
    """The count of `answer` in each time bucket."""


class SourceSummary(Struct, kw_only=True):
    """The answers of one model version in one role. `RollupSeries` lists the roles."""

    role: str
    model: str
    means: list[float | None]
    """The mean probability in each time bucket."""
    mean_scores: list[float | None]
    """The mean score in each time bucket. Empty unless the question is a score."""
    mean_score: float | None
    answer_count: int = field(name="answers")
    has_failed: bool
    mean: float | None
    shares: list[float]
    """The fraction of the answers that equal each of the question's top answers."""
    high_probability_share: float = field(name="at_least_0_9")
    agreement: float | None
    """For a shadow, the fraction of its answers that equal the live answer."""


class QuestionSummary(Struct, kw_only=True):
    """Statistics for one question group. Shadow answers are counted only in `sources`."""

    alias: str
    level: GroupLevel
    level_count: int
    """The number of levels of a score, and 0 for any other type."""
    question: QuestionDescription
    drift_results: list[drift.DriftResult] = field(name="drift")
    bucket_seconds: int = field(name="span")
    bucket_start_times: list[int] = field(name="starts")
    """The Unix time at which each bucket starts."""
    answer_count: int = field(name="answers")
    top_answers: list[TopAnswerSeries] = field(name="tops")
    answer_counts_by_bucket: list[int] = field(name="counts")
    sources: list[SourceSummary]


class QuestionsPage(Struct, kw_only=True):
    last_day_start: float = field(name="day_starts")
    is_partial: bool
    question_count: int = field(name="count")
    """The count before `questions` is truncated."""
    aliases: list[str]
    questions: list[QuestionSummary]
    accuracy: AccuracySection


def build_questions_page(
    database: "JournalDatabase", key: str | None, alias: str | None, accuracy_reader: AccuracyReader | None = None
) -> QuestionsPage:
    """Build the page, with drifted questions first, then by descending answer count. Raises StoreUnavailableError."""
    now, limiter = time.time(), RollupLimiter()
    rollups = limiter.limit_rollups(
        database.iter_rollups("answers", HOUR, now - drift.LOOKBACK_SECONDS, alias=alias, key=key)
    )
    rows = list(iter_question_statistics(database, lambda: rollups))
    rows_by_group: defaultdict[QuestionGroup, list[QuestionStatistics]] = defaultdict(list)
    for row in rows:
        rows_by_group[row.group].append(row)
    drift_by_group = defaultdict(list)
    for group, result in drift.detect_drift_by_group(drift.group_by_period(rows, now)):
        drift_by_group[group].append(result)

    def rank_group(group: QuestionGroup) -> tuple[bool, int, str, str]:
        has_shifted = any(result.verdict == "shift" for result in drift_by_group[group])
        return not has_shifted, -sum(row.statistics.count for row in rows_by_group[group]), group.alias, group.title

    return QuestionsPage(
        last_day_start=now - DAY,
        is_partial=limiter.is_partial,
        question_count=len(rows_by_group),
        aliases=database.list_filter_values(key).aliases,
        questions=[
            _summarize_group(group, rows_by_group[group], drift_by_group[group], now)
            for group in sorted(rows_by_group, key=rank_group)[:_MAX_QUESTION_COUNT]
        ],
        accuracy=(accuracy_reader or AccuracyReader()).read_section(database, key, alias, rollups),
    )


def _summarize_group(
    group: QuestionGroup, rows: Sequence[QuestionStatistics], drift_results: list[drift.DriftResult], now: float
) -> QuestionSummary:
    oldest_start = min(row.series.start for row in rows)
    bucket_seconds = HOUR * (int(now - oldest_start) // (HOUR * _MAX_BUCKET_COUNT) + 1)
    first_start = (
        min(oldest_start, int(now) - (_MIN_BUCKET_COUNT - 1) * bucket_seconds) // bucket_seconds * bucket_seconds
    )
    bucket_start_times = range(first_start, int(now) + 1, bucket_seconds)
    live_total, totals_by_source = AnswerStatistics(), defaultdict[tuple[str, str], AnswerStatistics](AnswerStatistics)
    live_buckets = defaultdict[int, AnswerStatistics](AnswerStatistics)
    buckets_by_source: defaultdict[tuple[str, str], defaultdict[int, AnswerStatistics]]
    buckets_by_source = defaultdict(lambda: defaultdict(AnswerStatistics))
    for series, _, statistics, _ in rows:
        start = series.start // bucket_seconds * bucket_seconds
        buckets_by_source[series.role, series.model][start].merge(statistics)
        totals_by_source[series.role, series.model].merge(statistics)
        if not series.is_shadow:
            live_buckets[start].merge(statistics)
            live_total.merge(statistics)
    top_answers = _select_top_answers(group, live_total, totals_by_source.values())
    sources = sorted(buckets_by_source, key=lambda source: (source[0] != "ok", source))
    return QuestionSummary(
        alias=group.alias,
        level=group.key.level,
        level_count=group.key.level_count,
        question=group.question,
        drift_results=drift_results,
        bucket_seconds=bucket_seconds,
        bucket_start_times=list(bucket_start_times),
        answer_count=live_total.count,
        top_answers=[
            TopAnswerSeries(
                group.format_label(answer),
                [live_buckets[start].top_counts.get(answer, 0) for start in bucket_start_times],
            )
            for answer in top_answers
        ],
        answer_counts_by_bucket=[live_buckets[start].count for start in bucket_start_times],
        sources=[
            _summarize_source(
                *source, totals_by_source[source], buckets_by_source[source], bucket_start_times, top_answers
            )
            for source in sources
        ],
    )


def _select_top_answers(group: QuestionGroup, live: AnswerStatistics, sources: Iterable[AnswerStatistics]) -> list[str]:
    """Return all of a score's levels in order, or else the most frequent live answers. Refusals are always included.

    So is an answer that is frequent in any one of `sources`, however little of the traffic that source has.
    """
    max_shares = defaultdict[str, float](float)
    for source in sources:
        for label, count in source.top_counts.items():
            max_shares[label] = max(max_shares[label], count / source.count)
    refusals = [REFUSED] if REFUSED in max_shares else []
    if group.key.type == Score.kind:
        return [*map(str, range(group.key.level_count)), *refusals]
    options, live_counts = max_shares.keys() - {FAILED, OTHER, REFUSED}, live.top_counts
    live_answers = sorted(options & live_counts.keys(), key=lambda label: (-live_counts[label], label))
    live_answers = live_answers[:_MAX_TOP_ANSWER_COUNT]
    extra_answers = sorted(
        (label for label in options.difference(live_answers) if max_shares[label] >= _MIN_EXTRA_ANSWER_SHARE),
        key=lambda label: (-max_shares[label], label),
    )
    live_answers.sort(key=lambda answer: (answer != "yes", answer))  # not by count, so that chart colors are stable
    return live_answers + extra_answers[:_MAX_EXTRA_ANSWER_COUNT] + refusals


def _summarize_source(
    role: str,
    model: str,
    total: AnswerStatistics,
    buckets: Mapping[int, AnswerStatistics],
    bucket_start_times: range,
    top_answers: Sequence[str],
) -> SourceSummary:
    return SourceSummary(
        role=role,
        model=model,
        means=[_get_mean(buckets.get(start), _MIN_PLOTTED_SAMPLE_SIZE) for start in bucket_start_times],
        mean_scores=[_get_mean_score(buckets.get(start), _MIN_PLOTTED_SAMPLE_SIZE) for start in bucket_start_times]
        if total.score_count
        else [],
        mean_score=_get_mean_score(total),
        answer_count=total.count,
        has_failed=FAILED in total.top_counts and not total.probability_count,
        mean=_get_mean(total),
        shares=[total.top_counts.get(answer, 0) / total.count for answer in top_answers],
        high_probability_share=total.high_probability_count / total.count,
        agreement=total.agreed_count / total.compared_count if total.compared_count else None,
    )


def _get_mean(statistics: AnswerStatistics | None, min_sample_size: int = 1) -> float | None:
    return statistics.mean if statistics and statistics.probability_count >= min_sample_size else None


def _get_mean_score(statistics: AnswerStatistics | None, min_sample_size: int = 1) -> float | None:
    return statistics.mean_score if statistics and statistics.score_count >= min_sample_size else None
