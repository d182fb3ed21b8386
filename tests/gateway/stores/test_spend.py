"""The aggregation of ledger accounts."""

from probity.gateway.stores.backend import Account, AccountLine
from probity.gateway.stores.spend import SpendTotals, aggregate_spend, sum_usd_by

ACCOUNTS = [
    Account("app", "2027-01-01", "p1", [AccountLine("m", "a", 1, 2, 3, 4.0, 0.5, 6, 7), AccountLine("m", "", 1)]),
    Account("app", "2027-01-02", "p2", [AccountLine("m", "a", 10, 20, 30, 40.0, 5.0, 60, 70)]),
    Account("other", "2027-01-02", "p2", [AccountLine("m", "a", usd=0.25)]),
]


def test_every_counter_is_summed_by_group():
    assert aggregate_spend(ACCOUNTS, ["key", "target"]) == {
        ("app", "a"): SpendTotals(11, 22, 33, 44.0, 5.5, 66, 77),
        ("app", ""): SpendTotals(requests=1),
        ("other", "a"): SpendTotals(usd=0.25),
    }


def test_usd_is_summed_by_one_dimension():
    assert sum_usd_by(ACCOUNTS, "day") == {"2027-01-01": 4.0, "2027-01-02": 40.25}


def test_totals_have_every_counter_of_an_account_line():
    assert ("alias", "target", *SpendTotals.__struct_fields__) == AccountLine.__struct_fields__
