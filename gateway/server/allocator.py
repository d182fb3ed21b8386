"""Tunes glibc's allocator for large bodies."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MIB = 2**20


def configure_allocator() -> None:
    """Keep freed memory for reuse. By default glibc unmaps a large block, and the next request page-faults it in."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 8 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 32 * _MIB)
        mallopt(_M_ARENA_MAX, 1)  # one arena, so that threads reuse each other's freed memory
