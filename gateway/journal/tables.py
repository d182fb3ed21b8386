"""The journal's schema and migrations, for both SQLite and PostgreSQL. Timestamps are Unix times in microseconds."""

import secrets
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sql

from ...decision.errors import ProbityError
from ..stores.sqlite_tables import NewerFormat

MAX_TIMESTAMP = 2**62
SHARED_KEY = "(shared)"
"""The owner of the rollups that aggregate all keys. No caller key can have this name."""
NO_BATCH_INDEX = -1
"""The `state` of an entry that is not in a batch, where that column is in a primary key and cannot be NULL."""
PER_KEY_KINDS = ("index", "answers")
MIN_READABLE_VERSION = 2
"""Later migrations only add what a reader can do without, so it does not run them, and needs no write."""

_MIGRATION_LOCK = int.from_bytes(b"probity")
_MIGRATION_WINDOW_ROW_COUNT = 20_000


def _build_identity_columns() -> list[sql.Column[Any]]:
    """Return the columns that refer to an entry, in the order of `EntryKey`."""
    return [
        sql.Column("at", sql.BigInteger, nullable=False),
        sql.Column("request_id", sql.Text, nullable=False),
        sql.Column("state", sql.SmallInteger, nullable=False),
        sql.Column("key", sql.Text, nullable=False),
    ]


_metadata = sql.MetaData()
META = sql.Table(
    "probity_journal",
    _metadata,
    sql.Column("version", sql.Integer, nullable=False),
    sql.Column("salt", sql.LargeBinary, nullable=False),
    sql.Column("bytes", sql.BigInteger, nullable=False),
)
QUESTION_SETS = sql.Table(
    "probity_question_sets",
    _metadata,
    sql.Column("digest", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("last_used", sql.BigInteger, nullable=False, index=True),
    sql.Column("size", sql.Integer, nullable=False),
    sql.Column("questions", sql.Text, nullable=False),
)
# A shadow call finishes later, so it is a separate row with the `at`, `request_id` and `state` of its live row.
ENTRIES = sql.Table(
    "probity_entries",
    _metadata,
    sql.Column("at", sql.BigInteger, nullable=False, index=True),
    sql.Column("request_id", sql.Text, nullable=False, index=True),
    sql.Column("state", sql.SmallInteger),
    sql.Column("key", sql.Text, nullable=False),
    sql.Column("alias", sql.Text, nullable=False),
    sql.Column("question_set", sql.BigInteger, nullable=False),
    sql.Column("cost_usd", sql.Double),
    sql.Column("size", sql.Integer, nullable=False),
    sql.Column("content_hash", sql.LargeBinary, nullable=False),
    sql.Column("outcome", sql.Text, nullable=False),
    sql.Column("content", sql.Text),
    # These two are denormalized from `outcome`, for filtering. They are NULL in a shadow row.
    sql.Column("result", sql.Text),
    sql.Column("model", sql.Text),
    sql.Column("user_hash", sql.LargeBinary),  # absent before format version 4, so a reader must not select it
)
ROLLUPS = sql.Table(
    "probity_tallies",
    _metadata,
    sql.Column("digest", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("kind", sql.Text, nullable=False),
    sql.Column("span", sql.Integer, nullable=False),
    sql.Column("start", sql.BigInteger, nullable=False),
    *(sql.Column(name, sql.Text, nullable=False) for name in ("key", "alias", "subject", "outcome", "model", "tally")),
    sql.Column("last", sql.BigInteger, nullable=False, index=True),
    sql.Column("size", sql.Integer, nullable=False),
    sql.Index("probity_tallies_by_time", "kind", "span", "start"),
)
ROLLUP_OWNER = sql.case((ROLLUPS.c.kind.in_(PER_KEY_KINDS), ROLLUPS.c.key), else_=SHARED_KEY)
SET_REFERENCES = sql.Table(
    "probity_set_references",
    _metadata,
    sql.Column("question_set", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("key", sql.Text, primary_key=True),
    sql.Column("last_used", sql.BigInteger, nullable=False, index=True),
    sql.Column("size", sql.Integer, nullable=False),
    sqlite_with_rowid=False,
)
USAGE = sql.Table(
    "probity_key_usage",
    _metadata,
    sql.Column("key", sql.Text, primary_key=True),
    sql.Column("bytes", sql.BigInteger, nullable=False),
    sql.Column("oldest_at", sql.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
CLOCK = sql.Table(
    "probity_expiry_clock",
    _metadata,
    sql.Column("checked_at", sql.Double),
    sql.Column("step_seconds", sql.Double, nullable=False),
    sql.Column("grace_until", sql.Double, nullable=False),
)
# The next three tables are not counted in `max_bytes`. A calibration is never pruned, so maps outlive their pairs.
CALIBRATIONS = sql.Table(
    "probity_calibrations",
    _metadata,
    sql.Column("alias", sql.Text, primary_key=True),
    sql.Column("reference", sql.Text, primary_key=True),
    sql.Column("revision", sql.BigInteger, nullable=False),
    sql.Column("lease_holder", sql.Text, nullable=False),
    sql.Column("lease_expires_at", sql.Double, nullable=False),
    sql.Column("maps_digest", sql.Text, nullable=False),
    sql.Column("progress", sql.Text, nullable=False),
    sql.Column("maps", sql.Text, nullable=False),
)
SAMPLES = sql.Table(
    "probity_samples",
    _metadata,
    sql.Column("sequence", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("alias", sql.Text, nullable=False),
    sql.Column("at", sql.BigInteger, nullable=False, index=True),
    sql.Column("target", sql.Text, nullable=False),
    sql.Index("probity_samples_by_alias", "alias", "sequence"),
    sqlite_autoincrement=True,  # so that the number of a deleted row is never reused
)
SAMPLE_COUNTERS = sql.Table(
    "probity_sample_counters",
    _metadata,
    sql.Column("day", sql.Text, primary_key=True),
    sql.Column("alias", sql.Text, primary_key=True),
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("call_count", sql.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
LABELS = sql.Table(
    "probity_labels",
    _metadata,
    *_build_identity_columns(),
    sql.Column("question", sql.Integer, nullable=False),
    sql.Column("option", sql.Integer, nullable=False),
    sql.Column("source", sql.Text, nullable=False),
    sql.Column("labelled_at", sql.BigInteger, nullable=False, index=True),
    sql.Column("alias", sql.Text, nullable=False),
    sql.Column("question_set", sql.BigInteger, nullable=False),
    sql.Column("size", sql.Integer, nullable=False),
    sql.Column("is_for_any_alias", sql.Boolean, nullable=False),
    sql.PrimaryKeyConstraint("at", "request_id", "state", "key", "question"),
    sql.Index("probity_labels_by_set", "question_set", "key"),
    sqlite_with_rowid=False,
)
EXPIRY_CURSOR = sql.Table(
    "probity_expiry_cursor", _metadata, sql.Column("expired_before", sql.BigInteger, nullable=False)
)
# The labelled entries that pruning has passed. `size` is the bytes that each holds in the other tables.
RETAINED_ENTRIES = sql.Table(
    "probity_retained_entries",
    _metadata,
    *_build_identity_columns(),
    sql.Column("size", sql.Integer, nullable=False),
    sql.PrimaryKeyConstraint("at", "request_id", "state", "key"),
    sql.Index("probity_retained_entries_by_key", "key", "at"),
    sqlite_with_rowid=False,
)
KEY_RETENTION = sql.Table(
    "probity_key_retention",
    _metadata,
    sql.Column("key", sql.Text, primary_key=True),
    sql.Column("pruned_through", sql.BigInteger, nullable=False),
    sql.Column("retained_bytes", sql.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
# The next two tables are not counted in `max_bytes`.
REVIEW_LEASES = sql.Table(
    "probity_review_leases",
    _metadata,
    sql.Column("token", sql.Text, primary_key=True),
    sql.Column("at", sql.BigInteger, nullable=False, index=True),
    sql.Column("expires_at", sql.Double, nullable=False, index=True),
    sql.Column("lease", sql.Text, nullable=False),
)
ERASURES = sql.Table(
    "probity_erasures",
    _metadata,
    sql.Column("subject_hash", sql.LargeBinary, nullable=False),
    sql.Column("key", sql.Text),
    sql.Column("erased_at", sql.BigInteger, nullable=False, index=True),
)
REVIEW_STRATUM_COUNT = 1021  # a prime, so that evenly spaced timestamps reach every stratum
REVIEW_STRATUM = ENTRIES.c.at % sql.literal_column(str(REVIEW_STRATUM_COUNT))


class UnreleasedFormatError(ProbityError):
    """The journal's format version is older than that of any release, so there is no migration from it."""


def insert_tuples(connection: sql.Connection, table: sql.Table, rows: list[tuple[object, ...]]) -> None:
    """Insert `rows`, each with a value for every column in order. SQLAlchemy's binding costs more than the insert."""
    if rows:
        names = ", ".join(f'"{column.name}"' for column in table.columns)
        placeholders = ", ".join(["?" if connection.dialect.name == "sqlite" else "%s"] * len(table.columns))
        connection.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({placeholders})", rows)


def _create_tables(connection: sql.Connection) -> None:
    _metadata.create_all(connection, [META, QUESTION_SETS, ENTRIES, ROLLUPS])
    connection.execute(META.insert(), {"version": 0, "salt": secrets.token_bytes(32), "bytes": 0})


def _add_pruning_state(connection: sql.Connection) -> None:
    """Attribute the existing rows to their keys, in time windows, so that no sort needs temporary disk space."""
    _metadata.create_all(connection, [SET_REFERENCES, USAGE, CLOCK])
    newest_timestamp = connection.scalar(sql.select(sql.func.max(ENTRIES.c.at)))
    checked_at = None if newest_timestamp is None else newest_timestamp / 1e6
    connection.execute(CLOCK.insert(), {"checked_at": checked_at, "step_seconds": 0, "grace_until": 0})
    for window in _split_into_windows(connection, ENTRIES.c.at):
        connection.exec_driver_sql(
            "INSERT INTO probity_set_references (question_set, key, last_used, size)"
            " SELECT question_set, key, max(at), max(sets.size)"
            " FROM probity_entries JOIN probity_question_sets AS sets ON digest = question_set"
            f" WHERE {window} GROUP BY question_set, key"
            " ON CONFLICT (question_set, key) DO UPDATE SET last_used = excluded.last_used"
        )
    rollup_owner = f"CASE WHEN kind IN ('index', 'answers') THEN key ELSE '{SHARED_KEY}' END"
    for timestamp, owner in (
        (ENTRIES.c.at, "key"),
        (SET_REFERENCES.c.last_used, "key"),
        (ROLLUPS.c.last, rollup_owner),
    ):
        for window in _split_into_windows(connection, timestamp):
            connection.exec_driver_sql(
                "INSERT INTO probity_key_usage (key, bytes, oldest_at)"
                f" SELECT {owner}, sum(size), 0 FROM {timestamp.table.name} WHERE {window} GROUP BY 1"
                " ON CONFLICT (key) DO UPDATE SET bytes = probity_key_usage.bytes + excluded.bytes"
            )


def _split_into_windows(connection: sql.Connection, timestamp: sql.Column[int]) -> Iterator[str]:
    """Yield SQL conditions that partition the table by `timestamp`, in ascending order."""
    start = -MAX_TIMESTAMP
    while start < MAX_TIMESTAMP:
        query = sql.select(timestamp).where(timestamp > start).order_by(timestamp)
        boundary = connection.scalar(query.offset(_MIGRATION_WINDOW_ROW_COUNT).limit(1))
        end = MAX_TIMESTAMP if boundary is None else boundary
        yield f"{timestamp.name} > {start} AND {timestamp.name} <= {end}"
        start = end


def _add_calibration_and_labels(connection: sql.Connection) -> None:
    _metadata.create_all(connection, [CALIBRATIONS, SAMPLES, SAMPLE_COUNTERS, REVIEW_LEASES, ERASURES])
    _metadata.create_all(connection, [LABELS, EXPIRY_CURSOR, RETAINED_ENTRIES, KEY_RETENTION])
    connection.execute(EXPIRY_CURSOR.insert(), {"expired_before": -MAX_TIMESTAMP})
    # `_create_tables` has already added the column to a new journal.
    if "user_hash" not in {column["name"] for column in sql.inspect(connection).get_columns(ENTRIES.name)}:
        column_type = ENTRIES.c.user_hash.type.compile(connection.dialect)
        connection.exec_driver_sql(f"ALTER TABLE probity_entries ADD COLUMN user_hash {column_type}")
    for definition in (  # partial indexes, so that other entries cost nothing
        "probity_entries_by_user ON probity_entries (user_hash) WHERE user_hash IS NOT NULL",
        f"probity_entries_for_review ON probity_entries (alias, (at % {REVIEW_STRATUM_COUNT}), key, at)"
        " WHERE content IS NOT NULL",
    ):
        connection.execute(sql.text(f"CREATE INDEX IF NOT EXISTS {definition}"))


MIGRATIONS: dict[int, Callable[[sql.Connection], None]] = {
    2: _create_tables,
    3: _add_pruning_state,
    4: _add_calibration_and_labels,
}
"""Keyed by the format version that each produces, in ascending order. Never change the effect of a released one."""


def read_version(connection: sql.Connection) -> int:
    """Return the format version, or 0 for an empty database. Raises NewerFormat or UnreleasedFormatError."""
    if not sql.inspect(connection).has_table(META.name):
        return 0
    version: int = connection.execute(sql.select(META.c.version)).scalar_one()
    if version > max(MIGRATIONS):
        raise NewerFormat
    if version < min(MIGRATIONS):
        raise UnreleasedFormatError(f"journal format version {version} is older than {min(MIGRATIONS)}")
    return version


def migrate_schema(connection: sql.Connection) -> None:
    """Apply the pending migrations in one transaction. Raises the same errors as `read_version`."""
    if read_version(connection) == max(MIGRATIONS):
        return
    is_sqlite = connection.dialect.name == "sqlite"
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    current_version = read_version(connection)  # another process may have migrated before the lock was acquired
    if current_version:
        connection.execute(META.update().values(bytes=META.c.bytes))  # waits for the writers of an earlier release
    for version, migration in MIGRATIONS.items():
        if version > current_version:
            migration(connection)
    connection.execute(META.update().values(version=max(MIGRATIONS)))
    connection.commit()
