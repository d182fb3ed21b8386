"""The journal uses no SQL that SQLite 3.34, as on RHEL 9, lacks."""

import re
import sqlite3

from probity.gateway.journal.entry_filter import EntryFilter
from tests.support.journals import make_rows, open_database, prune_fully, rollback_to_version_2, write_journal_config

NEWER_SYNTAX = re.compile(
    r"\b(RETURNING|MATERIALIZED|DROP COLUMN|STRICT|(RIGHT|FULL)( OUTER)? JOIN|DISTINCT FROM|ON CONFLICT DO UPDATE)\b|->"
    r"|\b(unixepoch|format|octet_length|concat|floor|ceil|pow|ln|log|sqrt)\(",
    re.IGNORECASE,
)


def test_no_statement_needs_a_version_after_3_34(tmp_path, monkeypatch):
    statements, connect = [], sqlite3.connect

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_trace)
    with open_database(write_journal_config(tmp_path, max_bytes=2**20)) as database:
        for _ in range(2):
            database.write(list(make_rows("a", [40 * 86400, 86400, 0])))
            database.write(list(make_rows("b", range(3), question_bytes=500_000)))
            rollback_to_version_2(database)
        prune_fully(database)
        database.check()
        assert list(database.iter_entries())
        assert list(database.iter_question_sets(None, 0))
        assert list(database.iter_rollups("requests", 3600, 0))
        assert database.list_newest_entries(EntryFilter(), 1)
        assert database.list_filter_values(None)
    assert any(statement.startswith("DELETE FROM probity_question_sets") for statement in statements)
    assert [statement[:200] for statement in statements if NEWER_SYNTAX.search(statement)] == []
