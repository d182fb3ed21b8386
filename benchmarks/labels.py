"""Measures the import of labels, `journal accuracy` and the review queue on a large journal of simulated decisions."""

import csv
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec import structs

from benchmarks.measurement import measure_command
from benchmarks.subjects import BENCHMARK_COMMAND
from probity.gateway.journal.entry import StoredAttempt, StoredOutcome
from probity.gateway.journal.entry_row import EntryRow
from tests.support.harness import build_alias, build_config
from tests.support.journals import fill_journal, generate_rows, make_rows, open_database
from tests.support.processes import http_client, start_gateway_process, write_config

_SPAN_SECONDS = 7.9 * 86400
_RARE_ENTRY_COUNT = 20
_REVIEW_ITEM_COUNT = 15
_WRITE_INTERVAL_SECONDS = 0.1
_DISTINCT_OUTCOME_COUNT = 10_007  # a prime, so that labelled entries have every outcome


def build_label_config():
    aliases = {name: build_alias("typesafe") for name in ("m", "rare")}
    return build_config(aliases, "http://127.0.0.1:9", journal={"keep_days": 30, "content": True})


def create_journal_and_labels(directory, entry_count):
    """Write a config, its journal, and labels.csv, which labels the yes/no question of a tenth of the entries."""
    directory.mkdir()
    rng = random.Random(0)
    template = next(generate_rows([_SPAN_SECONDS], list, content=json.dumps("I was charged twice for my order.")))
    probabilities = [rng.randint(0, 100) / 100 for _ in range(_DISTINCT_OUTCOME_COUNT)]
    trail = [StoredAttempt("typesafe/jev-latest", "ok", 0, 212.4, template.cost)]
    other_answers = [("c", 0.55, 1, [0.1, 0.7, 0.2]), ("s", 0.55, 1.5, [0.2, 0.1, 0.7])]
    rows = [
        EntryRow.from_outcome(
            template.record,
            template.cost,
            StoredOutcome([("y", None, probability), *other_answers], "jev-1.14.0", trail=trail),
        )
        for probability in probabilities
    ]

    def iter_rows():
        for index in range(entry_count):
            row = rows[index % len(rows)]
            is_rare = index % (entry_count // _RARE_ENTRY_COUNT) == 1
            record = structs.replace(
                row.record,
                timestamp=row.record.timestamp + int(_SPAN_SECONDS * 1e6 * index / entry_count),
                request_id=str(10**7 + index),
                key_name="rare" if is_rare else "app",
                alias="rare" if is_rare else "m",
            )
            yield structs.replace(row, record=record)

    with (directory / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["order", "refund"])
        for index in rng.sample(range(entry_count), entry_count // 10):
            writer.writerow([10**7 + index, int(rng.random() < probabilities[index % len(rows)])])
    fill_journal(write_config(directory / "probity.yaml", build_label_config()), iter_rows())


def measure_labels(directory):
    """Measure the journal that `create_journal_and_labels` wrote in `directory`."""

    def measure_journal_command(*arguments):
        return measure_command([*BENCHMARK_COMMAND, "journal", *arguments], poll_seconds=0.05, cwd=directory)

    write_seconds = []
    with open_database(directory / "probity.yaml") as database, ThreadPoolExecutor(1) as pool:
        future = pool.submit(measure_journal_command, "label", "labels.csv", "--id", "order", "--label", "refund")
        while not future.done():
            rows, start_time = list(make_rows("writer", [0])), time.monotonic()
            database.write(rows)
            write_seconds.append(time.monotonic() - start_time)
            time.sleep(_WRITE_INTERVAL_SECONDS)
    usages = {
        "import": future.result(),
        "accuracy": measure_journal_command("accuracy", "--json", "--precision", "0.9"),
        "default": measure_journal_command("accuracy", "--json", "--default-label", "refund=no", "--min-age", "1d"),
    }
    metrics = {f"{name}_{unit}": value for name, usage in usages.items() for unit, value in usage._asdict().items()}
    return metrics | {"max_write_ms": 1000 * max(write_seconds)} | _measure_review(directory)


def _measure_review(directory):
    """Return the slowest response with the next item, including the first, for a frequent and a rare alias."""

    def measure_next_item_ms(alias):
        start_time = time.monotonic()
        response = http_client.post(f"{gateway.url}/console/review/next", params={"alias": alias}, json={})
        assert response.json().get("item"), f"expected a review item, got {response.text}"
        return 1000 * (time.monotonic() - start_time)

    with start_gateway_process(directory, build_label_config(), program=BENCHMARK_COMMAND) as gateway:
        gateway.get("/console/review").raise_for_status()  # as opening the page does
        return {
            f"review_{alias}_ms": max(measure_next_item_ms(alias) for _ in range(_REVIEW_ITEM_COUNT))
            for alias in ("m", "rare")
        }
