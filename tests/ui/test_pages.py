"""The operator's pages: status, requests and questions."""

import signal

import pytest
from playwright.sync_api import expect

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.journals import build_row, fill_journal, write_journal_config
from tests.support.processes import start_gateway_process, wait_until
from tests.support.wire_formats import MARKUP

pytestmark = pytest.mark.ui

LONG_NAME = "k" * 50
KEYS = {
    LONG_NAME: {"key": "app", "daily_budget_usd": 5},
    "other": {"key": "other"},
    "ops": {"key": "ops", "admin": True},
}


def build_priced_target(upstream, **settings):
    return build_target(upstream, usd_per_million_input_tokens=10, **settings)


MODELS = {
    MARKUP: build_alias(build_priced_target("openai", model=MARKUP)),
    "firewalled": build_alias(
        build_priced_target("typesafe", model="jev-latest+firewall"), build_priced_target("gemini")
    ),
    "phantom": build_alias(build_priced_target("typesafe", model="jev-latest+phantom")),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, simulator_url):
    config = build_config(MODELS, simulator_url, keys=KEYS, journal={"content": True})
    with start_gateway_process(tmp_path_factory.mktemp("ui"), config, "--workers", "2") as gateway:
        gateway.post(
            "/v1/systemone",
            wire_formats.build_request_body("typesafe", model="phantom"),
            "app",
            **{"x-request-id": "the-502"},
        )
        for _ in range(50):
            gateway.post("/v1/systemone", wire_formats.build_request_body("typesafe", model="firewalled"), "app")
        body = wire_formats.build_request_body(
            "typesafe", {MARKUP: ("choice", MARKUP, {MARKUP: "", "plain": ""})}, {MARKUP: 10**25}, MARKUP
        )
        gateway.post("/v1/systemone", body, "other", **{"x-request-id": MARKUP})
        wait_until(lambda: gateway.get("/console/status", "ops").json()["requests"] == 52)
        yield gateway


def open_page(page, gateway, name, key="ops"):
    page.goto(f"{gateway.url}/console#{name}")
    page.get_by_label("Gateway key").fill(key)
    page.keyboard.press("Enter")
    return page.locator(f"#{name}-data")


def search_request(page, request_id):
    page.get_by_role("link", name="Requests", exact=True).click()
    page.get_by_label("Request id").fill(request_id)
    page.keyboard.press("Enter")
    return page.locator("#request-data")


@pytest.mark.parametrize("width", [1280, 390])
def test_every_demo_page_has_data_and_fits_the_viewport(page, demo, width):
    page.set_viewport_size({"width": width, "height": 800})

    def is_within_viewport():
        return page.evaluate("document.documentElement.scrollWidth <= innerWidth") and page.evaluate(
            "[...document.querySelectorAll('.scroll')].every((card) => card.scrollWidth <= card.clientWidth)"
        )

    page.goto(f"{demo}/console#status")
    page.get_by_label("Period").select_option("Last 7 days")
    expect(page.locator(".chart").first).to_contain_text("Requests per hour")
    assert page.locator(".chart").count() == 4
    assert page.locator(".chart rect.series0").count() > 300
    assert is_within_viewport()
    page.get_by_role("link", name="Questions").click()
    drifted_card = page.locator(".question-card").first
    expect(drifted_card.locator(".notice").last).to_contain_text("from jev-1.15-simulated, the share of yes moved")
    expect(drifted_card.locator("tbody td:nth-child(2)")).to_have_text(
        ["first choice", "first choice", "fallback", "calibration sample", "shadow gemini"]
    )
    assert is_within_viewport()
    page.get_by_role("link", name="Calibration").click()
    expect(page.locator(".calibration-card td .badge", has_text="calibrated").first).to_be_visible(timeout=30_000)
    assert is_within_viewport()
    page.get_by_role("link", name="Requests", exact=True).click()
    page.get_by_label("Outcome").select_option("fallback")
    page.locator("#filters").get_by_label("Alias").select_option("triage")
    expect(page.locator("#requests-data tbody .badge")).to_have_text(["fallback"] * 50)
    assert is_within_viewport()
    page.locator("#requests-data tbody a").last.click()
    expect(page.locator(".timeline").first.locator("li")).to_contain_text(["was unavailable", "answered"])
    expect(page.locator("#request-data summary .badge")).to_have_text("fallback")
    assert page.locator("#request-data .bar").count() >= 4
    assert is_within_viewport()


def test_status_requires_an_admin_and_shows_a_firewalled_target_and_a_budget(page, gateway):
    open_page(page, gateway, "status", "app")
    expect(page.get_by_role("alert")).to_contain_text("admin: true")
    page_data = open_page(page, gateway, "status")
    expect(page_data.locator("tr", has_text="+firewall")).to_contain_text(
        "failing50 of 50 failed. It answered with a firewall's page"
    )
    expect(page_data.locator("tr", has_text=LONG_NAME)).to_contain_text("of $5.00")


def test_search_finds_a_502_beyond_the_first_page_and_ids_are_in_the_viewport(page, gateway):
    page_data = open_page(page, gateway, "requests")
    expect(page_data.locator("tbody tr")).to_have_count(50)
    expect(page_data.locator(".id").nth(1)).to_be_in_viewport(ratio=1)
    expect(page_data.locator("td").nth(15)).to_be_in_viewport()
    request_data = search_request(page, "the-502")
    expect(request_data).to_contain_text("HTTP 502")
    expect(request_data.locator(".timeline")).to_contain_text("failed verification: its probabilities did not sum to 1")


def test_a_key_cannot_read_requests_of_another_key(page, gateway):
    page_data = open_page(page, gateway, "requests", "other")
    expect(page_data.locator(".id")).to_have_text([MARKUP])
    expect(search_request(page, "the-502")).to_be_empty()
    expect(page.get_by_role("alert")).to_contain_text("no entry with this id for this key")
    page.get_by_label("Another id").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#request-data h2")).to_have_text(MARKUP)


def test_a_new_key_clears_the_filter_values_and_applies_to_the_next_page(page, gateway):
    open_page(page, gateway, "requests")
    expect(page.locator("#filters")).to_contain_text(LONG_NAME)
    open_page(page, gateway, "requests", "wrong")
    expect(page.locator("#filters")).not_to_contain_text(LONG_NAME)
    page.reload()
    page.get_by_label("Gateway key").fill("other")
    page.get_by_role("link", name="Playground").click()
    expect(page.locator("#aliases")).to_contain_text("firewalled")


def test_question_groups_are_shown_without_their_wording(page, tmp_path, simulator):
    def build_questions(number):
        return {
            f"doc_{number}": ("noul", f"Is document {number} relevant?", None),
            "urgency": ("score", "How urgent?", ["none", "low", "medium", "high", "critical"]),
        }

    def build_answers(number):
        return [
            ("y", None, number % 10 / 10),
            ("s", None, number % 5, [float(level == number % 5) for level in range(5)]),
        ]

    rows = (build_row(build_questions(number), build_answers(number), 100 * number) for number in range(400))
    fill_journal(write_journal_config(tmp_path), rows)
    with start_gateway_process(tmp_path, build_config(MODELS, simulator.url, keys=KEYS, journal={})) as gateway:
        open_page(page, gateway, "questions")
        cards = page.locator(".question-card")
        expect(cards.locator("h2")).to_contain_text(["doc_#", "urgency"])
        expect(cards.first).to_contain_text("grouped by name")
        expect(cards.last).to_contain_text("Wording not stored")
        expect(cards.last.locator("th")).to_contain_text([*(f"level {index}" for index in range(5)), "Mean score"])
        expect(cards.last.locator("td").nth(8)).to_have_text("2.00")
        expect(search_request(page, "req_100")).to_contain_text("only with questions: true")


def test_stored_markup_is_rendered_as_text(page, gateway):
    for name in ("status", "questions", "requests"):
        expect(open_page(page, gateway, name)).to_contain_text(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)
    request_data = search_request(page, MARKUP)
    for selector in ("h2", "h4", ".bar", ".source", ".timeline"):
        expect(request_data.locator(selector).first).to_contain_text(MARKUP)
    expect(request_data.locator(".content")).to_contain_text(f": {10**25}")
    expect(page.locator("main img, main b")).to_have_count(0)


def test_a_disabled_journal_and_stale_data_are_indicated(page, tmp_path, simulator):
    with start_gateway_process(tmp_path, build_config(MODELS, simulator.url, keys=KEYS)) as gateway:
        gateway.post("/v1/systemone", wire_formats.build_request_body("typesafe", model="firewalled"), "app")
        for name in ("questions", "requests", "status"):
            expect(open_page(page, gateway, name)).to_contain_text("The journal is disabled")
        expect(page.locator(".tiles strong").first).to_have_text("1")
        age = page.locator("#age")
        page.locator(".tiles").select_text()
        expect(age).to_contain_text("Paused while text is selected", timeout=10_000)
        page.evaluate("getSelection().removeAllRanges()")
        expect(age).to_have_text("Live")
        gateway.process.send_signal(signal.SIGSTOP)
        try:
            expect(age).to_contain_text("Not updating", timeout=10_000)
            expect(page.get_by_role("alert")).to_contain_text("is not answering", timeout=20_000)
        finally:
            gateway.process.send_signal(signal.SIGCONT)
        expect(age).to_have_text("Live", timeout=10_000)
