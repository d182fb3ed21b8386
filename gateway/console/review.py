"""The review page's aliases and question groups, with each group's progress toward enough audits."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from ...decision.errors import DecisionError
from ...decision.groups import GroupKey, find_group, get_group_keys
from ...decision.request import Choice, Score, YesNo
from ..analysis.label_bias import assess_audits
from ..analysis.observations import get_prediction
from ..analysis.precision import count_required_audits
from ..analysis.ranking import Prediction, Ranking
from ..config.schema import Config
from ..core.caller import Caller
from ..journal.question_statistics import QuestionGroup, iter_question_statistics
from ..journal.review_audits import list_newest_audits
from ..journal.rollups import DAY, HOUR
from .journal_reader import RollupLimiter
from .requests import get_key_restriction

if TYPE_CHECKING:
    from ..journal.database import JournalDatabase

_MAX_QUESTION_COUNT = 30
_REVIEWABLE_TYPES = (YesNo.kind, Choice.kind, Score.kind)


class QuestionProgress(Struct, kw_only=True):
    id: str
    """The `question` parameter that selects this group."""
    title: str
    audit_count: int
    required_count: int | None
    """An estimate of the total. None if the audits show that no threshold has the precision."""
    is_sufficient: bool


class ReviewPage(Struct, kw_only=True):
    unavailable: Literal["no_content", "alias_without_content"] | None = None
    aliases: Sequence[str] = ()
    alias: str | None = None
    precision: float | None = None
    min_audit_count: int | None = None
    """The audits that must pass a threshold, with no error, to certify it."""
    questions: Sequence[QuestionProgress] = ()


def list_content_aliases(config: Config) -> list[str]:
    return [alias for alias in config.models if config.get_journal_policy(alias).content]


def parse_group_id(group_id: str) -> GroupKey:
    try:
        return msgspec.json.decode(group_id, type=GroupKey)
    except msgspec.DecodeError:
        raise DecisionError("invalid_request", "question must be an id from /console/review.") from None


def build_review_page(
    database: "JournalDatabase", config: Config, caller: Caller, alias: str | None, precision: float
) -> ReviewPage:
    """`alias` defaults to the one with the most answers. Raises StoreUnavailableError."""
    assert config.journal
    key, since = get_key_restriction(caller), time.time() - config.journal.keep_days * DAY
    used_aliases = database.list_filter_values(key).aliases if caller.allowed_models is not None else []
    aliases = [name for name in list_content_aliases(config) if caller.can_use_model(name) or name in used_aliases]
    if not aliases or (alias and alias not in aliases):
        return ReviewPage(unavailable="alias_without_content" if aliases else "no_content", aliases=aliases)
    rollups = RollupLimiter().limit_rollups(database.iter_rollups("answers", HOUR, since, key=key, alias=alias))
    counts_by_alias = defaultdict[str, Counter[QuestionGroup]](Counter)
    for series, group, statistics, _ in iter_question_statistics(database, lambda: rollups):
        if not series.is_shadow and group.key.type in _REVIEWABLE_TYPES:
            counts_by_alias[group.alias][group] += statistics.count
    alias = alias or max(aliases, key=lambda name: counts_by_alias[name].total())
    answer_counts = counts_by_alias[alias]
    audits = _group_audits(database, alias, key, {group.key for group in answer_counts})
    groups = [group for group, _ in answer_counts.most_common(_MAX_QUESTION_COUNT)]
    titles = _disambiguate_titles([group.title for group in groups])
    return ReviewPage(
        aliases=aliases,
        alias=alias,
        precision=precision,
        min_audit_count=count_required_audits(precision),
        questions=[
            _build_progress(group.key, title, audits[group.key], precision)
            for group, title in zip(groups, titles, strict=True)
        ],
    )


def _group_audits(
    database: "JournalDatabase", alias: str, key: str | None, group_keys: set[GroupKey]
) -> defaultdict[GroupKey, list[Prediction]]:
    @lru_cache(maxsize=256)
    def list_groups(digest: int) -> list[GroupKey]:
        question_set = database.read_question_set(digest)
        questions = question_set.descriptions if question_set else ()
        return [find_group(get_group_keys(question), group_keys) for question in questions]

    predictions = defaultdict[GroupKey, list[Prediction]](list)
    with database.open_connection() as connection:
        audits = list_newest_audits(connection, alias, key)
    for audit in audits:
        if groups := list_groups(audit.question_set):
            predictions[groups[audit.question_index]].append(get_prediction(audit.answer, audit.option_index))
    return predictions


def _disambiguate_titles(titles: Sequence[str]) -> list[str]:
    """Number the second and later wordings of one name."""
    occurrences = [titles[: index + 1].count(title) for index, title in enumerate(titles)]
    return [f"{title} ({count})" if count > 1 else title for title, count in zip(titles, occurrences, strict=True)]


def _build_progress(key: GroupKey, title: str, audits: Sequence[Prediction], precision: float) -> QuestionProgress:
    progress = assess_audits(Ranking(audits), precision)
    return QuestionProgress(
        id=msgspec.json.encode(key).decode(),
        title=title,
        audit_count=progress.audit_count,
        required_count=progress.required_count,
        is_sufficient=progress.threshold.verdict == "holds",
    )
