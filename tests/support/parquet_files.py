"""Parquet inputs for the file commands."""

import uuid
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import sheets

RUN_ARGUMENTS = ("run", "in.parquet", *sheets.TABLE_OPTIONS, "--model", "m")

_NANOSECONDS = 1_700_000_000_123_456_789
_UUID = uuid.UUID(int=7)
TYPED_COLUMNS = {
    "id": (pa.int64(), 2**63 - 1, 2**63 - 1),
    "handle": (pa.large_string(), "@ada", "@ada"),
    "flag": (pa.bool_(), True, True),
    "ratio": (pa.float32(), 0.1, 0.1),
    "price": (pa.decimal128(20, 10), Decimal("1E-10"), "0.0000000001"),
    "day": (pa.date32(), date(9999, 12, 31), "9999-12-31"),
    "zoned": (pa.timestamp("ns", "Europe/Paris"), _NANOSECONDS, "2023-11-14 23:13:20.123456789+0100"),
    "unknown_zone": (pa.timestamp("ms", "Mars/Olympus"), 0, "1970-01-01 00:00:00Z"),
    "wait": (pa.duration("ns"), 5, "5 ns"),
    "blob": (pa.binary(), b"\xff\x00", "/wA="),
    "uuid": (pa.uuid(), _UUID.bytes, str(_UUID)),
    "category": (pa.dictionary(pa.int32(), pa.string(), ordered=True), "high", "high"),
    "tags": (pa.list_(pa.dictionary(pa.int32(), pa.string())), ["a", None], ["a", None]),
    "counts": (pa.map_(pa.int8(), pa.string()), [(1, "a")], {"1": "a"}),
    "order": (pa.struct({"at": pa.list_(pa.timestamp("ns"))}), {"at": [1]}, {"at": ["1970-01-01 00:00:00.000000001"]}),
    "nothing": (pa.null(), None, None),
}
"""Each column's Arrow type, a value, and that value in JSON."""


def write_typed_table(directory):
    """Write in.parquet, with a row group of values and one of nulls, and the questions."""
    columns = {name: pa.array([value, None], data_type) for name, (data_type, value, _) in TYPED_COLUMNS.items()}
    write_input(directory, pa.table({"body": ["first", "second"], **columns}), row_group_size=1)


def write_tickets(directory, count, **options):
    """Write in.parquet, with the rows of `sheets.write_tickets` and a boolean label, and the questions."""
    rows = [
        {"id": int(ticket_id), "body": body, "is_fraud": fraud == "yes", "team": team}
        for ticket_id, body, fraud, team in sheets.generate_tickets(count)[1:]
    ]
    write_input(directory, pa.Table.from_pylist(rows), **options)


def write_input(directory, table, **options):
    (directory / "questions.yaml").write_text(sheets.QUESTIONS)
    pq.write_table(table, directory / "in.parquet", **options)


def read_table(path):
    """Read one row group at a time, because pyarrow cannot join those of a nested dictionary column."""
    with pq.ParquetFile(path) as file:
        return pa.concat_tables(map(file.read_row_group, range(file.num_row_groups)))


def fail_rows(path, row_indexes):
    """Give some rows of the output `path` a retryable error."""
    table = read_table(path)
    errors = ["timeout: No answer." if index in row_indexes else None for index in range(table.num_rows)]
    pq.write_table(table.drop_columns("probity.error").append_column("probity.error", [errors]), path)
