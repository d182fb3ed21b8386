"""Derives whether each target of a calibrated alias is ready to answer on the reference's scale.

`probity check`, the console and the metrics all report this result. Its field names are JSON keys.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal, get_args

from msgspec import Struct, structs

from ...decision.calibration.format import Calibration, GroupMap
from ...decision.groups import MIN_FIT_ROW_COUNT, GroupKey, GroupLevel
from .calibration_state import CalibrationState, GroupProgress, TargetProgress
from .table import Alias

GroupState = Literal["failing", "stale", "collecting", "calibrated", "already_matches"]
GROUP_STATES: tuple[GroupState, ...] = get_args(GroupState)
"""From the least ready to the most."""

_MIN_FAILURE_COUNT = 3
"""Consecutive failed samples. One is enough for `upstream_misconfigured`, which is not transient."""
_MAX_NAME_LENGTH, _DIGEST_LENGTH = 60, 8


class GroupReadiness(Struct, frozen=True, kw_only=True):
    """The last four fields are the `FitSummary` of the map in use. They are None if there is no summary."""

    question: str
    type: str
    level: GroupLevel
    digest: str
    """The start of the wording's digest, or empty for a pooled group."""
    state: GroupState
    pair_count: int
    """The pairs from the current model versions or, for a file, the rows that the map was fitted on."""
    rate_gap_before: float | None = None
    rate_gap_after: float | None = None
    differing_share_before: float | None = None
    differing_share_after: float | None = None


class TargetReadiness(Struct, frozen=True, kw_only=True):
    target: str
    state: GroupState | Literal["uncalibrated", "unknown"]
    """The state of its least ready group. `uncalibrated`: its file has no map. `unknown`: the journal was not read."""
    detail: str | None = None
    """A sentence that explains `state`. It names no question."""
    sample_error: str | None = None
    """The error code of the last sample, if the target is failing its samples."""
    group_count: int = 0
    groups: list[GroupReadiness] = []
    """The least ready first."""


class AliasReadiness(Struct, frozen=True, kw_only=True):
    alias: str
    source: Literal["auto", "file"]
    reference: str
    fit_time: float | None = None
    """The Unix time at which the last automatic fit ended."""
    notice: str | None = None
    """A sentence about a problem that affects every target."""
    targets: list[TargetReadiness]
    """The reference is included only if it is failing its samples."""


def assess_readiness(aliases: Iterable[Alias], latest_models: Mapping[str, str] | None = None) -> list[AliasReadiness]:
    """Assess the calibrated `aliases`. `latest_models`, each target's last version, shows whether a file is stale."""
    return [
        _assess_auto_alias(alias, index.state, is_journal_down=index.pair_demand is None)
        if alias.config.auto_calibration
        else _assess_file_alias(alias, index.calibration, latest_models or {})
        for alias in aliases
        if (index := alias.calibration_index)
    ]


def _assess_file_alias(alias: Alias, calibration: Calibration, latest_models: Mapping[str, str]) -> AliasReadiness:
    reference = alias.reference_route.label

    def find_change(group_map: GroupMap) -> str | None:
        if calibration.reference_target != reference:
            return f"Fitted to {calibration.reference_target}, which is not the reference."
        model = latest_models.get(group_map.target, group_map.model)
        return _describe_version_change(group_map, model, latest_models.get(reference, group_map.reference_model))

    def assess_map(group_map: GroupMap) -> GroupReadiness:
        key, state = group_map.group, _classify_group(group_map, is_current=not find_change(group_map))
        return _build_group(key, None if key.level == "type" else group_map.name, state, group_map.row_count, group_map)

    def assess_target(target: str) -> TargetReadiness:
        if not (maps := _select_maps(calibration, target).values()):
            return TargetReadiness(target=target, state="uncalibrated", detail="The file has no map for this target.")
        groups = list(map(assess_map, maps))
        change = next(filter(None, map(find_change, maps)), None)
        return _build_target(target, groups, change and f"{change} Run probity calibrate again.")

    targets = list(map(assess_target, alias.config.list_calibrated_labels(alias.name)))
    return AliasReadiness(alias=alias.name, source="file", reference=reference, targets=targets)


def _assess_auto_alias(alias: Alias, state: CalibrationState | None, *, is_journal_down: bool) -> AliasReadiness:
    reference, labels = alias.reference_route.label, alias.config.list_calibrated_labels(alias.name)
    if state is None:
        targets = [TargetReadiness(target=label, state="unknown") for label in labels]
        notice = "The stored maps have not been read from the journal."
        return AliasReadiness(alias=alias.name, source="auto", reference=reference, notice=notice, targets=targets)
    targets = [_assess_auto_target(alias, state, label) for label in labels]
    if (reference_readiness := _assess_auto_target(alias, state, reference)).sample_error:
        targets.append(reference_readiness)
    last_fit = state.progress.last_fit
    notices = [
        "The journal cannot be read, so sampling is paused. The last maps stay in use." if is_journal_down else None,
        "The stored maps are damaged. A running gateway keeps its last good ones." if state.is_damaged else None,
        f"The last fit failed ({last_fit.error}), and changed no map." if last_fit and last_fit.error else None,
    ]
    return AliasReadiness(
        alias=alias.name,
        source="auto",
        reference=reference,
        fit_time=last_fit.finished_at if last_fit else None,
        notice=" ".join(filter(None, notices)) or None,
        targets=targets,
    )


def _assess_auto_target(alias: Alias, state: CalibrationState, target: str) -> TargetReadiness:
    progress, last_fit = state.progress.get_target(target), state.progress.last_fit
    maps, current = _select_maps(state.calibration, target), progress.current
    sample_error = _find_sample_error(alias, progress)
    counted_groups, recurring_groups = (current.groups, current.recurring) if current else ((), ())
    # After a new version, a group with a map is only `recurring` until it has enough pairs again.
    counts = {group.key: group for group in (*recurring_groups, *counted_groups)}
    groups, detail = [], None
    for key in dict.fromkeys([*(group.key for group in counted_groups), *maps]):
        group_map, counted = maps.get(key), counts.get(key)
        is_current = bool(group_map and state.is_current(group_map))
        pair_count = counted.pair_count if counted else group_map.row_count if group_map and is_current else 0
        is_fit_failing = bool(last_fit and last_fit.error) and not is_current and pair_count >= MIN_FIT_ROW_COUNT
        group_state = _classify_group(group_map, is_current=is_current, is_failing=bool(sample_error) or is_fit_failing)
        name = _join_pooled_names(key, recurring_groups) if key.level == "type" else (counted or maps[key]).name
        groups.append(_build_group(key, name, group_state, pair_count, group_map))
        if group_map and current and not is_current:
            change = _describe_version_change(group_map, current.model, current.reference_model)
            detail = change and f"{change} The old maps serve until new ones are fitted."
    if sample_error:
        detail = f"Consecutive failed samples: {progress.failure_count}, the last with {sample_error}."
        detail += " Run probity check --live."
        return structs.replace(_build_target(target, groups, detail), state="failing", sample_error=sample_error)
    if not groups:
        return _build_target(target, groups, "No pairs have been collected yet.")
    readiness = _build_target(target, groups, detail)
    return readiness if readiness.state == "stale" else structs.replace(readiness, detail=None)


def _join_pooled_names(key: GroupKey, recurring_groups: Iterable[GroupProgress]) -> str:
    """List the recurring questions that the type-level group `key` pools until they have enough pairs."""
    same_type_groups = (g for g in recurring_groups if (g.key.type, g.key.level_count) == (key.type, key.level_count))
    return ", ".join(sorted({group.name for group in same_type_groups if group.name}))


def _classify_group(group_map: GroupMap | None, *, is_current: bool, is_failing: bool = False) -> GroupState:
    if is_failing:
        return "failing"
    if group_map is None:
        return "collecting"
    if not is_current:
        return "stale"
    return "already_matches" if group_map.method == "identity" else "calibrated"


def _find_sample_error(alias: Alias, progress: TargetProgress) -> str | None:
    if {route.label for route in alias.routes if route.is_first_choice} == {progress.target}:
        return None  # it answers the live requests, so no later sample might reset `failure_count`
    min_count = 1 if progress.last_error == "upstream_misconfigured" else _MIN_FAILURE_COUNT
    return progress.last_error if progress.failure_count >= min_count else None


def _select_maps(calibration: Calibration, target: str) -> dict[GroupKey, GroupMap]:
    return {group_map.group: group_map for group_map in calibration.maps if group_map.target == target}


def _describe_version_change(group_map: GroupMap, model: str, reference_model: str) -> str | None:
    if group_map.model != model:
        return f"Fitted on {group_map.model}, but the target is now {model}."
    if group_map.reference_model != reference_model:
        return f"Fitted to {group_map.reference_model}, but the reference is now {reference_model}."
    return None


def _build_group(
    key: GroupKey, name: str | None, state: GroupState, pair_count: int, group_map: GroupMap | None
) -> GroupReadiness:
    question = {"wording": name or "(no name)", "name": key.value, "type": name or "(other questions)"}[key.level]
    return GroupReadiness(
        question=question[:_MAX_NAME_LENGTH],
        type=f"{key.type} ({key.level_count} levels)" if key.level_count else key.type,
        level=key.level,
        digest=key.value[:_DIGEST_LENGTH] if key.level == "wording" else "",
        state=state,
        pair_count=pair_count,
        **(structs.asdict(group_map.summary) if group_map and group_map.summary else {}),
    )


def _build_target(target: str, groups: list[GroupReadiness], detail: str | None) -> TargetReadiness:
    has_ready_group = any(group.state in ("calibrated", "already_matches") for group in groups)

    def get_rank(group: GroupReadiness) -> tuple[bool, int, float, int, str]:
        # The map of a question that is no longer asked stays stale, and must not keep its target stale.
        is_unused = has_ready_group and group.state == "stale" and not group.pair_count
        state_index = GROUP_STATES.index(group.state)
        return is_unused, state_index, -(group.rate_gap_after or 0), -group.pair_count, group.question

    groups = sorted(groups, key=get_rank)
    state = groups[0].state if groups else "collecting"
    return TargetReadiness(target=target, state=state, detail=detail, group_count=len(groups), groups=groups)


def count_groups_by_state(target: TargetReadiness) -> dict[GroupState, int]:
    counts = Counter(group.state for group in target.groups)
    return {state: counts[state] for state in GROUP_STATES}
