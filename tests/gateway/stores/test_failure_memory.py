"""The stored format of a billed failure."""

import msgspec

from probity.gateway.stores.failure_memory import BilledFailure


def test_failure_stored_by_release_0_2_0_is_decoded():
    stored = msgspec.msgpack.encode({"code": "timeout", "message": "No answer.", "paid": {"a/b": 2}})
    assert msgspec.msgpack.decode(stored, type=BilledFailure).billed_attempt_counts == {"a/b": 2}
