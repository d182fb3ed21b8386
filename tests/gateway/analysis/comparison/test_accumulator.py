import math

from hypothesis import given
from hypothesis import strategies as st

from probity.gateway.analysis.comparison.accumulator import find_matching_threshold
from probity.gateway.analysis.ranking import Ranking


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1) | st.floats(0.99999, 1)), min_size=1), st.floats(0, 1))
def test_printed_matching_threshold_passes_the_reported_share(pairs, threshold):
    baseline, candidate = (Ranking((pair[index], None) for pair in pairs) for index in (0, 1))
    match = find_matching_threshold(baseline, candidate, threshold=threshold)
    printed_threshold = math.inf if match.threshold is None else float(repr(match.threshold))
    assert match.share == sum(value >= printed_threshold for _, value in pairs) / len(pairs)
    assert match.baseline_share == sum(value >= threshold for value, _ in pairs) / len(pairs)
