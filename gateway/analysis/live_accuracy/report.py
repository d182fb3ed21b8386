"""Scans the journal and builds the accuracy report, for `probity journal accuracy` and the console."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, structs

from ....decision.errors import ProbityError, truncate_text
from ....decision.groups import GroupCounter
from ...journal.database import JournalDatabase
from ...journal.outcome_scan import OutcomeScan, iter_all_question_sets
from ...journal.question_statistics import QuestionGroup, count_rollup_questions
from ...journal.rollups import HOUR, Rollup, RollupSeries
from ...journal.scanned_outcome import ScanScope
from ...journal.tables import MAX_TIMESTAMP
from ..rules import Rule, RuleExpression, resolve_rules
from .counting import AccuracyCounter, AnswerSource
from .counts import ModelCounts
from .questions import QuestionResolver, count_page_questions
from .results import AccuracyReport, ModelAccuracy
from .summaries import summarize_model

_ROLE_ORDER = ("first", "cached", "fallback", "escalation", "shadow", "sample")
_ALL_SERVED = AnswerSource("(all served)", None)


class DefaultLabelError(ProbityError):
    """A `--default-label` that fits no question."""


class AccuracyOptions(Struct, frozen=True, kw_only=True):
    rules: Sequence[RuleExpression] = ()
    precision: float | None = None
    default_labels: Mapping[str, str] = {}
    """By question name, the label of a mature decision that has none."""


def build_accuracy_report(
    database: JournalDatabase,
    scope: ScanScope,
    options: AccuracyOptions,
    rollups: Sequence[tuple[RollupSeries, Rollup]] | None = None,
) -> AccuracyReport:
    """`rollups` are the scope's newest answer rollups, if the caller has read them.

    Raises RuleError, DefaultLabelError or StoreUnavailableError.
    """
    questions = (question for item in iter_all_question_sets(database) for question in item.descriptions)
    rules, scan = resolve_rules(options.rules, questions), OutcomeScan(database, scope)
    resolver = QuestionResolver(_count_questions(database, scope, scan, rollups), rules, options.default_labels)
    counter = AccuracyCounter(resolver)
    for page in scan.iter_labelled_pages():
        counter.add_page(page, is_labelled=True)
    for page in scan.iter_unlabelled_pages():
        counter.add_page(page, is_labelled=False)
    for name, reason in resolver.unused_defaults.items():
        raise DefaultLabelError(f"Invalid --default-label for {truncate_text(name)!r}: {reason}")
    rows, totals, has_min_age = [], [], scope.mature_through is not None
    for group in sorted(counter.groups, key=lambda group: (group.alias, group.title, group.key)):
        sources = {source: counts for source, counts in counter.groups[group].items() if counts.role_counts.total()}
        group_rows = [
            summarize_model(group, *item, options.precision, has_min_age=has_min_age) for item in sources.items()
        ]
        rows += sorted(group_rows, key=lambda row: (_ROLE_ORDER.index(row.role), -row.decision_count, row.model))
        if total := _merge_served(sources):
            row = summarize_model(group, _ALL_SERVED, total, options.precision, has_min_age=has_min_age)
            totals.append(structs.replace(row, role="any"))
    notes = list(_iter_notes(counter.groups, rows, rules, options))
    if scan.is_partial:
        notes.append(f"These are the newest {scope.max_label_count:,} labels. probity journal accuracy reads them all.")
    return AccuracyReport(rows, totals, notes)


def _count_questions(
    database: JournalDatabase,
    scope: ScanScope,
    scan: OutcomeScan,
    rollups: Sequence[tuple[RollupSeries, Rollup]] | None,
) -> defaultdict[str, GroupCounter]:
    """Count from the rollups, as the Questions page does, and from the labelled entries that have outlived theirs."""
    oldest_timestamp = MAX_TIMESTAMP

    def iter_rollups() -> Iterator[tuple[RollupSeries, Rollup]]:
        nonlocal oldest_timestamp
        stored_rollups = database.iter_rollups("answers", HOUR, scope.since / 1e6, key=scope.key, alias=scope.alias)
        for series, rollup in stored_rollups if rollups is None else rollups:
            oldest_timestamp = min(oldest_timestamp, rollup.first_timestamp)
            yield series, rollup

    counters = count_rollup_questions(database, iter_rollups())
    for page in scan.iter_labelled_pages(through=oldest_timestamp - 1):
        count_page_questions(page, counters)
    return counters


def _merge_served(sources: Mapping[AnswerSource, ModelCounts]) -> ModelCounts | None:
    """Return None unless several model versions served the group."""
    served_counts, total = [counts for source, counts in sources.items() if not source.shadow], ModelCounts()
    if len(served_counts) < 2:
        return None
    for counts in served_counts:
        total.merge(counts)
    return total


def _iter_notes(
    groups: Mapping[QuestionGroup, Mapping[AnswerSource, ModelCounts]],
    rows: Sequence[ModelAccuracy],
    rules: Sequence[Rule],
    options: AccuracyOptions,
) -> Iterator[str]:
    strata = {stratum for sources in groups.values() for counts in sources.values() for stratum in counts.strata}
    if any(stratum.period == "censored" for stratum in strata):
        yield (
            "Some labels are from a time whose unlabelled decisions were pruned or not read. Those labels do not count"
            " toward the 95% that make a sample complete."
        )
    if any(row.default_count for row in rows):
        yield "--default-label assumes that every other outcome was reported within --min-age."
    elif options.default_labels:
        yield (
            "--default-label applied to no decision, since none is unlabelled and older than --min-age. Unlabelled"
            " decisions are pruned after journal.keep_days, so that must be longer than --min-age."
        )
    measured_rules = {result.rule for row in rows for result in row.rules}
    yield from (
        f"The rule {rule} applies to no decision of the period." for rule in rules if str(rule) not in measured_rules
    )
