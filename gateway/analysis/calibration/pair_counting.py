"""Updates an alias's pair counts and sample failures from new samples, in bounded space.

Each combination of model versions is counted apart, so versions that alternate are never mixed, and never reset each
other.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import structs

from ....decision.answers import Distribution
from ....decision.description import is_calibratable
from ....decision.groups import (
    MIN_FIT_ROW_COUNT,
    MIN_REPORT_ROW_COUNT,
    GroupCounter,
    GroupKey,
    GroupKeys,
    find_group,
    get_group_keys,
)
from ...journal.entry import JournalEntry
from ...journal.sample_index import SampledEntry
from ...routing.calibration_state import CalibrationProgress, GroupProgress, TargetProgress, VersionProgress
from .samples import read_target_results

MAX_COUNTED_QUESTION_COUNT = 1000
"""For each target and combination of versions. Beyond it, the rarest questions count toward a broader group."""
MAX_VERSION_COUNT = 4

_ACTIVE_SAMPLE_COUNT = 10
"""Versions that answered none of this many consecutive samples are no longer sampled, and no longer current."""

Versions = tuple[str, str]
"""The model versions of the reference and of a target."""


class EntryPairs(NamedTuple):
    versions: Versions
    question_keys: Sequence[GroupKeys]
    """The keys of each question that both answered."""


class _CallResult(NamedTuple):
    finished_at: float
    error_code: str | None


def find_entry_pairs(entry: JournalEntry, reference_target: str) -> dict[str, EntryPairs]:
    """Return the pairs of each target that has any in `entry`."""
    if not any(shadow.sampled_target for _, shadow in entry.shadows):  # a full queue omitted its questions
        return {}
    results, pairs_by_target = read_target_results(entry), {}
    if not (reference := results.pop(reference_target, None)):
        return {}
    for target, result in results.items():
        question_keys = [
            get_group_keys(question)
            for question, *answers in zip(entry.questions.descriptions, reference.answers, result.answers, strict=False)
            if is_calibratable(question) and all(isinstance(answer, Distribution) for answer in answers)
        ]
        if question_keys:
            pairs_by_target[target] = EntryPairs((reference.models[0], result.models[0]), question_keys)
    return pairs_by_target


class SampleBatch:
    """The effect of some samples on the progress. It is built first, so that `apply_to` holds a lock only briefly."""

    def __init__(self, sampled_entries: Iterable[SampledEntry], reference_target: str) -> None:
        self.failed_sequences: list[int] = []
        self._calls = defaultdict[str, list[_CallResult]](list)
        self._pairs = defaultdict[str, list[EntryPairs]](list)
        for entry, sequences in sampled_entries:
            for _, outcome in entry.shadows:
                if (target := outcome.sampled_target) and target in sequences:
                    error_code = str(outcome.error["code"]) if outcome.error else None
                    if error_code:
                        self.failed_sequences.append(sequences[target])
                    if error_code != "cancelled":
                        self._calls[target].append(_CallResult(entry.timestamp / 1e6, error_code))
            for target, pairs in find_entry_pairs(entry, reference_target).items():
                if target in sequences or reference_target in sequences:  # otherwise another batch has the pair
                    self._pairs[target].append(pairs)

    def apply_to(self, progress: CalibrationProgress) -> CalibrationProgress:
        targets = {target.target: target for target in progress.targets}
        for label in {**self._calls, **self._pairs}:
            target = _record_calls(progress.get_target(label), self._calls.get(label, ()))
            targets[label] = _add_pairs(target, self._pairs[label]) if label in self._pairs else target
        return structs.replace(progress, targets=list(targets.values()))


def _record_calls(target: TargetProgress, calls: Iterable[_CallResult]) -> TargetProgress:
    for finished_at, error_code in calls:
        if error_code:
            failure_count = target.failure_count + 1
            target = structs.replace(
                target, failure_count=failure_count, last_error=error_code, last_failure_at=finished_at
            )
        else:
            target = structs.replace(target, failure_count=0, last_success_at=finished_at)
    return target


def _add_pairs(target: TargetProgress, samples: Sequence[EntryPairs]) -> TargetProgress:
    stored = {(version.reference_model, version.model): version for version in target.versions}
    last_numbers = {versions: version.last_sample_number for versions, version in stored.items()}
    current = next(iter(stored), samples[0].versions)
    added_keys = defaultdict[Versions, list[GroupKeys]](list)
    for number, (versions, question_keys) in enumerate(samples, target.sample_count + 1):
        last_numbers[versions] = number
        added_keys[versions] += question_keys
        if number - last_numbers[current] >= _ACTIVE_SAMPLE_COUNT:
            current = versions
    sample_count, updated = target.sample_count + len(samples), []
    for versions in sorted(last_numbers, key=lambda item: (item != current, -last_numbers[item]))[:MAX_VERSION_COUNT]:
        version = stored.get(versions) or VersionProgress(reference_model=versions[0], model=versions[1])
        if versions in added_keys:
            version = _count_questions(version, version.read_question_counts(), added_keys[versions])
        is_active = sample_count - last_numbers[versions] < _ACTIVE_SAMPLE_COUNT
        updated.append(structs.replace(version, last_sample_number=last_numbers[versions], is_active=is_active))
    return structs.replace(target, versions=updated, sample_count=sample_count)


def reduce_pair_counts(version: VersionProgress, pair_counts: Mapping[GroupKey, int]) -> VersionProgress:
    """Return a copy in which each group in `pair_counts` has that count."""
    groups = {group.key for group in version.groups}
    question_counts, reduced_keys = {}, dict[GroupKey, GroupKeys]()
    for keys, count in version.read_question_counts().items():
        if (group := find_group(keys, groups)) in pair_counts:
            reduced_keys[group] = keys[keys.index(group) :]
        else:
            question_counts[keys] = count
    question_counts |= {keys: pair_counts[group] for group, keys in reduced_keys.items() if pair_counts[group]}
    return _count_questions(version, question_counts, ())


def _count_questions(
    version: VersionProgress, question_counts: Mapping[GroupKeys, int], added_keys: Iterable[GroupKeys]
) -> VersionProgress:
    counter = GroupCounter(MAX_COUNTED_QUESTION_COUNT, question_counts)
    for keys in added_keys:
        counter.add(keys)
    names = {key: keys[-2].value for keys in counter.row_counts if keys[-2:][0].level == "name" for key in keys[:-1]}
    groups = counter.assign_groups(MIN_FIT_ROW_COUNT)
    return structs.replace(
        version,
        groups=[GroupProgress(key, names.get(key), pair_count) for key, pair_count in groups.most_common()],
        recurring=[
            GroupProgress(key, names.get(key), pair_count)
            for key, pair_count in counter.assign_groups(MIN_REPORT_ROW_COUNT).items()
            if key not in groups and key.level != "type"
        ],
        question_counts=msgspec.Raw(msgspec.json.encode(list(counter.row_counts.items()))),
    )
