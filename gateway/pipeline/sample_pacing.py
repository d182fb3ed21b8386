"""Limits a worker's calibration samples while they yield no pairs, and between refreshes of the pair counts."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from cachetools import LRUCache

_MAX_ENTRY_COUNT, _MAX_MODEL_COUNT = 4096, 16
_MIN_DELAY_SECONDS, _MAX_RETRY_AFTER_SECONDS = 1.0, 3600.0
_RECOUNT_SECONDS, _STALLED_RECOUNT_SECONDS = 15.0, 6 * 3600.0


@dataclass(slots=True)
class _Backoff:
    """After `max_failure_count` consecutive failures, allows one sample at a time, at growing intervals."""

    max_failure_count: int
    delay_factor: float
    """The delay, as a multiple of the time since the first failure. Concurrent failures therefore do not raise it."""
    max_delay: float
    failure_count: int = 0
    first_failure_time: float = 0.0
    ready_time: float = -math.inf

    def record_failure(self, now: float) -> None:
        if not self.failure_count:
            self.first_failure_time = now
        self.failure_count += 1
        self.postpone(now)

    def postpone(self, now: float) -> None:
        if self.failure_count >= self.max_failure_count:
            delay = self.delay_factor * (now - self.first_failure_time)
            self.ready_time = now + min(max(delay, _MIN_DELAY_SECONDS), self.max_delay)

    def reset(self) -> None:
        self.failure_count, self.ready_time = 0, -math.inf


class SampleBackoff:
    """Backs off the samples to one target: within each scope, such as a key and its groups, and over all scopes.

    The target's delay is shorter than a scope's, so a scope that always fails cannot take every trial from the others.
    """

    def __init__(self) -> None:
        self._target = _Backoff(max_failure_count=20, delay_factor=0.5, max_delay=300)
        self._scopes = LRUCache[Hashable, _Backoff](_MAX_ENTRY_COUNT)
        self._paused_until = -math.inf

    def is_ready(self, scope: Hashable, now: float) -> bool:
        if now < self._paused_until or now < self._target.ready_time:
            return False
        return scope not in self._scopes or now >= self._scopes[scope].ready_time

    def record_start(self, scope: Hashable, now: float) -> None:
        self._target.postpone(now)
        if scope in self._scopes:
            self._scopes[scope].postpone(now)

    def record_answer(self, scope: Hashable, now: float, *, is_useful: bool) -> None:
        self._target.reset()
        if is_useful:
            self._scopes.pop(scope, None)
        else:
            self._record_scope_failure(scope, now)

    def record_error(self, scope: Hashable, now: float, retry_after: float | None) -> None:
        self._target.record_failure(now)
        self._record_scope_failure(scope, now)
        if retry_after:
            self._paused_until = max(self._paused_until, now + min(retry_after, _MAX_RETRY_AFTER_SECONDS))

    def _record_scope_failure(self, scope: Hashable, now: float) -> None:
        self._scopes.setdefault(scope, _Backoff(max_failure_count=8, delay_factor=1, max_delay=900)).record_failure(now)


@dataclass(slots=True, eq=False)
class GroupQuota:
    """The samples that a worker may still start for `group`, given that it lacked `missing_count` pairs."""

    group: Hashable
    missing_count: int
    remaining_count: int
    last_used_time: float

    def consume(self, now: float) -> None:
        self.remaining_count, self.last_used_time = self.remaining_count - 1, now

    def refund(self) -> None:
        self.remaining_count += 1


class GroupQuotas:
    """Stops a worker at the pairs that a group lacks, although the stored count is several seconds old.

    A quota is renewed once the stored count has had time to include its samples. If that count has not changed, fitting
    or the journal is failing, and further samples would only use up the daily cap.
    """

    def __init__(self) -> None:
        self._quotas = LRUCache[Hashable, GroupQuota](_MAX_ENTRY_COUNT)
        self._models_by_target = defaultdict[str, set[str]](set)

    def get_quota(self, group: Hashable, missing_count: int, now: float) -> GroupQuota:
        if quota := self._quotas.get(group):
            lifetime = _STALLED_RECOUNT_SECONDS if quota.missing_count == missing_count else _RECOUNT_SECONDS
            if now < quota.last_used_time + lifetime:
                return quota
        quota = self._quotas[group] = GroupQuota(group, missing_count, missing_count, now)
        return quota

    def record_model(self, target: str, model: str) -> None:
        """Renew every quota if `model` is a new version of `target`, unless its versions never repeat."""
        models = self._models_by_target[target]
        if model not in models and len(models) < _MAX_MODEL_COUNT:
            if models:
                self._quotas.clear()
            models.add(model)
