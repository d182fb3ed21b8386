"""Limits on the length of a rollup's dimensions. test_group_totals.py covers their number and size."""

from probity.gateway.journal.entry import StoredAttempt, StoredOutcome
from probity.gateway.journal.rollups import RollupBuilder


def test_model_name_is_sanitized_for_a_postgres_index():
    builder = RollupBuilder()
    builder.add(0, "", "m", None, StoredOutcome(model="a\0" + "b" * 9000, trail=[StoredAttempt("t", "ok", 0, 1)]))
    assert {series.model for series in builder.build()} == {"", "a\ufffd" + "b" * 198}
