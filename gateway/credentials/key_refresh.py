"""Refreshes a provider key that changes at run time: one in `api_key_file`, or a token from `api_key_command`.

One background task for each key does all the fetching, so no two fetches overlap, and a call waits only if it has no
key that could work. Neither the key nor anything else that the command prints is ever logged.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from ..config.paths import resolve_path
from ..config.schema import Config, UpstreamConfig
from .tokens import CommandTimeoutError, Token, TokenUnavailableError, read_token_file, run_token_command

_FILE_POLL_INTERVAL = 1.0
# Tools such as `az` print their cached token until it has five minutes left.
_EXPIRY_MARGIN_SECONDS = 240.0
_INITIAL_BACKOFF, _MAX_BACKOFF = 0.25, 30.0
_OVERDUE_SECONDS = 2.0
"""Seconds that calls may wait for one fetch before their target moves to the end of the order."""

KeyHeader = tuple[str, str]


class RefreshingKey:
    def __init__(self, name: str, upstream: UpstreamConfig, config_directory: Path) -> None:
        self._name, self.upstream, self._config_directory = name, upstream, config_directory
        self.header: KeyHeader | None = None
        self._task: asyncio.Task[None] | None = None
        self._refresh_requested = asyncio.Event()
        self._fetch_ended: asyncio.Event | None = None
        """Not None while a fetch is running or requested."""
        self._consecutive_failure_count = 0
        self._unsuccessful_run_count = 0
        """Command runs caused by a missing or rejected key, since a key last worked. It sets the backoff."""
        self._next_run_time = 0.0
        self._last_logged_error, self._is_stopping = "", False
        self._overdue_at = math.inf
        """When the current fetch becomes overdue. It is finite only if a call has waited for that fetch."""
        self._has_timed_out = False
        """The last fetch timed out, so calls do not wait for the next one."""

    def start(self) -> None:
        if not self._task:
            self._task, self._fetch_ended = asyncio.create_task(self._run_refresh_loop()), asyncio.Event()

    def stop_after_fetch(self) -> None:
        """Stop once the running fetch, if any, has ended, since calls may be waiting for it."""
        self._is_stopping = True
        if not self._fetch_ended:
            self.stop()

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
        self._end_fetch()

    def record_success(self, header: KeyHeader) -> None:
        if self._unsuccessful_run_count and header == self.header:
            self._unsuccessful_run_count, self._next_run_time = 0, 0.0

    def is_overdue(self, now: float) -> bool:
        """Return whether there is no working key, and the fetch of one is slow or has timed out."""
        return now >= self._overdue_at or (self._has_timed_out and not self.header)

    async def refresh_rejected_key(self, rejected_header: KeyHeader | None) -> KeyHeader | None:
        """Return a key other than `rejected_header`, which is None if there was no key. None if none is available."""
        self.start()
        await self._wait_for_fetch(rejected_header)
        # That fetch may have begun before the key changed, so request one more.
        can_fetch = not self._fetch_ended and self._is_running and time.monotonic() >= self._next_run_time
        if self.header == rejected_header and can_fetch:
            self._fetch_ended = asyncio.Event()
            self._refresh_requested.set()
        await self._wait_for_fetch(rejected_header)
        return None if self.header == rejected_header else self.header

    async def _wait_for_fetch(self, rejected_header: KeyHeader | None) -> None:
        if self.header == rejected_header and self._fetch_ended and not self._has_timed_out:
            self._overdue_at = min(self._overdue_at, time.monotonic() + _OVERDUE_SECONDS)
            await self._fetch_ended.wait()

    @property
    def _is_running(self) -> bool:
        return bool(self._task and not self._task.done() and not self._task.cancelling())

    async def _run_refresh_loop(self) -> None:
        while True:
            self._fetch_ended = self._fetch_ended or asyncio.Event()
            refresh_delay = await self._fetch_key()
            # If no key works, a command must not be run for each request.
            if self.upstream.api_key_command and (self._refresh_requested.is_set() or not self.header):
                self._unsuccessful_run_count += 1
                self._next_run_time = time.monotonic() + _compute_backoff(self._unsuccessful_run_count)
            self._refresh_requested.clear()
            self._end_fetch()
            if self._is_stopping:
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(_FILE_POLL_INTERVAL if self.upstream.api_key_file else refresh_delay):
                    await self._refresh_requested.wait()

    def _end_fetch(self) -> None:
        if self._fetch_ended:
            self._fetch_ended.set()
        self._fetch_ended, self._overdue_at = None, math.inf

    async def _fetch_key(self) -> float:
        """Update `header`, and return the seconds until the command should run again."""
        try:
            token = await anyio.to_thread.run_sync(self._read_token, abandon_on_cancel=True)
        except TokenUnavailableError as error:
            self._has_timed_out = isinstance(error, CommandTimeoutError)
            if str(error) != self._last_logged_error:
                consequence = "Its last key stays in use" if self.header else "It has no key"
                logging.getLogger("probity").error("For %s, %s. %s", self._name, error, consequence)
            self._last_logged_error, self._consecutive_failure_count = str(error), self._consecutive_failure_count + 1
            return _compute_backoff(self._consecutive_failure_count + 2)
        self._last_logged_error, self._consecutive_failure_count, self._has_timed_out = "", 0, False
        self.header = self.upstream.build_key_header(token.secret, is_token=token.is_oauth)
        if token.expires_at is None or (remaining_seconds := token.expires_at - time.time()) <= 0:
            return self.upstream.api_key_refresh
        return max(remaining_seconds - _EXPIRY_MARGIN_SECONDS, remaining_seconds / 2, _INITIAL_BACKOFF)

    def _read_token(self) -> Token:
        if path := self.upstream.api_key_file:
            return read_token_file(resolve_path(path, self._config_directory))
        return run_token_command(self.upstream.api_key_command or [], self._config_directory)


def _compute_backoff(attempt_count: int) -> float:
    return float(min(_INITIAL_BACKOFF * 2 ** min(attempt_count - 1, 10), _MAX_BACKOFF))


class RefreshingKeyRegistry:
    """The refreshing keys of one worker. A key survives a reload unless its file or command changed."""

    def __init__(self) -> None:
        self._keys: dict[tuple[str, str], RefreshingKey] = {}

    def configure(self, config: Config, *, prefetch: bool) -> dict[str, RefreshingKey]:
        """Return the keys by upstream name. Without `prefetch`, a key is first fetched when a call needs it."""
        previous_keys, self._keys = self._keys, {}
        for name, upstream in config.upstreams.items():
            if upstream.api_key_file or upstream.api_key_command:
                identity = name, upstream.model_dump_json(include={"provider", "api_key_file", "api_key_command"})
                key = self._keys[identity] = (
                    previous_keys.pop(identity)
                    if identity in previous_keys
                    else RefreshingKey(name, upstream, config.config_directory)
                )
                key.upstream = upstream
                if prefetch:
                    key.start()
        for key in previous_keys.values():
            key.stop_after_fetch()
        return {name: key for (name, _), key in self._keys.items()}

    def close(self) -> None:
        for key in self._keys.values():
            key.stop()
