"""The timestamp of a new entry, which distinguishes it from the other entries with its request id."""

import sys
import time

_WINDOWS_TICK_MICROSECONDS = 16_000

_last_timestamp = 0


def generate_entry_timestamp() -> int:
    """Return the Unix time in microseconds.

    Before Python 3.13, Windows' clock advances in ticks. Entries within one tick then get consecutive timestamps from
    the previous tick, so that each still precedes a later label or erasure.
    """
    global _last_timestamp
    now = time.time_ns() // 1000
    if sys.platform == "win32":
        previous_tick = now - _WINDOWS_TICK_MICROSECONDS
        _last_timestamp = _last_timestamp + 1 if previous_tick <= _last_timestamp < now else previous_tick
        return _last_timestamp
    return now
