"""The entry filter, as SQL and as a Python predicate."""

import pytest
from msgspec import structs

from probity.gateway.journal.entry import StoredOutcome
from probity.gateway.journal.entry_filter import EntryFilter, FilterFields
from tests.support.journals import generate_rows, make_rows, open_database, write_journal_config

ENTRY_FIELDS = [
    FilterFields("m", "app", "ok", "v1"),
    FilterFields("m", "other", "cached", "v2"),
    FilterFields("n", "app", "timeout", ""),
]


@pytest.mark.parametrize(
    ("entry_filter", "expected_indexes"),
    [
        (EntryFilter(), [0, 1, 2]),
        (EntryFilter(key=""), []),
        (EntryFilter(key="app", alias="m"), [0]),
        (EntryFilter(model="v2"), [1]),
        (EntryFilter(result="cached"), [1]),
        (EntryFilter(result="error"), [2]),
    ],
)
def test_sql_and_python_select_the_same_entries(tmp_path, entry_filter, expected_indexes):
    with open_database(write_journal_config(tmp_path)) as database:
        for index, fields in enumerate(ENTRY_FIELDS):
            (template,) = make_rows(fields.key, [index])
            record = structs.replace(template.record, alias=fields.alias, batch_index=index)
            error = {"code": "timeout"} if fields.result == "timeout" else None
            outcome = StoredOutcome(model=fields.model, error=error, cache="hit" if fields.result == "cached" else "")
            database.write([template.from_outcome(record, None, outcome)])
        sql_indexes = [header.batch_index for header, _ in database.list_newest_entries(entry_filter, 10)]
    python_indexes = [index for index, fields in enumerate(ENTRY_FIELDS) if all(entry_filter.build_conditions(fields))]
    assert sql_indexes == expected_indexes
    assert python_indexes == expected_indexes


@pytest.mark.slow
def test_filter_matches_a_model_name_that_postgres_cannot_index(tmp_path, postgres_url):
    model = "a\0" + "b" * 9000
    with open_database(write_journal_config(tmp_path, url=postgres_url)) as database:
        database.write(list(generate_rows([1], lambda: [("y", None, 0.5)], model)))
        entries = database.list_newest_entries(EntryFilter(model=model), 5)
    assert [outcome.model for _, outcome in entries] == [model]
