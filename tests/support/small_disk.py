"""A real file system of a few megabytes."""

import errno
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def mount_small_disk(directory, size_bytes):
    """Mount a tmpfs, or skip the test if that is not permitted. `unshare -rm pytest` permits it without root."""
    directory.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={size_bytes}", "tmpfs", directory]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(directory):
    """Write a file that consumes all remaining space."""
    with (directory / "filler").open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
