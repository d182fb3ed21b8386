"""`journal export` writes Parquet, and `journal label` reads it."""

import sys
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.label_files import ImportJournal
from tests.support.parquet_files import read_table


@pytest.fixture
def journal(tmp_path):
    return ImportJournal(tmp_path)


def import_columns(journal, **columns):
    pq.write_table(pa.table(columns), journal.directory / "labels.parquet")
    return journal.run_command("label", "labels.parquet", *(f"--label={name}" for name in columns if name != "id"))


def test_integer_ids_and_typed_labels_are_exact(journal):
    journal.add_entries(str(2**63 - 1), str(2**63 - 2), "3")
    import_columns(journal, id=[2**63 - 1, 2**63 - 2, 3], fraud=[True, False, None], stars=[3.0, float("nan"), None])
    assert journal.read_labels() == {str(2**63 - 1): [1, 2], str(2**63 - 2): [0]}


def test_string_ids_are_matched_exactly(journal):
    journal.add_entries("007", "7", "'@ada", "@ada")
    import_columns(journal, id=["7", "'@ada"], fraud=["yes", "no"])
    assert journal.read_labels() == {"7": [1], "'@ada": [0]}


def test_export_is_typed_and_its_labels_can_be_imported(journal, tmp_path):
    journal.add_entries("@ada")
    import_columns(journal, id=["@ada"], fraud=[False], team=["=sales"])
    journal.run_command("export", "-o", "out.parquet")
    (row,) = read_table(tmp_path / "out.parquet").to_pylist()
    expected = {"id": "@ada", "state": None, "fraud.answer": True, "stars.score": 1.5, "team.label": "=sales"}
    assert {name: row[name] for name in expected} == expected
    assert row["time"].astimezone(UTC) == datetime.fromisoformat(journal.list_entries()[0].iso_time)
    assert "1 unchanged" in journal.run_command("label", "out.parquet", "--label", "fraud=fraud.label").stdout


def test_empty_export_is_readable(journal, tmp_path):
    journal.add_entries("a")
    journal.run_command("export", "--since", "2999-01-01", "-o", "out.parquet")
    assert pq.read_metadata(tmp_path / "out.parquet").num_rows == 0


def test_export_without_the_extra_creates_no_file(journal, tmp_path, monkeypatch):
    journal.add_entries("a")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "probity[parquet]" in journal.run_command("export", "-o", "out.parquet").stderr
    assert not (tmp_path / "out.parquet").exists()
