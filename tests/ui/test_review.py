"""The review page."""

import pytest
from playwright.sync_api import expect

from tests.support.harness import build_alias, build_config
from tests.support.journals import fill_journal, open_database, write_journal_config
from tests.support.processes import start_gateway_process
from tests.support.reviews import build_reviewable_row, read_stored_labels
from tests.support.wire_formats import MARKUP
from tests.ui.test_pages import open_page

pytestmark = pytest.mark.ui

KEYS = {"app": {"key": "app"}, "other": {"key": "other"}, "plain": {"key": "plain", "models": ["plain"]}}
CONTENT_ALIASES = ("m", "intents", "stars", "markup")
MODELS = {"plain": build_alias("typesafe")} | dict.fromkeys(
    CONTENT_ALIASES, build_alias("typesafe", journal={"content": True})
)
INTENTS = [f"card_payment_intent_{index}" for index in range(60)]


def generate_rows():
    yield from (build_reviewable_row(f"order-{index}", index) for index in range(4))
    questions = {"intent": ("choice", "What does the customer want?", dict.fromkeys(INTENTS, ""))}
    for index in range(2):
        answers = [("c", None, 0, [1] + [0] * 59)]
        yield build_reviewable_row(f"intent-{index}", index, alias="intents", questions=questions, answers=answers)
    questions = {"stars": ("score", "How good?", ["1 terrible", "2 fine", "3 great"])}
    yield build_reviewable_row("stars", alias="stars", questions=questions, answers=[("s", None, 2, [0, 0, 1])])
    content = {"messages": [{"role": MARKUP, "content": [{"type": "text", "text": MARKUP}]}], MARKUP: 10**25}
    questions = {MARKUP: ("choice", MARKUP, {MARKUP: MARKUP, "w" * 200: ""})}
    answers = [("c", None, 0, [1, 0])]
    yield build_reviewable_row("markup", alias="markup", questions=questions, answers=answers, content=content)


@pytest.fixture
def gateway(tmp_path):
    fill_journal(write_journal_config(tmp_path), generate_rows())
    with start_gateway_process(tmp_path, build_config(MODELS, keys=KEYS, journal={})) as gateway:
        yield gateway


def open_review(page, gateway, alias="m", key="app"):
    open_page(page, gateway, f"review?alias={alias}", key)


def wait_for_item(page, label_count=None):
    """Wait until an item accepts an answer, and return its content."""
    if label_count is not None:
        expect(page.locator("#review-count")).to_have_text(f"{label_count} labelled")
    expect(page.locator("#review-item[aria-busy=false] .option").first).to_be_visible(timeout=15_000)
    return page.locator(".review-content").inner_text()


def read_option_indexes(gateway):
    with open_database(gateway.config) as database:
        return {request_id: labels[0][0] for request_id, labels in read_stored_labels(database).items()}


def is_within_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_label_skip_and_undo_work_by_keyboard(page, gateway):
    open_review(page, gateway)
    first_id = wait_for_item(page)
    expect(page.locator("#review-page")).not_to_contain_text("jev-1.14.0")
    page.keyboard.press("y")
    second_id = wait_for_item(page, 1)
    expect(page.locator("#review-previous")).to_contain_text("agreesYou said yes.jev-1.14.0 said yes at 0.90.")
    page.keyboard.press("ArrowLeft")
    assert wait_for_item(page, 0) == first_id
    assert read_option_indexes(gateway) == {}
    page.keyboard.press("n")
    assert wait_for_item(page, 1) == second_id
    page.keyboard.press("ArrowRight")
    expect(page.locator("#review-previous")).to_contain_text("skipped")
    assert wait_for_item(page) not in (first_id, second_id)
    assert read_option_indexes(gateway) == {first_id: 0}


def test_a_held_key_labels_one_decision(page, gateway):
    open_review(page, gateway)
    request_id = wait_for_item(page)
    page.keyboard.down("y")
    wait_for_item(page, 1)
    page.keyboard.down("y")  # without a release, this is a repeat
    page.keyboard.up("y")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#review-previous")).to_contain_text("skipped")
    assert read_option_indexes(gateway) == {request_id: 1}


def test_a_new_decision_ignores_the_second_of_two_presses(page, gateway):
    page.clock.install()
    open_review(page, gateway)
    request_id = wait_for_item(page)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
    page.keyboard.press("y")
    page.keyboard.press("y")
    expect(page.locator("#review-count")).to_have_text("1 labelled")
    page.keyboard.press("y")
    page.clock.resume()
    wait_for_item(page, 1)
    assert read_option_indexes(gateway) == {request_id: 1}


def test_a_failed_save_is_shown_and_can_be_retried(page, gateway):
    open_review(page, gateway)
    request_id = wait_for_item(page)
    page.route("**/review/label?*", lambda route: route.abort(), times=1)
    page.keyboard.press("n")
    expect(page.locator("#review-failure")).to_contain_text("The label was not saved")
    expect(page.locator(".option.unsaved")).to_contain_text("no")
    assert wait_for_item(page, 0) == request_id
    page.keyboard.press("Enter")
    wait_for_item(page, 1)
    expect(page.locator("#review-failure")).to_be_hidden()
    assert read_option_indexes(gateway) == {request_id: 0}


def test_each_of_60_options_has_a_key_and_can_be_filtered(page, gateway):
    open_review(page, gateway, "intents")
    first_id = wait_for_item(page)
    assert len(set(page.locator(".option kbd").all_text_contents())) == 60
    page.keyboard.press("Shift+Y")
    second_id = wait_for_item(page, 1)
    page.keyboard.press("/")
    page.keyboard.type("intent_42")
    page.keyboard.press("Enter")
    expect(page.locator("#review-item")).to_contain_text("No decision was found")
    assert read_option_indexes(gateway) == {first_id: 59, second_id: 42}


def test_a_score_uses_its_own_numbers_and_the_request_page_shows_the_label(page, gateway):
    open_review(page, gateway, "stars")
    wait_for_item(page)
    page.keyboard.press("2")
    page.get_by_role("link", name="Open the request").click()
    expect(page.locator("#request-data .label")).to_have_text("Label: 2 fine differs")
    page.go_back()
    page.get_by_role("button", name="Undo").click()
    wait_for_item(page, 0)
    assert read_option_indexes(gateway) == {}


def test_content_and_questions_are_text_and_fit_a_phone(page, gateway):
    page.set_viewport_size({"width": 360, "height": 740})
    open_review(page, gateway, "markup")
    wait_for_item(page)
    for selector in (".message .muted", ".message .text", "dt >> nth=1", ".instructions", ".option >> nth=0"):
        expect(page.locator("#review-item").locator(selector)).to_contain_text(MARKUP)
    expect(page.locator("dd code")).to_have_text(str(10**25))
    expect(page.locator("main img, main b")).to_have_count(0)
    assert is_within_viewport(page)


def test_another_key_clears_the_page_and_releases_the_decision(page, gateway):
    open_review(page, gateway, "stars")
    wait_for_item(page)
    open_review(page, gateway, "stars", "other")
    expect(page.locator("#review-item")).to_contain_text("No decision was found")
    open_review(page, gateway, "stars")
    assert wait_for_item(page) == "stars"


def test_empty_states_name_the_missing_setting(page, gateway, tmp_path):
    expect(open_page(page, gateway, "review", "plain")).to_contain_text("Add journal: {content: true} to an alias")
    with start_gateway_process(tmp_path, build_config({"plain": MODELS["plain"]}, keys=KEYS)) as plain_gateway:
        expect(open_page(page, plain_gateway, "review", "app")).to_contain_text("The journal is disabled")


@pytest.mark.parametrize("width", [1280, 390])
def test_the_demo_has_decisions_to_review_and_audits(page, demo, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{demo}/console#review")
    wait_for_item(page)
    expect(page.locator("#review-controls").get_by_label("Alias")).to_have_value("triage")
    page.locator("#review-controls").get_by_label("Question").select_option(label="team")
    expect(page.locator(".review-progress .name")).to_have_text("team")
    wait_for_item(page)
    page.get_by_role("button", name="billing").click()
    wait_for_item(page, 1)
    page.get_by_label("Precision").select_option("0.9")
    expect(page.locator(".review-progress")).to_contain_text("enough")
    expect(page.locator("#review-count")).to_have_text("1 labelled")
    assert is_within_viewport(page)
