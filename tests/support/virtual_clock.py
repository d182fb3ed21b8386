"""An event loop whose clock advances instantly through every wait, so tests of timeouts are exact and take no time."""

import asyncio
import functools
import selectors
import threading
import time
from unittest import mock

START_TIME = 1000.4
"""Fixed, so that floats round identically on every machine. From this value, (now + 30) - now is a little over 30."""


def run_on_virtual_clock(coroutine):
    now = START_TIME
    wall_clock_offset = time.time() // 86400 * 86400 + 43200 - now  # the wall clock starts at noon UTC

    thread_id, real_monotonic, real_time = threading.get_ident(), time.monotonic, time.time

    # A server in another thread keeps the real time, or it would set its timers far in the future.
    def get_monotonic_time():
        return now if threading.get_ident() == thread_id else real_monotonic()

    def get_wall_time():
        return wall_clock_offset + now if threading.get_ident() == thread_id else real_time()

    def advance_clock(seconds):
        nonlocal now
        now += seconds

    async def run_sync_inline(function, *arguments, **_options):
        """Run `function` on the event loop, since the clock would advance while the loop waited for a thread."""
        await asyncio.sleep(0)
        return function(*arguments)

    class AdvancingSelector(selectors.DefaultSelector):
        def select(self, timeout=None):
            advance_clock(timeout or 0)
            return super().select(None if timeout is None else 0)

    with (
        mock.patch("time.monotonic", get_monotonic_time),
        mock.patch("time.time", get_wall_time),
        mock.patch("time.sleep", advance_clock),
        mock.patch("anyio.to_thread.run_sync", run_sync_inline),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(AdvancingSelector())) as runner,
    ):
        return runner.run(coroutine)


def use_virtual_clock(test):
    """Decorate an async test to run on the virtual clock."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        return run_on_virtual_clock(test(*args, **kwargs))

    return run


async def wait_forever(_request_body=None):
    await asyncio.sleep(100_000)


def respond_after_delay(seconds, result=None):
    async def respond(_request_body):
        await asyncio.sleep(seconds)
        return result

    return respond


async def measure_duration(awaitable):
    """Return the result of `awaitable`, and the seconds that it took."""
    started = time.monotonic()
    return await awaitable, time.monotonic() - started


def block_event_loop(seconds):
    """Advance the clock without running the event loop, as CPU-bound work would."""
    time.sleep(seconds)
