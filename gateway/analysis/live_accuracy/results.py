"""The result types of `probity journal accuracy`. Their encoded field names are its public `--json` output."""

from typing import Literal

from msgspec import Struct, field

from ..label_bias import UnbiasedLabels
from ..results import CoveragePoint, GroupIdentity, PairedAccuracy, ReliabilityBin
from ..serialization import Flattened

Interval = tuple[float, float]


class Certificate(Struct, frozen=True, kw_only=True):
    """The most permissive threshold that reaches `precision`. It and `coverage` are None unless it "holds"."""

    precision: float
    threshold: float | None = None
    coverage: float | None = None
    verdict: Literal["holds", "biased", "needs_labels", "needs_rows", "unreachable"]
    basis: UnbiasedLabels | None = None
    required_audit_count: int | None = field(name="audits_needed", default=None)
    """An estimate of the total, including the audits that exist."""
    missing: str | None = None
    """Why there is no threshold, and what would give one."""


class RuleAccuracy(Struct, frozen=True, kw_only=True):
    rule: str
    action_rate: float | None
    """Over the decisions of the period that has not been pruned, labelled or not."""
    label_count: int
    precision: float | None
    precision_interval: Interval | None
    recall: float | None
    recall_interval: Interval | None
    basis: UnbiasedLabels | None
    """None if `precision` and `recall` come from labels that may be biased."""
    certificate: Certificate | None


class UnbiasedAccuracy(Struct, frozen=True):
    basis: UnbiasedLabels
    label_count: int
    accuracy: float
    interval: Interval


class ModelAccuracy(Struct, frozen=True, kw_only=True):
    """One model version's answers to one question group: those that were served, or those of one shadow."""

    alias: str
    group: Flattened[GroupIdentity]
    level_count: int
    """The number of levels of a score, and 0 for any other type."""
    wording_digest: str | None = field(name="wording")
    model: str
    role: str
    """The most frequent of `role_counts`, other than "cached" if there is another. "any" in a total."""
    role_counts: dict[str, int] = field(name="roles")
    """Decisions by "first", "fallback", "escalation", "cached", "shadow" or "sample"."""
    shadow: str | None
    """The shadow's alias, or the sampled target."""
    decision_count: int
    label_count: int
    audit_count: int
    default_count: int
    """The part of `label_count` that `--default-label` supplied."""
    accuracy: float | None
    interval: Interval | None
    is_biased: bool = field(name="biased")
    """Whether the labels behind `accuracy`, `paired` and the curves may not represent the decisions."""
    unbiased: UnbiasedAccuracy | None
    paired: PairedAccuracy | None
    """For a shadow, against the served answers on the same labelled decisions."""
    measure: str
    certificate: Flattened[Certificate | None]
    rules: list[RuleAccuracy]
    reliability: list[ReliabilityBin]
    error_by_coverage: list[CoveragePoint]


class AccuracyReport(Struct, frozen=True):
    questions: list[ModelAccuracy]
    totals: list[ModelAccuracy]
    """All served answers together, for each group that several model versions served."""
    notes: list[str]

    def list_groups(self) -> list[list[ModelAccuracy]]:
        """Return each question group's rows with its total last, the most labelled group first."""
        groups: dict[object, list[ModelAccuracy]] = {}
        for row in (*self.questions, *self.totals):
            groups.setdefault((row.alias, row.group, row.level_count, row.wording_digest), []).append(row)
        return sorted(groups.values(), key=lambda rows: -max(row.label_count for row in rows))
