"""Simulates how labels are collected, and checks the certificates of `probity journal accuracy --precision`."""

import random
from operator import attrgetter
from statistics import fmean

import pytest

from probity.gateway.analysis.live_accuracy.counts import ModelCounts, Stratum
from probity.gateway.analysis.live_accuracy.samples import LabelSamples

TRIAL_COUNT = 200
PRECISION = 0.9
VALUES = [index / 100 for index in range(100)]
ERROR_RATES = {
    "calibrated": lambda value: 1 - value,
    "steep": lambda value: (1 - value) / 4,
    "narrowly unreachable": lambda _: 0.101,
    "non-monotonic": lambda value: 0.15 if value > 0.97 else 0.02 + (1 - value) / 4,
}
UNBIASED_POLICIES = {
    "every decision": lambda *_: "other",
    "audits beside reported positives": lambda rng, _, is_error: (
        "audit" if rng.random() < 0.5 else "none" if is_error else "other"
    ),
    "confident errors missing": lambda _, value, is_error: "none" if is_error and value > 0.8 else "other",
}
BIASED_POLICIES = {
    "by uncertainty": lambda rng, value, _: "other" if rng.random() > abs(value - 0.5) else "none",
    "only positives": lambda _, __, is_error: "none" if is_error else "other",
}


def iter_certificates(get_error_rate, select_label_kind, trial_count):
    rng = random.Random(0)
    for _ in range(trial_count):
        counts, values_by_kind = ModelCounts(), {}
        for value in rng.choices(VALUES, k=1000):
            is_error = rng.random() < get_error_rate(value)
            values_by_kind.setdefault((select_label_kind(rng, value, is_error), is_error), []).append(value)
        for (label_kind, is_error), values in values_by_kind.items():
            stratum = counts.strata[Stratum("mature", label_kind)]
            stratum.decision_count += len(values)
            stratum.label_count += len(values) * (label_kind != "none")
            stratum.predictions.add(values, None if label_kind == "none" else is_error)
        yield LabelSamples(counts).certify_precision(PRECISION, attrgetter("predictions"))


@pytest.mark.parametrize("model", ERROR_RATES)
@pytest.mark.parametrize("policy", UNBIASED_POLICIES)
def test_a_certified_threshold_misses_its_precision_in_at_most_5_percent_of_trials(model, policy):
    get_error_rate = ERROR_RATES[model]
    certificates = iter_certificates(get_error_rate, UNBIASED_POLICIES[policy], TRIAL_COUNT)
    thresholds = [certificate.threshold for certificate in certificates if certificate.verdict == "holds"]
    error_rates = [fmean(get_error_rate(value) for value in VALUES if value >= threshold) for threshold in thresholds]
    miss_count = sum(error_rate > 1 - PRECISION + 1e-9 for error_rate in error_rates)
    print(f"{model}, {policy}: {len(thresholds)} certified and {miss_count} missed, of {TRIAL_COUNT}")
    assert miss_count <= 0.05 * TRIAL_COUNT
    assert model != "steep" or len(thresholds) > TRIAL_COUNT / 2


@pytest.mark.parametrize("model", ERROR_RATES)
@pytest.mark.parametrize("policy", BIASED_POLICIES)
def test_biased_labels_get_no_certificate(model, policy):
    certificates = iter_certificates(ERROR_RATES[model], BIASED_POLICIES[policy], trial_count=25)
    assert {certificate.verdict for certificate in certificates} == {"biased"}
