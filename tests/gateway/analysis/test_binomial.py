import math

import pytest

from probity.gateway.analysis.binomial import compute_binomial_cdf, compute_wilson_interval


def test_wilson_interval_matches_a_reference_value():
    assert compute_wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_binomial_cdf_matches_the_exact_sum():
    expected = sum(math.comb(300, count) * 0.05**count * 0.95 ** (300 - count) for count in range(9))
    assert compute_binomial_cdf(8, 300, 0.05) == pytest.approx(expected)
