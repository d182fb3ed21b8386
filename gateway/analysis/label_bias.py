"""Decides which labels of a question group are an unbiased sample of its decisions, and what they can certify.

Outcomes arrive mostly for positives, and reviewers prefer uncertain decisions. So labels represent the decisions only
if they were drawn at random, or if nearly every decision has one.
"""

import math
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from .binomial import compute_binomial_cdf
from .precision import count_required_audits, find_precision_threshold
from .ranking import Ranking
from .results import PrecisionThreshold

MIN_LABELLED_SHARE = 0.95
_OMISSION_ALPHA = 0.001

UnbiasedLabels = Literal["complete", "audits"]
"""Every label of the period, or only the random audits."""


class AuditProgress(Struct, frozen=True):
    audit_count: int
    required_count: int | None
    """An estimate of the total that would certify a threshold. None if the audits show that no threshold holds."""
    threshold: PrecisionThreshold


def select_unbiased_labels(decision_count: int, label_count: int, audit_count: int) -> UnbiasedLabels | None:
    """Return which labels of one group are unbiased, or None if none are.

    `decision_count` and `label_count` must cover a period from which no unlabelled entry has been pruned.
    """
    if is_nearly_complete(decision_count, label_count):
        return "complete"
    return "audits" if audit_count else None


def is_nearly_complete(decision_count: int, label_count: int) -> bool:
    return label_count > 0 and label_count >= count_required_labels(decision_count)


def count_required_labels(decision_count: int) -> int:
    return math.ceil(round(decision_count * MIN_LABELLED_SHARE, 6))


def has_omitted_keys(decision_counts: Mapping[str, int], audit_counts: Mapping[str, int]) -> bool:
    """Return whether the audits significantly underrepresent keys that made more than 5% of the decisions.

    Both arguments are by key. A reviewer without an admin key audits only that key's decisions.
    """
    decision_count, audit_count = sum(decision_counts.values()), sum(audit_counts.values())
    omitted_share = 0.0
    for key, key_decision_count in decision_counts.items():
        share, key_audit_count = key_decision_count / decision_count, audit_counts.get(key, 0)
        if 0 < share < 1 and compute_binomial_cdf(key_audit_count, audit_count, share) <= _OMISSION_ALPHA:
            omitted_share += share - key_audit_count / audit_count
    return omitted_share > 1 - MIN_LABELLED_SHARE


def assess_audits(audits: Ranking, precision: float, positive_share: float | None = None) -> AuditProgress:
    """Return what one group's `audits` certify, and how many are required. Unlabelled predictions may be included.

    Only audits that pass a threshold count toward it. `positive_share` is the share of decisions that are expected to
    pass, and defaults to the share with a probability of at least 0.5.
    """
    if positive_share is None:
        positive_share = audits.compute_coverage(0.5) if audits.total_count else 1
    min_count = math.ceil(count_required_audits(precision) / (positive_share or 1 / (audits.total_count + 1)))
    threshold = find_precision_threshold(audits, precision)
    if threshold.verdict == "holds":
        return AuditProgress(audits.label_count, audits.label_count, threshold)
    if threshold.verdict == "unreachable" and audits.label_count >= min_count:
        return AuditProgress(audits.label_count, None, threshold)
    required_count = max(min_count, threshold.required_row_count or 0)
    return AuditProgress(
        audits.label_count, required_count, PrecisionThreshold(precision, None, None, "needs_rows", required_count)
    )
