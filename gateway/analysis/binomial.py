"""Confidence intervals and significance tests for binomial proportions."""

import math

_Z_95 = 1.959964


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval for `success_count / trial_count`."""
    center, denominator = success_count + _Z_95**2 / 2, trial_count + _Z_95**2
    half_width = _Z_95 * math.sqrt(success_count * (trial_count - success_count) / trial_count + _Z_95**2 / 4)
    return max(0, (center - half_width) / denominator), min(1, (center + half_width) / denominator)


def compute_binomial_cdf(success_count: int, trial_count: int, rate: float) -> float:
    """Return P(X <= `success_count`). At or above the mean, return the upper bound 1, which is never significant."""
    if success_count >= trial_count * rate:
        return 1.0
    failure_count = trial_count - success_count
    log_coefficient = math.lgamma(trial_count + 1) - math.lgamma(success_count + 1) - math.lgamma(failure_count + 1)
    term = total = math.exp(log_coefficient + success_count * math.log(rate) + failure_count * math.log1p(-rate))
    while success_count and term > total * 1e-12:
        term *= success_count / (trial_count - success_count + 1) * (1 - rate) / rate
        total, success_count = total + term, success_count - 1
    return total


def is_significantly_greater(win_count: int, loss_count: int, alpha: float = 0.05) -> bool:
    """Return whether `win_count` exceeds `loss_count` by a two-sided sign test at the level `alpha`.

    Each count is the number of rows on which only one of two models was correct, or acted.
    """
    return compute_binomial_cdf(loss_count, win_count + loss_count, 0.5) <= alpha / 2
