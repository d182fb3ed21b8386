"""The gauges of calibration readiness."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from probity.gateway.routing.table import RoutingTable
from probity.gateway.telemetry.metrics import Metrics
from probity.gateway.telemetry.readiness_collector import MAX_GROUP_COUNT
from tests.support.calibration_states import AUTO_ALIAS, build_group, build_mixed_state, build_state, store_states
from tests.support.harness import build_config, load_config
from tests.support.processes import start_gateway_process, wait_until
from tests.support.wire_formats import MARKUP

CONFIG = build_config({"m": AUTO_ALIAS}, journal={})


def parse_values(text, name, *labels):
    return {
        tuple(sample.labels[label] for label in labels): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"probity_calibration_{name}"
    }


def render_states(*states):
    """Return the scrape that follows the last of `states`."""
    table, metrics = RoutingTable(load_config(CONFIG)), Metrics()
    metrics.readiness.aliases = table.aliases.values()
    for state in states:
        table.aliases["m"].calibration_index.replace_state(state)
        text = metrics.render_exposition().decode()
    return text


def test_each_group_has_its_state_and_figures():
    text = render_states(build_mixed_state())
    assert parse_values(text, "pairs", "question", "state") == {
        ("fraud", "calibrated"): 500,
        ("spam", "already_matches"): 500,
        ("refund", "stale"): 20,
        ("abuse", "collecting"): 40,
    }
    assert parse_values(text, "rate_gap", "stage") == {("before",): 0.176, ("after",): 0.006}
    assert parse_values(text, "differing_share", "stage") == {("before",): 0.187, ("after",): 0.065}


def test_series_are_bounded_but_every_group_is_counted():
    text = render_states(build_state([build_group(f"q{index}", index) for index in range(1000)]))
    assert sorted(parse_values(text, "pairs", "question").values()) == list(range(1000 - MAX_GROUP_COUNT, 1000))
    assert parse_values(text, "groups", "state")["collecting",] == 1000


def test_the_series_of_a_removed_group_disappears_and_a_name_stays_text():
    name = f'{MARKUP}"\\\n'
    text = render_states(build_mixed_state(), build_state([build_group(name)]))
    assert parse_values(text, "pairs", "question") == {(name,): 500}


@pytest.mark.slow
def test_every_worker_reports_the_stored_values_once(tmp_path):
    store_states(tmp_path, CONFIG, {"m": build_mixed_state()})
    with start_gateway_process(tmp_path, CONFIG, "--workers", "2") as gateway:
        wait_until(lambda: gateway.log.count("Listening") == 2)
        wait_until(lambda: all(gateway.get_metric("calibration_pairs") for _ in range(20)))
        assert {gateway.get_metric("calibration_pairs") for _ in range(20)} == {1060}
