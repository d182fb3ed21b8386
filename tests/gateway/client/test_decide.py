"""`Client.decide`: configs, dialects, errors, and what it records."""

import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import msgspec
import pytest

import probity
from probity.decision.calibration.format import GroupMap
from probity.gateway.client import embedded_gateway
from tests.support import wire_formats
from tests.support.calibration_files import build_ticket_maps
from tests.support.calibration_states import AUTO_ALIAS, build_state, store_states
from tests.support.cli import run_cli
from tests.support.embedding import CALL_COST, build_request, read_process_state, read_spend_rows, write_client_config
from tests.support.harness import build_alias, build_config
from tests.support.journals import list_request_ids, open_database
from tests.support.labels import list_labels
from tests.support.processes import wait_until


@pytest.mark.parametrize(
    ("dialect", "usage_key"),
    [("openai", "input_tokens_details"), ("gemini", "total_input_tokens"), ("ai-sdk", "inputTokens")],
)
def test_the_reply_has_the_dialect_of_the_request(client, dialect, usage_key):
    assert usage_key in client.decide(wire_formats.build_request_body(dialect))["usage"]


def test_the_reply_equals_the_providers_and_names_its_target_and_cost(client):
    reply = client.decide(MappingProxyType(build_request()))
    assert reply == wire_formats.build_response_body("typesafe", build_request())
    assert reply.target == "typesafe/jev-latest"
    assert reply.cost == pytest.approx(CALL_COST)


def test_the_dialect_argument_overrides_detection(client):
    with pytest.raises(probity.DecisionError, match="belongs to the TypeSafe dialect"):
        client.decide(build_request(), dialect="openai")


def test_a_dict_config_expands_variables_and_falls_back(tmp_path, simulator, monkeypatch):
    monkeypatch.setenv("SIMULATOR_URL", simulator.url)
    simulator.faults["typesafe"] = "down"
    config = build_config({"m": build_alias("typesafe", "openai")}, "${SIMULATOR_URL}", state_dir=tmp_path)
    with probity.Client(config) as client:
        assert client.decide(build_request()).target == "openai/gpt-6-luna"


def test_no_argument_selects_the_config_in_the_working_directory(config_path, monkeypatch):
    monkeypatch.chdir(config_path.parent)
    with probity.Client() as client:
        assert "answers" in client.decide(build_request())


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (build_config({"m": {"targets": []}}), {}, r"^models\.m\.targets: is empty"),
        ({"models": {1}}, {}, "type set"),
        ("missing.yaml", {}, "missing.yaml: No such file"),
        (build_config({"m": build_alias("openai")}), {"key_name": "app"}, "key_name"),
    ],
)
def test_an_invalid_config_raises_config_error(config, options, message):
    with pytest.raises(probity.ConfigError, match=message):
        probity.Client(config, **options)


def test_a_journal_that_cannot_be_written_raises_config_error_on_entry(tmp_path, upstream):
    (tmp_path / "file").touch()
    config_path = write_client_config(tmp_path, upstream.url, journal={}, state_dir="file/state")
    with pytest.raises(probity.ConfigError, match="state_dir"), probity.Client(config_path):
        pass


@pytest.mark.parametrize(
    ("request_body", "options", "code", "message"),
    [
        ("text", {}, "invalid_request", "must be a dict"),
        (build_request({"ids": {1}}), {}, "invalid_request", "type set"),
        (build_request({"price": float("nan")}), {}, "invalid_request", "JSON"),
        (build_request("\ud800"), {}, "invalid_request", "surrogate"),
        (build_request(), {"request_id": "a b"}, "invalid_request", "request_id"),
        (build_request(), {"user": 7}, "invalid_request", "user must be a string"),
        (build_request() | {"questions": {}}, {}, "invalid_request", "questions"),
        (build_request() | {"model": "other"}, {}, "model_not_found", "other"),
    ],
)
def test_an_invalid_call_raises_without_an_upstream_call(client, upstream, request_body, options, code, message):
    with pytest.raises(probity.DecisionError, match=message) as caught:
        client.decide(request_body, **options)
    assert caught.value.code == code
    assert upstream.states == []


def test_the_body_limit_applies(tmp_path, upstream):
    config_path = write_client_config(tmp_path, upstream.url, limits={"max_body_bytes": 1000})
    with probity.Client(config_path) as client, pytest.raises(probity.DecisionError, match="max_body_bytes"):
        client.decide(build_request("a" * 1000))


def test_replies_and_errors_keep_their_attributes_when_pickled(client, upstream):
    assert pickle.loads(pickle.dumps(client.decide(build_request(), request_id="a"))).request_id == "a"
    upstream.error_statuses = [503]
    with pytest.raises(probity.DecisionError) as caught:
        client.decide(build_request(), request_id="b")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.status, error.request_id) == ("upstream_unavailable", 503, "b")


def test_a_defect_is_an_internal_error_whose_message_is_not_logged(client, monkeypatch, caplog):
    monkeypatch.setattr(embedded_gateway, "render_decision", lambda *_: int("private text"))
    with pytest.raises(probity.DecisionError, match="Internal error"):
        client.decide(build_request())
    assert "ValueError at" in caplog.text
    assert "private text" not in caplog.text


def test_feedback_straight_after_the_reply_is_stored_when_it_returns(tmp_path, upstream):
    config_path = write_client_config(tmp_path, upstream.url, journal={})
    with probity.Client(config_path) as client:
        client.send_feedback(client.decide(build_request()).request_id, {"team": "billing"})
        with open_database(config_path) as database:
            assert list_labels(database) == [{1: 1}]


def test_feedback_without_a_journal_raises(client):
    with pytest.raises(probity.DecisionError) as caught:
        client.send_feedback("a", {"refund": True})
    assert caught.value.code == "journal_disabled"


def test_a_users_entries_can_be_erased(tmp_path, upstream):
    config_path = write_client_config(tmp_path, upstream.url, journal={})
    with probity.Client(config_path) as client:
        for name in ("ann", "bob"):
            client.decide(build_request(), request_id=f"from-{name}", user=name)
    run_cli("journal", "delete", "--user", "ann", cwd=tmp_path)
    with open_database(config_path) as database:
        assert list_request_ids(database) == ["from-bob"]


def test_key_name_applies_the_keys_budget_across_clients(tmp_path, upstream):
    keys = {"batch": {"key": "sk-0123456789abcdefghijklmn", "daily_budget_usd": CALL_COST / 2}}
    config_path = write_client_config(tmp_path, upstream.url, keys=keys)
    with probity.Client(config_path, key_name="batch") as client:
        client.decide(build_request())
    with probity.Client(config_path, key_name="batch") as client, pytest.raises(probity.DecisionError) as caught:
        client.decide(build_request())
    assert caught.value.code == "budget_exceeded"


def test_threads_share_a_client_and_every_call_is_in_the_ledger(config_path):
    request_ids = [f"id-{index}" for index in range(100)]
    with probity.Client(config_path) as client, ThreadPoolExecutor(8) as executor:
        replies = list(executor.map(lambda name: client.decide(build_request(), request_id=name), request_ids))
    assert [reply.request_id for reply in replies] == request_ids
    assert [(row["key"], row["requests"]) for row in read_spend_rows(config_path.parent)] == [("(client)", 100)]


def test_two_clients_parse_large_requests_at_once(config_path):
    def count_replies(_index):
        with probity.Client(config_path) as client:
            return sum(isinstance(reply, dict) for reply in client.decide_many([build_request("a" * 2**20)] * 6))

    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(count_replies, range(2))) == [6, 6]


def test_it_works_inside_a_running_event_loop(config_path):
    async def run_notebook_cell():
        with probity.Client(config_path) as client:
            return client.decide(build_request())

    assert "answers" in asyncio.run(run_notebook_cell())


def test_close_cancels_a_call_in_another_thread(client, upstream):
    with ThreadPoolExecutor() as executor:
        future = executor.submit(client.decide, build_request("hold"))
        wait_until(lambda: upstream.states)
        client.close()
        assert future.exception().code == "cancelled"


def test_a_closed_client_refuses_calls(client):
    client.close()
    with pytest.raises(RuntimeError, match="closed"):
        client.decide(build_request())


def test_an_unreferenced_client_closes_itself(config_path):
    probity.Client(config_path).decide(build_request())
    assert wait_until(lambda: all(thread.name != "probity-client" for thread in threading.enumerate()))


def test_it_changes_no_process_state_and_prints_nothing(tmp_path, upstream, capsys):
    initial_state = read_process_state()
    with probity.Client(write_client_config(tmp_path, upstream.url, journal={})) as client:
        client.decide(build_request())
        assert read_process_state() == initial_state
    assert capsys.readouterr() == ("", "")


def test_an_automatic_alias_collects_samples(tmp_path, simulator):
    config = build_config({"m": AUTO_ALIAS}, simulator.url, journal={}, state_dir=tmp_path)
    with probity.Client(config) as client:
        assert wait_until(lambda: client.decide(build_request()) and simulator.call_counts["openai"])


def test_an_automatic_alias_applies_its_stored_maps_from_the_first_call(tmp_path, simulator):
    config = build_config({"m": AUTO_ALIAS}, simulator.url, journal={})
    maps = msgspec.convert(msgspec.to_builtins(build_ticket_maps("openai")), tuple[GroupMap, ...])
    store_states(tmp_path, config, {"m": build_state(maps=maps)})
    simulator.faults["typesafe"] = "down"
    with probity.Client(tmp_path / "probity.yaml") as client:
        assert "calibration" in client.decide(build_request())["usage"]["probity"]
