"""An ASGI wrapper that reports the body of each decision request."""

from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...dialects.registry import find_dialect_by_path


def wrap_with_capture(app: ASGIApp, on_request: Callable[[Scope, bytes], None]) -> ASGIApp:
    """Call `on_request` when a body is complete, before `app` receives its end."""

    async def capture_request(scope: Scope, receive: Receive, send: Send) -> None:
        chunks: list[bytes] = []

        async def receive_and_capture() -> Message:
            message = await receive()
            if message["type"] == "http.request":
                chunks.append(message["body"])
                if not message.get("more_body"):
                    on_request(scope, b"".join(chunks))
            return message

        await app(scope, receive_and_capture if find_dialect_by_path(scope["path"]) else receive, send)

    return capture_request
