"""The journal's database, on SQLite or PostgreSQL: connections, transactions and error translation.

Every method of `JournalDatabase` except `close` raises StoreUnavailableError if the database fails.
"""

import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache

import msgspec
import sqlalchemy as sql

from ...decision.errors import ProbityError
from ..config.schema import StateConfig
from ..core.interface import RequestRecord
from ..stores.connection import StoreUnavailableError, describe_error
from ..stores.sqlite_tables import NewerFormat
from ..stores.state_directory import require_same_file
from . import entry_table, rollup_table
from .answer_rollups import AnswerRollupBuilder, iter_live_keys
from .calibration_store import CalibrationStore
from .entry import EntryHeader, JournalEntry, QuestionSet, StoredOutcome
from .entry_filter import EntryFilter, FilterValues
from .entry_row import EntryRow, estimate_bytes
from .label_table import read_labels
from .late_entries import move_labels_to_late_entries
from .pruning import MIN_JOURNAL_BYTES, Pruner
from .question_sets import store_sets
from .recurrence import RecurrenceTracker
from .retention import rewind_expiry
from .rollups import Rollup, RollupBuilder, RollupKind, RollupSeries
from .sample_counters import SampleCounters
from .sample_index import SampleIndex, insert_samples
from .sqlite_file import MAX_STEP_BYTES, SqliteFile, measure_pages
from .tables import (
    ENTRIES,
    MAX_TIMESTAMP,
    META,
    MIN_READABLE_VERSION,
    QUESTION_SETS,
    UnreleasedFormatError,
    migrate_schema,
    read_version,
)
from .tombstones import omit_erased_rows
from .usage import adjust_usage

FILE_NAME = "journal.db"

_READ_BATCH_ROW_COUNT = 500
_CONNECT_TIMEOUT_SECONDS = 5
_DATABASE_ERRORS = (
    sql.exc.SQLAlchemyError,
    sqlite3.Error,
    OSError,
    NewerFormat,
    UnreleasedFormatError,
    msgspec.DecodeError,
)
_LIMIT_EXCEEDED_SQLSTATE = "54"  # the SQLSTATE class for a value that exceeds a PostgreSQL limit


class RowRejectedError(ProbityError):
    """A row cannot be stored, although the database is available. The message contains no row data."""


class JournalDatabase:
    def __init__(self, config: StateConfig) -> None:
        assert config.journal
        self._config, self._pruner = config.journal, Pruner(config.journal)
        self._file = SqliteFile(config.state_dir / FILE_NAME) if config.state_dir and not config.journal.url else None
        self._engine: sql.Engine | None = None
        self._engine_lock = threading.Lock()  # SQLAlchemy's lazy import of the driver is not thread-safe
        self._inode = 0
        self._is_readable = self._is_migrated = self._has_logged_rebuild_failure = False
        self._recurrence_tracker = RecurrenceTracker()
        self.calibrations = CalibrationStore(self.open_connection)
        self.samples = SampleIndex(self.open_connection, self.read_question_set)
        self.sample_counters = SampleCounters(self.open_connection)

    def exists(self) -> bool:
        """Return False if a read would create the SQLite file."""
        with self._translate_errors():
            return self._file.path.exists() if self._file else bool(self._config.url)

    def close(self) -> None:
        self._is_readable = self._is_migrated = False
        if engine := self._engine:
            self._engine = None
            engine.dispose()

    def get_step_bytes(self) -> int:
        """Return the target size of one transaction."""
        with self._translate_errors():
            return self._file.measure_disk().step_bytes if self._file and self._engine else MAX_STEP_BYTES

    def write(self, rows: Sequence[EntryRow]) -> None:
        """Insert `rows` and update the rollups in one transaction. Raises RowRejectedError if a row is invalid."""
        with self.open_connection(writes=True) as connection:
            self.require_disk_space(connection, estimate_bytes(rows))
            with _translate_row_errors():
                self._insert_rows(connection, rows)
                connection.commit()

    def _insert_rows(self, connection: sql.Connection, rows: Sequence[EntryRow]) -> None:
        # Every writer updates this row first. Its lock serializes them, so none prunes a set that another is using.
        connection.execute(META.update().values(bytes=META.c.bytes))
        salt = connection.execute(sql.select(META.c.salt)).scalar_one()
        if not (rows := omit_erased_rows(connection, rows, salt)):
            return
        records = [row.record for row in rows]
        new_set_sizes, added_bytes = store_sets(connection, records)
        outcomes = [entry_table.decode_outcome(row.outcome) for row in rows]
        entry_table.insert_rows(connection, rows, outcomes, salt)
        insert_samples(connection, rows, outcomes)
        live_outcomes = entry_table.read_live_outcomes(connection, rows, outcomes)
        builder, answer_builder = RollupBuilder(), AnswerRollupBuilder()
        for row, outcome, live_outcome in zip(rows, outcomes, live_outcomes, strict=True):
            record = row.record
            added_bytes[record.key_name] += row.size
            builder.add(record.timestamp, record.key_name, record.alias, row.cost, outcome)
            answer_builder.add(record, outcome, live_outcome)
        answer_rollups, tracker = answer_builder.build(), self._recurrence_tracker
        tracker.record_batch(iter_live_keys(answer_rollups))
        rollup_bytes = rollup_table.upsert_rollups(connection, builder.build() | answer_rollups, tracker)
        total_bytes = sum(row.size for row in rows) + rollup_bytes.total() + sum(new_set_sizes.values())
        connection.execute(META.update().values(bytes=META.c.bytes + total_bytes))
        added_bytes.update(rollup_bytes)
        oldest_timestamp = min(record.timestamp for record in records)
        adjust_usage(connection, added_bytes, oldest_timestamp)
        rewind_expiry(connection, oldest_timestamp)
        move_labels_to_late_entries(connection, records)

    def require_disk_space(self, connection: sql.Connection, byte_count: int) -> None:
        """If `byte_count` does not fit, raise StoreUnavailableError, or RowRejectedError if pruning cannot help."""
        if not self._file:
            return
        disk = self._file.measure_disk()
        ledger_bytes = disk.reserved_bytes // 2
        missing_bytes = ledger_bytes + 2 * byte_count - disk.free_bytes  # in the WAL and in the main file
        if missing_bytes > 0 and missing_bytes > measure_pages(connection).free_bytes:
            if 2 * byte_count > ledger_bytes:
                raise RowRejectedError(f"the disk of state_dir has no space for {byte_count} bytes")
            raise StoreUnavailableError(
                f"the disk of state_dir has {disk.free_bytes} bytes free, and {ledger_bytes} are kept for the ledger"
            )

    def check(self) -> None:
        """Insert and delete a test entry, to detect a corrupt table or a full disk."""
        timestamp, digest = time.time_ns() // 1000, secrets.randbits(63)
        record = RequestRecord(timestamp, "", None, "", "", (digest, ""), b"", None)
        row = EntryRow(record, cost=None, outcome="{}", content=" " * 8192, size=0)
        question_set = {"digest": digest, "last_used": timestamp, "size": 0, "questions": ""}
        with self.open_connection(writes=True) as connection:
            self.require_disk_space(connection, 0)
            connection.execute(QUESTION_SETS.insert(), question_set)
            entry_table.insert_rows(connection, [row], [StoredOutcome()], salt=b"")
            connection.execute(QUESTION_SETS.delete().where(QUESTION_SETS.c.digest == digest))
            connection.execute(ENTRIES.delete().where(ENTRIES.c.at == timestamp, ENTRIES.c.question_set == digest))
            connection.commit()

    def prune(self) -> bool:
        """Delete one batch of rows that exceed keep_days, max_bytes or the disk. Return whether more may remain."""
        if not (file := self._file):
            with self.open_connection(writes=True) as connection:
                return self._pruner.prune(connection, MAX_STEP_BYTES)
        try:
            with self.open_connection(writes=True) as connection:
                has_more = self._pruner.prune(connection, self.get_step_bytes(), file.compute_deficit(connection))
                if file.release_space(connection, self._config.max_bytes) or has_more:
                    return True
                pages = measure_pages(connection)
                if pages.can_shrink or pages.free_bytes < MIN_JOURNAL_BYTES or not file.measure_disk().is_critical:
                    return False
        except StoreUnavailableError:
            if not self._rebuild_file(file, is_required=True):
                raise
            return True
        return self._rebuild_file(file, is_required=False)

    def scrub_files(self) -> None:
        """Remove the remnants of deleted rows from the SQLite files, if there are files. Also raises ScrubError."""
        if self._file:
            with self._translate_errors():
                self._file.scrub_files()

    def _rebuild_file(self, file: SqliteFile, *, is_required: bool) -> bool:
        """Rebuild `file` if that can free space, and return whether it did. `is_required`: in-place pruning failed."""
        with self._translate_errors():
            if not file.path.exists() or not file.measure_disk().is_critical:
                return False
            with self.open_connection() as connection:
                pages = measure_pages(connection)
            if pages.used_bytes + pages.free_bytes < 2 * MIN_JOURNAL_BYTES:
                return False
            try:
                copy_directory = file.find_copy_directory(pages.used_bytes)
            except OSError as error:
                if is_required:
                    raise
                if not self._has_logged_rebuild_failure:
                    self._has_logged_rebuild_failure = True
                    logging.getLogger("probity").warning("The ledger may lack space: %s", error.strerror)
                return False
            self.close()
            file.rebuild(copy_directory, self._prune_copy)
        return True

    def _prune_copy(self, connection: sql.Connection, max_file_bytes: int) -> None:
        migrate_schema(connection)
        while self._pruner.prune(connection, MAX_STEP_BYTES, measure_pages(connection).used_bytes - max_file_bytes):
            pass

    def iter_entries(
        self,
        *,
        request_id: str | None = None,
        key: str | None = None,
        alias: str | None = None,
        since: float = 0,
        until: float | None = None,
    ) -> Iterator[JournalEntry]:
        """Yield the entries from `since` to `until` (Unix seconds) in timestamp order.

        Each page is read in its own transaction, so neither memory nor a transaction grows with the journal.
        """
        entry_filter = EntryFilter(key=key, alias=alias)
        after, end = int(since * 1e6) - 1, int(until * 1e6) if until else MAX_TIMESTAMP
        read_question_set = lru_cache(maxsize=256)(self.read_question_set)
        while after < end:
            with self.open_connection() as connection:
                page, after = entry_table.read_page(connection, entry_filter, request_id, after, end)
                labels = read_labels(connection, {row.at for row in page})
            yield from entry_table.assemble_entries(page, read_question_set, labels)

    def read_end_time(self) -> float:
        """Return a Unix time later than every entry. It is in the future if the clock has stepped back."""
        with self.open_connection() as connection:
            newest_timestamp = connection.scalar(sql.select(sql.func.max(ENTRIES.c.at))) or 0
            return max(time.time(), newest_timestamp / 1e6 + 0.001)

    def iter_rollups(
        self, kind: RollupKind, bucket_seconds: int, since: float, *, key: str | None = None, alias: str | None = None
    ) -> Iterator[tuple[RollupSeries, Rollup]]:
        with self.open_connection() as connection:
            yield from rollup_table.iter_rollups(
                connection, kind, bucket_seconds, since, EntryFilter(key=key, alias=alias)
            )

    def list_filter_values(self, key: str | None) -> FilterValues:
        """Return the filter values that occur in the entries of `key`, or in all entries if `key` is None."""
        with self.open_connection() as connection:
            return rollup_table.list_filter_values(connection, key)

    def list_newest_entries(self, entry_filter: EntryFilter, limit: int) -> list[tuple[EntryHeader, StoredOutcome]]:
        with self.open_connection() as connection:
            return entry_table.list_newest_entries(connection, entry_filter, limit)

    def iter_question_sets(self, alias: str | None, since: float) -> Iterator[QuestionSet]:
        digests = sql.select(ENTRIES.c.question_set).where(ENTRIES.c.at >= int(since * 1e6))
        query = sql.select(QUESTION_SETS.c.questions).where(
            QUESTION_SETS.c.digest.in_(digests.where(ENTRIES.c.alias == alias) if alias else digests)
        )
        with self.open_connection() as connection:
            for text in connection.execution_options(yield_per=_READ_BATCH_ROW_COUNT).scalars(query):
                yield msgspec.json.decode(text, type=QuestionSet)

    def read_question_set(self, digest: int) -> QuestionSet | None:
        with self.open_connection() as connection:
            text = connection.scalar(sql.select(QUESTION_SETS.c.questions).where(QUESTION_SETS.c.digest == digest))
            return msgspec.json.decode(text, type=QuestionSet) if text else None

    @contextmanager
    def open_connection(self, *, writes: bool = False) -> Iterator[sql.Connection]:
        """Only `writes` migrates the journal, so a reader must tolerate the absence of a newer table."""
        with self._translate_errors(), self._connect(writes=writes) as connection:
            if not (self._is_migrated if writes else self._is_readable):
                if writes or read_version(connection) < MIN_READABLE_VERSION:
                    migrate_schema(connection)
                    self._is_migrated = True
                self._is_readable = True
            yield connection

    @contextmanager
    def open_transaction(self, *, durable: bool = False) -> Iterator[sql.Connection]:
        """Hold the journal's write lock, and commit on exit. If `durable`, the commit waits for an fsync."""
        with (
            self.open_connection(writes=True) as connection,
            _enable_synchronous_commit(connection) if durable else nullcontext(),
        ):
            connection.execute(META.update().values(bytes=META.c.bytes))
            yield connection
            connection.commit()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except _DATABASE_ERRORS as error:
            self.close()  # so that a repaired or replaced file is reopened
            raise StoreUnavailableError(describe_error(error)) from None
        except ImportError:
            raise StoreUnavailableError("PostgreSQL needs Probity's postgres extra") from None

    def _connect(self, *, writes: bool) -> sql.Connection:
        with self._engine_lock:
            self._engine = engine = self._engine or self._create_engine()  # `close` may reset the attribute
        if not self._file:
            return engine.connect()
        require_same_file(self._file.path, self._inode)
        try:
            return engine.connect()
        except sql.exc.OperationalError as error:
            if writes or describe_error(error).startswith("SQLITE_BUSY"):
                raise
            return self._file.create_read_only_engine().connect()

    def _create_engine(self) -> sql.Engine:
        if self._file:
            engine = self._file.create_engine()
            self._inode = self._file.path.stat().st_ino
            return engine
        assert self._config.url
        try:
            url = sql.make_url(self._config.url).set(drivername="postgresql+psycopg")
        except ValueError:  # its message can contain the password
            raise StoreUnavailableError(
                "journal.url has a bad port, or an @ in its password that must be %40"
            ) from None
        # A pooler in transaction mode shares a session among clients, so nothing may outlive a transaction: no
        # prepared statement, session setting, session lock or cursor WITH HOLD.
        arguments = {
            "connect_timeout": _CONNECT_TIMEOUT_SECONDS,
            "tcp_user_timeout": 2000 * _CONNECT_TIMEOUT_SECONDS,
            "prepare_threshold": None,
        }
        return sql.create_engine(url, connect_args=arguments)


@contextmanager
def _enable_synchronous_commit(connection: sql.Connection) -> Iterator[None]:
    if connection.dialect.name != "sqlite":
        # The setting is local to the transaction. Every value except "off" already waits for the local disk.
        connection.exec_driver_sql(
            "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
        )
        yield
        return
    connection.exec_driver_sql("PRAGMA synchronous = FULL")  # in WAL mode, NORMAL syncs only at a checkpoint
    try:
        yield
    finally:
        connection.rollback()  # the setting cannot change within a transaction
        connection.exec_driver_sql("PRAGMA synchronous = NORMAL")


@contextmanager
def _translate_row_errors() -> Iterator[None]:
    """Raise RowRejectedError for an error that the rows caused, and propagate database failures."""
    try:
        yield
    except sql.exc.DBAPIError as error:
        if isinstance(error, sql.exc.DataError) or str(getattr(error.orig, "sqlstate", "")).startswith(
            _LIMIT_EXCEEDED_SQLSTATE
        ):
            raise RowRejectedError(describe_error(error)) from None
        raise
    except _DATABASE_ERRORS:
        raise
    except Exception as error:
        raise RowRejectedError(describe_error(error)) from None
