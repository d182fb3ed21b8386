"""The SQL operations on `ledger.db`."""

from probity.gateway.stores.backend import RETENTION_DAYS, Account, AccountLine, format_epoch_day
from probity.gateway.stores.sqlite_tables import LedgerTables


def test_a_stored_account_is_not_replaced_by_an_earlier_revision():
    tables = LedgerTables.open(None)
    for request_count in (5, 2):
        tables.store_account(
            Account("app", "2027-01-01", "p", [AccountLine("m", "t", request_count, usd=request_count)])
        )
    assert [account.usd for account in tables.read_accounts("2027-01-01")] == [5]


def test_pruning_keeps_the_latest_days():
    tables, days = LedgerTables.open(None), [format_epoch_day(day) for day in range(20_500, 20_000, -1)]
    for day in days:
        tables.store_account(Account("app", day, "p", []))
    while tables.prune_oldest_day():
        pass
    assert tables.list_days() == days[: RETENTION_DAYS + 1]
