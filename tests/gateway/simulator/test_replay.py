"""`probity simulate --replay`, on exports of real journals."""

import asyncio
import json
import subprocess
from collections import namedtuple
from contextlib import contextmanager

import httpx
import pytest

from probity.gateway.simulator.app import Simulator
from probity.gateway.simulator.replay.export_file import ExportFile
from probity.gateway.simulator.replay.replayer import Replayer
from tests.support import wire_formats
from tests.support.calibration_files import build_ticket_maps, write_calibration
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target, start_gateway_in_process
from tests.support.images import build_image, build_image_fields
from tests.support.processes import (
    PROBITY_COMMAND,
    find_free_port,
    is_listening,
    start_gateway_process,
    start_process,
    wait_until,
    write_config,
)
from tests.support.sdks import decide_with_sdk
from tests.support.wire_formats import DIALECTS, PATHS, TEXT, TICKET_QUESTIONS, build_request_body, parse_answers

JSON_CONTENT = {"name": "Zoë", "total": 1.5, "items": ["a\nb"]}
KEY_HEADERS = {"authorization": "Bearer any"}
CRITERIA_QUESTIONS = {"is fraud?": ("noul", "Fraud?", {"true": "A stolen card", "false": "Anything else"})}
RecordedExport = namedtuple("RecordedExport", "requests path replies")


def read_answers(reply):
    """Return the answers without a yes/no answer's `confidence`, which Gemini's format adds to every answer."""
    answers = reply["answers"]
    return [
        {key: value for key, value in answer.items() if key != "confidence" or answer["type"] != "noul"}
        for answer in (answers.values() if isinstance(answers, dict) else answers)
    ]


def record_export(directory, requests, journal=None, models=None, prepare=lambda _gateway: None):
    """Send each (dialect, body) of `requests` through a gateway. Return its export's path and the replies."""
    models, settings = models or {"m": build_alias("typesafe")}, {"state_dir": str(directory)}
    settings["journal"] = journal or {"content": True}

    async def send_requests():
        async with start_gateway_in_process(models, **settings) as gateway:
            prepare(gateway)
            return [(await gateway.post(dialect, body)).json() for dialect, body in requests]

    replies = asyncio.run(send_requests())
    write_config(directory / "probity.yaml", build_config(models, **settings))
    assert run_cli("journal", "export", "-o", "export.jsonl", cwd=directory).returncode == 0
    return directory / "export.jsonl", replies


@contextmanager
def open_replay(path):
    with path.open("rb") as file:
        yield Simulator(source=Replayer(ExportFile(file)).find_answers)


def replay_requests(path, requests, models=None):
    """Return the responses of a new replay, directly or through a gateway with `models`."""

    async def send_requests(transport):
        if models:
            async with start_gateway_in_process(models, transport=transport) as gateway:
                return [await gateway.post(dialect, body) for dialect, body in requests]
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return [
                await client.post(PATHS[dialect], json=body, headers=get_key_headers(dialect))
                for dialect, body in requests
            ]

    with open_replay(path) as simulator:
        return asyncio.run(send_requests(httpx.ASGITransport(simulator.app)))


def get_key_headers(dialect):
    return {"x-goog-api-key": "any"} if dialect == "gemini" else KEY_HEADERS


def build_request(dialect="typesafe", **request):
    return dialect, build_request_body(dialect, **request)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    requests = [build_request(dialect, content=f"{TEXT} Zoë uses {dialect}.") for dialect in (*DIALECTS, "ai-sdk")]
    requests += [build_request(content=JSON_CONTENT), build_request()]
    return RecordedExport(requests, *record_export(tmp_path_factory.mktemp("export"), requests))


@pytest.mark.parametrize("provider", DIALECTS)
def test_gateway_gets_the_recorded_answers_from_any_provider(export, provider):
    requests, path, replies = export
    responses = replay_requests(path, requests, {"m": build_alias(provider)})
    assert [read_answers(response.json()) for response in responses] == list(map(read_answers, replies))


def test_order_of_questions_and_options_does_not_matter(export):
    kind, instructions, options = TICKET_QUESTIONS["team"]
    questions = dict(
        reversed((TICKET_QUESTIONS | {"team": (kind, instructions, dict(reversed(options.items())))}).items())
    )
    request = build_request("openai", questions=questions, content=f"{TEXT} Zoë uses gemini.")
    (response,) = replay_requests(export.path, [request])
    assert parse_answers(response.json()) == wire_formats.TICKET_ANSWERS


def change_question(name, question):
    return {"questions": {name: value for name, value in (TICKET_QUESTIONS | {name: question}).items() if value}}


TEAM_OPTIONS = TICKET_QUESTIONS["team"][2]


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"content": TEXT.replace("twice", "thrice")}, "at character 16. Recorded: 'I was charged twice"),
        ({"content": "Hello"}, "its content differs from that of every entry"),
        (change_question("refund", None), "question 'refund' is missing"),
        (change_question("spam", ("noul", "Spam?", None)), "question 'spam' was not recorded"),
        (change_question("team", ("noul", "Which team?", None)), "type yes/no instead of choice"),
        (change_question("refund", ("noul", "Refund?", None)), "'refund' differs in its instructions"),
        (change_question("urgency", ("score", "How urgent?", ["a", "b"])), "2 levels instead of 3"),
        (change_question("urgency", ("score", "How urgent?", ["Can wait", "b", "c"])), "differs in level 1"),
        (
            change_question("team", ("choice", "Which team?", {"technical": "Bugs", "billing": "", "legal": ""})),
            "question 'team' adds the option 'legal' and lacks the option 'sales'",
        ),
        (
            change_question("team", ("choice", "Which team?", TEAM_OPTIONS | {"sales": "Plans"})),
            "differs in the description of option 'sales'",
        ),
    ],
)
def test_changed_request_is_refused_with_the_difference(export, change, expected_message):
    (response,) = replay_requests(export.path, [build_request(**change)])
    assert response.status_code == 400
    assert expected_message in wire_formats.get_error_message(response.json())


def test_gateway_reports_the_difference_without_content_or_fallback(export, caplog):
    request = build_request("gemini", content=TEXT.replace("twice", "thrice"))
    (response,) = replay_requests(export.path, [request], {"m": build_alias("openai", "typesafe")})
    assert "at character 16" in response.text
    assert response.headers["x-probity-attempts"] == "1"
    assert "charged" not in response.text + caplog.text


@pytest.mark.parametrize("provider", DIALECTS)
def test_questions_match_after_a_gateway_rewrites_them(tmp_path, provider):
    requests = [build_request(questions=CRITERIA_QUESTIONS)]
    path, (reply,) = record_export(tmp_path, requests)
    assert replay_requests(path, requests, {"m": build_alias(provider)})[0].json()["answers"] == reply["answers"]


def vary_yes_probability(gateway):
    def set_probability(reply):
        reply["answers"]["refund"]["noul"] = gateway["typesafe"].call_count / 10

    gateway["typesafe"].mutate_reply(set_probability)


def test_repeated_request_gets_its_own_model_s_answers_in_order(tmp_path):
    requests = [build_request(model=model) for model in "mnmm"]
    models = dict.fromkeys("mn", build_alias("typesafe"))
    path, _ = record_export(tmp_path, requests, models=models, prepare=vary_yes_probability)
    responses = replay_requests(path, requests * 2)
    assert [parse_answers(response.json())["refund"] for response in responses] == [0.1, 0.2, 0.3, 0.4] * 2


def test_failed_request_is_refused_with_its_error(tmp_path):
    path, _ = record_export(tmp_path, [build_request()], prepare=lambda gateway: gateway["typesafe"].fail(401))
    assert "failed with upstream_misconfigured" in replay_requests(path, [build_request()])[0].text


@pytest.mark.parametrize(
    ("policies", "questions"),
    [
        ({"escalate": {"below": 0.8, "to": "second"}}, TICKET_QUESTIONS),
        ({"split": True}, wire_formats.build_yes_no_questions(450)),
    ],
)
def test_gateway_may_send_part_of_a_recorded_request(tmp_path, policies, questions):
    models, requests = (
        {"m": build_alias("openai", **policies), "second": build_alias("gemini")},
        [build_request(questions=questions)],
    )
    path, (reply,) = record_export(tmp_path, requests, models=models)
    (response,) = replay_requests(path, requests, models)
    assert response.json()["answers"] == reply["answers"]
    assert "x-probity-escalation-error" not in response.headers


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("", "no entries"), ("id,content\n", "line 1 is not a journal entry"), ('{"state": "a"}\n', "journal export -o")],
)
def test_file_that_is_not_an_export_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "file").write_text(text)
    assert expected_message in run_cli("simulate", "--replay", "file", cwd=tmp_path).stderr


def test_export_without_content_is_rejected(tmp_path):
    path, _ = record_export(tmp_path, [build_request()], {"questions": True})
    assert "journal.content: true" in run_cli("simulate", "--replay", path, cwd=tmp_path).stderr


def test_request_with_media_is_refused(tmp_path):
    requests = [build_request(), build_request("gemini", **build_image_fields("gemini", build_image()))]
    path, _ = record_export(tmp_path, requests)
    assert "has media" in replay_requests(path, requests)[1].text


@pytest.mark.parametrize("provider", ["openai", "gemini", "openrouter"])
def test_calibrated_answers_are_not_calibrated_again(tmp_path, provider):
    calibration = write_calibration(tmp_path, build_ticket_maps(provider))
    models = {"m": build_alias(provider, build_target("typesafe", reference=True), calibration=calibration)}
    path, (reply,) = record_export(tmp_path, [build_request()], models=models)
    assert parse_answers(reply)["refund"] == 0.45
    assert replay_requests(path, [build_request()], models)[0].json()["answers"] == reply["answers"]


def test_refusal_is_replayed(tmp_path):
    def refuse_first_question(gateway):
        gateway["openai"].mutate_reply(lambda reply: reply["answers"][0].update(type="refusal"))

    requests = [build_request("openai"), build_request("typesafe")]
    path, _ = record_export(tmp_path, requests, models={"m": build_alias("openai")}, prepare=refuse_first_question)
    responses = replay_requests(path, requests)
    assert parse_answers(responses[0].json())["refund"] == "refused"
    assert "refused to answer question 'refund'" in responses[1].text


@pytest.mark.slow
def test_large_export_with_one_content_and_changing_questions(tmp_path, export):
    entry = json.loads(export.path.read_text().splitlines()[-1])
    with (tmp_path / "large.jsonl").open("w") as file:
        for index in range(5000):
            entry["questions"][0]["instructions"], entry["answers"][0]["probability"] = f"Is it {index}?", index / 5000
            print(json.dumps(entry), file=file)
    indexes = range(0, 5000, 25)
    requests = [build_request(**change_question("refund", ("noul", f"Is it {index}?", None))) for index in indexes]
    answers = [parse_answers(response.json()) for response in replay_requests(tmp_path / "large.jsonl", requests)]
    assert [answer["refund"] for answer in answers] == [index / 5000 for index in indexes]


@pytest.mark.slow
def test_command_replays_a_served_journal_to_each_sdk(tmp_path, simulator):
    config = build_config({"m": build_alias("typesafe")}, simulator.url, journal={"content": True})
    with start_gateway_process(tmp_path, config) as gateway:
        expected_answers = parse_answers(decide_with_sdk("openai", gateway.url))
    gateway.run_command("journal", "export", "-o", "export.jsonl").check_returncode()
    port = find_free_port()
    url, arguments = (
        f"http://127.0.0.1:{port}",
        ["simulate", "--port", str(port), "--replay", tmp_path / "export.jsonl"],
    )
    with start_process([*PROBITY_COMMAND, *arguments], stdout=subprocess.DEVNULL):
        wait_until(lambda: is_listening(port))
        for dialect in DIALECTS:
            assert parse_answers(decide_with_sdk(dialect, url)) == expected_answers
            with pytest.raises(Exception, match="question 'refund' is missing"):
                decide_with_sdk(dialect, url, **change_question("refund", None))
