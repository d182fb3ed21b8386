"""An `UpstreamTransport` over an httpx transport, so that respx can inject faults."""

import httpx

from probity.adapters.diagnosis import Fault
from probity.gateway.upstream.failures import Failure


class HttpxTransport:
    def __init__(self, transport):
        self._transport = transport

    async def send(self, route, upstream_request):
        length_header = (
            {"content-length": str(len(upstream_request.joined_body))} if upstream_request.joined_body else {}
        )
        headers = dict(route.connection.headers) | length_header | upstream_request.headers
        encoded_headers = {name: value.encode() for name, value in headers.items()}
        try:
            request = httpx.Request(
                "POST", upstream_request.url, headers=encoded_headers, content=upstream_request.iter_chunks()
            )
            return _HttpxResponse(await self._transport.handle_async_request(request))
        except (TimeoutError, httpx.TimeoutException):
            raise Failure(Fault.TIMEOUT) from None
        except httpx.HTTPError:
            raise Failure(Fault.UNREACHABLE) from None

    async def close(self):
        await self._transport.aclose()


class _HttpxResponse:
    content_length = None

    def __init__(self, response):
        self._response, self.status = response, response.status_code
        self.content_encoding = response.headers.get("content-encoding")

    def get_headers(self):
        return dict(self._response.headers)

    async def iter_chunks(self):
        try:
            async for chunk in self._response.stream:
                yield chunk
        except (TimeoutError, httpx.HTTPError):
            raise Failure(Fault.CUT, "truncated or corrupt") from None
