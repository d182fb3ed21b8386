import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from probity.gateway.datasets.parquet.reader import ParquetTable
from probity.gateway.datasets.parquet.writer import write_batches, write_parquet

MEBIBYTE = 2**20


def test_reading_does_not_load_a_whole_row_group(tmp_path):
    pq.write_table(pa.table({"body": [os.urandom(1024) for _ in range(2**16)]}), tmp_path / "in.parquet")
    initial_bytes = pa.total_allocated_bytes()
    batches = ParquetTable(tmp_path / "in.parquet", "in.parquet").iter_batches()
    assert max(pa.total_allocated_bytes() for _ in batches) - initial_bytes < 16 * MEBIBYTE


def test_large_dictionary_is_not_repeated_for_each_batch(tmp_path):
    table = pa.table({"user": pa.array([f"{index:0200}" for index in range(2**14)]).dictionary_encode()})
    pq.write_table(table, tmp_path / "in.parquet")
    batches = ParquetTable(tmp_path / "in.parquet", "in.parquet").iter_batches()
    with (tmp_path / "out.parquet").open("wb") as file:
        write_batches(file, table.schema, map(pa.table, batches))
    assert pq.read_metadata(tmp_path / "out.parquet").num_row_groups == 1


def test_written_row_groups_are_bounded(tmp_path):
    with (tmp_path / "out.parquet").open("wb") as file:
        write_parquet(file, {"body": "text"}, (["a" * 1024] for _ in range(2**15)))
    assert pq.read_metadata(tmp_path / "out.parquet").num_row_groups == pytest.approx(4, abs=1)
