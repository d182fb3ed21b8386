"""Locks between processes and threads, which the operating system releases if their holder is killed.

A lock file is an empty SQLite database, since SQLite has file locking for every platform.
"""

import errno
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

_MAX_TIMEOUT_SECONDS = 2**31 // 1000


@contextmanager
def lock_file(path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on `path`, creating it if it is missing.

    Raises OSError, which is BlockingIOError if `blocking` is false and the lock is held.
    """
    with closing(_acquire_lock(path, _MAX_TIMEOUT_SECONDS if blocking else 0)):
        yield


@contextmanager
def lock_output(output_path: Path) -> Iterator[None]:
    """Lock the name `output_path`, so the file may be closed or replaced. Raises BlockingIOError if it is locked."""
    output_path = output_path.resolve()
    lock_path = output_path.with_name(f".{output_path.name}.lock")
    with lock_file(lock_path, blocking=False):
        if not lock_path.exists():  # the previous holder deleted it after this process opened it
            raise BlockingIOError
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file, so there it remains
                lock_path.unlink()


@contextmanager
def lock_directory(directory: Path, *, shared: bool) -> Iterator[None]:
    """Lock `directory` itself, which needs no disk space. Windows cannot, so there it is an exclusive lock file."""
    if sys.platform == "win32":
        with lock_file(directory / ".lock"):
            yield
    else:
        import fcntl

        descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _acquire_lock(path: Path, timeout: float) -> sqlite3.Connection:
    # SQLite's error would not give the cause. Open only a new file: closing a descriptor releases the process's locks.
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
    connection = None
    try:
        connection = sqlite3.connect(path.absolute(), timeout=timeout, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA journal_mode = MEMORY").close()
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        if connection:
            connection.close()
        code = errno.EAGAIN if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else errno.EIO
        raise OSError(code, f"cannot be locked ({error})", str(path)) from None
    return connection
