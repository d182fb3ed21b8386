"""Gives a Python process on Linux the restrictions of Windows, if this directory is on its PYTHONPATH.

No module can import a Unix-only module. Probity's modules also see `sys.platform == "win32"`, no Unix-only attributes
and a coarse clock; other libraries need the real values to run on Linux. No Windows system call is exercised.
"""

import asyncio
import builtins
import errno
import fcntl
import os
import signal
import sys
import time
import types
import warnings
from contextlib import suppress

UNIX_ONLY_MODULES = ("fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty", "uvloop")
# A name is hidden if it starts with one of these.
UNIX_ONLY_PREFIXES = {
    "os": (
        *(
            "chown",
            "fchmod",
            "fchown",
            "fdatasync",
            "fork",
            "getegid",
            "geteuid",
            "getgid",
            "getloadavg",
            "getpriority",
        ),
        *(
            "getuid",
            "killpg",
            "mkfifo",
            "nice",
            "posix_",
            "pread",
            "pwrite",
            "register_at_fork",
            "sched_",
            "setpriority",
        ),
        *(
            "setsid",
            "statvfs",
            "sysconf",
            "uname",
            "wait3",
            "wait4",
            "O_DIRECTORY",
            "O_NOFOLLOW",
            "O_NONBLOCK",
            "PRIO_",
        ),
    ),
    "select": ("PIPE_BUF", "epoll", "poll"),
    "signal": ("SIGALRM", "SIGCHLD", "SIGHUP", "SIGKILL", "SIGPIPE", "SIGQUIT", "SIGUSR", "alarm", "pthread_"),
    "socket": ("AF_UNIX", "SO_REUSEPORT"),
}
CLOCK_RESOLUTION_NS = 15_625_000  # before Python 3.13


def read_coarse_clock(read_clock_ns):
    return read_clock_ns() // CLOCK_RESOLUTION_NS * CLOCK_RESOLUTION_NS


def sync_writable_file(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Windows cannot sync a read-only descriptor")
    os.fsync(descriptor)


def open_regular_file(path, *arguments, **options):
    if os.path.isdir(path):
        raise PermissionError(errno.EACCES, "Windows cannot open a directory", path)
    return os.open(path, *arguments, **options)


REPLACED_ATTRIBUTES = {
    "os": {"fsync": sync_writable_file, "open": open_regular_file},
    "signal": {"SIGBREAK": signal.SIGQUIT},
    "subprocess": {"BELOW_NORMAL_PRIORITY_CLASS": 0, "CREATE_NEW_PROCESS_GROUP": 0},
    "sys": {"platform": "win32"},
    "time": {
        "monotonic": lambda: read_coarse_clock(time.monotonic_ns) / 1e9,
        "monotonic_ns": lambda: read_coarse_clock(time.monotonic_ns),
        "time": lambda: read_coarse_clock(time.time_ns) / 1e9,
        "time_ns": lambda: read_coarse_clock(time.time_ns),
    },
}


class WindowsModuleView(types.ModuleType):
    def __init__(self, name):
        super().__init__(name)
        vars(self).update(REPLACED_ATTRIBUTES.get(name, {}))

    def __getattr__(self, name):
        if name.startswith(UNIX_ONLY_PREFIXES.get(self.__name__, ())):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r} on Windows")
        return getattr(sys.modules[self.__name__], name)


def import_module(name, globals=None, locals=None, fromlist=(), level=0):
    module = original_import(name, globals, locals, fromlist, level)
    is_for_probity = globals and str(globals.get("__package__")).startswith("probity")
    if is_for_probity and level == 0 and name in UNIX_ONLY_PREFIXES | REPLACED_ATTRIBUTES:
        return WindowsModuleView(name)
    return module


def list_open_paths():
    paths = []
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            paths.append(os.readlink(f"/proc/self/fd/{descriptor}"))
    return paths


def reject_changes_to_open_files(event, arguments):
    """Windows cannot delete, rename or replace an open file. Only this process's descriptors are checked."""
    if event in ("os.remove", "os.rename"):
        path_count = len(arguments) // 2
        for path, directory_descriptor in zip(arguments[:path_count], arguments[path_count:], strict=True):
            directory = "." if directory_descriptor == -1 else f"/proc/self/fd/{directory_descriptor}"
            if os.path.realpath(os.path.join(directory, os.fsdecode(path))) in list_open_paths():
                raise PermissionError(errno.EACCES, "Windows cannot delete or replace an open file", path)


def raise_not_implemented(*_arguments):
    raise NotImplementedError


sys.modules.update(dict.fromkeys(UNIX_ONLY_MODULES))
original_import, builtins.__import__ = builtins.__import__, import_module
sys.addaudithook(reject_changes_to_open_files)
for method_name in ("add_reader", "add_signal_handler", "add_writer"):  # Windows' proactor loop has none of them
    setattr(asyncio.SelectorEventLoop, method_name, raise_not_implemented)
warnings.filterwarnings("ignore", category=EncodingWarning)
warnings.filterwarnings("error", category=EncodingWarning, module="probity")
