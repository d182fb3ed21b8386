"""A worker's bounded memory of which group keys recur, so that a rare fixed question is told from a unique one."""

from collections import OrderedDict
from collections.abc import Iterable

from ...decision.groups import GroupKey

_GENERATION_SIZE = 16_384


class RecurrenceTracker:
    """A segmented LRU of key hashes: keys that occurred once cannot displace those that have recurred."""

    def __init__(self) -> None:
        self._recent_hashes, self._previous_hashes = set[int](), set[int]()
        self._recurrence_counts = OrderedDict[int, int]()

    def record_batch(self, keys: Iterable[GroupKey]) -> None:
        """Count one occurrence of each distinct key."""
        hashes, counts = set(map(hash, keys)), self._recurrence_counts
        for key_hash in hashes:
            if key_hash in counts or key_hash in self._recent_hashes or key_hash in self._previous_hashes:
                counts[key_hash] = counts.pop(key_hash, 0) + 1
        while len(counts) > _GENERATION_SIZE:
            counts.popitem(last=False)
        if len(self._recent_hashes) >= _GENERATION_SIZE:
            self._recent_hashes, self._previous_hashes = set(), self._recent_hashes
        self._recent_hashes |= hashes

    def get_recurrence_count(self, key: GroupKey) -> int:
        """Return the number of batches that contained `key`, after the first."""
        return self._recurrence_counts.get(hash(key), 0)
