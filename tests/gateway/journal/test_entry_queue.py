"""The write queue at its memory limit."""

import threading
from contextlib import contextmanager

from probity.gateway.cli import export
from probity.gateway.config.loader import ConfigSource
from probity.gateway.journal.database import JournalDatabase
from probity.gateway.journal.entry import StoredOutcome
from probity.gateway.journal.entry_queue import EntryQueue
from probity.gateway.journal.writer import JournalWriter
from probity.gateway.telemetry.metrics import Metrics
from tests.support.journals import make_rows, open_database, write_journal_config

OUTCOME = StoredOutcome([("y", None, 0.7)], "jev-1.14.0")


@contextmanager
def pause_writer(config_path, monkeypatch):
    """Yield a writer that writes nothing until the block ends, as if all entries arrived at once."""
    resume_event, write = threading.Event(), JournalDatabase.write
    monkeypatch.setattr(JournalDatabase, "write", lambda database, rows: (resume_event.wait(), write(database, rows)))
    monkeypatch.setattr("probity.gateway.journal.writer._CLOSE_TIMEOUT_SECONDS", 60)
    writer = JournalWriter(ConfigSource(config_path).load(), Metrics())
    try:
        yield writer
    finally:
        resume_event.set()
        writer.close()


def write_burst(tmp_path, monkeypatch, **sizes):
    config_path = write_journal_config(tmp_path, content=True)
    with pause_writer(config_path, monkeypatch) as writer:
        for row in make_rows("large", range(40), **sizes):
            writer.add(row.record, 0.5, OUTCOME)
        for row in make_rows("app", range(50, 150), content_bytes=1000):
            writer.add(row.record, 0.5, OUTCOME)
    with open_database(config_path) as database:
        return list(database.iter_entries(key="large")), list(database.iter_entries(key="app"))


def test_forty_entries_of_2_mb_are_all_kept_and_omitted_content_is_logged(tmp_path, monkeypatch, caplog):
    large_entries, other_entries = write_burst(tmp_path, monkeypatch, content_bytes=2_000_000)
    omitted_count = sum(entry.content is None for entry in large_entries)
    logged_counts = [record.args[0] for record in caplog.records if "kept without their content" in record.message]
    assert [len(entry.outcome.answers) for entry in large_entries] == [1] * 40
    assert 0 < omitted_count < 30
    assert sum(logged_counts) == omitted_count
    assert len(other_entries) == 100
    assert [entry for entry in other_entries if not entry.content] == []


def test_forty_entries_with_distinct_2_mb_questions_are_all_kept(tmp_path, monkeypatch, caplog):
    large_entries, other_entries = write_burst(tmp_path, monkeypatch, question_bytes=2_000_000)
    truncated_entries = [entry for entry in large_entries if not entry.questions.descriptions]
    assert [entry.cost_usd for entry in large_entries] == [0.5] * 40
    assert b'"dialect":"typesafe"' in export.render_jsonl_line(truncated_entries[0])
    assert "key 'large' were kept without their content, questions and answers" in caplog.text
    assert len(other_entries) == 100
    assert [entry for entry in other_entries if not entry.content] == []


def test_a_key_that_exhausts_its_share_leaves_space_for_others():
    queue = EntryQueue(100_000)
    losses = [queue.add(row.record, None, OUTCOME) for row in make_rows("flood", range(1000))]
    assert losses[-1] == "entry"
    assert [queue.add(row.record, None, OUTCOME) for row in make_rows("app", range(20))] == [None] * 20


def test_many_keys_together_stay_within_the_limit_and_release_all_of_it():
    queue = EntryQueue(100_000)
    for key in map(str, range(50)):
        for row in make_rows(key, range(10), content_bytes=3000, question_bytes=3000):
            queue.add(row.record, None, OUTCOME)
    assert 90_000 < queue.byte_count <= 100_000
    queue.remove_oldest(len(queue))
    assert queue.byte_count == 0


def test_a_queued_shadow_does_not_retain_the_content():
    queue, (row,) = EntryQueue(100_000), make_rows("app", [0], content_bytes=3000)
    queue.add(row.record, None, StoredOutcome(shadow="other"))
    assert queue.peek_batch(1, 1)[0].record.content is None
