"""The result types of a calibration. Their JSON names are the output of `probity calibrate --json`.

Rates, gaps and shares are fractions. Every figure for a calibrated target is cross-validated.
"""

from typing import Literal

from msgspec import Struct, field

from ....decision.calibration.format import FitMethod
from ....decision.groups import GroupLevel
from ..rules import Measure

MatchVerdict = Literal["already_matches", "matches", "differs", "needs_rows"]


class ActionRate(Struct, frozen=True):
    rate: float = field(name="passed")
    error_rate: float | None = field(name="wrong")
    """Among the labelled rows that the rule acts on. None if there are none, or if no label can contradict the rule."""


class RuleReport(Struct, frozen=True, kw_only=True):
    rule: str
    measure: Measure = field(name="side")
    threshold: float
    is_requested: bool = field(name="requested")
    """True for a rule from `--rule` or `--threshold`, and false for a standard one."""
    reference: ActionRate = field(name="first")
    before: ActionRate
    after: ActionRate
    differing_share_before: float
    differing_share_after: float

    @property
    def rate_gap_before(self) -> float:
        return abs(self.before.rate - self.reference.rate)

    @property
    def rate_gap_after(self) -> float:
        return abs(self.after.rate - self.reference.rate)


class GroupGaps(Struct, frozen=True, kw_only=True):
    """A group's worst figures over its rules. A standard rule counts once, as the mean over its thresholds."""

    rate_gap_before: float
    rate_gap_after: float
    differing_share_before: float
    differing_share_after: float
    margin_of_error: float
    """Of the rate gap on new traffic, at 95%. Cross-validation omits this error, since its folds share one sample."""


class GroupReport(Struct, frozen=True, kw_only=True):
    question: str
    """The name of the group's question, or the first few names."""
    type: str
    level: GroupLevel
    target: str
    model: str
    method: FitMethod
    row_count: int = field(name="rows")
    label_count: int = field(name="labelled")
    """Among the sampled rows."""
    verdict: MatchVerdict | None
    """None, like `actions`, if none of the app's rules applies to the group."""
    actions: GroupGaps | None
    rules: list[RuleReport] = field(name="held_out")
    warnings: list[str] = field(name="limits")


class UnfittedGroup(Struct, frozen=True, kw_only=True):
    question: str
    type: str
    target: str
    reason: str
    """A sentence without a subject."""
    missing_row_count: int | None = field(name="missing_rows")
    """None if more rows would not help."""


class TargetVerdict(Struct, frozen=True):
    target: str
    verdict: MatchVerdict


class CalibrationReport(Struct, frozen=True, kw_only=True):
    alias: str
    reference_target: str = field(name="first_target")
    verdicts: list[TargetVerdict]
    groups: list[GroupReport] = field(name="maps")
    """In descending order of the rate gap after calibration, and then of the gap before."""
    unfitted: list[UnfittedGroup]
