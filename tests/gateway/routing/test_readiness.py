"""The state that is derived for each target and question group."""

import pytest

from probity.decision.groups import GroupKey
from probity.gateway.routing.calibration_state import GroupProgress
from probity.gateway.routing.readiness import assess_readiness
from probity.gateway.routing.table import RoutingTable
from tests.support.calibration_files import build_map, write_calibration
from tests.support.calibration_states import (
    AUTO_ALIAS,
    FALLBACK,
    REFERENCE,
    build_group,
    build_group_map,
    build_mixed_state,
    build_state,
)
from tests.support.harness import build_alias, build_config, build_target, load_config


def assess_state(state, alias=AUTO_ALIAS):
    table = RoutingTable(load_config(build_config({"m": alias, "plain": build_alias("openai")}, journal={})))
    if state:
        table.aliases["m"].calibration_index.replace_state(state)
    (readiness,) = assess_readiness(table.aliases.values())
    return readiness


def list_groups(readiness):
    return [(group.question, group.state, group.pair_count) for group in readiness.targets[0].groups]


def test_groups_are_listed_from_the_least_ready():
    assert list_groups(assess_state(build_mixed_state())) == [
        ("refund", "stale", 20),
        ("abuse", "collecting", 40),
        ("fraud", "calibrated", 500),
        ("spam", "already_matches", 500),
    ]


def test_a_target_has_the_state_of_its_least_ready_group():
    assert assess_state(build_mixed_state()).targets[0].state == "stale"


def test_the_map_of_a_question_that_is_no_longer_asked_does_not_keep_its_target_stale():
    state = build_state([build_group("fraud")], [build_group_map("fraud"), build_group_map("removed", model="v0")])
    assert assess_state(state).targets[0].state == "calibrated"


def test_a_target_with_no_pairs_is_collecting():
    assert assess_state(build_state(versions=())).targets[0].state == "collecting"


def test_a_target_is_unknown_until_the_journal_is_read():
    assert assess_state(None).targets[0].state == "unknown"


def test_a_new_reference_version_makes_a_map_stale_and_restarts_its_count():
    state = build_state(maps=[build_group_map("fraud", reference_model="r0")], recurring=[build_group("fraud", 7)])
    readiness = assess_state(state)
    assert list_groups(readiness) == [("fraud", "stale", 7)]
    assert "Fitted to r0, but the reference is now r1." in readiness.targets[0].detail


def test_a_pooled_group_is_named_after_its_recurring_questions():
    pools = [GroupProgress(GroupKey("type", "yes/no"), None, 60), GroupProgress(GroupKey("type", "choice"), None, 5)]
    state = build_state(pools, recurring=[build_group("spam", 30), build_group("fraud", 30)])
    assert list_groups(assess_state(state)) == [
        ("fraud, spam", "collecting", 60),
        ("(other questions)", "collecting", 5),
    ]


@pytest.mark.parametrize(
    ("failure_count", "last_error", "expected_state"),
    [
        (2, "upstream_unavailable", "calibrated"),
        (3, "upstream_unavailable", "failing"),
        (1, "upstream_misconfigured", "failing"),
        (0, "upstream_misconfigured", "calibrated"),
    ],
)
def test_only_repeated_or_permanent_sample_failures_count(failure_count, last_error, expected_state):
    maps = [build_group_map("fraud")]
    state = build_state([build_group("fraud")], maps, failure_count=failure_count, last_error=last_error)
    assert list_groups(assess_state(state)) == [("fraud", expected_state, 500)]


def test_a_reference_that_fails_its_samples_is_listed_unless_it_is_the_first_choice():
    state = build_state(target=REFERENCE, versions=(), failure_count=3, last_error="timeout")
    alias = build_alias("openai", build_target("typesafe", reference=True), calibration="auto")
    states = [(target.target, target.state) for target in assess_state(state, alias).targets]
    assert states == [(FALLBACK, "collecting"), (REFERENCE, "failing")]
    assert [target.target for target in assess_state(state).targets] == [FALLBACK]


def test_a_failed_fit_fails_only_the_groups_that_were_due_for_a_map():
    groups = [build_group("due", 100), build_group("short", 99), build_group("fraud")]
    readiness = assess_state(build_state(groups, [build_group_map("fraud")], fit_error="killed"))
    assert [state for _, state, _ in list_groups(readiness)] == ["failing", "collecting", "calibrated"]
    assert readiness.targets[0].sample_error is None
    assert "killed" in readiness.notice


@pytest.mark.parametrize(
    ("reference", "latest_models", "expected_state"),
    [
        ("typesafe", {}, "calibrated"),
        ("typesafe", {FALLBACK: "fitted-version", REFERENCE: "reference-version"}, "calibrated"),
        ("typesafe", {FALLBACK: "new"}, "stale"),
        ("typesafe", {REFERENCE: "new"}, "stale"),
        ("gemini", {}, "stale"),
    ],
)
def test_a_file_is_stale_if_either_model_has_changed(tmp_path, reference, latest_models, expected_state):
    path = write_calibration(tmp_path, [build_map("openai", "refund")], reference)
    config = load_config(build_config({"m": build_alias("typesafe", "openai", "gemini", calibration=path)}))
    (readiness,) = assess_readiness(RoutingTable(config).aliases.values(), latest_models)
    assert [target.state for target in readiness.targets] == [expected_state, "uncalibrated"]
