"""A TypeSafe upstream on a loopback socket, with control over its connections and its raw responses."""

import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import wire_formats

_OK = b"HTTP/1.1 200 OK\r\n"

RAW_RESPONSES = {
    "drop": (b"", 503, 3),
    "not-http": (b"SSH-2.0-OpenSSH\r\n", 502, 1),
    "bad-chunk": (_OK + b"transfer-encoding: chunked\r\n\r\nzz\r\nBODY", 502, 1),
    "short-length": (_OK + b"content-length: 5\r\n\r\nBODY", 502, 1),
    "cut": (_OK + b"content-length: 9999\r\n\r\nBODY", 502, 1),
    "long-header": (_OK + b"x-long: " + b"x" * 9000 + b"\r\n\r\nBODY", 200, 1),
    "stray-bytes": (b"HTTP/1.1 503 Down\r\ncontent-length: 2\r\n\r\n{}stray\r\n", 503, 3),
    "early-hints": (b"HTTP/1.1 103 Early Hints\r\n\r\n" + _OK + b"\r\nBODY", 200, 1),
}
"""By path: the bytes written before the connection closes, the gateway's expected status, and its call count."""


@contextmanager
def serve_upstream(tls_context=None, idle_timeout=0.2, should_reset=lambda _call_number, _is_reused: False):
    """Yield a server that returns valid responses with a cookie, and closes connections after `idle_timeout` seconds.

    These paths select a fault: /too-large, /redirect, /closes-silently, and each key of `RAW_RESPONSES`.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", idle_timeout, True

        def do_POST(self):
            if self.path == "/too-large":
                self.wfile.write(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\n{}")
                stop_event.wait()
                self.close_connection = True
                return
            request_body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.received.append((self.path, self.headers.get("cookie")))
            if should_reset(len(server.received), self in server.connections):
                self.close_connection = True
                return
            server.connections.add(self)
            body = json.dumps(wire_formats.build_response_body("typesafe", request_body)).encode()
            if self.path[1:] in RAW_RESPONSES:
                self.wfile.write(RAW_RESPONSES[self.path[1:]][0].replace(b"BODY", body))
                self.close_connection = True
                return
            self.send_response(307 if self.path == "/redirect" else 200)
            self.send_header("location", wire_formats.PATHS["typesafe"])
            self.send_header("set-cookie", "a=b")
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)
            if self.path == "/closes-silently":
                time.sleep(0.05)
                self.close_connection = True

        def log_message(self, *_):
            pass

    stop_event = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"{'https' if tls_context else 'http'}://localhost:{server.server_port}"
        server.received, server.connections = [], set()
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            stop_event.set()
            server.shutdown()


def build_tls_context(authority):
    """Return a server context with a certificate for localhost, issued by the trustme CA `authority`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    return context


def build_config_with_alias_per_upstream(**upstreams):
    """Return a config in which each upstream has an alias of the same name, with one attempt."""
    return {
        "upstreams": {name: {"provider": "typesafe", **config} for name, config in upstreams.items()},
        "models": {name: {"targets": [{"upstream": name}], "max_attempts": 1} for name in upstreams},
    }
