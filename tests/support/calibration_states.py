"""Builds the stored state of automatic calibration without sampling or fitting. All of its figures are made up."""

from msgspec import structs

from probity.decision.calibration.format import Calibration, FitSummary, GroupMap
from probity.decision.calibration.transform import Transform
from probity.decision.groups import GroupKey
from probity.gateway.journal.calibration_store import CalibrationKey
from probity.gateway.routing.calibration_state import (
    CalibrationProgress,
    CalibrationState,
    FitRecord,
    GroupProgress,
    TargetProgress,
    VersionProgress,
)
from tests.support.calibration_files import get_label
from tests.support.harness import build_alias
from tests.support.journals import open_database
from tests.support.processes import write_config

REFERENCE, FALLBACK = get_label("typesafe"), get_label("openai")
AUTO_ALIAS = build_alias("typesafe", "openai", calibration="auto")
SUMMARY = FitSummary(
    rate_gap_before=0.176, rate_gap_after=0.006, differing_share_before=0.187, differing_share_after=0.065
)


def build_group(name, pair_count=500):
    return GroupProgress(GroupKey("wording", "yes/no", 0, name.encode().hex()), name, pair_count)


def build_group_map(name, method="shares", model="v1", reference_model="r1"):
    return GroupMap(
        target=FALLBACK,
        model=model,
        reference_model=reference_model,
        group=build_group(name).key,
        name=name,
        method=method,
        row_count=500,  # so that a running gateway finds no fit due
        summary=SUMMARY,
        transform=Transform(),
    )


def build_state(groups=(), maps=(), *, recurring=(), fit_error=None, **target_fields):
    """Return a state in which the current versions are r1 of REFERENCE and v1 of FALLBACK."""
    version = VersionProgress(reference_model="r1", model="v1", groups=groups, recurring=recurring)
    target = structs.replace(TargetProgress(target=FALLBACK, versions=[version]), **target_fields)
    progress = CalibrationProgress(targets=[target], last_fit=FitRecord(finished_at=1.8e9, error=fit_error))
    return CalibrationState(Calibration(reference_target=REFERENCE, maps=maps), progress)


def build_mixed_state():
    """Return a state with one group in each state other than `failing`."""
    groups = [build_group("fraud"), build_group("spam"), build_group("refund", 20), build_group("abuse", 40)]
    maps = [build_group_map("fraud"), build_group_map("spam", "identity"), build_group_map("refund", model="v0")]
    return build_state(groups, maps)


def store_states(directory, config, states_by_alias):
    """Write `config` to `directory`, and the states to its journal."""
    with open_database(write_config(directory / "probity.yaml", config)) as database:
        for alias, state in states_by_alias.items():
            database.calibrations.create(key := CalibrationKey(alias, REFERENCE))
            database.calibrations.update(key, lambda *_, state=state: state.progress, maps=state.calibration)
