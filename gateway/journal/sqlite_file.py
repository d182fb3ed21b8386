"""The journal's SQLite file: connections to it, and its use of the disk that it shares with the ledger."""

import errno
import logging
import os
import secrets
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sql

from ..runtime.file_lock import lock_directory, lock_file
from ..stores.state_directory import build_sqlite_uri, connect_read_only, ensure_private_file
from . import sqlite_scrub

MAX_RESERVED_BYTES = 128 * 2**20
MAX_STEP_BYTES = 4 * 2**20
MAX_MEMORY_COPY_BYTES = 256 * 2**20
SCRUB_TIMEOUT_SECONDS = 20
"""The limit on waiting for other connections' transactions to end."""

_LOCK_TIMEOUT_SECONDS = 5
_MIN_STEP_BYTES = 2**15
_AUTO_VACUUM_INCREMENTAL = 2
_PRAGMAS = ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON", "journal_size_limit = 16777216")


class DiskSpace(NamedTuple):
    free_bytes: int
    reserved_bytes: int
    """Pruning keeps this much free. Writes may use half of it until the next pruning; the rest is for the ledger."""

    @property
    def is_critical(self) -> bool:
        return self.free_bytes < self.reserved_bytes // 2

    @property
    def step_bytes(self) -> int:
        """The size of one transaction, which needs as much space in the write-ahead log."""
        return max(_MIN_STEP_BYTES, min(MAX_STEP_BYTES, self.reserved_bytes // 16, self.free_bytes // 4))


class PageUsage(NamedTuple):
    used_bytes: int
    free_bytes: int
    can_shrink: bool
    """False for a file that release 0.2.0 created. Its free pages are reused, but only `rebuild` releases them."""


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._wal_path, self._shm_path = Path(f"{path}-wal"), Path(f"{path}-shm")

    def create_engine(self) -> sql.Engine:
        ensure_private_file(self.path)
        return sql.create_engine("sqlite://", creator=self._connect, poolclass=sql.QueuePool)

    def create_read_only_engine(self) -> sql.Engine:
        """Create an unpooled engine for a disk on which SQLite cannot create its shared-memory file."""
        return sql.create_engine("sqlite://", creator=self._connect_read_only, poolclass=sql.NullPool)

    def measure_disk(self) -> DiskSpace:
        disk = shutil.disk_usage(self.path.parent)
        if not disk.total:  # some virtual file systems report no size
            return DiskSpace(2**62, MAX_RESERVED_BYTES)
        return DiskSpace(disk.free, min(MAX_RESERVED_BYTES, disk.total // 4))

    def compute_deficit(self, connection: sql.Connection) -> int:
        """Return the bytes to delete so that the reserved space is free after `release_space`."""
        disk, reclaimable_bytes = self.measure_disk(), measure_pages(connection).free_bytes + self._get_wal_size()
        return max(0, disk.reserved_bytes - disk.free_bytes - reclaimable_bytes)

    def release_space(self, connection: sql.Connection, max_bytes: int) -> bool:
        """Shrink the files by one step if the disk or `max_bytes` requires it. Return whether more steps may follow."""
        disk, pages = self.measure_disk(), measure_pages(connection)
        is_disk_low = disk.free_bytes < disk.reserved_bytes
        is_oversized = pages.used_bytes + pages.free_bytes > max_bytes and pages.free_bytes > max_bytes // 10
        should_shrink = pages.can_shrink and pages.free_bytes > 0 and (is_disk_low or is_oversized)
        if should_shrink:
            page_count = disk.step_bytes // _read_pragma(connection, "page_size")
            driver_connection = connection.connection.driver_connection
            assert driver_connection
            # `execute` would step the statement once, and so release one page.
            driver_connection.executescript(f"PRAGMA incremental_vacuum({page_count})")
        if should_shrink or is_disk_low:
            connection.exec_driver_sql(f"PRAGMA wal_checkpoint({'TRUNCATE' if is_disk_low else 'PASSIVE'})").close()
        return should_shrink

    def find_copy_directory(self, used_bytes: int) -> Path | None:
        """Return the directory for `rebuild`'s copy, or None for memory. Raise OSError if `used_bytes` fits neither."""
        with suppress(OSError):
            directory = Path(tempfile.gettempdir())
            is_other_disk = directory.stat().st_dev != self.path.stat().st_dev
            if is_other_disk and shutil.disk_usage(directory).free > 1.25 * used_bytes:
                return directory
        if used_bytes > MAX_MEMORY_COPY_BYTES:
            raise OSError(
                errno.ENOSPC,
                f"the disk of state_dir is full, and {self.path.name} cannot shrink in place: free"
                f" {MAX_RESERVED_BYTES} bytes, or set TMPDIR to another disk with {int(1.25 * used_bytes)} bytes free",
            )
        return None

    def rebuild(self, copy_directory: Path | None, prune: Callable[[sql.Connection, int], None]) -> None:
        """Copy the database off the disk, prune the copy, and replace the file's content with it.

        Even a DELETE needs free space, so this is the only way to shrink on a disk with none. `prune` receives the
        copy and its maximum size in bytes. Fails with SQLITE_BUSY while another connection is open.
        """
        with self._lock_directory(shared=False), ExitStack() as stack:
            disk = self.measure_disk()
            if not disk.is_critical:  # another process has rebuilt it
                return
            if copy_directory:
                directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="probity-", dir=copy_directory))
                copy_uri = build_sqlite_uri(Path(directory, self.path.name))
            else:
                copy_uri = f"file:{secrets.token_hex(8)}?mode=memory&cache=shared"
            copy = stack.enter_context(closing(sqlite3.connect(copy_uri, uri=True)))
            with closing(self._open_file(timeout=1)) as source:
                source.execute("PRAGMA locking_mode = EXCLUSIVE")  # this mode needs no shared-memory file
                source.execute("VACUUM INTO ?", (copy_uri,))
            old_bytes = self.path.stat().st_size + self._get_wal_size()
            available_bytes = old_bytes + self.measure_disk().free_bytes
            with sql.create_engine("sqlite://", creator=lambda: copy).connect() as connection:
                prune(connection, available_bytes - disk.reserved_bytes)
                connection.commit()
                if measure_pages(connection).used_bytes + _MIN_STEP_BYTES > available_bytes:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                copy.execute(f"PRAGMA auto_vacuum = {_AUTO_VACUUM_INCREMENTAL}")
                os.truncate(self.path, 0)
                self._wal_path.unlink(missing_ok=True)
                self._shm_path.unlink(missing_ok=True)
                copy.execute("VACUUM INTO ?", (str(self.path.absolute()),))
            with self.path.open("r+b") as file:
                os.fsync(file.fileno())
            logging.getLogger("probity").warning(
                "The disk of state_dir was full, so %s was pruned and rebuilt, from %d to %d bytes",
                self.path.name,
                old_bytes,
                self.path.stat().st_size,
            )

    def scrub_files(self) -> None:
        """Remove every remnant of deleted rows from the files. Raises ScrubError or OSError.

        A scrub holds SQLite's write lock, which is not fair. So the scrubs of all processes run one at a time, and
        each is followed by an equally long pause, in which other writers can take that lock.
        """
        with lock_file(ensure_private_file(Path(f"{self.path}-scrub"))):
            start_time = time.monotonic()
            self._run_scrub()
            time.sleep(time.monotonic() - start_time)

    def _run_scrub(self) -> None:
        command = [sys.executable, "-I", sqlite_scrub.__file__, str(self.path), str(SCRUB_TIMEOUT_SECONDS)]
        with self._lock_directory(shared=True):
            process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if process.returncode:
            reason = process.stdout.decode(errors="replace")
            raise sqlite_scrub.ScrubError(reason or f"exit status {process.returncode}")

    def _connect(self) -> sqlite3.Connection:
        with self._lock_directory(shared=True), ExitStack() as stack:
            connection = stack.enter_context(closing(self._open_file()))
            if connection.execute("PRAGMA page_count").fetchone() == (0,):
                connection.execute(f"PRAGMA auto_vacuum = {_AUTO_VACUUM_INCREMENTAL}")
            for pragma in (*_PRAGMAS, "schema_version"):  # the last one reads, and so takes SQLite's shared lock
                connection.execute(f"PRAGMA {pragma}").close()
            stack.pop_all()
        return connection

    def _connect_read_only(self) -> sqlite3.Connection:
        with self._lock_directory(shared=True):
            return connect_read_only(self.path)

    def _open_file(self, timeout: float = _LOCK_TIMEOUT_SECONDS) -> sqlite3.Connection:
        uri = f"{build_sqlite_uri(self.path.absolute())}?mode=rw"
        return sqlite3.connect(uri, uri=True, timeout=timeout, check_same_thread=False)

    def _lock_directory(self, *, shared: bool) -> AbstractContextManager[None]:
        """Block new connections during `rebuild`."""
        return lock_directory(self.path.parent, shared=shared)

    def _get_wal_size(self) -> int:
        try:
            return self._wal_path.stat().st_size
        except FileNotFoundError:
            return 0


def measure_pages(connection: sql.Connection) -> PageUsage:
    page_size, page_count, free_count, auto_vacuum = (
        _read_pragma(connection, name) for name in ("page_size", "page_count", "freelist_count", "auto_vacuum")
    )
    return PageUsage(
        (page_count - free_count) * page_size, free_count * page_size, auto_vacuum == _AUTO_VACUUM_INCREMENTAL
    )


def _read_pragma(connection: sql.Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
