"""The schema of `ledger.db` and the synchronous SQL operations on it. The SQL needs SQLite 3.24 or later."""

import math
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...decision.errors import ProbityError
from .backend import (
    BACKFILL_BURST_SECONDS,
    BACKFILL_FRACTION,
    BUCKET_SECONDS,
    COMMITMENT_TTL_SECONDS,
    RATE_WINDOW_SECONDS,
    RETENTION_DAYS,
    Account,
    AccountLine,
    RateSlot,
    SpendQuery,
    SpendSnapshot,
    get_date,
)
from .connection import StoreCommand
from .state_directory import ensure_private_file

# `PRAGMA user_version` is the number of migrations applied. Append new ones, and never edit an existing one.
_MIGRATIONS = (
    (
        "CREATE TABLE accounts (key TEXT, day TEXT, process TEXT, requests INTEGER, usd REAL, lines TEXT,"
        " PRIMARY KEY (day, key, process))",
        "CREATE TABLE buckets (key TEXT PRIMARY KEY, full_at REAL) WITHOUT ROWID",
        "CREATE TABLE slots (key TEXT, number INTEGER, at REAL, paced_until REAL, PRIMARY KEY (key, number))"
        " WITHOUT ROWID",
        "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT)",
    ),
    (
        "CREATE TABLE commitments (day TEXT, key TEXT, process TEXT, usd REAL, updated_at REAL,"
        " PRIMARY KEY (day, key, process)) WITHOUT ROWID",
    ),
)
_COMMITMENTS_VERSION = 2
_LOCK_TIMEOUT_SECONDS = 0.4


class NewerFormat(ProbityError):
    """The database's schema version is newer than this release supports. The class name appears in error output."""


class LedgerTables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    @classmethod
    def open(cls, path: Path | None) -> "LedgerTables":
        """Create or migrate the file at `path`. With None, the tables are in memory."""
        name = ensure_private_file(path) if path else ":memory:"
        tables = cls(
            sqlite3.connect(name, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
        )
        try:
            tables.db.execute("PRAGMA journal_mode = WAL")
            tables.db.execute("PRAGMA synchronous = NORMAL")
            tables.run_in_transaction([(LedgerTables._migrate,)])
        except BaseException:
            tables.db.close()
            raise
        return tables

    def run_in_transaction(self, commands: Sequence[StoreCommand], mode: str = "IMMEDIATE") -> list[Any]:
        with self.db:
            self.db.execute(f"BEGIN {mode}")
            return [method(self, *arguments) for method, *arguments in commands]

    def read_version(self) -> int:
        """Return the schema version. Raises NewerFormat."""
        version: int = self.db.execute("PRAGMA user_version").fetchone()[0]
        if version > len(_MIGRATIONS):
            raise NewerFormat
        return version

    def _migrate(self) -> None:
        for statements in _MIGRATIONS[self.read_version() :]:
            for statement in statements:
                self.db.execute(statement)
        self.db.execute(f"PRAGMA user_version = {len(_MIGRATIONS)}")

    def check(self) -> None:
        """Write to each table, since corruption can affect one alone, and commit, so that a full disk is detected."""
        self.db.execute("SAVEPOINT trial")
        self.store_account(Account("", get_date(), "", []))
        self.publish_commitment("", get_date(), "", 0)
        self.take_from_bucket("", 0)
        self.take_slot([""], 1, 0, False)
        self.db.execute("ROLLBACK TO trial")
        self.set_metadata("checked", str(time.time()))

    def store_account(self, account: Account) -> None:
        lines = msgspec.json.encode(account.lines).decode()
        self.db.execute(
            "INSERT INTO accounts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (day, key, process) DO UPDATE"
            " SET requests = excluded.requests, usd = excluded.usd, lines = excluded.lines"
            " WHERE excluded.requests >= requests",
            (account.key, account.day, account.process, account.revision, account.usd, lines),
        )

    def read_accounts(self, day: str) -> list[Account]:
        rows = self.db.execute("SELECT key, process, lines FROM accounts WHERE day = ?", (day,))
        return [
            Account(key, day, process, msgspec.json.decode(lines, type=list[AccountLine]))
            for key, process, lines in rows
        ]

    def list_keys(self, day: str) -> list[str]:
        return [key for (key,) in self.db.execute("SELECT DISTINCT key FROM accounts WHERE day = ?", (day,))]

    def sum_by_key(self, day: str, keys: Sequence[str]) -> list[float]:
        usd_by_key = dict(self.db.execute("SELECT key, total(usd) FROM accounts WHERE day = ? GROUP BY key", (day,)))
        return [usd_by_key.get(key, 0.0) for key in keys]

    def list_days(self) -> list[str]:
        """Return the days that have an account, the latest first. Each costs one index lookup."""
        days: list[str] = []
        query = "SELECT max(day) FROM accounts WHERE day < ?"
        while day := self.db.execute(query, (days[-1] if days else "A",)).fetchone()[0]:
            days.append(day)
        return days

    def read_spend(self, query: SpendQuery) -> SpendSnapshot:
        """Include commitments of any age, because they cannot be renewed while the file is not writable."""
        key, process, reserved_usd = query.key, query.excluded_process, 0.0
        if self.read_version() >= _COMMITMENTS_VERSION:  # a read-only connection cannot migrate
            reserved_usd = self._sum_reservations(key, get_date(), process, math.inf)
        return SpendSnapshot(self._sum_spend(query), reserved_usd)

    def publish_commitment(self, key: str, day: str, process: str, usd: float) -> SpendSnapshot:
        self.db.execute("REPLACE INTO commitments VALUES (?, ?, ?, ?, ?)", (day, key, process, usd, time.time()))
        reserved_usd = self._sum_reservations(key, day, process, COMMITMENT_TTL_SECONDS)
        return SpendSnapshot(self._sum_spend(SpendQuery(key, [day], process)), reserved_usd)

    def _sum_spend(self, query: SpendQuery) -> list[float]:
        rows = self.db.execute(
            f"SELECT day, total(usd) FROM accounts WHERE day IN ({','.join('?' * len(query.days))})"
            " AND key = ? AND process != ? GROUP BY day",
            (*query.days, query.key, query.excluded_process),
        )
        usd_by_day = dict(rows)
        return [usd_by_day.get(day, 0.0) for day in query.days]

    def _sum_reservations(self, key: str, day: str, excluded_process: str, max_age: float) -> float:
        reserved_usd: float = self.db.execute(
            "SELECT total(max(0, commitments.usd - coalesce(accounts.usd, 0)))"
            " FROM commitments LEFT JOIN accounts USING (day, key, process)"
            " WHERE day = ? AND key = ? AND process != ? AND abs(updated_at - ?) < ?",
            (day, key, excluded_process, time.time(), max_age),
        ).fetchone()[0]
        return reserved_usd

    def prune_oldest_day(self) -> bool:
        """Delete expired rows, but the accounts of one day at most. Return whether there may be more to delete.

        Accounts expire by the count of stored days and not by date, so a wrong clock cannot delete recent spend.
        """
        self.db.execute("DELETE FROM commitments WHERE day < ?", (get_date(1),))
        self.db.execute("DELETE FROM slots WHERE at < ?", (time.time() - 2 * RATE_WINDOW_SECONDS,))
        if expired_days := self.list_days()[RETENTION_DAYS + 1 :]:
            self.db.execute("DELETE FROM accounts WHERE day = ?", (expired_days[-1],))
        return bool(expired_days)

    def get_metadata(self, name: str) -> str | None:
        row = self.db.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def set_metadata(self, name: str, value: str) -> None:
        self.db.execute("REPLACE INTO notes VALUES (?, ?)", (name, value))

    def take_from_bucket(self, key: str, seconds: float, debt_seconds: float = 0) -> float:
        now, stored = time.time(), self.db.execute("SELECT full_at FROM buckets WHERE key = ?", (key,)).fetchone()
        # The upper bound of 60 s also covers a clock that has stepped back.
        refill_seconds: float = min(max(0, stored[0] - now if stored else 0) + debt_seconds, 60)
        taken_seconds = seconds if refill_seconds + seconds <= BUCKET_SECONDS else 0
        self.db.execute("REPLACE INTO buckets VALUES (?, ?)", (key, now + refill_seconds + taken_seconds))
        return refill_seconds + seconds

    def take_slot(self, keys: Sequence[str], limit: int, max_wait: float, is_backfill: bool) -> RateSlot:
        return self.take_slot_at(self._advance_slot_clock(), keys, limit, max_wait, is_backfill)

    def _advance_slot_clock(self) -> float:
        """Return the wall clock plus every backward step seen so far, which makes slot times monotonic."""
        previous_time, offset = map(float, (self.get_metadata("slot_clock") or "0 0").split())
        now = time.time()
        offset += max(0, previous_time - now)
        self.set_metadata("slot_clock", f"{now} {offset}")
        return now + offset

    def take_slot_at(self, now: float, keys: Sequence[str], limit: int, max_wait: float, is_backfill: bool) -> RateSlot:
        backfill_limit = max(1, math.floor(BACKFILL_FRACTION * limit))
        candidates = []
        for index, key in enumerate(keys):
            query = "SELECT number, paced_until FROM slots WHERE key = ? ORDER BY number DESC LIMIT 1"
            sequence_number, paced_until = self.db.execute(query, (key,)).fetchone() or (0, 0)
            query = "SELECT at FROM slots WHERE key = ? AND number = ?"
            oldest_number = sequence_number + 1 - (backfill_limit if is_backfill else limit)
            (oldest_time,) = self.db.execute(query, (key, oldest_number)).fetchone() or (-math.inf,)
            free_at = max(
                now, oldest_time + RATE_WINDOW_SECONDS, paced_until - BACKFILL_BURST_SECONDS if is_backfill else 0
            )
            candidates.append((free_at, max(now, paced_until), sequence_number, index))
        free_at, paced_until, sequence_number, index = min(candidates)
        if free_at - now > (0 if is_backfill else max_wait):
            return RateSlot(None, free_at - now)
        paced_until = min(paced_until + RATE_WINDOW_SECONDS / backfill_limit, now + RATE_WINDOW_SECONDS)
        self.db.execute(
            "INSERT INTO slots VALUES (?, ?, ?, ?)", (keys[index], sequence_number + 1, free_at, paced_until)
        )
        self.db.execute("DELETE FROM slots WHERE key = ? AND number <= ?", (keys[index], sequence_number + 1 - limit))
        return RateSlot(index, free_at - now)
