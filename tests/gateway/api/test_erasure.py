"""Naming an end user, and erasing them through `DELETE /v1/journal` and `probity journal delete`."""

import itertools
import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock
from urllib.parse import quote

import pytest

from probity.gateway.api.openapi import build_openapi_document
from probity.gateway.journal.sqlite_file import SqliteFile
from probity.gateway.journal.sqlite_scrub import ScrubError
from tests.support import wire_formats
from tests.support.cli import run_cli
from tests.support.erasure import build_private_questions, build_user_row, read_directory_bytes
from tests.support.harness import build_alias, build_config, start_gateway_in_process
from tests.support.journals import (
    fill_journal,
    list_request_ids,
    measure_stored_bytes,
    open_database,
    wait_for_entries,
    write_journal_config,
)
from tests.support.processes import (
    REPOSITORY_ROOT,
    build_auth_headers,
    find_free_port,
    http_client,
    start_gateway_process,
)

SECRETS = {name: f"{name}-secret-of-sufficient-length" for name in ("app", "other", "admin")}
KEYS = {name: {"key": secret, "admin": name == "admin"} for name, secret in SECRETS.items()}
MODELS = {"m": build_alias("typesafe")}


@pytest.fixture
def gateway(tmp_path, simulator):
    target = {"upstream": "typesafe", "model": "jev-latest", "ignore": ["user", "safety_identifier"]}
    config = build_config({"m": build_alias(target)}, simulator.url, journal={}, keys=KEYS)
    with start_gateway_process(tmp_path, config) as gateway:
        yield gateway


def post_decision(gateway, dialect="typesafe", user=None, key="app", **fields):
    headers = {"x-probity-user": user.encode()} if user else {}
    body = wire_formats.build_request_body(dialect, **fields)
    response = gateway.post(wire_formats.PATHS[dialect], body, SECRETS[key], **headers)
    assert response.status_code == 200, response.text
    return response.headers["x-request-id"]


def send_delete(gateway, query, key="app"):
    return http_client.delete(f"{gateway.url}/v1/journal?{query}", headers=build_auth_headers(SECRETS.get(key)))


def test_every_way_to_name_a_user_matches_the_query(gateway):
    user = "zoë+李@example.com"
    request_ids = [post_decision(gateway, dialect, user) for dialect in wire_formats.PATHS]
    request_ids += [
        post_body_user(gateway, user),
        post_decision(gateway, "openai", safety_identifier=user),
        post_decision(gateway, "ai-sdk", providerOptions={"gateway": {"user": user}}),
        post_decision(gateway, "ai-sdk", providerOptions={"openai": {"safetyIdentifier": user}}),
    ]
    body, headers = wire_formats.build_request_body("typesafe"), {"x-probity-user": user.encode()}
    files = {"request": (None, json.dumps(body), "application/json")}
    multipart_headers = headers | build_auth_headers(SECRETS["app"])
    http_client.post(f"{gateway.url}/v1/systemone", files=files, headers=multipart_headers).raise_for_status()
    batch = {"model": "m", "states": ["first", "second"], "questions": body["questions"]}
    response = gateway.post("/v1/systemone/batch", batch, SECRETS["app"], **headers)
    wait_for_entries(gateway, response.headers["x-request-id"], SECRETS["app"], lambda entries: len(entries) == 2)
    assert user.encode() not in read_directory_bytes(gateway.config.parent)
    assert send_delete(gateway, f"user={quote(user)}").json() == {"entry_count": len(request_ids) + 3, "label_count": 0}
    assert "example.com" not in gateway.log


def post_body_user(gateway, user, **headers):
    body = wire_formats.build_request_body("openrouter", user=user)
    response = gateway.post(wire_formats.PATHS["openrouter"], body, SECRETS["app"], **headers).raise_for_status()
    return response.headers["x-request-id"]


def test_the_header_takes_precedence_in_requests_that_share_a_template(gateway):
    for header in ["Ünal", "bea", "", "Ünal", "bea", "", "Ünal"]:
        request_id = post_body_user(gateway, "in-body", **{"x-probity-user": header.encode()})
    wait_for_entries(gateway, request_id, SECRETS["app"])
    result = gateway.run_command("journal", "delete", "--user", "Ünal", "--json")
    assert json.loads(result.stdout)["entry_count"] == 3
    assert send_delete(gateway, "user=in-body").json()["entry_count"] == 2


def test_a_key_deletes_only_its_own_entries(gateway):
    request_ids = {key: post_decision(gateway, user="shared", key=key) for key in SECRETS}
    wait_for_entries(gateway, request_ids["admin"], SECRETS["admin"])
    assert send_delete(gateway, f"request_id={request_ids['other']}").json()["entry_count"] == 0
    assert send_delete(gateway, "user=shared&key=other").status_code == 403
    assert send_delete(gateway, "user=shared", key=None).status_code == 401
    assert send_delete(gateway, "user=shared").json()["entry_count"] == 1
    assert send_delete(gateway, "user=shared&key=other", "admin").json()["entry_count"] == 1
    remaining = [key for key in SECRETS if gateway.get(f"/v1/journal/{request_ids[key]}", SECRETS[key]).is_success]
    assert remaining == ["admin"]


@pytest.mark.parametrize(
    "query", ["", "user=", "user=%20", "user=a&request_id=b", "request_id=a%20b", "user=a&alias=m", "user=a&key=%00"]
)
@pytest.mark.anyio
async def test_an_invalid_query_is_rejected(query):
    async with start_gateway_in_process(MODELS) as gateway:
        assert (await gateway.client.delete(f"/v1/journal?{query}")).status_code == 400


def test_openapi_describes_the_route():
    operation = json.loads(build_openapi_document())["paths"]["/v1/journal"]["delete"]
    assert [parameter["name"] for parameter in operation["parameters"]] == ["user", "request_id", "key"]


@pytest.mark.parametrize(("has_journal", "expected"), [(False, "journal_disabled"), (True, "journal_unavailable")])
def test_a_journal_that_is_off_or_down_is_an_error(tmp_path, has_journal, expected):
    sections = {"journal": {"url": f"postgresql://probity@127.0.0.1:{find_free_port()}/none"}} if has_journal else {}
    with start_gateway_process(tmp_path, build_config(MODELS, **sections)) as gateway:
        assert send_delete(gateway, "user=alice", key=None).json()["error"]["code"] == expected
        assert gateway.run_command("journal", "delete", "--user", "alice").returncode == 2


def test_a_deletion_counts_toward_the_keys_rate(tmp_path):
    keys = {"app": {"key": SECRETS["app"], "requests_per_minute": 1}}
    with start_gateway_process(tmp_path, build_config(MODELS, journal={}, keys=keys)) as gateway:
        assert [send_delete(gateway, "user=alice").status_code for _ in range(2)] == [200, 429]


def test_a_failed_scrub_is_an_error_of_the_command(tmp_path):
    fill_journal(write_journal_config(tmp_path), iter([build_user_row("alice")]))
    with mock.patch.object(SqliteFile, "scrub_files", side_effect=ScrubError("busy")):
        result = run_cli("journal", "delete", "--user", "alice", cwd=tmp_path)
    assert result.returncode == 2
    assert "bytes may remain" in result.stderr


@pytest.mark.slow
def test_no_byte_remains_while_workers_write_and_the_console_reads(tmp_path, simulator):
    models = {
        "m": build_alias("typesafe", "openai", calibration="auto", shadow={"to": "second"}, cache={"ttl": 60}),
        "second": build_alias("gemini"),
    }
    config = build_config(models, simulator.url, journal={"content": True}, keys=KEYS, server={"workers": 2})
    users, stop_event = [f"USER{letter}" for letter in "abcdefgh"], threading.Event()

    def post_as_user(user, index):
        content = f"{index} " + f"text of {user} " * (1 + index % 7 * index % 400)
        return post_decision(gateway, user=user, content=content, questions=build_private_questions(user))

    def repeat_until_stopped(function):
        indexes = itertools.count()
        while not stop_event.wait(0.01):
            function(next(indexes))

    with start_gateway_process(tmp_path, config) as gateway, ThreadPoolExecutor() as executor:
        request_ids = [post_as_user(user, index) for index in range(40) for user in users]
        wait_for_entries(gateway, request_ids[-1], SECRETS["app"])
        label = {"request_id": request_ids[0], "labels": {"about_USERa": "is_USERa"}}
        gateway.post("/v1/feedback", label, SECRETS["app"]).raise_for_status()
        futures = [
            executor.submit(repeat_until_stopped, lambda index: post_as_user("bystander", index)),
            executor.submit(
                repeat_until_stopped, lambda _: gateway.get("/console/questions", SECRETS["admin"]).raise_for_status()
            ),
        ]
        try:
            for user in users[:-1]:
                assert user.encode() in read_directory_bytes(tmp_path / ".probity")
                post_as_user(user, 41)  # its entry, shadow and sample can still be in flight
                if user < "USERe":
                    assert gateway.run_command("journal", "delete", "--user", user).returncode == 0
                else:
                    assert send_delete(gateway, f"user={user}").status_code == 200
                assert user.encode() not in read_directory_bytes(tmp_path / ".probity")
        finally:
            stop_event.set()
        for future in futures:
            future.result()
        assert wait_for_entries(gateway, request_ids[-1], SECRETS["app"])
    assert [user for user in users if user.encode() in read_directory_bytes(tmp_path)] == users[-1:]
    with closing(sqlite3.connect(tmp_path / ".probity" / "journal.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_the_command_erases_an_entry_of_the_first_release(tmp_path):
    state_directory = shutil.copytree(next((REPOSITORY_ROOT / "tests/fixtures").glob("*/state")), tmp_path / "state")
    config_path = write_journal_config(tmp_path, state_directory)
    with open_database(config_path) as database:
        request_ids = list_request_ids(database)
    erased_id = max(request_ids, key=len)
    assert run_cli("journal", "delete", "--request-id", erased_id, cwd=tmp_path).returncode == 0
    assert erased_id.encode() not in read_directory_bytes(state_directory)
    with open_database(config_path) as database:
        assert list_request_ids(database) == [request_id for request_id in request_ids if request_id != erased_id]
        assert measure_stored_bytes(database)
