"""Tracks a target's latency, to determine when a call to it is abnormally slow.

A second attempt costs money, and its answer comes from another model. So the slow threshold is above the 99th
percentile of the target's recent latencies for requests of a similar size.

A cancelled attempt has no latency, which would bias the sample towards fast answers. So after one is overtaken, later
attempts may be detached and measured (`upstream/detached_attempts.py`). A target that is too slow even for that would
never be measured again, so its sample is cleared after five minutes of being overtaken.
"""

from collections import OrderedDict, deque
from typing import NamedTuple

from ...decision.media import Blob
from ...decision.request import Request

MAX_SAMPLES_PER_TARGET = 256

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 5, 256
_MARGIN = 1.2
_SAMPLE_RESET_SECONDS = 300.0
_DETACHABLE_ANSWER_COUNT = 128
_FIRST_BYTE_CLASS_BITS, _FIRST_QUESTION_CLASS_BITS = 12, 2

SizeClass = tuple[int, int, frozenset[str] | None]
"""The class of a request's bytes, the class of its question count, and its kinds of media."""


class LatencyThresholds(NamedTuple):
    typical_seconds: float
    """The 90th percentile in seconds, plus a margin."""
    slow_seconds: float | None
    """The 99th percentile in seconds, plus a margin. None until the sample has `_MIN_SAMPLE_SIZE` answers."""


def classify_size(request: Request) -> SizeClass:
    """The first classes are under 4 KiB, and up to 4 questions. Each further class spans a factor of four."""
    byte_count, media_kinds = request.text_bytes, None
    if (
        byte_count < 1 << _FIRST_BYTE_CLASS_BITS
        and len(request.questions) <= 1 << _FIRST_QUESTION_CLASS_BITS
        and not request.media
    ):
        return 0, 0, None
    if request.media:
        byte_count += sum(media.source.size for media in request.media if isinstance(media.source, Blob))
        media_kinds = frozenset(media.kind for media in request.media)
    question_class = _compute_class_index(len(request.questions) - 1, _FIRST_QUESTION_CLASS_BITS)
    return _compute_class_index(byte_count, _FIRST_BYTE_CLASS_BITS), question_class, media_kinds


def _compute_class_index(size: int, first_class_bits: int) -> int:
    extra_bits = size.bit_length() - first_class_bits
    return (extra_bits + 1) // 2 if extra_bits > 0 else 0


class _LatencySample:
    def __init__(self) -> None:
        self.latencies: deque[float] = deque(maxlen=_MAX_SAMPLE_SIZE)
        self.thresholds: LatencyThresholds | None = None
        self.answers_since_sort = 0
        self.overtaken_since: float | None = None
        self.answers_since_overtaken = _DETACHABLE_ANSWER_COUNT
        self.has_exceeded_client_timeout = False


class LatencyTracker:
    """One sample for each model and size. The least recently updated is evicted at MAX_SAMPLES_PER_TARGET."""

    def __init__(self) -> None:
        self._samples: OrderedDict[tuple[str, SizeClass], _LatencySample] = OrderedDict()

    def get_thresholds(self, model: str, size_class: SizeClass) -> LatencyThresholds | None:
        """Return None if no answer has been recorded."""
        sample = self._samples.get((model, size_class))
        return sample.thresholds if sample else None

    def is_recently_overtaken(self, model: str, size_class: SizeClass) -> bool:
        sample = self._samples.get((model, size_class))
        return sample is not None and sample.answers_since_overtaken < _DETACHABLE_ANSWER_COUNT

    def record_answer(self, model: str, size_class: SizeClass, seconds: float, *, is_detached: bool = False) -> None:
        sample = self._ensure_sample(model, size_class)
        sample.latencies.append(seconds)
        sample.answers_since_sort += 1
        if not is_detached:
            sample.overtaken_since = None
            sample.answers_since_overtaken += 1
        sample_size = len(sample.latencies)
        # Sort only periodically, or when this answer exceeds the slow threshold.
        thresholds = sample.thresholds
        if not thresholds or sample.answers_since_sort > sample_size // 8 or seconds > (thresholds.slow_seconds or 0):
            sorted_latencies = sorted(sample.latencies)
            margin = _MARGIN + 4 / sample_size  # a small sample underestimates the tail
            slow_seconds = (
                margin * sorted_latencies[sample_size * 99 // 100] if sample_size >= _MIN_SAMPLE_SIZE else None
            )
            sample.thresholds = LatencyThresholds(_MARGIN * sorted_latencies[sample_size * 90 // 100], slow_seconds)
            sample.answers_since_sort = 0

    def record_client_timeout_exceeded(self, model: str, size_class: SizeClass) -> None:
        """Record that a client waited for an answer for longer than its assumed timeout."""
        self._ensure_sample(model, size_class).has_exceeded_client_timeout = True

    def is_too_slow_for(self, model: str, size_class: SizeClass, client_timeout: float) -> bool:
        """Return whether the 90th percentile exceeds `client_timeout`, and no client has waited past its timeout."""
        sample = self._samples.get((model, size_class))
        if not sample or not sample.thresholds or sample.has_exceeded_client_timeout:
            return False
        return sample.thresholds.typical_seconds > _MARGIN * client_timeout

    def record_overtaken(self, model: str, size_class: SizeClass, now: float) -> None:
        sample = self._ensure_sample(model, size_class)
        sample.answers_since_overtaken = 0
        if sample.overtaken_since is None:
            sample.overtaken_since = now
        elif now - sample.overtaken_since > _SAMPLE_RESET_SECONDS:
            sample.latencies.clear()
            sample.thresholds = sample.overtaken_since = None

    def _ensure_sample(self, model: str, size_class: SizeClass) -> _LatencySample:
        key = model, size_class
        if sample := self._samples.get(key):
            self._samples.move_to_end(key)
            return sample
        if len(self._samples) >= MAX_SAMPLES_PER_TARGET:
            self._samples.popitem(last=False)
        return self._samples.setdefault(key, _LatencySample())
