"""The journal's SQLite file: retention, size, and concurrent opening."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sql

from probity.gateway.journal.rollups import DAY
from tests.support.journals import (
    ONE_QUESTION,
    create_answer_sampler,
    fill_journal,
    generate_rows,
    open_database,
    prune_fully,
    write_journal_config,
)


def test_expired_entries_and_their_questions_are_erased(tmp_path):
    config_path, sampler = write_journal_config(tmp_path, keep_days=2), create_answer_sampler()
    expired_questions = {"expired": ("noul", "EXPIRED TEXT", None)}
    fill_journal(config_path, generate_rows(range(3 * DAY, 3 * DAY + 2500), sampler, questions=expired_questions))
    fill_journal(config_path, generate_rows(range(DAY, DAY + 1200), sampler, questions=ONE_QUESTION))
    with open_database(config_path) as database:
        prune_fully(database)
        timestamps = [entry.timestamp for entry in database.iter_entries()]
        assert len(list(database.iter_question_sets(None, 0))) == 1
    assert len(timestamps) == 1200
    assert timestamps == sorted(timestamps)
    assert b"EXPIRED TEXT" not in (tmp_path / ".probity/journal.db").read_bytes()


@pytest.mark.slow
def test_oldest_entries_are_evicted_when_the_file_exceeds_max_bytes(tmp_path):
    config_path, sampler = write_journal_config(tmp_path, max_bytes=2**21), create_answer_sampler()
    for max_age in range(40_000, 0, -1000):
        rows = list(generate_rows(range(max_age, max_age - 1000, -1), sampler, questions=ONE_QUESTION))
        with open_database(config_path) as database:
            database.write(rows)
            prune_fully(database)
    with open_database(config_path) as database:
        timestamps = [entry.timestamp for entry in database.iter_entries()]
    assert timestamps[-1] == rows[-1].record.timestamp
    assert 5000 < len(timestamps) < 10_000
    assert (tmp_path / ".probity/journal.db").stat().st_size < 1.25 * 2**21


def test_concurrent_threads_create_one_engine(tmp_path, monkeypatch):
    create_engine, engines = sql.create_engine, []

    def create_engine_after_delay(*arguments, **options):
        time.sleep(0.1)
        engines.append(create_engine(*arguments, **options))
        return engines[-1]

    monkeypatch.setattr(sql, "create_engine", create_engine_after_delay)
    with open_database(write_journal_config(tmp_path)) as database, ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: list(database.iter_entries()), range(3)))
    assert results == [[]] * 3
    assert len(engines) == 1
