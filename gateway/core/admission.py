"""Admission control: a worker immediately rejects a request that exceeds its capacity in requests or buffered bytes.

A queue would add latency for every caller, while a fast 503 lets the client try another replica.

Requests accumulate behind an unresponsive upstream, and could take all the capacity from aliases that never use it. So
aliases with the same upstreams form a group, and a quarter of the capacity is reserved for the groups in equal shares.
A request's alias is known only after its body is read, so it acquires capacity first and joins its group afterwards.
"""

from collections import Counter
from collections.abc import Collection, Hashable

from ...decision.errors import DecisionError
from ..config.schema import LimitsConfig

_SINGLE_REQUEST_OVERDRAFT = 64 * 2**20
"""Bytes allowed beyond the limit for the reply to a request that fills the buffer by itself."""


class _Capacity:
    def __init__(self, unit: str) -> None:
        self._unit = unit
        self.used = self.limit = self._share = 0
        self._groups: Collection[Hashable] = ()
        self._used_by_group: Counter[Hashable] = Counter()

    def resize(self, limit: int, groups: Collection[Hashable], min_share: int) -> None:
        self.limit, self._groups = limit, groups
        self._share = max(limit // (4 * len(groups)), min(min_share, limit // (2 * len(groups))))

    def acquire(self, amount: int, overdraft: int = 0) -> None:
        if amount > 0 and self.used + amount > self.limit + overdraft:
            raise self._build_overloaded_error()
        self.used += amount

    def add_to_group(self, amount: int, group: Hashable) -> None:
        """Attribute `amount`, already acquired, to `group`. Raises DecisionError if it needs another group's share."""
        share, used_by_group = self._share, self._used_by_group
        if self.used + share * len(self._groups) > self.limit and used_by_group[group] + amount > share:
            reserved_for_others = sum(max(0, share - used_by_group[other]) for other in self._groups if other != group)
            # A group's first request is always admitted, or a large body could never be served.
            if used_by_group[group] and used_by_group.total() + amount + reserved_for_others > self.limit:
                raise self._build_overloaded_error()
        used_by_group[group] += amount

    def remove_from_group(self, amount: int, group: Hashable) -> None:
        self._used_by_group[group] -= amount

    def _build_overloaded_error(self) -> DecisionError:
        return DecisionError("overloaded", f"The gateway is at its limit of {self._unit}.", retry_after=1)


class Admission:
    def __init__(self) -> None:
        self.requests = _Capacity("requests in flight")
        self.bytes = _Capacity("buffered bytes")
        self.transfer_timeout = LimitsConfig().upload_timeout
        """Seconds that a client has to read its response."""

    def configure(self, limits: LimitsConfig, groups: Collection[Hashable]) -> None:
        self.transfer_timeout = limits.upload_timeout
        self.requests.resize(limits.max_in_flight, groups, min_share=1)
        self.bytes.resize(limits.max_buffered_bytes, groups, min_share=0)

    def is_busy(self) -> bool:
        """Return whether over half of either capacity is in use."""
        return 2 * self.requests.used > self.requests.limit or 2 * self.bytes.used > self.bytes.limit


class Reservation:
    """The capacity that one request holds, released when the `with` block ends."""

    __slots__ = ("_admission", "_group", "_group_bytes", "_is_open", "_request_count", "size")

    def __init__(self, admission: Admission, request_count: int = 1) -> None:
        self._admission, self._request_count = admission, request_count
        self.size = self._group_bytes = 0
        self._group: Hashable | None = None
        self._is_open = False

    def __enter__(self) -> "Reservation":
        self._admission.requests.acquire(self._request_count)
        self._is_open = True
        return self

    def resize(self, size: int) -> None:
        """Resize to `size` bytes, capped at `max_buffered_bytes` so that a single request is always admitted."""
        buffered = self._admission.bytes
        self.add_bytes(min(size, buffered.limit) - self.size)

    def add_bytes(self, size: int) -> None:
        if self._is_open:  # a shared call can outlive the request that started it
            buffered = self._admission.bytes
            buffered.acquire(size, _SINGLE_REQUEST_OVERDRAFT if buffered.used == self.size else 0)
            self.size += size

    def join_group(self, group: Hashable) -> None:
        self._admission.requests.add_to_group(1, group)
        try:
            self._admission.bytes.add_to_group(self.size, group)
        except DecisionError:
            self._admission.requests.remove_from_group(1, group)
            raise
        self._group, self._group_bytes = group, self.size

    def __exit__(self, *_error: object) -> None:
        requests, buffered = self._admission.requests, self._admission.bytes
        requests.used -= self._request_count
        buffered.used -= self.size
        self._is_open = False
        if self._group is not None:
            requests.remove_from_group(1, self._group)
            buffered.remove_from_group(self._group_bytes, self._group)
