"""Removes the remains of deleted rows from the SQLite files, while other processes use them.

`secure_delete` zeroes a deleted row and a freed page. It misses the old frames in the write-ahead log, and the copy
that a row leaves in its page's unallocated space when a b-tree is rebalanced. VACUUM would remove that copy, but it
rewrites the whole file twice, and needs twice its size on the disk. So this module zeroes the unallocated space in
place. SQLite never reads it (https://www.sqlite.org/fileformat2.html#b_tree_pages), so an interrupted write is safe.

It runs in a child process, because closing a descriptor of the file releases all of its process's SQLite locks. That
process exits with 1, and writes the reason to stdout, if it fails. It imports only the standard library.
"""

import os
import sqlite3
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

# Shorter than the timeout of the journal's writers, which a waiting checkpoint blocks.
_LOCK_TIMEOUT_SECONDS = 2
_RETRY_INTERVAL_SECONDS = 0.25
_CHUNK_BYTES = 2**20
_FILE_HEADER_BYTES = 100
_HEADER_BYTES_BY_PAGE_TYPE = {0x02: 12, 0x05: 12, 0x0A: 8, 0x0D: 8}
# An overflow page or a freelist trunk starts with a page number. Below this, its first byte is never a b-tree's type.
_MAX_PAGE_COUNT = 2**25 - 1
_LOCK_BYTE_OFFSET = 2**30
_unpack_page_header = struct.Struct(">BxxHH").unpack_from


class ScrubError(Exception):
    """The message contains no row data."""


def scrub_file(path: Path, timeout: float) -> None:
    """`timeout` limits the wait for other connections, in seconds. Raises ScrubError, sqlite3.Error or OSError."""
    path = path.resolve()  # the write-ahead log is beside a symbolic link's target
    with (
        path.open("r+b", buffering=0) as file,  # closed after the connection
        closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)) as connection,
    ):
        deadline = time.monotonic() + timeout
        while not _try_lock_with_empty_wal(connection, Path(f"{path}-wal")):
            if time.monotonic() > deadline:
                raise ScrubError(f"another connection kept a transaction open on {path.name} for {timeout:g} s")
            time.sleep(_RETRY_INTERVAL_SECONDS)
        page_size, page_count, auto_vacuum, user_version = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_size", "page_count", "auto_vacuum", "user_version")
        )
        if page_count > _MAX_PAGE_COUNT:
            raise ScrubError(f"{path.name} has over {_MAX_PAGE_COUNT} pages")
        pointer_map_pages = _list_pointer_map_pages(page_size, page_count) if auto_vacuum else set()
        for offset, byte_count in _iter_dirty_gaps(file, page_size, page_count, pointer_map_pages):
            file.seek(offset)
            file.write(bytes(byte_count))
        # A commit makes every other connection discard its cached pages, which it could otherwise write back.
        connection.execute(f"PRAGMA user_version = {user_version}")
        connection.execute("COMMIT")
        os.fsync(file.fileno())


def _try_lock_with_empty_wal(connection: sqlite3.Connection, wal_path: Path) -> bool:
    """If this returns True, the main file is the whole database, and nothing else can write to it until the commit."""
    try:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise
        return False
    if wal_path.stat().st_size:
        connection.execute("ROLLBACK")
        return False
    return True


def _list_pointer_map_pages(page_size: int, page_count: int) -> set[int]:
    """Their first byte can equal a b-tree's type. The page that holds the lock bytes is never one of them."""
    lock_page = _LOCK_BYTE_OFFSET // page_size + 1
    return {number + (number == lock_page) for number in range(2, page_count + 1, page_size // 5 + 1)}


def _iter_dirty_gaps(
    file: BinaryIO, page_size: int, page_count: int, skipped_pages: set[int]
) -> Iterator[tuple[int, int]]:
    """Yield the file offset and size of each b-tree page's unallocated space that is not all zeros."""
    file_size, zeros = page_size * page_count, memoryview(bytes(page_size))
    for chunk_start in range(0, file_size, _CHUNK_BYTES):
        # The page that holds the lock bytes has no data, and Windows fails a read of locked bytes.
        chunk_offset = chunk_start + page_size * (chunk_start == _LOCK_BYTE_OFFSET)
        file.seek(chunk_offset)
        chunk = file.read(min(chunk_start + _CHUNK_BYTES, file_size) - chunk_offset)
        for page_number, page_start in enumerate(range(0, len(chunk), page_size), chunk_offset // page_size + 1):
            header_start = page_start + (_FILE_HEADER_BYTES if page_number == 1 else 0)
            page_type, cell_count, content_offset = _unpack_page_header(chunk, header_start)
            if page_type not in _HEADER_BYTES_BY_PAGE_TYPE or page_number in skipped_pages:
                continue
            start = header_start + _HEADER_BYTES_BY_PAGE_TYPE[page_type] + 2 * cell_count
            end = page_start + (content_offset or 2**16)
            if not start <= end <= page_start + page_size:
                raise ScrubError(f"page {page_number} is damaged")
            if not chunk.startswith(zeros[: end - start], start):
                yield chunk_offset + start, end - start


def main() -> None:
    try:
        scrub_file(Path(sys.argv[1]), float(sys.argv[2]))
    except ScrubError as error:
        reason = str(error)
    except sqlite3.Error as error:
        reason = error.sqlite_errorname
    except OSError as error:
        reason = error.strerror or type(error).__name__
    else:
        return
    sys.stdout.buffer.write(reason.encode(errors="replace"))
    sys.exit(1)


if __name__ == "__main__":
    main()
