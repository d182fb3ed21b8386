"""Decides when an alias with `calibration: auto` is fitted. `now` is always the time of the journal's database."""

from msgspec import structs

from ....decision.calibration.format import GroupMap
from ....decision.groups import MIN_FIT_ROW_COUNT, GroupKey
from ...routing.calibration_state import (
    FULL_PAIR_COUNT,
    CalibrationProgress,
    CalibrationState,
    FitRecord,
    TargetProgress,
)

REFIT_INTERVAL_SECONDS = 3600

_INITIAL_RETRY_SECONDS = 5


def is_fit_due(state: CalibrationState, now: float) -> bool:
    progress = state.progress
    if (last_fit := progress.last_fit) and last_fit.error:
        retry_seconds = min(REFIT_INTERVAL_SECONDS, _INITIAL_RETRY_SECONDS * 2 ** (last_fit.failure_count - 1))
        if abs(now - last_fit.finished_at) < retry_seconds:
            return False
    if any(find_due_groups(state, target) for target in progress.targets):
        return True
    return bool(state.calibration.maps) and is_refit_due(progress, now)


def is_refit_due(progress: CalibrationProgress, now: float) -> bool:
    """Return whether all groups are due. The difference is absolute, since the clock may have stepped back."""
    is_recent = progress.refitted_at is not None and abs(now - progress.refitted_at) < REFIT_INTERVAL_SECONDS
    return not is_recent and progress.counted_sequence > progress.refitted_sequence


def find_due_groups(state: CalibrationState, target: TargetProgress) -> dict[GroupKey, int]:
    """Return the groups that have reached 100 or 500 pairs since their last fit, each with that fit's row count."""
    row_counts = {key: group_map.row_count for key, group_map in find_current_maps(state, target).items()}
    return {
        group.key: row_counts.get(group.key, 0)
        for group in (target.current.groups if target.current else ())
        if has_reached_milestone(row_counts.get(group.key, 0), group.pair_count)
    }


def find_current_maps(state: CalibrationState, target: TargetProgress) -> dict[GroupKey, GroupMap]:
    """Return the maps of `target` that were fitted on the current model versions."""
    return {
        group_map.group: group_map
        for group_map in state.calibration.maps
        if group_map.target == target.target and target.current and target.current.is_source_of(group_map)
    }


def has_reached_milestone(fitted_count: int, pair_count: int) -> bool:
    return any(fitted_count < milestone <= pair_count for milestone in (MIN_FIT_ROW_COUNT, FULL_PAIR_COUNT))


def record_fit_failure(progress: CalibrationProgress, now: float, *, error: str) -> CalibrationProgress:
    failure_count = 1 + (progress.last_fit.failure_count if progress.last_fit else 0)
    return structs.replace(progress, last_fit=FitRecord(finished_at=now, error=error, failure_count=failure_count))
