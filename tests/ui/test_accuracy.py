"""Accuracy by model version on the questions page, from generated decisions."""

import pytest
from playwright.sync_api import expect

from probity.gateway.journal.entry import StoredOutcome
from tests.support.harness import build_alias, build_config
from tests.support.journals import write_journal_config
from tests.support.processes import start_gateway_process
from tests.support.scored_journal import ScoredDecision, build_fraud_decision, write_decisions
from tests.support.wire_formats import MARKUP

pytestmark = pytest.mark.ui

KEYS = {"app": {"key": "app"}, "other": {"key": "other"}, "ops": {"key": "ops", "admin": True}}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("accuracy")
    shadowed = [StoredOutcome([("y", None, 0.9)], "v2"), StoredOutcome([("y", None, 0.1)], "v3", shadow="next")]
    decisions = [ScoredDecision(shadowed, int(index % 10 > 0)) for index in range(40)]
    decisions += [build_fraud_decision(0.9, label) for label in (1, None, None) * 20]
    decisions += [build_fraud_decision(0.9, label, source="audit") for label in (0, 1) * 10]
    decisions += [build_fraud_decision(0.9, 1, key="other", model=MARKUP, questions={MARKUP: ("noul", "?", None)})] * 10
    write_decisions(write_journal_config(directory), decisions)
    config = build_config({"m": build_alias("typesafe")}, "http://127.0.0.1:9", keys=KEYS, journal={})
    with start_gateway_process(directory, config) as gateway:
        yield gateway


def open_card(page, gateway, key):
    page.goto(f"{gateway.url}/console#questions")
    page.get_by_label("Gateway key").fill(key)
    page.keyboard.press("Enter")
    return page.locator(".accuracy-card")


@pytest.mark.parametrize("width", [1280, 390])
def test_each_model_has_its_accuracy_and_a_biased_figure_is_marked(page, gateway, width):
    page.set_viewport_size({"width": width, "height": 800})
    rows = open_card(page, gateway, "ops").locator("tbody tr")
    expect(rows.filter(has_text="v1").locator("td").nth(4)).to_have_text("75.0% 59.8% to 85.8%50.0% 29.9% to 70.1%")
    expect(rows.filter(has_text="v1").locator(".badge")).to_have_text(["may be biased", "random audits"])
    expect(rows.filter(has_text="v2").locator(".badge")).to_have_text(["complete"])
    expect(rows.filter(has_text="shadow next").locator("td").last).to_have_text("90.0%")
    assert page.locator(".accuracy-card .scroll").evaluate("(table) => table.scrollWidth <= table.clientWidth")


def test_a_key_sees_only_its_own_accuracy_and_markup_stays_text(page, gateway):
    card = open_card(page, gateway, "other")
    expect(card.locator("tbody td:nth-child(2)")).to_have_text([MARKUP])
    expect(card.locator("img, b")).to_have_count(0)
