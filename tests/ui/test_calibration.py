"""The calibration page."""

import pytest
from playwright.sync_api import expect

from tests.support.calibration_states import AUTO_ALIAS, build_group, build_mixed_state, build_state, store_states
from tests.support.harness import build_alias, build_config
from tests.support.processes import start_gateway_process
from tests.support.wire_formats import MARKUP
from tests.ui.test_pages import open_page

pytestmark = pytest.mark.ui

KEYS = {
    "app": {"key": "app", "models": ["triage"]},
    "plain": {"key": "plain", "models": ["plain"]},
    "ops": {"key": "ops", "admin": True},
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("calibration")
    models = {"triage": AUTO_ALIAS, "moderation": AUTO_ALIAS, "plain": build_alias("openai")}
    config = build_config(models, keys=KEYS, journal={})
    groups = [build_group(MARKUP, 12), build_group("w" * 200, 11)]
    failing_state = build_state(groups, failure_count=5, last_error="upstream_misconfigured")
    store_states(directory, config, {"triage": build_mixed_state(), "moderation": failing_state})
    with start_gateway_process(directory, config) as gateway:
        yield gateway


@pytest.mark.parametrize("width", [1280, 700, 360])
def test_every_state_is_shown_within_the_viewport(page, gateway, width):
    page.set_viewport_size({"width": width, "height": 800})
    page_data = open_page(page, gateway, "calibration")
    states = ["stale", "collecting", "calibrated", "already matches", "failing", "failing"]
    expect(page_data.locator("td .badge")).to_have_text(states, timeout=10_000)
    expect(page_data.locator("tr", has_text="abuse")).to_contain_text("40 of 100")
    expect(page_data.locator("tr", has_text="fraud")).to_contain_text("17.6 points0.6 points6.5% from 18.7%")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every((e) => e.scrollWidth <= e.clientWidth)")


def test_a_question_name_is_rendered_as_text(page, gateway):
    expect(open_page(page, gateway, "calibration")).to_contain_text(MARKUP)
    expect(page.locator("main img, main b")).to_have_count(0)


def test_a_non_admin_key_sees_its_aliases_without_question_names(page, gateway):
    page_data = open_page(page, gateway, "calibration", "app")
    expect(page_data.locator("h2")).to_have_count(1)
    expect(page_data.locator("h3 .badge")).to_have_text("stale")
    expect(page_data.locator("table")).to_have_count(0)


def test_the_page_names_the_setting_if_no_alias_is_calibrated(page, gateway):
    expect(open_page(page, gateway, "calibration", "plain")).to_contain_text("add calibration: auto")
