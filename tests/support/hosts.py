"""A gateway whose alias `m` starts with one preset of TypeSafe's dialect."""

from contextlib import asynccontextmanager

from probity.adapters.presets import PRESETS
from tests.support import wire_formats
from tests.support.harness import MockUpstream, build_alias, start_gateway_in_process


@asynccontextmanager
async def start_gateway_with_host(provider, model="a-model", fallbacks=(), edit_reply=None, **upstream_settings):
    """Yield the gateway and the host's `Upstream`. `edit_reply` modifies each valid reply in place."""
    host = MockUpstream("typesafe")

    def build_reply(request_body):
        reply = wire_formats.build_response_body("typesafe", request_body)
        if edit_reply:
            edit_reply(reply)
        return {"result": reply} if PRESETS[provider].envelope else reply

    host.respond = build_reply
    upstream_config = {"provider": provider, "url": "http://127.0.0.1:9/host", "account": "a", **upstream_settings}
    models = {"m": build_alias({"upstream": "host", "model": model}, *fallbacks)}
    async with start_gateway_in_process(models, upstreams={"host": upstream_config}) as gateway:
        gateway.router.post(path="/host").mock(side_effect=host.__call__)
        yield gateway, host
