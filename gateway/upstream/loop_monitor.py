"""One periodic timer for all requests in flight. It measures event loop stalls, and schedules the requests' alarms.

Nearly every request ends long before its alarm, so an alarm gets its own timer only within `_TIMER_HORIZON` seconds of
its time.
"""

import asyncio
import time
from collections.abc import Callable

_TICK_SECONDS, _MAX_TICK_JITTER = 0.1, 0.05
_TIMER_HORIZON = 2 * _TICK_SECONDS

AlarmCallback = Callable[[], None]


class LoopMonitor:
    def __init__(self) -> None:
        self._subscriber_count = 0
        self._stall_seconds = 0.0
        self._next_tick_time: float | None = None
        self._distant_alarms: dict[AlarmCallback, float] = {}
        self._alarm_timers: dict[AlarmCallback, asyncio.TimerHandle] = {}

    def add_subscriber(self, now: float) -> None:
        """Keep the timer running until the matching `remove_subscriber`."""
        self._subscriber_count += 1
        if self._next_tick_time is None:
            self._schedule_tick(now)

    def remove_subscriber(self) -> None:
        self._subscriber_count -= 1

    def get_stall_seconds(self, now: float) -> float:
        """Return the total delay of all ticks so far, which must be excluded from a target's latency."""
        if self._next_tick_time is None or now <= self._next_tick_time + _MAX_TICK_JITTER:
            return self._stall_seconds
        return self._stall_seconds + now - self._next_tick_time

    def set_alarm(self, callback: AlarmCallback, alarm_time: float, now: float) -> None:
        """Call `callback` at `alarm_time`. The caller must be subscribed, and must always call `clear_alarm`."""
        if alarm_time > now + _TIMER_HORIZON:
            self._distant_alarms[callback] = alarm_time
        else:
            self._alarm_timers[callback] = asyncio.get_running_loop().call_later(alarm_time - now, callback)

    def clear_alarm(self, callback: AlarmCallback) -> None:
        if self._distant_alarms.pop(callback, None) is None:
            self._alarm_timers.pop(callback).cancel()

    def _on_tick(self) -> None:
        now = time.monotonic()
        self._stall_seconds, self._next_tick_time = self.get_stall_seconds(now), None
        due_callbacks = [
            callback for callback, alarm_time in self._distant_alarms.items() if alarm_time <= now + _TIMER_HORIZON
        ]
        for callback in due_callbacks:
            self.set_alarm(callback, self._distant_alarms.pop(callback), now)
        if self._subscriber_count:
            self._schedule_tick(now)

    def _schedule_tick(self, now: float) -> None:
        self._next_tick_time = now + _TICK_SECONDS
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._on_tick)
