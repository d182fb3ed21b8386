"""The writer thread when the database is unavailable or rejects a row."""

import random

from msgspec import structs

from probity.gateway.config.loader import ConfigSource
from probity.gateway.core.interface import Decision, build_cancelled_error
from probity.gateway.journal.entry import StoredOutcome, build_stored_outcome
from probity.gateway.journal.writer import JournalWriter
from probity.gateway.telemetry.metrics import Metrics
from tests.support.journals import generate_rows, open_database, write_journal_config
from tests.support.processes import find_free_port, wait_until


def get_dropped_count(metrics):
    return metrics.registry.get_sample_value("probity_telemetry_dropped_total", {"sink": "journal"})


def is_store_down(metrics):
    samples = (sample for family in metrics.registry.collect() for sample in family.samples)
    return any(sample.value for sample in samples if sample.name == "probity_store_down")


def test_queue_is_bounded_while_the_database_is_down(tmp_path, monkeypatch):
    monkeypatch.setattr("probity.gateway.journal.writer.MAX_QUEUED_BYTES", 100_000)
    config_path = write_journal_config(tmp_path, url=f"postgresql://127.0.0.1:{find_free_port()}/none")
    writer = JournalWriter(ConfigSource(config_path).load(), metrics := Metrics())
    (row,) = generate_rows([0], list)
    for _ in range(1000):
        writer.add(row.record, None, build_stored_outcome(Decision(outcome=build_cancelled_error())))
    writer.close()
    assert 800 < get_dropped_count(metrics) < 1000


def test_only_rejected_rows_are_dropped(tmp_path, journal_config):
    config_path, is_postgres = write_journal_config(tmp_path, **journal_config), "url" in journal_config
    writer = JournalWriter(ConfigSource(config_path).load(), metrics := Metrics())
    for index, row in enumerate(generate_rows(range(100), list)):
        record = structs.replace(row.record, batch_index=2**70 if index in (3, 70) else index)
        if index == 9 and is_postgres:  # too long for an index key, even when compressed
            record = structs.replace(record, request_id=random.Random(0).randbytes(9000).hex())
        writer.add(record, None, StoredOutcome())
    writer.close()
    rejected_indexes = {3, 9, 70} if is_postgres else {3, 70}
    with open_database(config_path) as database:
        assert {entry.batch_index for entry in database.iter_entries()} == set(range(100)) - rejected_indexes
    assert get_dropped_count(metrics) == len(rejected_indexes)


def test_error_in_opening_the_database_drops_no_entry(tmp_path, monkeypatch):
    config_path = write_journal_config(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("probity.gateway.journal.database.migrate_schema", None)
        writer = JournalWriter(ConfigSource(config_path).load(), metrics := Metrics())
        (row,) = generate_rows([0], list)
        writer.add(row.record, None, StoredOutcome())
        wait_until(lambda: is_store_down(metrics))
    writer.close()
    with open_database(config_path) as database:
        assert len(list(database.iter_entries())) == 1
