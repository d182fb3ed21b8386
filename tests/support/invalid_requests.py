"""Sends a request that the gateway must reject."""

from tests.support.harness import build_alias, start_gateway_in_process


async def post_invalid_request(dialect, body, headers=None, **settings):
    """Return the response, after asserting that it is a 4xx and that no upstream was called."""
    async with start_gateway_in_process({"m": build_alias(dialect)}, **settings) as gateway:
        response = await gateway.post(dialect, body, headers=headers)
    assert gateway.call_counts == {}
    assert 400 <= response.status_code < 500
    return response
