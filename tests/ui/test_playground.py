"""The playground page."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.harness import build_alias, build_config, build_target
from tests.support.images import build_image, encode_base64
from tests.support.playground import enter_key, find_checkbox, select_aliases, submit_form
from tests.support.processes import REPOSITORY_ROOT, build_clean_environment, start_gateway_process
from tests.support.wire_formats import MARKUP

pytestmark = pytest.mark.ui

MODELS = {
    "m": build_alias("typesafe"),
    "careful": build_alias("openai"),
    "escalating": build_alias("typesafe", escalate={"below": 0.8, "to": "careful"}),
    "verification-fallback": build_alias(
        build_target("typesafe", model="jev-latest+phantom"), "gemini", on_invalid="fallback"
    ),
    "slow": build_alias(build_target("gemini", model="gemini-decision-1+slow")),
    "jev-*": {"targets": [{"upstream": "typesafe"}]},
    MARKUP: build_alias(build_target("openai", model=MARKUP)),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, simulator_url):
    with start_gateway_process(
        tmp_path_factory.mktemp("ui"), build_config(MODELS, simulator_url, keys={"app": {"key": "secret"}})
    ) as gateway:
        yield gateway


@pytest.fixture
def playground(page, gateway, simulator):
    page.goto(f"{gateway.url}/console")
    enter_key(page, "secret")
    expect(find_checkbox(page, "m")).to_be_checked()
    return page


def attach_image(page, data):
    page.locator("#images").set_input_files({"name": "photo.png", "mimeType": "image/png", "buffer": data})
    expect(page.locator("#image-list")).to_contain_text("photo.png")


def test_content_security_policy_denies_by_default_and_has_no_unsafe_source(page, demo):
    policy = page.goto(f"{demo}/console").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy


def test_cards_show_an_answer_a_fallback_and_a_verification_error(page, demo):
    page.goto(f"{demo}/console")
    expect(page.get_by_text("Simulated providers")).to_be_visible()
    for name in ("fallback", "phantom"):
        find_checkbox(page, name).press("Space")
    page.keyboard.press("Control+Enter")
    answer_card, fallback_card, invalid_reply_card = (page.locator("#results article").nth(index) for index in range(3))
    expect(answer_card.locator(".bar.top")).to_contain_text(["yes", "billing", "Needs a reply today"])
    expect(fallback_card.locator(".trail li")).to_have_text(
        ["typesafe/jev-latest+down was unavailable", "openai/gpt-6-luna answered"]
    )
    expect(invalid_reply_card).to_contain_text("502 upstream_protocol_error")
    expect(invalid_reply_card).to_contain_text("sum to 0.93")
    expect(invalid_reply_card.locator(".bar")).to_have_count(0)


@pytest.mark.parametrize("has_json_and_image", [False, True], ids=["text", "JSON and an image"])
def test_every_snippet_runs(page, demo, has_json_and_image):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{demo}/console")
    expect(find_checkbox(page, "typesafe")).to_be_checked()
    text = f"{MARKUP} \\ an invoice refund\nJSON\n"
    page.get_by_label("Content").fill(
        json.dumps({"text": text, "paid": True, "note": None}) if has_json_and_image else text
    )
    if has_json_and_image:
        page.get_by_label("Format").select_option("JSON")
        attach_image(page, build_image())
    page.get_by_text("Copy as code").click()
    has_js_sdks = (REPOSITORY_ROOT / "tests/js/node_modules").is_dir()
    runners = {
        "curl": ["bash"],
        "Python": [sys.executable],
        "JavaScript": has_js_sdks and ["node", "--input-type=module"],
    }
    for name in page.locator("#language option").all_inner_texts():
        page.get_by_label("Client").select_option(name)
        page.locator("#copy").click()
        expect(page.locator("#copy")).to_have_text("Copied")
        code, command = page.evaluate("navigator.clipboard.readText()"), runners[name.partition(":")[0]]
        assert demo in code
        if command:
            working_directory = REPOSITORY_ROOT / "tests/js" if has_js_sdks else REPOSITORY_ROOT
            assert "billing" in subprocess.check_output(
                command, input=code, cwd=working_directory, env=build_clean_environment(), text=True
            ), name


def test_json_and_an_image_are_sent_to_a_pattern_alias(playground, simulator):
    select_aliases(playground)
    playground.get_by_label("Another model name").fill("jev-9")
    playground.get_by_label("Format").select_option("JSON")
    playground.get_by_label("Content").fill("{broken")
    submit_form(playground)
    expect(playground.locator("#content + .field-error")).to_contain_text("This is not JSON")
    playground.get_by_label("Content").fill('{"id": 12345678901234567890123}')
    attach_image(playground, build_image())
    expect(submit_form(playground)).to_contain_text("By jev-9-simulated")
    (received_request,) = simulator.received_requests
    body = json.loads(received_request.body)
    assert body["state"][0] == {"id": 12345678901234567890123}
    assert body["assets"][body["state"][1]]["data_base64"] == encode_base64(build_image())


def test_a_missing_or_invalid_key_shows_a_specific_error(page, gateway, simulator):
    page.goto(f"{gateway.url}/console")
    key_input = page.get_by_label("Gateway key")
    submit_form(page)
    expect(page.get_by_role("alert")).to_contain_text("needs a key")
    expect(key_input).to_be_focused()
    enter_key(page, "secret")
    expect(find_checkbox(page, "m")).to_be_checked()
    expect(submit_form(page).locator(".bar")).to_have_count(7)
    select_aliases(page, "careful", "escalating")
    for key_text, expected_message in (
        ("wrong", "not a configured gateway key"),
        ("\u201csecret\u201d", "the character \u201c"),
    ):
        key_input.fill(key_text)
        key_input.press("Enter")
        submit_form(page)
        expect(page.get_by_role("alert")).to_contain_text(expected_message)
        expect(page.locator("#aliases :checked")).to_have_count(2)
    assert simulator.call_counts.total() == 1


def test_a_network_failure_is_retried_and_a_proxy_error_is_identified(page, demo):
    page.route("**/v1/models", lambda route: route.abort())
    page.goto(f"{demo}/console")
    expect(page.get_by_role("alert")).to_contain_text("could not be reached")
    page.unroute("**/v1/models")
    expect(find_checkbox(page, "typesafe")).to_be_checked()
    expect(page.get_by_role("alert")).to_have_count(0)
    page.route(
        "**/v1/decisions", lambda route: route.fulfill(status=504, content_type="text/html", body="<h1>Late</h1>")
    )
    expect(submit_form(page)).to_contain_text("such as a proxy, answered with HTTP 504")


def test_a_validation_error_is_scrolled_into_view_and_results_are_marked_outdated(playground, simulator):
    playground.set_viewport_size({"width": 390, "height": 600})
    expect(submit_form(playground).locator(".bar")).to_have_count(7)
    playground.get_by_label("Name", exact=True).nth(1).fill("refund")
    submit_form(playground)
    expect(playground.get_by_role("alert").filter(has_text="Give each question its own name")).to_be_in_viewport()
    expect(playground.get_by_text("These answers are outdated")).to_be_visible()
    assert simulator.call_counts.total() == 1


def test_four_aliases_are_aligned_in_one_row_while_one_is_pending(playground):
    select_aliases(playground, "m", "careful", "verification-fallback", "slow")
    cards = submit_form(playground)
    for answer_count in (3, 4):
        expect(playground.locator("#results h4", has_text="team")).to_have_count(answer_count)
        assert len({card.bounding_box()["y"] for card in cards.all()}) == 1
        headings = playground.locator("#results h4", has_text="team").all()
        assert len({heading.bounding_box()["y"] for heading in headings}) == 1


def test_each_answer_shows_its_model_and_attempts(playground):
    select_aliases(playground, "escalating", "verification-fallback")
    escalating, verification_fallback = (submit_form(playground).nth(0), playground.locator("#results article").nth(1))
    expect(escalating.locator(".source").nth(0)).to_have_text("By jev-latest-simulated")
    expect(escalating.locator(".source").nth(1)).to_have_text(
        "By gpt-6-luna-simulated, since jev-latest-simulated was below the escalation threshold"
    )
    expect(verification_fallback.locator(".trail li")).to_have_text(
        [
            "typesafe/jev-latest+phantom failed verification: its probabilities did not sum to 1",
            "gemini/gemini-decision-1 answered",
        ]
    )
    select_aliases(playground, "verification-fallback")
    attach_image(playground, build_image(size=(20, 20)))
    expect(submit_form(playground).first.locator(".trail")).to_contain_text(
        "typesafe/jev-latest+phantom was skipped: an image is too small for it"
    )


def test_a_reload_keeps_the_form_but_not_the_key(playground):
    playground.get_by_label("Content").fill("My own ticket")
    playground.get_by_role("button", name="Remove question").first.click()
    playground.reload()
    expect(playground.get_by_label("Content")).to_have_value("My own ticket")
    expect(playground.get_by_label("Name", exact=True).first).to_have_value("team")
    expect(playground.get_by_label("Gateway key")).to_have_value("")
    assert "secret" not in playground.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")


def test_a_score_shows_its_scale(playground):
    playground.get_by_label("Levels, one per line").fill("1 terrible\n2\n3\n4\n5 excellent")
    expect(submit_form(playground)).to_contain_text("from 0 (1 terrible) to 4 (5 excellent)")


@pytest.mark.parametrize(
    ("criteria_text", "expected"),
    [
        ("a, b", {"a": None, "b": None}),
        ("sales:plans\nhelp\uff1abugs, or: worse\n10:30", {"sales": "plans", "help": "bugs, or: worse", "10:30": None}),
        ("a\nb\na: again", 'The option "a" is duplicated.'),
        ("a, b\nc", {"a, b": None, "c": None}),
        ("alone", "at least two options"),
    ],
)
def test_options_are_parsed_or_show_a_field_error(playground, simulator, criteria_text, expected):
    playground.get_by_label("Options, one per line").fill(criteria_text)
    cards = submit_form(playground)
    if isinstance(expected, str):
        expect(playground.locator("[name=criteria] + .field-error")).to_contain_text(expected)
        assert simulator.call_counts == {}
    else:
        expect(cards).to_contain_text("By jev")
        assert json.loads(simulator.received_requests[0].body)["questions"]["team"]["criteria"] == expected


@pytest.mark.parametrize("delay", [0, 120])
def test_a_double_click_is_one_call(playground, simulator, delay):
    playground.get_by_role("button", name="Send").dblclick(delay=delay)
    expect(playground.locator("#results .bar")).to_have_count(7)
    playground.wait_for_timeout(300)
    assert simulator.call_counts.total() == 1


def test_markup_is_rendered_as_text(playground):
    select_aliases(playground, MARKUP)
    playground.get_by_label("Content").fill(MARKUP)
    playground.get_by_label("Name", exact=True).first.fill(MARKUP)
    playground.get_by_label("Options, one per line").fill(f"{MARKUP}\nplain")
    submit_form(playground)
    for selector in ("h3", "h4", ".bar"):
        expect(playground.locator(f"#results {selector}").filter(has_text=MARKUP)).to_have_count(1)
    expect(playground.locator("main img, main b")).to_have_count(0)
