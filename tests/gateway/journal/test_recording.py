"""The entries that a gateway process records, on SQLite and on PostgreSQL."""

import json
import stat
from contextlib import ExitStack

import msgspec
import pytest

from probity.gateway.simulator.script import Script
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.images import build_image, build_image_fields, encode_base64
from tests.support.journals import ONE_QUESTION, wait_for_entries
from tests.support.processes import find_free_port, start_gateway_process, start_redis_server, wait_until

PATH, BODY = wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe")
TWO_QUESTION_BODY = {
    "state": "hi",
    "questions": {
        "sure": {"type": "noul", "instructions": "Sure?"},
        "team": {"type": "choice", "instructions": "Team?", "criteria": {"x": None, "y": None, "z": None}},
    },
}
KEYS = {name: {"key": name, "admin": name == "admin"} for name in ("app", "other", "admin")}
PRICE = {"usd_per_million_input_tokens": 1}
MODELS = {
    "m": build_alias(build_target("typesafe", **PRICE)),
    "any": build_alias("openrouter"),
    "fallback": build_alias(
        build_target("typesafe", model="jev+down"), build_target("openai", **PRICE), shadow={"to": "second"}
    ),
    "invalid": build_alias(build_target("typesafe", model="jev+phantom", **PRICE)),
    "escalating": build_alias("typesafe", escalate={"below": 1, "to": "second"}),
    "second": build_alias(build_target("gemini", **PRICE)),
    "openai": build_alias("openai"),
    "refusing": build_alias(build_target("openai", model="gpt-6-luna+refuse")),
    "small": build_alias(build_target("typesafe", model="small"), escalate={"below": 0.9, "to": "big"}),
    "big": build_alias(build_target("typesafe", model="big"), shadow={"to": "other"}),
    "other": build_alias(build_target("typesafe", model="other")),
    "same-model": build_alias("typesafe", escalate={"below": 1, "to": "m"}),
}


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory, simulator_url):
    """Each test that uses this calls its own aliases."""
    config = build_config(MODELS, simulator_url, journal={"content": True})
    with start_gateway_process(tmp_path_factory.mktemp("journal"), config) as gateway:
        yield gateway


def wait_for_entry(gateway, response):
    (entry,) = wait_for_entries(gateway, response.headers["x-request-id"])
    return entry


def fetch_questions_by_name(gateway, alias):
    summaries = gateway.get(f"/console/questions?alias={alias}").json()["questions"]
    return {summary["question"]["name"]: summary for summary in summaries}


def test_entry_describes_the_decision_to_its_key_and_to_admins(tmp_path, simulator, journal_config):
    request_id = 'ticket#4/a"'
    with start_gateway_process(
        tmp_path, build_config(MODELS, simulator.url, keys=KEYS, journal={"questions": True, **journal_config})
    ) as gateway:
        response_body = gateway.post(PATH, BODY | {"model": "fallback"}, "app", **{"x-request-id": request_id}).json()
        (entry,) = wait_for_entries(gateway, request_id, "app", lambda entries: entries[0]["shadows"])
        assert entry["key"] == "app"
        assert entry["alias"] == "fallback"
        assert entry["error"] is None
        assert "content" not in entry
        assert [attempt["target"] for attempt in entry["attempts"]] == ["typesafe/jev+down", "openai/gpt-6-luna"]
        assert [attempt["outcome"] for attempt in entry["attempts"]] == ["unavailable", "ok"]
        refund, team, urgency = entry["answers"]
        assert refund["probability"] == response_body["answers"]["refund"]["noul"]
        assert team["answer"] == response_body["answers"]["team"]["choice"]
        assert urgency["score"] == response_body["answers"]["urgency"]["score"]
        assert {answer["model"] for answer in entry["answers"]} == {response_body["model"]}
        assert entry["cost_usd"] == response_body["usage"]["input_tokens"] / 1e6
        (shadow,) = entry["shadows"]
        assert shadow["alias"] == "second"
        assert len(shadow["answers"]) == 3

        assert wait_for_entries(gateway, request_id, "admin") == [entry]
        assert gateway.get("/v1/journal/ticket%234%2Fa%22", "other").status_code == 404
        assert gateway.get("/v1/journal/ticket%234%2Fa%22").status_code == 401
        assert gateway.get("/v1/journal/%00", "admin").status_code == 404

        assert json.loads(gateway.run_command("journal", "show", request_id, "--json").stdout) == {"entries": [entry]}
        output = gateway.run_command("journal", "show", request_id).stdout
        for expected_text in ("Which team?", "unavailable", "Its shadow, second"):
            assert expected_text in output
        assert gateway.run_command("journal", "show", "absent").returncode == 1
    assert 'id="ticket#4/a\\"" ' in gateway.log


def test_batch_states_errors_and_escalated_answers_are_recorded(tmp_path, simulator, journal_config):
    batch_body = {"model": "m", "states": ["a", "b", "a"], "questions": BODY["questions"]}
    questions = {"sure": ("choice", "?", {"only": ""}), **ONE_QUESTION}
    escalating_body = wire_formats.build_request_body("typesafe", questions, model="escalating")
    with start_gateway_process(
        tmp_path, build_config(MODELS, simulator.url, keys=KEYS, journal=journal_config)
    ) as gateway:
        gateway.post("/v1/systemone/batch", batch_body, "app", **{"x-request-id": "batch"})
        gateway.post(PATH, BODY | {"model": "invalid"}, "app", **{"x-request-id": "invalid"})
        gateway.post(PATH, escalating_body, "app", **{"x-request-id": "escalating"})
        (escalated_entry,) = wait_for_entries(gateway, "escalating", "app")
        (failed_entry,) = wait_for_entries(gateway, "invalid", "app")
        hashes = {entry["state"]: entry["content_hash"] for entry in wait_for_entries(gateway, "batch", "app")}
    assert hashes[0] == hashes[2]
    assert hashes[0] != hashes[1]
    assert failed_entry["error"]["code"] == "upstream_protocol_error"
    assert failed_entry["attempts"][0]["detail"] == "sum"
    assert failed_entry["cost_usd"] > 0
    assert [answer["model"] for answer in escalated_entry["answers"]] == ["jev-latest-simulated", "gemini-decision-1"]


@pytest.mark.parametrize("store_content", [False, True])
def test_content_is_stored_only_if_configured_and_media_is_never_stored(tmp_path, simulator, store_content):
    image = build_image(size=(300, 300))
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encode_base64(image)}"}}
    questions_with_image = {"q": ("score", {"like": part}, [part, "b"])}
    with start_gateway_process(
        tmp_path, build_config(MODELS, simulator.url, journal={"content": store_content})
    ) as gateway:
        for dialect in wire_formats.DIALECTS:
            for fields in ({"content": "MARKER"}, build_image_fields(dialect, image)):
                body = wire_formats.build_request_body(dialect, **fields)
                assert gateway.post(wire_formats.PATHS[dialect], body).is_success
        body = wire_formats.build_request_body("openrouter", questions_with_image, "MARKER", model="any")
        gateway.post(wire_formats.PATHS["openrouter"], body)
    paths = list((tmp_path / ".probity").glob("*.db*"))
    stored_bytes = b"".join(path.read_bytes() for path in paths)
    assert (b"MARKER" in stored_bytes) == store_content
    assert (b"before" in stored_bytes.replace(b"expired_before", b"")) == store_content  # that is a column name
    assert encode_base64(image)[:60].encode() not in stored_bytes
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    assert "Wrote 9 entries" in gateway.run_command("journal", "export", "-o", "all.jsonl").stderr


@pytest.mark.slow
def test_two_replicas_share_the_ledger_and_journal_through_an_outage(
    tmp_path, simulator, postgres_server, postgres_url
):
    (_, run_pg_ctl), redis_port = postgres_server, find_free_port()
    sections = {"keys": KEYS, "journal": {"url": postgres_url}, "redis_url": f"redis://127.0.0.1:{redis_port}"}
    with start_redis_server(redis_port), ExitStack() as stack:
        configs = [build_config(MODELS, simulator.url, state_dir=name, **sections) for name in ("first", "second")]
        replicas = [stack.enter_context(start_gateway_process(tmp_path, config)) for config in configs]

        def post_to_replicas():
            return [replica.post(PATH, BODY, "app", **{"x-request-id": "same"}).status_code for replica in replicas]

        assert post_to_replicas() == [200, 200]
        wait_for_entries(replicas[0], "same", "app", lambda entries: len(entries) == 2)
        run_pg_ctl("stop")
        try:
            assert post_to_replicas() == [200, 200]
            wait_until(lambda: all("The journal failed" in replica.log for replica in replicas))
            assert replicas[0].get("/v1/journal/same", "app").headers["x-probity-error"] == "journal_unavailable"
            assert replicas[0].run_command("check", "--live").returncode == 1
            assert replicas[0].run_command("journal", "drift").returncode == 2
        finally:
            run_pg_ctl("start")
        entries = wait_for_entries(replicas[1], "same", "app", lambda entries: len(entries) == 4)
        spend_rows = json.loads(replicas[0].run_command("spend", "--json").stdout)["rows"]
    (spend_row,) = (row for row in spend_rows if row["key"] == "app")
    assert spend_row["requests"] == 4
    assert spend_row["usd"] == pytest.approx(sum(entry["cost_usd"] for entry in entries))
    assert len({entry["content_hash"] for entry in entries}) == 1


def test_entry_contains_the_criteria_and_the_failed_provider_keys(tmp_path, simulator):
    question = {"type": "noul", "criteria": {"true": "It is spam", "false": "It is not"}}
    models = {"m": build_alias(build_target("typesafe", model="jev+rate-limit"))}
    upstreams = {"typesafe": {"api_key": ["one", "two"]}}
    with start_gateway_process(
        tmp_path, build_config(models, simulator.url, upstreams, keys=KEYS, journal={"questions": True})
    ) as gateway:
        gateway.post(PATH, BODY | {"questions": {"q": question}}, "app", **{"x-request-id": "a"})
        (entry,) = wait_for_entries(gateway, "a", "app")
    assert entry["questions"][0]["criteria"] == ["It is spam", "It is not"]
    assert entry["attempts"][0]["detail"] == "key 1: rate_limited, key 2: rate_limited"


def test_json_parts_are_stored_in_multipart_content_and_instructions(shared_gateway, simulator):
    parts = [{"type": "input_text", "text": "a"}, {"type": "input_json", "data": {"k": 1}}]
    image_part = {"type": "input_image", "image_url": f"data:image/png;base64,{encode_base64(build_image())}"}
    content = [{"role": "user", "content": [*parts, image_part]}]
    body = wire_formats.build_request_body("openai", {"q": ("noul", parts, None)}, content, model="openai")
    response = shared_gateway.post("/v1/decisions", body)
    assert response.is_success
    entry = wait_for_entry(shared_gateway, response)
    assert entry["content"] == ["a", {"k": 1}, "(media)"]
    assert entry["questions"][0]["instructions"] == '["a",{"k":1}]'


def test_shadow_of_an_escalation_is_not_attached_to_the_original_request(shared_gateway, simulator):
    answers = [{"question": "sure", "answer": 0.99}, {"question": "team", "answer": {"x": 0.2, "y": 0.3, "z": 0.5}}]
    simulator.script = msgspec.convert({"answers": answers}, Script)
    request_id = shared_gateway.post(PATH, TWO_QUESTION_BODY | {"model": "small"}).headers["x-request-id"]
    wait_until(lambda: simulator.call_counts["typesafe"] == 3)
    # Entries are written in order, so the shadow's row, if any, precedes this later request's.
    wait_for_entry(shared_gateway, shared_gateway.post(PATH, TWO_QUESTION_BODY | {"model": "other"}))
    output = shared_gateway.run_command("journal", "show", request_id, "--json").stdout
    assert json.loads(output)["entries"][0]["shadows"] == []


def test_refusal_that_is_returned_as_an_error_is_recorded_as_that_error(shared_gateway, simulator):
    response = shared_gateway.post(PATH, TWO_QUESTION_BODY | {"model": "refusing"})
    entry = wait_for_entry(shared_gateway, response)
    assert response.status_code == 422
    assert entry["result"] == "upstream_refusal"
    assert "team" in entry["error"]["message"]
    assert fetch_questions_by_name(shared_gateway, "refusing")["team"]["tops"][0]["answer"] == "(refused)"


def test_escalation_to_the_same_model_is_recorded_as_an_escalation(shared_gateway, simulator):
    simulator.script = msgspec.convert({"answers": [{"question": "sure", "answer": 1}]}, Script)
    entry = wait_for_entry(shared_gateway, shared_gateway.post(PATH, TWO_QUESTION_BODY | {"model": "same-model"}))
    summaries = fetch_questions_by_name(shared_gateway, "same-model")
    assert entry["escalated"] == [1]
    roles = {name: summary["sources"][0]["role"] for name, summary in summaries.items()}
    assert roles == {"sure": "ok", "team": "escalation"}
