"""The journal stores the text of questions only if the config or the alias asks for it."""

import json

import pytest

from probity.decision.groups import get_group_keys, list_group_keys
from probity.gateway.datasets.requests import read_request
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.journals import build_row, open_database, wait_for_entries, write_journal_config
from tests.support.processes import start_gateway_process

QUESTIONS = {
    "refund": ("noul", "PRIVATE instructions", None),
    "team": ("choice", "PRIVATE instructions", {"billing": "PRIVATE description", "sales": "PRIVATE too"}),
    "urgency": ("score", "PRIVATE instructions", ["PRIVATE low", "PRIVATE high"]),
}
DIALECTS = ("typesafe", "openai", "gemini")


def read_stored_bytes(directory):
    return b"".join(path.read_bytes() for path in (directory / ".probity").iterdir() if path.is_file())


def test_no_wording_is_stored_by_default_and_the_commands_say_so(tmp_path, simulator):
    models = {
        "m": build_alias("typesafe", shadow={"to": "second"}, escalate={"below": 0.99, "to": "second"}),
        "second": build_alias("gemini", journal={"content": True}),
        "invalid": build_alias(build_target("typesafe", model="phantom")),
    }
    with start_gateway_process(tmp_path, build_config(models, simulator.url, journal={})) as gateway:
        for dialect in DIALECTS:
            for model in ("invalid", "m"):
                body = wire_formats.build_request_body(dialect, QUESTIONS, model=model)
                request_id = gateway.post(wire_formats.PATHS[dialect], body).headers["x-request-id"]
        (entry,) = wait_for_entries(gateway, request_id, condition=lambda entries: entries[0]["shadows"])
        assert b"billing" in read_stored_bytes(tmp_path)
        assert b"PRIVATE" not in read_stored_bytes(tmp_path)
    assert [question["options"] for question in entry["questions"]] == [[], ["billing", "sales"], ["0", "1"]]
    assert "Wording: not stored" in gateway.run_command("journal", "show", request_id).stdout
    assert "6 have no wording" in gateway.run_command("journal", "export", "-o", "out.jsonl").stderr
    result = gateway.run_command("run", "out.jsonl", "-o", "answers.jsonl")
    assert "journal.content: true" in result.stderr


@pytest.mark.parametrize(
    ("journal", "overrides", "is_stored"),
    [
        ({"questions": True}, {}, True),
        ({"content": True}, {}, True),
        ({}, {"questions": True}, True),
        ({"questions": True}, {"questions": False}, False),
        ({"content": True}, {"content": False}, False),
    ],
)
def test_settings_decide_whether_wording_is_stored(tmp_path, simulator, journal, overrides, is_stored):
    config = build_config({"m": build_alias("typesafe", journal=overrides)}, simulator.url, journal=journal)
    with start_gateway_process(tmp_path, config) as gateway:
        gateway.post(wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe", QUESTIONS))
    assert (b"PRIVATE" in read_stored_bytes(tmp_path)) == is_stored


def test_entry_without_wording_has_the_group_keys_of_its_request(tmp_path):
    request = read_request(json.dumps(wire_formats.build_request_body("typesafe", QUESTIONS)).encode(), None)
    with open_database(write_journal_config(tmp_path)) as database:
        database.write([build_row(QUESTIONS, [])])
        (entry,) = database.iter_entries()
    assert list(map(get_group_keys, entry.questions.descriptions)) == list_group_keys(request)
