"""The samples of one model's labels that figures and certificates are computed from."""

from collections.abc import Callable

from msgspec import structs

from ..label_bias import (
    MIN_LABELLED_SHARE,
    UnbiasedLabels,
    assess_audits,
    count_required_labels,
    has_omitted_keys,
    is_nearly_complete,
    select_unbiased_labels,
)
from ..precision import find_precision_threshold
from ..ranking import Ranking
from .counts import AnswerCounts, ModelCounts, PredictionCounts
from .results import Certificate

_PredictionGetter = Callable[[AnswerCounts], PredictionCounts]


class LabelSamples:
    def __init__(self, counts: ModelCounts) -> None:
        self.everything = AnswerCounts()
        self.mature = AnswerCounts()
        """The decisions of the period that is neither censored nor recent."""
        self.audited = AnswerCounts()
        """The audits, and as unlabelled decisions, all others that are not censored."""
        self.uncensored = AnswerCounts()
        self.default_count = 0
        for (period, label_kind), stratum in counts.strata.items():
            self.everything.merge(stratum)
            if period == "mature":
                self.mature.merge(stratum)
            if period != "censored":
                self.uncensored.merge(stratum)
            if period != "censored" or label_kind == "audit":
                self.audited.merge(stratum, keeps_labels=label_kind == "audit")
            self.default_count += stratum.label_count * (label_kind == "default")
        self._omits_keys = has_omitted_keys(+counts.decision_counts_by_key, counts.audit_counts_by_key)
        self.usable_audit_count = 0 if self._omits_keys else self.audited.label_count
        self.basis = select_unbiased_labels(
            self.mature.decision_count, self.mature.label_count, self.usable_audit_count
        )

    def get_sample(self, basis: UnbiasedLabels | None) -> AnswerCounts:
        return self.mature if basis == "complete" else self.audited if basis else self.everything

    def certify_precision(
        self, precision: float, get_predictions: _PredictionGetter, positive_share: float | None = None
    ) -> Certificate:
        """Test one sample, since taking the better of two tests would double the chance of a false certificate."""
        decision_count, label_count = self.mature.decision_count, self.mature.label_count
        has_many_missing = decision_count - label_count > decision_count * (1 - precision) / 2
        if is_nearly_complete(decision_count, label_count) and not (has_many_missing and self.usable_audit_count):
            return self._certify_from_all_labels(precision, get_predictions(self.mature))
        audits = PredictionCounts()
        audits.merge(get_predictions(self.audited), keeps_labels=not self._omits_keys)
        progress = assess_audits(Ranking(audits.to_predictions()), precision, positive_share)
        certificate = Certificate(
            precision=precision,
            threshold=progress.threshold.threshold,
            coverage=progress.threshold.coverage,
            verdict=progress.threshold.verdict if progress.audit_count else "biased",
            basis="audits" if progress.audit_count else None,
        )
        if certificate.verdict == "holds":
            return certificate
        if progress.required_count is None:
            return structs.replace(certificate, missing=f"no threshold reaches it on {progress.audit_count:,} audits")
        missing = self._describe_missing_audits(progress.audit_count, progress.required_count)
        return structs.replace(certificate, required_audit_count=progress.required_count, missing=missing)

    def _certify_from_all_labels(self, precision: float, predictions: PredictionCounts) -> Certificate:
        """Count each unlabelled decision as an error, since a rare rule's errors could all be among the missing 5%."""
        result = find_precision_threshold(Ranking(predictions.to_predictions(assumes_errors=True)), precision)
        certificate = Certificate(
            precision=precision,
            threshold=result.threshold,
            coverage=result.coverage,
            verdict=result.verdict,
            basis="complete",
        )
        if result.verdict == "holds":
            return certificate
        label_count = self.mature.label_count
        result = find_precision_threshold(Ranking(predictions.to_predictions()), precision)
        if result.verdict == "holds":
            missing = (
                f"the {self.mature.decision_count - label_count:,} unlabelled decisions count as errors, since they"
                " could hide some: label them, or use random audits"
            )
            return structs.replace(certificate, verdict="needs_labels", missing=missing)
        missing = f"no threshold reaches it on {label_count:,} labels"
        if result.verdict == "needs_rows":
            missing = f"needs about {result.required_row_count:,} labelled decisions, and has {label_count:,}"
        return structs.replace(certificate, verdict=result.verdict, missing=missing)

    def _describe_missing_audits(self, audit_count: int, required_count: int) -> str:
        message = f"needs about {required_count:,} random audits, and has {audit_count:,}"
        if self._omits_keys:
            message += f" ({self.audited.label_count:,} cover only some keys: choose a --key, or review as an admin)"
        decision_count, label_count = self.mature.decision_count, self.mature.label_count
        if (missing_count := count_required_labels(decision_count) - label_count) > 0:
            message += f"; or {missing_count:,} more labels, to cover {MIN_LABELLED_SHARE:.0%} of {decision_count:,}"
            message += " decisions"
        return message
