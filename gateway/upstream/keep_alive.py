"""Decides when to stop reusing connections to an upstream.

Some hosts close the connection after each reply without a `Connection: close` header, so most reused connections fail.
A healthy host resets one occasionally. The reset rate distinguishes the two cases.
"""

import logging
import math
from collections import deque

_RESET_THRESHOLD, _WINDOW_REPLY_COUNT = 5, 100
_MIN_DISABLED_SECONDS, _MAX_DISABLED_SECONDS, _BACKOFF_FACTOR, _BACKOFF_RESET_SECONDS = 1.0, 3600.0, 8, 30.0


class KeepAlivePolicy:
    def __init__(self) -> None:
        self.reply_count = 0
        """Replies received while keep-alive was enabled."""
        self.disabled_until = -math.inf
        self._disabled_seconds = 0.0
        self._reply_counts_at_reset: deque[int] = deque(maxlen=_RESET_THRESHOLD)

    def record_reset(self, upstream_name: str, now: float) -> None:
        """Count a reused connection that was closed, and set `disabled_until` if the reset rate is too high."""
        resets = self._reply_counts_at_reset
        resets.append(self.reply_count)
        is_frequent = len(resets) == _RESET_THRESHOLD and self.reply_count - resets[0] <= _WINDOW_REPLY_COUNT
        if not is_frequent or now < self.disabled_until:
            return
        if now < self.disabled_until + _BACKOFF_RESET_SECONDS:
            self._disabled_seconds = min(_BACKOFF_FACTOR * self._disabled_seconds, _MAX_DISABLED_SECONDS)
        else:
            self._disabled_seconds = _MIN_DISABLED_SECONDS
        self.disabled_until = now + self._disabled_seconds
        logging.getLogger("probity").warning(
            "Keep-alive is disabled for upstream %s for %d s: it closed %d reused connections within %d replies",
            upstream_name,
            self._disabled_seconds,
            _RESET_THRESHOLD,
            _WINDOW_REPLY_COUNT,
        )
