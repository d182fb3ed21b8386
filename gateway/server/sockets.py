"""Creates the listening sockets."""

import socket
import sys
from contextlib import suppress

LISTEN_BACKLOG = 4096


def create_listeners(host: str, port: int, worker_count: int = 1) -> list[socket.socket]:
    """Return one listening socket for each worker, or raise OSError."""
    exclusive_listener = _create_listener(host, port)
    if worker_count == 1 or sys.platform != "linux":
        return [exclusive_listener] * worker_count
    # Linux balances connections over sockets with SO_REUSEPORT. The first bind, without that option,
    # proves that no other server uses the port.
    with exclusive_listener:
        port = exclusive_listener.getsockname()[1]
    return [_create_listener(host, port, reuse_port=True) for _ in range(worker_count)]


def _create_listener(host: str, port: int, *, reuse_port: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=LISTEN_BACKLOG, reuse_port=reuse_port)
    # If a response takes two writes, Nagle's algorithm would delay the second by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def raise_open_file_limit() -> None:
    """Raise the soft limit, usually 1,024 files, to the hard limit. Each call in flight uses two sockets."""
    if sys.platform == "win32":  # it has no limit on sockets
        return
    import resource

    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (65536 if hard_limit == resource.RLIM_INFINITY else hard_limit, hard_limit)
        )
