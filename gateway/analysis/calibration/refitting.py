"""One automatic fit: fits the groups that are due on their recent pairs, and merges the maps into the stored ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import structs

from ....decision.calibration.format import Calibration, GroupMap
from ....decision.groups import GroupKey, find_group
from ...journal.calibration_store import CalibrationKey
from ...journal.database import JournalDatabase
from ...routing.calibration_state import (
    FULL_PAIR_COUNT,
    CalibrationProgress,
    CalibrationState,
    FitRecord,
    TargetProgress,
)
from .builder import fit_map
from .fit_schedule import find_current_maps, find_due_groups, has_reached_milestone, is_refit_due
from .pair_counting import MAX_COUNTED_QUESTION_COUNT, reduce_pair_counts
from .recent_pairs import collect_recent_pairs
from .samples import CalibrationSamples


def refit_alias(database: JournalDatabase, key: CalibrationKey, lease_holder: str, now: float) -> bool:
    """Return False, having stored nothing, if `lease_holder` has lost the lease. Raises StoreUnavailableError."""
    store, calibration = database.calibrations, Calibration(reference_target=key.reference_target, maps=())
    with suppress(ValueError):  # damaged maps are replaced
        calibration = store.read_maps(key) or calibration
    old_state = CalibrationState(calibration, snapshot := store.read_progress(key))
    fits_all = is_refit_due(snapshot, now)
    samples_by_target = collect_recent_pairs(database, key, snapshot)
    maps = [group_map for group_map in calibration.maps if group_map.target not in samples_by_target]
    for label, samples in samples_by_target.items():
        target = snapshot.get_target(label)
        maps += _merge_maps(old_state, target, list(_fit_groups(old_state, target, samples, fits_all=fits_all)))
    new_state = CalibrationState(structs.replace(calibration, maps=maps), snapshot)

    def record_fit(progress: CalibrationProgress, finished_at: float) -> CalibrationProgress:
        if fits_all:
            progress = structs.replace(progress, refitted_at=finished_at, refitted_sequence=snapshot.counted_sequence)
        targets = [_remove_missing_pairs(new_state, target) for target in progress.targets]
        return structs.replace(progress, targets=targets, last_fit=FitRecord(finished_at=finished_at))

    return store.update(key, record_fit, maps=new_state.calibration, lease_holder=lease_holder)


def _fit_groups(
    state: CalibrationState, target: TargetProgress, samples: CalibrationSamples, *, fits_all: bool
) -> Iterator[GroupMap]:
    current_maps = find_current_maps(state, target)
    for group in samples.partition_groups(target.target)[0]:
        fitted_count = current_maps[group.key].row_count if group.key in current_maps else 0
        # A map is not replaced by a noisier one when the pairs that it was fitted on expire.
        has_enough_pairs = group.row_count >= min(fitted_count, FULL_PAIR_COUNT)
        if (fits_all and has_enough_pairs) or has_reached_milestone(fitted_count, group.row_count):
            yield fit_map(target.target, group)[0]


def _merge_maps(state: CalibrationState, target: TargetProgress, new_maps: Sequence[GroupMap]) -> list[GroupMap]:
    """Return the maps of `target`. An old one stays unless it is replaced, or all its questions now have their own."""
    current = target.current
    assert current
    maps = {group_map.group: group_map for group_map in state.calibration.maps if group_map.target == target.target}
    maps |= {group_map.group: group_map for group_map in new_maps}
    used_keys = {group.key for group in current.groups} | {group_map.group for group_map in new_maps}
    totals = Counter[GroupKey]()
    for keys, pair_count in current.read_question_counts().items():
        used_keys.add(find_group(keys, maps))
        totals.update(dict.fromkeys(keys, pair_count))
    superseded_keys = {key for key, old in find_current_maps(state, target).items() if totals[key] >= old.row_count}
    unused_maps = [maps[key] for key in maps if key not in used_keys and key not in superseded_keys]
    return unused_maps[-MAX_COUNTED_QUESTION_COUNT:] + [maps[key] for key in maps if key in used_keys]


def _remove_missing_pairs(fitted_state: CalibrationState, target: TargetProgress) -> TargetProgress:
    """Reduce the count of each group that is still due, since the journal has deleted some of its pairs.

    The group is then sampled again, and is not fitted repeatedly in the meantime.
    """
    fitted_target = fitted_state.progress.get_target(target.target)
    fitted, current = fitted_target.current, target.current
    if not (fitted and current and (fitted.reference_model, fitted.model) == (current.reference_model, current.model)):
        return target
    if not (pair_counts := find_due_groups(fitted_state, fitted_target)):
        return target
    return structs.replace(target, versions=[reduce_pair_counts(current, pair_counts), *target.versions[1:]])
