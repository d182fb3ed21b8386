"""The stored maps of `calibration: auto`, and the lease of a fit, on both databases."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sql

from probity.gateway.journal.calibration_store import LEASE_SECONDS
from probity.gateway.journal.tables import CALIBRATIONS
from probity.gateway.server.calibration import alias_synchronizer
from tests.support.journals import open_database, rollback_to_version_2, write_journal_config
from tests.support.pgbouncer import run_pgbouncer
from tests.support.sampled_journal import SampledJournal


@pytest.fixture
def journal(tmp_path, journal_config):
    with open_database(write_journal_config(tmp_path, **journal_config)) as database:
        journal = SampledJournal(database)
        journal.add_pairs(100)
        journal.fit_if_due()
        yield journal


def update_row(journal, **values):
    with journal.database.open_connection(writes=True) as connection:
        connection.execute(CALIBRATIONS.update().values(**values))
        connection.commit()


def test_a_lease_has_one_holder_until_it_is_released(journal):
    store, key = journal.database.calibrations, journal.key
    assert [store.acquire_lease(key, holder) for holder in "aba"] == [True, False, True]
    store.release_lease(key, "a")
    assert store.acquire_lease(key, "b")


@pytest.mark.parametrize("shift_seconds", [-LEASE_SECONDS - 1, 3600], ids=["expired", "clock stepped back"])
def test_a_holder_that_lost_its_lease_cannot_store_a_fit(journal, shift_seconds):
    store, key = journal.database.calibrations, journal.key
    store.acquire_lease(key, "a")
    update_row(journal, lease_expires_at=CALIBRATIONS.c.lease_expires_at + shift_seconds)
    assert store.acquire_lease(key, "b")
    assert not store.update(key, lambda progress, _now: progress, lease_holder="a")


def test_maps_with_one_changed_digit_are_damaged_and_are_fitted_again(journal):
    update_row(journal, maps=sql.func.replace(CALIBRATIONS.c.maps, '"row_count":100', '"row_count":101'))
    restarted = SampledJournal(journal.database)
    assert restarted.update_state().is_damaged
    assert restarted.list_maps() == []
    restarted.fit_if_due()
    assert restarted.index.state == (journal.index.calibration, restarted.index.state.progress, False)


@pytest.mark.parametrize("digest", ["", "other"], ids=["missing", "damaged"])
def test_a_running_worker_restores_lost_maps(journal, digest):
    update_row(journal, maps="{", maps_digest=digest, revision=CALIBRATIONS.c.revision + 1)
    journal.update_state()
    assert journal.list_maps() == [("wording", "v1", 100)]
    assert journal.database.calibrations.read_maps(journal.key) == journal.index.calibration


def test_a_running_worker_finds_damage_that_changes_no_revision(journal, monkeypatch, caplog):
    monkeypatch.setattr(alias_synchronizer, "VERIFY_INTERVAL_SECONDS", 0)
    update_row(journal, maps="junk")
    journal.update_state()
    assert "The stored calibration maps of m are damaged" in caplog.text
    assert journal.database.calibrations.read_maps(journal.key) == journal.index.calibration


def test_damaged_progress_is_counted_again(journal):
    update_row(journal, progress="[", revision=CALIBRATIONS.c.revision + 1)
    assert journal.list_pair_counts() == [("wording", "fraud", 100)]


def test_a_reader_does_not_migrate(journal):
    rollback_to_version_2(journal.database)
    assert not journal.database.calibrations.is_migrated()


@pytest.mark.slow
def test_lease_through_pgbouncer_ignores_the_replicas_clocks(tmp_path, postgres_url, monkeypatch):
    with run_pgbouncer(postgres_url, pool_size=2) as url, open_database(write_journal_config(tmp_path, url=url)) as db:
        journal = SampledJournal(db)
        journal.add_pairs(100)
        assert journal.fit_if_due()
        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(lambda holder: db.calibrations.acquire_lease(journal.key, holder), "abcdefgh")) == 1
        skewed_time = time.time() + 7200
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: skewed_time)
            assert not db.calibrations.acquire_lease(journal.key, "skewed")
