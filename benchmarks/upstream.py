"""A minimal-overhead upstream. `POST /{delay}/{reply}/...` responds with the file `reply` in the reply directory.

`delay` is a number of milliseconds or a key of `DELAY_DISTRIBUTIONS`.
"""

import asyncio
import random
import socket
import ssl
import sys
from functools import cache
from pathlib import Path

import httptools
import uvloop

_RESPONSE_HEAD = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"

_random = random.Random(1)
DELAY_DISTRIBUTIONS = {
    "steady": lambda: 0.2 * _random.lognormvariate(0, 0.25),
    "heavy-tailed": lambda: 0.2 * _random.lognormvariate(0, 1),
    "hanging": lambda: 600 if _random.random() < 0.05 else DELAY_DISTRIBUTIONS["steady"](),
}


class UpstreamProtocol(asyncio.Protocol):
    call_count = 0

    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url = url

    def on_message_complete(self):
        if self.url == b"/calls":
            self.send_response(_RESPONSE_HEAD % (b"200 OK", 12) + b"%12d" % UpstreamProtocol.call_count)
            return
        UpstreamProtocol.call_count += 1
        delay, response = load_response(self.url)
        if delay:
            asyncio.get_running_loop().call_later(
                DELAY_DISTRIBUTIONS[delay]() if delay in DELAY_DISTRIBUTIONS else delay, self.send_response, response
            )
        else:
            self.send_response(response)

    def send_response(self, response):
        if not self.transport.is_closing():
            self.transport.write(response)


@cache
def load_response(url):
    """Return the delay (seconds, or a distribution name) and the HTTP response for `url`."""
    _, delay, name, *_ = url.decode().split("/")
    body = b"{}" if name == "down" else (Path(sys.argv[1]) / name).read_bytes()
    head = _RESPONSE_HEAD % (b"500 Down" if name == "down" else b"200 OK", len(body))
    return delay if delay in DELAY_DISTRIBUTIONS else int(delay) / 1000, head + body


async def main(directory, plain_port, tls_port):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(Path(directory) / "server.pem")
    loop = asyncio.get_running_loop()
    for port, tls in ((tls_port, context), (plain_port, None)):
        server_socket = socket.create_server(("127.0.0.1", int(port)), backlog=4096)
        # libuv accepts one connection per handle in each loop iteration.
        for listener in [server_socket, *(server_socket.dup() for _ in range(31))]:
            await loop.create_server(UpstreamProtocol, sock=listener, ssl=tls, backlog=4096)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
