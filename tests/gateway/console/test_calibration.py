"""What each key can read from /console/calibration."""

import pytest

from tests.support.calibration_states import AUTO_ALIAS, FALLBACK, build_mixed_state, store_states
from tests.support.harness import build_config
from tests.support.processes import start_gateway_process, wait_until

KEYS = {
    "app": {"key": "app", "models": ["shared"]},
    "regional": {"key": "regional", "upstreams": ["typesafe"]},
    "ops": {"key": "ops", "admin": True},
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("calibration")
    config = build_config({"shared": AUTO_ALIAS, "private": AUTO_ALIAS}, keys=KEYS, journal={})
    store_states(directory, config, dict.fromkeys(config["models"], build_mixed_state()))
    with start_gateway_process(directory, config) as gateway:
        wait_until(lambda: "unknown" not in gateway.get("/console/calibration", "ops").text)
        yield gateway


def test_an_admin_reads_the_groups_of_every_alias(gateway):
    aliases = gateway.get("/console/calibration", "ops").json()["aliases"]
    assert {alias["alias"]: len(alias["targets"][0]["groups"]) for alias in aliases} == {"shared": 4, "private": 4}


def test_another_key_reads_only_the_target_states_of_its_aliases(gateway):
    response = gateway.get("/console/calibration", "app")
    assert [(alias["alias"], alias["targets"][0]["state"]) for alias in response.json()["aliases"]] == [
        ("shared", "stale")
    ]
    assert [name for name in ("private", "fraud", "spam", "refund", "abuse") if name in response.text] == []


def test_a_key_does_not_read_targets_outside_its_upstreams(gateway):
    assert FALLBACK not in gateway.get("/console/calibration", "regional").text


def test_a_key_is_required(gateway):
    assert gateway.get("/console/calibration").status_code == 401
