"""Creates and checks `state_dir`, which holds the ledger and the journal. Only the owner can read what is created."""

import errno
import os
import sqlite3
import sys
import tempfile
from contextlib import suppress
from pathlib import Path, PurePath
from urllib.parse import quote


def ensure_private_file(path: Path) -> Path:
    """Create `path` with mode 0600 if it is missing. SQLite gives its -wal and -shm files the same mode."""
    _ensure_directory(path.parent)
    # Open only a new file: closing a descriptor of an existing one would release this process's SQLite locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        # Give root's file the directory's owner, so that the service can open it.
        if sys.platform != "win32" and os.geteuid() == 0:
            directory_status = path.parent.stat()
            with suppress(OSError):  # root without CAP_CHOWN, or a file system without owners
                os.chown(path, directory_status.st_uid, directory_status.st_gid, follow_symlinks=False)
    return path


def build_sqlite_uri(absolute_path: PurePath) -> str:
    """Unlike `as_uri`, this puts a Windows network share's host in the URI's path, since SQLite rejects a host."""
    path = quote(os.fsencode(absolute_path.as_posix()), safe="/:")
    return f"file://{path}" if path.startswith("/") else f"file:///{path}"


def connect_read_only(path: Path) -> sqlite3.Connection:
    """Open a SQLite file for a short read that needs no free disk space. Raises sqlite3.Error."""
    uri = f"{build_sqlite_uri(path.absolute())}?mode=ro"
    db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    try:
        db.execute("PRAGMA user_version")
    except sqlite3.Error:
        db.close()
        # A reader must allocate the -shm file, which fails on a full disk. With readonly_shm, SQLite indexes the WAL in
        # memory. With no WAL content, the file is the whole database.
        wal_path = path.with_name(f"{path.name}-wal")
        parameter = "readonly_shm=1" if wal_path.exists() and wal_path.stat().st_size else "immutable=1"
        return sqlite3.connect(f"{uri}&{parameter}", uri=True, isolation_level=None, check_same_thread=False)
    return db


def require_same_file(path: Path, inode: int) -> None:
    """Raise OSError if `path` was removed or replaced, since SQLite would keep writing to the unlinked `inode`."""
    if path.stat().st_ino != inode:
        raise OSError(errno.ESTALE, "The database file was replaced", str(path))


def find_write_error(directory: Path) -> str | None:
    """Return why `directory` is not writable, or None. A full disk returns None, because it is transient."""
    try:
        _ensure_directory(directory)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        return None if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
    return None


def _ensure_directory(directory: Path) -> None:
    if not directory.is_dir():
        directory.mkdir(0o700, parents=True, exist_ok=True)
        (directory / ".gitignore").write_bytes(b"*\n")  # the config's directory is often a git repository
