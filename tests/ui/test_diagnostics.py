"""What the status, request and questions pages report when a provider, a shadow or a request goes wrong."""

import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from playwright.sync_api import expect

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.journals import build_row, fill_journal, wait_for_entries, write_journal_config
from tests.support.processes import REPOSITORY_ROOT, start_gateway_process, wait_until
from tests.support.sdks import build_client
from tests.ui.test_pages import open_page, search_request

pytestmark = pytest.mark.ui

KEYS = {"ops": {"key": "ops", "admin": True}, "limited": {"key": "limited", "requests_per_minute": 1}}
MODELS = {
    "m": build_alias("typesafe", max_attempts=1),
    "invalid": build_alias(build_target("typesafe", model="jev-latest+phantom"), "gemini", on_invalid="fallback"),
    "skipping": build_alias("openai", "gemini"),
}
TEAMS = ["billing", "sales", "technical", "returns", "shipping", "legal"]
LEVELS = ["none", "low", "medium", "high", "critical"]
QUESTIONS = {
    "team": ("choice", "Which team?", dict.fromkeys(TEAMS, "")),
    "refund": ("noul", "Do they want a refund?", None),
    "urgency": ("score", "How urgent?", LEVELS),
}


def start_gateway(directory, simulator_url, *options):
    upstreams = {"openai": {"capabilities": {"max_questions": 1}}}
    config = build_config(MODELS, simulator_url, upstreams, keys=KEYS, journal={})
    return start_gateway_process(directory, config, *options)


@pytest.fixture
def gateway(tmp_path, simulator):
    with start_gateway(tmp_path, simulator.url) as gateway:
        yield gateway


def send_request(gateway, model="m", key="ops", request_id="x", **fields):
    body = wire_formats.build_request_body("typesafe", model=model) | fields
    return gateway.post("/v1/systemone", body, key, **{"x-request-id": request_id})


def open_target_row(page, gateway, request_count):
    """Wait until the journal has `request_count` requests, and return the row of alias m's target."""
    wait_until(lambda: gateway.get("/console/status", "ops").json()["requests"] == request_count)
    return open_page(page, gateway, "status").locator("tr", has=page.get_by_title("typesafe/jev-latest", exact=True))


def test_a_hung_target_is_failing_and_the_request_page_names_it(page, gateway, simulator):
    def send_until_timeout(index):
        body = wire_formats.build_request_body("openai")
        with pytest.raises(openai.APITimeoutError):
            client.decisions.create(**body, timeout=2, extra_headers={"x-request-id": f"hung-{index}"})

    send_request(gateway)
    simulator.faults["typesafe"] = "hang"
    with build_client("openai", gateway.url, "ops") as client, ThreadPoolExecutor(40) as executor:
        list(executor.map(send_until_timeout, range(40)))
    row = open_target_row(page, gateway, 41)
    expect(row.locator(".badge").first).to_have_text("failing")
    expect(row).to_contain_text("40 of 41 failed. It did not answer in time.")
    expect(page.locator(".notice.failing")).to_have_text("Failing: typesafe/jev-latest")
    expect(row.locator("[data-label=Failed]")).to_have_text("40")
    expect(row.locator("[data-label=p95]")).to_have_text(re.compile(r"^\d{1,3} ms$"))
    expect(search_request(page, "hung-7").locator(".failure")).to_contain_text(
        "No answer. typesafe/jev-latest had not answered after"
    )


def test_a_busy_target_that_goes_down_is_failing_at_once(page, gateway, simulator):
    body = wire_formats.build_request_body("typesafe")
    body["states"] = [body.pop("state")] * 100
    gateway.post("/v1/systemone/batch", body, "ops")
    simulator.faults["typesafe"] = "down"
    for _ in range(3):
        send_request(gateway)
    expect(open_target_row(page, gateway, 103).locator(".badge")).to_have_text("failing")


def test_a_quiet_target_is_recovering_after_one_answer(page, gateway, simulator):
    simulator.faults["typesafe"] = "down"
    for _ in range(8):
        send_request(gateway)
    simulator.faults.clear()
    send_request(gateway)
    expect(open_target_row(page, gateway, 9).locator(".badge")).to_have_text("recovering")


def build_answers(team, level):
    return [
        ("c", None, TEAMS.index(team), [float(option == team) for option in TEAMS]),
        ("y", None, level / 4),
        ("s", None, level, [float(index == level) for index in range(len(LEVELS))]),
    ]


def generate_shadowed_rows():
    """Yield 200 live rows. One shadow copies them all, one has 10 rows with 4 "legal", and one always refuses."""
    for index in range(200):
        answers = build_answers(TEAMS[index % 5], min(index % 8, 4))
        answers_by_shadow = {None: answers, "copy": answers}
        if index < 10:
            answers_by_shadow["lawyer"] = build_answers("legal" if index < 4 else "billing", 0)
            answers_by_shadow["refuser"] = [("r", None)] * len(QUESTIONS)
        for shadow, shadow_answers in answers_by_shadow.items():
            yield build_row(QUESTIONS, shadow_answers, 100 * index, shadow=shadow, store_wording=True)


@pytest.fixture(scope="module")
def shadowed_gateway(tmp_path_factory, simulator_url):
    directory = tmp_path_factory.mktemp("shadows")
    fill_journal(write_journal_config(directory), generate_shadowed_rows())
    with start_gateway(directory, simulator_url) as gateway:
        yield gateway


def open_question_card(page, gateway, name):
    return open_page(page, gateway, "questions").locator(".question-card", has=page.locator("h2", has_text=name))


def test_an_answer_that_only_one_shadow_gives_has_a_column(page, shadowed_gateway):
    card = open_question_card(page, shadowed_gateway, "team")
    expect(card.locator("[data-label=legal]")).to_have_text(["0%", "0%", "40%", "\N{EN DASH}"])


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_shadow_that_always_refuses_has_no_distribution(page, shadowed_gateway, name):
    card = open_question_card(page, shadowed_gateway, name)
    expect(card.locator(".notice")).to_contain_text("(shadow refuser) refused every time")
    expect(card.locator("[data-label='(refused)']").last).to_have_text("100%")
    expect(card.locator("tbody tr").last.get_by_text("0%", exact=True)).to_have_count(0)


def test_a_score_has_every_level_in_order_and_its_mean(page, shadowed_gateway):
    card = open_question_card(page, shadowed_gateway, "urgency")
    expect(card.locator("th .name")).to_have_text([*LEVELS, "(refused)"])
    expect(card.locator(".chart").first.locator(".legend")).to_have_text(LEVELS)
    expect(card.locator("[data-label='Mean score']").first).to_have_text("2.75")
    expect(card.locator("[data-label='Mean top probability']").first).to_have_text("1.00")


@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_rejected_request_has_its_reason_or_is_said_to_be_in_the_log(page, tmp_path, simulator, worker_count):
    reasons = {404: "has the requested model name", 422: "was not valid", 429: "over its requests_per_minute"}
    with start_gateway(tmp_path, simulator.url, "--workers", str(worker_count)) as gateway:
        send_request(gateway, key="limited")
        responses = [
            send_request(gateway, "absent", request_id="404"),
            send_request(gateway, request_id="422", questions=7),
            send_request(gateway, key="limited", request_id="429"),
        ]
        assert [response.status_code for response in responses] == list(reasons)
        open_page(page, gateway, "requests")
        for status, reason in reasons.items():
            request_data = search_request(page, str(status))
            if worker_count == 1:
                expect(request_data.locator(".failure")).to_contain_text(reason)
            else:
                expect(page.get_by_role("alert")).to_contain_text("is only in the log")


@pytest.mark.parametrize(
    ("alias", "sentence"),
    [
        ("invalid", "typesafe/jev-latest+phantom failed verification: its probabilities did not sum to 1"),
        ("skipping", "openai/gpt-6-luna was skipped: the request has too many questions for it"),
    ],
)
def test_an_attempt_before_a_fallback_is_a_sentence_that_names_the_model(page, gateway, alias, sentence):
    send_request(gateway, alias, request_id=alias)
    wait_for_entries(gateway, alias, "ops")
    open_page(page, gateway, "requests")
    expect(search_request(page, alias).locator(".timeline li > :first-child").first).to_have_text(sentence)


def test_every_verification_rule_and_capability_limit_has_a_sentence():
    def read_text(path):
        return (REPOSITORY_ROOT / path).read_text()

    rule_table = read_text("docs/PROTOCOL.md").partition("| Rule | What must hold |")[2].partition("\n\n")[0]
    rules = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", rule_table, re.MULTILINE)))
    sources = read_text("decision/capabilities.py") + read_text("gateway/routing/candidates.py")
    limits = re.findall(r'CapabilityMismatch\(\s*"(\w+)"', sources)
    labels = re.findall(r"^  (\w+): ", read_text("gateway/console/static/labels.js"), re.MULTILINE)
    assert {"sum", "min_image_side"} <= {*rules, *limits} <= set(labels)
