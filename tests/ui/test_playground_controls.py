"""The playground sends, displays and copies exactly what its form holds."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.harness import build_alias, build_config, build_target
from tests.support.playground import enter_key, find_checkbox, select_aliases, submit_form
from tests.support.processes import start_gateway_process, wait_until

pytestmark = pytest.mark.ui

PROVIDERS = ["typesafe", "openai", "gemini", "openrouter"]
MODELS = {provider: build_alias(provider) for provider in PROVIDERS} | {
    "hanging": build_alias(build_target("gemini", model="gemini-decision-1+hang")),
    "jev-*": {"targets": [{"upstream": "typesafe"}]},
}
KEYS = {"app": {"key": "secret"}, "restricted": {"key": "restricted-secret", "models": ["gemini"]}}
LONG_ID = "12345678901234567891"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, simulator_url):
    config = build_config(MODELS, simulator_url, keys=KEYS)
    with start_gateway_process(tmp_path_factory.mktemp("ui"), config) as gateway:
        yield gateway


@pytest.fixture
def playground(page, gateway, simulator):
    page.goto(f"{gateway.url}/console")
    enter_key(page, "secret")
    expect(find_checkbox(page, "typesafe")).to_be_checked()
    return page


def fill_json(page, text):
    page.get_by_label("Format").select_option("JSON")
    page.get_by_label("Content").fill(text)


def open_snippet(page, client):
    page.get_by_text("Copy as code").click()
    page.get_by_label("Client").select_option(client)
    return page.locator("#snippet")


def test_nothing_is_sent_after_a_checked_alias_is_renamed(playground, simulator):
    def rename_alias(route):
        route.fulfill(body=route.fetch().text().replace('"openai"', '"renamed"'))

    select_aliases(playground, "openai")
    playground.route("**/v1/models", rename_alias)
    for _ in range(2):
        submit_form(playground)
        expect(playground.get_by_role("alert")).to_contain_text('The alias "openai" was removed or renamed')
    expect(playground.locator("#aliases label:has(:checked)")).to_have_text(["openai (unavailable)"])
    assert simulator.call_counts == {}
    select_aliases(playground, "gemini")
    expect(submit_form(playground)).to_contain_text("By gemini")


@pytest.mark.parametrize("aliases", [["typesafe"], ["openai"], ["openai", "gemini"]], ids="+".join)
@pytest.mark.parametrize("is_reloaded", [False, True], ids=["same page", "reloaded"])
def test_nothing_is_sent_if_a_new_key_lacks_a_checked_alias(playground, simulator, aliases, is_reloaded):
    select_aliases(playground, *aliases)
    if is_reloaded:
        playground.reload()
    playground.get_by_label("Gateway key").fill("restricted-secret")
    submit_form(playground)
    expect(playground.locator(".field-error")).to_contain_text(f'The alias "{aliases[0]}"')
    assert simulator.call_counts == {}


def test_nothing_is_sent_to_a_default_alias_that_was_not_yet_displayed(page, gateway, simulator):
    page.goto(f"{gateway.url}/console")
    expect(page.get_by_role("alert")).to_contain_text("needs a key")
    page.get_by_label("Gateway key").evaluate("input => input.value = 'secret'")  # no change event lists the aliases
    submit_form(page)
    expect(page.get_by_role("alert")).to_contain_text("Check which aliases are selected")
    assert simulator.call_counts == {}


@pytest.mark.parametrize(("index", "expected_names"), [(0, ["team", "urgency"]), (2, ["refund", "team"])])
def test_a_double_click_on_remove_removes_one_question(playground, index, expected_names):
    playground.get_by_role("button", name="Remove question").nth(index).dblclick(delay=50)
    assert [field.input_value() for field in playground.get_by_label("Name", exact=True).all()] == expected_names
    expect(playground.locator("#aliases label:has(:checked)")).to_have_text(["typesafe"])


@pytest.mark.parametrize(
    ("text", "expected_criteria"),
    [
        ("Under $1,000\nstd::vector", {"Under $1,000": None, "std::vector": None}),
        ("Under $1,000, std::vector", {"Under $1,000": None, "std::vector": None}),
        ("std::map: sorted\nParis, Texas: a city", {"std::map": "sorted", "Paris, Texas": "a city"}),
        ('"ns:a": first\n"ns:b"\nhttps://a.test', {"ns:a": "first", "ns:b": None, "https://a.test": None}),
    ],
)
def test_an_option_name_can_contain_commas_and_colons(playground, simulator, text, expected_criteria):
    playground.get_by_label("Options, one per line").fill(text)
    expect(submit_form(playground)).to_contain_text("By jev")
    assert json.loads(simulator.received_requests[0].body)["questions"]["team"]["criteria"] == expected_criteria


@pytest.mark.parametrize(
    ("text", "expected_state"),
    [('["a", "b"]', '["a", "b"]'), ('[{"a": 1}, null]', '[{"a": 1}, null]'), ('[{"a": 1}]', [{"a": 1}])],
)
def test_a_json_array_is_accepted(playground, simulator, text, expected_state):
    fill_json(playground, text)
    expect(submit_form(playground)).to_contain_text("By jev")
    assert json.loads(simulator.received_requests[0].body)["state"] == expected_state


@pytest.mark.parametrize(("option_count", "bar_count"), [(15, 15), (60, 20)])
def test_each_option_is_on_the_same_row_of_every_card(playground, option_count, bar_count):
    def answer_differently(route):
        request = route.request.post_data_json
        top_index = option_count - 1 - 3 * PROVIDERS.index(request["model"])
        rows = [
            {"value": name, "probability": 0.7 if index == top_index else 0.3 / (option_count - 1)}
            for index, name in enumerate(names)
        ]
        answers = [
            {"type": "predicate", "name": "refund", "probability": 0.5},
            {"type": "choice", "name": "team", "choice": names[top_index], "probabilities": rows},
            {"type": "score", "name": "urgency", "score": 1, "probabilities": rows},
        ]
        route.fulfill(json={"model": "simulated", "answers": answers})

    names = [f"option {index}" for index in range(option_count)]
    playground.route("**/v1/decisions", answer_differently)
    select_aliases(playground, *PROVIDERS)
    cards = submit_form(playground)
    expect(cards.locator(".bar")).to_have_count(4 * (1 + 2 * bar_count))
    expect(cards.locator(".bar.top")).to_have_count(4 * 3)
    read_rows = "bars => bars.map(bar => [bar.firstChild.textContent, bar.getBoundingClientRect().y])"
    first_rows, *other_rows = (card.locator(".bar").evaluate_all(read_rows) for card in cards.all())
    assert other_rows == [first_rows] * 3
    labels = [label for label, _ in first_rows[1 : 1 + bar_count]]
    assert labels == sorted(labels, key=names.index)


def test_a_snippet_names_the_typed_model_or_another_selected_one(playground):
    playground.get_by_label("Another model name").fill("jev-9")
    snippet = open_snippet(playground, "curl")
    expect(snippet).to_contain_text('"model": "jev-9"')
    playground.get_by_label("Model in the code").select_option("typesafe")
    playground.get_by_label("Content").fill("Another ticket")
    expect(snippet).to_contain_text('"model": "typesafe"')
    select_aliases(playground)
    playground.get_by_label("Another model name").fill("")
    expect(playground.locator("#snippet-error")).to_have_text("Choose at least one alias.")


@pytest.mark.parametrize(
    ("client", "content", "expected_message"),
    [
        ("curl", "{broken", "This is not JSON"),
        ("JavaScript: OpenAI", f'{{"id": {LONG_ID}}}', f"JavaScript would round {LONG_ID}"),
        ("Python: TypeSafe", f"[0.{LONG_ID}]", f"Python would round 0.{LONG_ID}"),
    ],
)
def test_a_snippet_that_would_change_the_content_is_an_error(playground, client, content, expected_message):
    fill_json(playground, content)
    expect(open_snippet(playground, client)).to_be_hidden()
    expect(playground.locator("#snippet-error")).to_contain_text(expected_message)
    expect(playground.locator("#copy")).to_be_disabled()


@pytest.mark.parametrize(
    ("client", "content"),
    [
        ("curl", f'{{"id": {LONG_ID}}}'),
        ("Python: OpenAI", f'{{"id": {LONG_ID}}}'),
        ("JavaScript: Gemini", f'{{"id": {LONG_ID}}}'),
        ("JavaScript: OpenAI", f'{{"id": "{LONG_ID}", "exact": [1.50, -0.0, 1E3, 2e-7]}}'),
    ],
)
def test_a_snippet_keeps_a_long_id(playground, client, content):
    fill_json(playground, content)
    expect(open_snippet(playground, client)).to_contain_text(LONG_ID)


def test_a_hanging_call_can_be_cancelled(playground, gateway, simulator):
    select_aliases(playground, "typesafe", "hanging")
    answered_card, hanging_card = submit_form(playground).first, playground.locator("#results article").last
    expect(answered_card.locator(".bar")).to_have_count(7)
    wait_until(lambda: simulator.call_counts.total() == 2)
    playground.get_by_role("button", name="Cancel hanging").click()
    expect(hanging_card).to_contain_text("Cancelled")
    expect(answered_card.locator(".bar")).to_have_count(7)
    wait_until(lambda: "499" in gateway.log)


def test_a_hanging_call_does_not_block_send(playground):
    select_aliases(playground, "hanging")
    expect(submit_form(playground)).to_contain_text("waiting")
    select_aliases(playground, "openai")
    with playground.expect_event("requestfailed"):
        cards = submit_form(playground)
    expect(cards).to_contain_text("By gpt")


def test_a_bar_is_in_view_on_a_phone_after_send(playground):
    playground.set_viewport_size({"width": 390, "height": 660})
    expect(submit_form(playground).locator(".bar").first).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("width", [1280, 860])
def test_the_header_does_not_cover_the_focused_control(playground, width):
    playground.set_viewport_size({"width": width, "height": 600})
    playground.get_by_role("button", name="Send").focus()
    measure_gap = "document.activeElement.getBoundingClientRect().top - document.querySelector('header').offsetHeight"
    while playground.evaluate("document.activeElement.id") != "format":
        playground.keyboard.press("Shift+Tab")
        assert playground.evaluate(measure_gap) >= 0
