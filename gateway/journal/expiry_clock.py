"""The clock for entry expiry: the wall clock minus any recent forward step.

A clock that is set 40 days ahead by mistake would otherwise expire every entry. A step is indistinguishable from
downtime, so both delay expiry for a grace period. The state is stored in the database, so that it survives a restart.
"""

import sqlalchemy as sql

from .rollups import DAY, HOUR
from .tables import CLOCK

MIN_STEP_SECONDS = HOUR
MAX_GRACE_SECONDS = DAY


def advance_expiry_clock(connection: sql.Connection, now: float, keep_seconds: float) -> float:
    """Record `now`, and return the Unix time to use for expiry. The caller holds the write lock."""
    checked_at, step_seconds, grace_until = connection.execute(sql.select(CLOCK)).one()
    elapsed_seconds = 0 if checked_at is None else now - checked_at
    grace_seconds = min(MAX_GRACE_SECONDS, keep_seconds)
    if now >= grace_until:
        step_seconds = 0
    # Steps are not summed, because daily downtime would then suspend expiry.
    if elapsed_seconds > max(MIN_STEP_SECONDS, step_seconds):
        step_seconds, grace_until = elapsed_seconds, now + grace_seconds
    elif elapsed_seconds < 0:
        step_seconds, grace_until = max(0, step_seconds + elapsed_seconds), min(grace_until, now + grace_seconds)
    connection.execute(CLOCK.update().values(checked_at=now, step_seconds=step_seconds, grace_until=grace_until))
    return float(now - step_seconds)
