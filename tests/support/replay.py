"""An upstream for tests over real sockets. The test supplies its responses."""

from starlette.requests import Request


class ReplayUpstream:
    """An ASGI application. `respond` takes a request's path and parsed body, and returns a Starlette response."""

    def __init__(self, respond=None):
        self.respond, self.call_count = respond, 0

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            self.call_count += 1
            response = self.respond(scope["path"], await Request(scope, receive).json())
            await response(scope, receive, send)
