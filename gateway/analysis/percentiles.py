"""Latency percentiles."""

from collections.abc import Sequence
from statistics import quantiles

from .results import LatencyPercentiles


def compute_latency_percentiles(latency_seconds: Sequence[float]) -> LatencyPercentiles:
    if not latency_seconds:
        return LatencyPercentiles(None, None)
    if len(latency_seconds) == 1:  # `quantiles` requires two values
        return LatencyPercentiles(latency_seconds[0] * 1000, latency_seconds[0] * 1000)
    cut_points = quantiles(latency_seconds, n=20, method="inclusive")
    return LatencyPercentiles(cut_points[9] * 1000, cut_points[18] * 1000)
