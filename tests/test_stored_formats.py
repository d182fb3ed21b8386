"""The current code reads what release 0.2.0 stored, and writes the same field names, tags and hashed names.

Expected values are that release's own output; fixtures/release_0_2_0/README.md describes the files. Only the CLI, HTTP
and the stores are used, so that renaming a class cannot change both sides of a comparison.
"""

import csv
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import msgspec
import pytest
import redis
import yaml

from probity.gateway.simulator.script import Script
from tests.support.processes import (
    REPOSITORY_ROOT,
    build_clean_environment,
    find_free_port,
    start_gateway_process,
    start_redis_server,
    wait_until,
)

pytestmark = pytest.mark.slow

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures/release_0_2_0"
RECORDED_PORT = 18020
# Twenty seconds after the last traffic began: no entry has expired, and no rate limit has refilled.
TIMESTAMP = datetime.fromisoformat("2026-11-02T12:00:20Z").timestamp()
PROGRAM = [sys.executable, REPOSITORY_ROOT / "tests/support/run_at.py", str(TIMESTAMP)]
ENVIRONMENT = {"APP_KEY": "app-secret"}
RUN_OPTIONS = {"jsonl": [], "csv": ["--questions", "questions.json", "--text", "body", "--model", "plain"]}


def read_json(path):
    return json.loads((FIXTURE_DIRECTORY / path).read_bytes())


def read_json_lines(path):
    return [json.loads(line) for line in (FIXTURE_DIRECTORY / path).read_bytes().splitlines()]


def read_csv(path):
    with (FIXTURE_DIRECTORY / path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


EXCHANGES, REDIS_DUMP = read_json("expected/exchanges.json"), read_json("redis.json")


def select_expected_fields(actual, expected):
    """Return `actual` without the dictionary keys that `expected` lacks, at any depth: new fields are compatible."""
    if isinstance(actual, dict) and isinstance(expected, dict) and expected:
        return {name: select_expected_fields(actual[name], expected[name]) for name in expected if name in actual}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_expected_fields, actual, expected))
    return actual


def allow_float_error(value):
    """Wrap each float in `approx`. A sum's last digits depend on its order, and on the Python version."""
    if isinstance(value, dict):
        return {name: allow_float_error(child) for name, child in value.items()}
    if isinstance(value, list):
        return list(map(allow_float_error, value))
    return pytest.approx(value, rel=1e-12, abs=1e-14) if isinstance(value, float) else value


def assert_matches(actual, expected):
    assert select_expected_fields(actual, expected) == allow_float_error(expected)


def collect_stored_names(value, path=""):
    """Return the path of every field name and `type` tag in a decoded value. Indexes are left out."""
    if isinstance(value, list):
        return {name for element in value for name in collect_stored_names(element, path)}
    if not isinstance(value, dict):
        return {f"{path}={value}"} if path.endswith(".type") else set()
    children = [(path if str(name).isdecimal() else f"{path}.{name}", child) for name, child in value.items()]
    return {name for child_path, child in children for name in (child_path, *collect_stored_names(child, child_path))}


class Installation:
    """A copy of the fixtures, on which the current code runs."""

    def __init__(self, directory, simulator):
        self.directory, self.simulator = directory, simulator
        self.config = yaml.safe_load((directory / "probity.yaml").read_text())

    def connect_simulator(self):
        """Use it as a proxy, which leaves the upstreams' URLs, and so the saved answers' file names, unchanged."""
        for upstream in self.config["upstreams"].values():
            upstream["proxy"] = self.simulator.url
        (self.directory / "probity.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))

    def run_cli(self, *arguments, expected_status=0):
        environment = build_clean_environment(**ENVIRONMENT)
        result = subprocess.run(
            [*PROGRAM, *arguments], cwd=self.directory, env=environment, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == expected_status, result.stderr
        return result.stdout

    def start_gateway(self):
        return start_gateway_process(self.directory, self.config, program=PROGRAM, **ENVIRONMENT)

    def send_request(self, gateway, exchange):
        """Return the response in the form in which the exchange's own was recorded."""
        self.simulator.faults = dict(exchange["faults"])
        response = gateway.post(exchange["path"], exchange["body"], exchange["key"], **exchange["headers"])
        headers = {name: response.headers.get(f"x-probity-{name}") for name in exchange["response"]["headers"]}
        return {"status": response.status_code, "headers": headers, "body": response.json()}

    def query_journal(self, statement):
        with closing(sqlite3.connect(self.directory / "state/journal.db")) as database:
            return database.execute(statement).fetchall()

    @contextmanager
    def start_redis(self):
        """Start an empty Redis, and remove the state directory so that Redis is the only source."""
        shutil.rmtree(self.directory / "state")
        with start_redis_server(port := find_free_port()), redis.Redis("127.0.0.1", port) as client:
            self.config["redis_url"] = f"redis://127.0.0.1:{port}"
            with (self.directory / "probity.yaml").open("a") as file:
                file.write(f"redis_url: {self.config['redis_url']}\n")
            yield client


def load_redis_dump(client):
    """Rates, slots and the cache index hold times from Redis's own clock, so they are moved to the present."""
    offset = client.time()[0] - REDIS_DUMP["time"]

    def adjust_timestamps(text):
        return " ".join(f"{float(timestamp) + offset:.6f}" for timestamp in text.split())

    for name, entry in REDIS_DUMP["keys"].items():
        if entry["type"] == "hash":
            client.hset(name, mapping=entry["value"])
        elif entry["type"] == "list":
            client.rpush(name, *map(adjust_timestamps, entry["value"]))
        elif entry["type"] == "zset":
            client.zadd(name, {member: score + offset for member, score in entry["value"].items()})
        elif "hex" in entry:
            client.set(name, bytes.fromhex(entry["hex"]))
        else:
            client.set(name, adjust_timestamps(entry["value"]) if ":rate:" in name else entry["value"])
        if entry["ttl"] > 0:
            client.expire(name, entry["ttl"])


@pytest.fixture
def installation(tmp_path, simulator):
    simulator.script = Script.parse((FIXTURE_DIRECTORY / "simulator.yaml").read_bytes())
    # Bound without listening, so that a call to the config's URL is refused and reaches no other program.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.bind(("127.0.0.1", RECORDED_PORT))
        yield Installation(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "installation"), simulator)


@pytest.fixture
def redis_client(installation):
    with installation.start_redis() as client:
        yield client


@pytest.fixture(params=["sqlite", "redis"])
def ledger_installation(request, installation):
    """Both stores hold the same spend."""
    if request.param == "redis":
        load_redis_dump(request.getfixturevalue("redis_client"))
    return installation


def test_the_config_is_valid(installation):
    output = installation.run_cli("check")
    assert [name for name in installation.config["models"] if name not in output] == []


@pytest.mark.parametrize("month", ["2026-10", "2026-11"])
def test_spend_reports_every_account(ledger_installation, month):
    groups = [f"--by={name}" for name in ("day", "key", "alias", "target")]
    report = json.loads(ledger_installation.run_cli("spend", "--json", f"--month={month}", *groups))
    expected_rows = read_json("expected/spend.json")[month]["rows"]
    assert select_expected_fields(report["rows"], expected_rows) == list(map(pytest.approx, expected_rows))


@pytest.mark.parametrize(
    ("setting", "budget", "expected_status"),
    [
        # The key spent $0.0354 in October, $0.0236 on 1 November, and $0.0118 in each of two processes on the 2nd.
        ("monthly_budget_usd", 0.047, 402),
        ("monthly_budget_usd", 0.048, 200),
        ("daily_budget_usd", 0.023, 402),
        ("daily_budget_usd", 0.024, 200),
    ],
)
def test_stored_spend_counts_against_a_budget(ledger_installation, setting, budget, expected_status):
    ledger_installation.config["keys"]["monthly"][setting] = budget
    ledger_installation.connect_simulator()
    with ledger_installation.start_gateway() as gateway:
        assert ledger_installation.send_request(gateway, EXCHANGES["monthly"])["status"] == expected_status


def test_stored_rate_and_slots_still_limit_requests(ledger_installation):
    ledger_installation.connect_simulator()
    with ledger_installation.start_gateway() as gateway:
        statuses = [ledger_installation.send_request(gateway, exchange)["status"] for exchange in EXCHANGES["rates"]]
    assert statuses == [429, 429, 429]


def test_cached_replies_in_redis_are_served(installation, redis_client):
    load_redis_dump(redis_client)
    with installation.start_gateway() as gateway:
        responses = {
            exchange["id"]: installation.send_request(gateway, exchange) for exchange in EXCHANGES["cache_hits"]
        }
    assert_matches(responses, {exchange["id"]: exchange["response"] for exchange in EXCHANGES["cache_hits"]})


def test_a_billed_failure_in_redis_is_not_paid_for_again(installation, redis_client):
    load_redis_dump(redis_client)
    with installation.start_gateway() as gateway:
        response = installation.send_request(gateway, EXCHANGES["billed_failure"])
    expected = EXCHANGES["billed_failure"]["response"]
    assert response["status"] == expected["status"]
    assert response["headers"] == expected["headers"]
    assert response["body"]["error"]["message"] == expected["body"]["error"]["message"]


def test_new_cached_replies_have_the_stored_field_names(installation, redis_client):
    """A reader ignores an unknown field, so a renamed field with a default shows only in what is written."""
    installation.connect_simulator()
    with installation.start_gateway() as gateway:
        for exchange in EXCHANGES["cache_hits"]:
            installation.send_request(gateway, exchange)
    cache_entries = [msgspec.msgpack.decode(redis_client.get(name)) for name in redis_client.keys("probity:v1:cache:*")]
    stored = [entry["decoded"] for name, entry in REDIS_DUMP["keys"].items() if ":cache:" in name]
    assert collect_stored_names(stored) - collect_stored_names(cache_entries) == set()


@pytest.mark.parametrize(("suffix", "read_rows"), [("jsonl", read_json_lines), ("csv", read_csv)])
def test_journal_export_has_every_entry(installation, suffix, read_rows):
    installation.run_cli("journal", "export", "-o", f"exported.{suffix}")
    assert_matches(read_rows(installation.directory / f"exported.{suffix}"), read_rows(f"expected/journal.{suffix}"))


def test_journal_entries_are_found_by_request_id(installation):
    expected = {}
    for entry in read_json_lines("expected/journal.jsonl"):
        # An export adds `labels`, and moves the content into `request`.
        del entry["labels"]
        if request := entry.pop("request", None):
            entry["content"] = request.get("state", request.get("input"))
        expected.setdefault(entry["id"], []).append(entry)
    with installation.start_gateway() as gateway:
        entries = {name: gateway.get(f"/v1/journal/{name}", "ops-secret").json()["entries"] for name in expected}
    assert_matches(entries, expected)


def test_drift_reads_the_rollups(installation):
    assert_matches(json.loads(installation.run_cli("journal", "drift", "--json")), read_json("expected/drift.json"))


def index_questions(page):
    """Key each question's summary by alias and name, and its option shares by option, since their order has changed."""
    summaries = {}
    for summary in page["questions"]:
        options = [top["answer"] for top in summary["tops"]]
        summary["tops"] = {top["answer"]: top["counts"] for top in summary["tops"]}
        for source in summary["sources"]:
            source["shares"] = dict(zip(options, source["shares"], strict=True))
        summaries[summary["alias"], summary["question"]["name"]] = summary
    return summaries


def test_the_questions_page_reads_the_rollups(installation):
    (stored_page,) = (page["body"] for page in read_json_lines("expected/console.jsonl") if "questions" in page["body"])
    expected, summaries = index_questions(stored_page), {}
    with installation.start_gateway() as gateway:
        for alias in stored_page["aliases"]:
            summaries |= index_questions(gateway.get(f"/console/questions?alias={alias}", "ops-secret").json())
    # Release 0.2.0 listed this question twice, because one dialect has "" for a missing option description.
    assert summaries["refusing", "team"]["answers"] == 2 * expected.pop(("refusing", "team"))["answers"]
    assert_matches(summaries, expected)


def test_the_console_reads_the_rollups(installation):
    expected = {page["path"]: page["body"] for page in read_json_lines("expected/console.jsonl")}
    del expected["/console/questions"]
    with installation.start_gateway() as gateway:
        pages = {path: gateway.get(path, "ops-secret").json() for path in expected}
    for path, page in expected.items():
        if "series" in page:
            del page["worker"]  # a process id
            pages[path]["series"] = [point for point in pages[path]["series"] if point["requests"]]
            for target in page["targets"]:
                del target["health"]  # derived from the counts, and not stored
    assert_matches(pages, expected)


def replay_journal_traffic(installation):
    installation.connect_simulator()
    with installation.start_gateway() as gateway:
        for exchange in (*EXCHANGES["uncached"], EXCHANGES["calibrated_batch"], *EXCHANGES["cache_hits"]):
            installation.send_request(gateway, exchange)
        shadow_query = f"SELECT 1 FROM probity_entries WHERE result IS NULL AND at > {TIMESTAMP * 1e6}"
        wait_until(lambda: len(installation.query_journal(shadow_query)) == 2)


def test_new_journal_entries_have_the_stored_field_names_and_hashes(installation):
    digests = installation.query_journal("SELECT digest FROM probity_question_sets ORDER BY digest")
    replay_journal_traffic(installation)
    query = "SELECT outcome, content_hash FROM probity_entries WHERE key = 'app' AND at {} " + str(TIMESTAMP * 1e6)
    stored, written = (installation.query_journal(query.format(operator)) for operator in "<>")
    stored_names, written_names = (
        collect_stored_names([json.loads(outcome) for outcome, _ in rows]) for rows in (stored, written)
    )
    assert stored_names - written_names == set()
    assert {content_hash for _, content_hash in written} <= {content_hash for _, content_hash in stored}
    assert installation.query_journal("SELECT digest FROM probity_question_sets ORDER BY digest") == digests


def test_new_journal_entries_are_added_to_the_stored_rollups(installation):
    """The hour's requests to these aliases are sent a second time, so each of their totals doubles."""

    def read_totals():
        with installation.start_gateway() as gateway:
            pages = [
                gateway.get(f"/console/questions?alias={alias}", "ops-secret").json()
                for alias in ("shadowed", "shadow-down", "calibrated", "escalated")
            ]
        return {
            (*question, source["role"], source["model"]): source
            for page in pages
            for question, summary in index_questions(page).items()
            for source in summary["sources"]
        }

    stored = read_totals()
    replay_journal_traffic(installation)
    updated = read_totals()
    assert updated.keys() == stored.keys() != set()
    for name, source in stored.items():
        averages = {field: source[field] for field in ("mean", "shares", "at_least_0_9", "agreement")}
        assert_matches(updated[name], {"answers": 2 * source["answers"], **averages})


def select_calibrated_top_probabilities(value):
    """Keep only the top probability of each calibrated choice: a migrated map divides the remainder differently."""
    if isinstance(value, list):
        return list(map(select_calibrated_top_probabilities, value))
    if not isinstance(value, dict):
        return value
    value = {name: select_calibrated_top_probabilities(child) for name, child in value.items()}
    if value.get("type") == "choice":
        value["probabilities"] = {value["choice"]: value["probabilities"][value["choice"]]}
    for answer in value["answers"] if "overconfident-simulated" in value.get("models", ()) else ():
        if answer["type"] == "ChoiceAnswer":
            answer["probabilities"] = answer["probabilities"][answer["chosen"]]
    return value


def test_the_calibration_file_gives_the_same_answers(installation):
    installation.connect_simulator()
    with installation.start_gateway() as gateway:
        response = installation.send_request(gateway, EXCHANGES["calibrated_batch"])
    assert_matches(response, select_calibrated_top_probabilities(EXCHANGES["calibrated_batch"]["response"]))


@pytest.mark.parametrize("comparison", read_json("expected/compare.json"), ids=["tickets", "boxes"])
def test_compare_reuses_every_saved_answer(installation, comparison):
    installation.connect_simulator()
    report, expected = json.loads(installation.run_cli(*comparison["arguments"])), comparison["report"]
    assert installation.simulator.call_counts == {}
    assert_matches(report["aliases"], expected["aliases"])
    expected_pairs = [{name: pair[name] for name in ("questions", "worst")} for pair in expected["comparisons"]]
    assert_matches(report["comparisons"], expected_pairs)


def test_new_saved_answers_have_the_stored_file_names_and_fields(installation):
    def read_saved_answers(directory):
        files = {path.name: read_json_lines(path) for path in directory.glob("state/answers-*.jsonl")}
        for line in (line for lines in files.values() for line in lines):
            line["time"], line["answered"]["seconds"] = type(line["time"]), type(line["answered"]["seconds"])
            # Tokens are stored if a price gives the cost. OpenRouter's model had no price in the release's config.
            line["tokens"] = [counts for counts in line["tokens"] if not counts[0].startswith("openrouter/")]
        return select_calibrated_top_probabilities(files)

    installation.connect_simulator()
    shutil.rmtree(installation.directory / "state")
    for comparison in read_json("expected/compare.json"):
        installation.simulator.faults = comparison["faults"]
        installation.run_cli(*comparison["arguments"])
    assert_matches(read_saved_answers(installation.directory), read_saved_answers(FIXTURE_DIRECTORY))


@pytest.mark.parametrize("suffix", RUN_OPTIONS)
def test_an_interrupted_run_resumes_with_only_its_missing_row(installation, suffix):
    installation.connect_simulator()
    output = installation.directory / f"run/output.{suffix}"
    # The exit status is 1 because the second row is invalid.
    installation.run_cli("run", f"run/tickets.{suffix}", *RUN_OPTIONS[suffix], "-o", output, expected_status=1)
    assert installation.simulator.call_counts == {"typesafe": 1}
    assert output.read_bytes() == (FIXTURE_DIRECTORY / f"expected/output.{suffix}").read_bytes()
