"""The ledger with a backend that stalls, or fails during a flush."""

import asyncio
import threading

import pytest

from probity.gateway.core.caller import SHADOW_CALLER
from probity.gateway.core.interface import Decision, build_cancelled_error
from probity.gateway.stores.connection import StoreUnavailableError, run_background_tasks
from probity.gateway.stores.ledger import Ledger
from probity.gateway.stores.sqlite_backend import SqliteBackend
from probity.gateway.telemetry.metrics import Metrics
from tests.support.virtual_clock import use_virtual_clock


class FlakyBackend:
    """A backend whose writes take 0.2 s, and whose second write fails."""

    def __init__(self):
        self.write_count, self.stored_revision = 0, None

    async def store_account(self, account):
        self.write_count = write_number = self.write_count + 1
        await asyncio.sleep(0.2)
        if write_number == 2:
            raise StoreUnavailableError
        self.stored_revision = account.revision

    async def prune(self):
        pass


@use_virtual_clock
async def test_failed_write_of_a_newer_revision_is_retried_after_an_older_one_succeeds():
    ledger = Ledger(store := FlakyBackend(), None)
    async with run_background_tasks([ledger.run_flush_loop()]):
        ledger.record(SHADOW_CALLER, "m", Decision(outcome=build_cancelled_error()))
        while not store.write_count:
            await asyncio.sleep(0.1)
        ledger.record(SHADOW_CALLER, "m", Decision(outcome=build_cancelled_error()))
        await ledger.close()
    assert store.stored_revision == 2


@pytest.mark.slow
def test_stalled_disk_is_reported_as_failed_before_it_recovers(tmp_path):
    store, disk_recovered = SqliteBackend(tmp_path, Metrics()), threading.Event()

    async def run_stalled_command():
        async with run_background_tasks([store.serve()]):
            try:
                with pytest.raises(StoreUnavailableError):
                    await asyncio.wait_for(store.run(lambda _tables: disk_recovered.wait()), 10)
                assert not store.is_up
            finally:
                disk_recovered.set()

    asyncio.run(run_stalled_command())
