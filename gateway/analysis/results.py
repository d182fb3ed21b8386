"""The result types of `probity compare`. Their encoded field names and order are its public `--json` output."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from ...decision.groups import GroupLevel
from .rules import Measure
from .serialization import Flattened


class GroupIdentity(Struct, frozen=True):
    question: str
    """A name for the group that is unique within a report. Usually it is its questions' name."""
    level: GroupLevel
    type: str


class LatencyPercentiles(Struct, frozen=True):
    p50_ms: float | None
    p95_ms: float | None


class PrecisionThreshold(Struct, frozen=True):
    """The lowest threshold that reaches `precision`. `threshold` and `coverage` are None unless it "holds"."""

    precision: float
    threshold: float | None
    coverage: float | None
    verdict: Literal["holds", "needs_rows", "unreachable"]
    required_row_count: int | UnsetType = field(name="rows_needed", default=UNSET)


class ReliabilityBin(Struct, frozen=True):
    mean_probability: float = field(name="stated")
    observed_frequency: float = field(name="true")
    answer_count: int = field(name="answers")


class CoveragePoint(Struct, frozen=True):
    threshold: float
    coverage: float
    error_rate: float = field(name="error")


class QuestionAccuracy(Struct, frozen=True):
    group: Flattened[GroupIdentity]
    measure: str
    """The quantity that thresholds apply to, such as "top probability"."""
    label_count: int = field(name="labelled")
    accuracy: float
    interval: tuple[float, float]
    precision_threshold: Flattened[PrecisionThreshold | None]
    reliability: list[ReliabilityBin]
    error_by_coverage: list[CoveragePoint]


class AliasSummary(Struct, frozen=True):
    alias: str
    model_counts: dict[str, int] = field(name="models")
    answered_count: int = field(name="answered")
    error_counts: dict[str, int] = field(name="errors")
    refusal_count: int = field(name="refusals")
    cost_usd: float | None
    usd_per_1000_rows: float | None
    latency: Flattened[LatencyPercentiles]
    questions: list[QuestionAccuracy]
    """Only the questions that have labels."""

    @property
    def error_count(self) -> int:
        return sum(self.error_counts.values())

    @property
    def accuracy(self) -> float | None:
        """Over all labelled questions together."""
        label_count = sum(result.label_count for result in self.questions)
        correct_count = sum(result.accuracy * result.label_count for result in self.questions)
        return correct_count / label_count if label_count else None

    @property
    def display_name(self) -> str:
        """The alias and the models that answered, unless they are the same string."""
        models = ", ".join(self.model_counts) or "no model answered"
        return self.alias if models == self.alias else f"{self.alias} ({models})"


class AgreementCounts(Struct):
    compared_count: int = field(name="compared", default=0)
    agreed_count: int = field(name="agreed", default=0)
    baseline_refusal_count: int = field(name="baseline_refusals", default=0)
    candidate_refusal_count: int = field(name="refusals", default=0)
    only_baseline_answered_count: int = field(name="unanswered", default=0)
    """The baseline answered, and the candidate failed or refused."""
    only_candidate_answered_count: int = field(name="only_other_answered", default=0)
    """The baseline refused, and the candidate answered."""
    only_baseline_correct_count: int = field(name="only_baseline_right", default=0)
    only_candidate_correct_count: int = field(name="only_other_right", default=0)


class Agreement(AgreementCounts, kw_only=True):
    rate: float | None = field(name="agreement")
    mean_distance: float | None
    """The mean total variation distance."""


class QuestionAgreement(Struct, frozen=True):
    group: Flattened[GroupIdentity]
    agreement: Flattened[Agreement]


class ThresholdMatch(Struct, frozen=True):
    """The candidate's `threshold` whose `share` of passing answers is nearest to `baseline_share`."""

    baseline_threshold: float
    baseline_share: float
    share_if_unchanged: float
    """The candidate's share at `baseline_threshold`."""
    threshold: float | None
    share: float

    @property
    def share_gap(self) -> float:
        return abs(self.share_if_unchanged - self.baseline_share)


class QuestionThreshold(Struct, frozen=True):
    group: Flattened[GroupIdentity]
    measure: str
    match: Flattened[ThresholdMatch]


class EscalationEstimate(Struct, frozen=True):
    from_alias: str = field(name="from")
    to_alias: str = field(name="to")
    threshold: float = field(name="below")
    escalated_share: float = field(name="escalated")
    accuracy_before: float = field(name="accuracy_alone")
    accuracy_after: float = field(name="accuracy")
    usd_per_1000_rows_before: float | None = field(name="usd_per_1000_rows_alone")
    usd_per_1000_rows_after: float | None = field(name="usd_per_1000_rows")


class OptionProbabilities(Struct, frozen=True):
    option: str
    baseline: float
    candidate: float = field(name="other")


class Disagreement(Struct, frozen=True):
    line_number: int = field(name="line")
    question: str
    distance: float
    content: str
    baseline_answer: str
    candidate_answer: str = field(name="answer")
    label: str | None
    probabilities: list[OptionProbabilities]


class ActionRates(Struct, frozen=True):
    """How often a rule acts on the candidate, and how that differs from the baseline. All are fractions of the rows."""

    rate: float
    rate_gap: float
    differing_share: float


class RuleActions(Struct, frozen=True):
    rule: str
    measure: Measure
    is_standard: bool = field(name="standard")
    row_count: int = field(name="rows")
    baseline_rate: float
    uncalibrated: Flattened[ActionRates]
    calibrated: ActionRates | None
    """By cross-validation. None if there are too few rows to fit a map."""


GroupStatus = Literal["differs", "too_few_labels", "needs_calibration", "too_few_rows", "matches"]
"""From the worst to the best."""


class GroupActions(Struct, frozen=True):
    group: Flattened[GroupIdentity]
    row_count: int = field(name="rows")
    status: GroupStatus
    reason: str | None
    required_row_count: int | None = field(name="rows_needed")
    """An estimate, if `row_count` is too small for a conclusive status."""
    rules: list[RuleActions]
    """In descending order of rate gap."""

    @property
    def max_rate_gap(self) -> float:
        return self.rules[0].uncalibrated.rate_gap if self.rules else 0


class PairedAccuracy(Struct, frozen=True):
    """Accuracy on the labelled questions that both the baseline and the candidate answered."""

    label_count: int = field(name="labelled")
    baseline_accuracy: float
    accuracy: float
    loss_count: int = field(name="only_baseline_right")
    win_count: int = field(name="only_other_right")


class PairStatistics(Struct, frozen=True):
    """One candidate alias compared with the baseline."""

    alias: str
    agreement: Flattened[Agreement]
    same_model_count: int = field(name="same_model")
    """The rows on which a fallback made one model answer for both aliases."""
    actions: list[GroupActions]
    """The groups that some rule applies to, worst first."""
    unmeasured_rules: list[str]
    """The app's rules for which no row has both aliases' numbers."""
    accuracy: PairedAccuracy | None = field(name="overall_accuracy")
    calibrated_accuracy: PairedAccuracy | None = field(name="calibrated_overall_accuracy")
    questions: list[QuestionAgreement]
    thresholds: list[QuestionThreshold]
    escalations: list[EscalationEstimate]
    disagreements: list[Disagreement] = field(name="worst")


Substitutability = Literal["yes", "with_calibration", "no", "unknown"]


class Verdict(Struct, frozen=True):
    substitutability: Substitutability = field(name="stands_in")
    message: str = field(name="verdict")
    meets_min_agreement: bool | None
    """None without --min-agreement."""


class PairComparison(PairStatistics, frozen=True):
    verdict: Flattened[Verdict]


class InvalidLine(Struct, frozen=True):
    line_number: int = field(name="line")
    message: str


class ComparisonSummary(Struct, frozen=True):
    request_count: int = field(name="requests")
    invalid_lines: list[InvalidLine] = field(name="bad_lines")
    baseline: str
    aliases: list[AliasSummary]
    comparisons: list[PairComparison]
