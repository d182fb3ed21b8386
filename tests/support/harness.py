"""Runs the whole application in the test's process, with respx in place of the network."""

import inspect
import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import respx
import yaml

from probity.gateway.config.loader import parse_config
from probity.gateway.server.app_factory import open_app
from tests.support import wire_formats
from tests.support.httpx_transport import HttpxTransport
from tests.support.processes import build_auth_headers

_NULL_DESCRIPTOR = os.open(os.devnull, os.O_WRONLY)


def build_target(upstream, **settings):
    return {"upstream": upstream, "model": wire_formats.MODELS[upstream], **settings}


def build_alias(*targets, **settings):
    return {"targets": [build_target(target) if isinstance(target, str) else target for target in targets], **settings}


def build_config(models, url="http://127.0.0.1:9", upstreams=None, **sections):
    """Return a config with one upstream for each provider, named after the provider."""
    upstream_configs = {
        name: {"provider": name, "url": url, "api_key": f"{name}-secret"} for name in wire_formats.DIALECTS
    }
    for name, overrides in (upstreams or {}).items():
        upstream_configs[name] = upstream_configs.get(name, {}) | overrides
    return {"upstreams": upstream_configs, "models": models, **sections}


def load_config(config):
    return parse_config(yaml.safe_dump(config, sort_keys=False).encode(), {}, "test.yaml", read_file=Path.read_bytes)


class MockUpstream:
    """A provider that returns a valid response by default.

    Set `respond` to an exception to raise, or to a function from the request body to an `httpx.Response`, a response
    body, or None for the default. The function may be async.
    """

    def __init__(self, provider):
        self.provider, self.respond, self.requests = provider, None, []

    @property
    def bodies(self):
        return [json.loads(request.content) for request in self.requests]

    @property
    def call_count(self):
        return len(self.requests)

    def fail(self, status, body=None, **headers):
        self.respond = lambda _request_body: httpx.Response(
            status, json=body or {}, headers={name.replace("_", "-"): value for name, value in headers.items()}
        )

    def mutate_reply(self, mutate):
        """Apply `mutate` to each valid response body, in place, before it is sent."""

        def respond(request_body):
            body = wire_formats.build_response_body(self.provider, request_body)
            mutate(body)
            return body

        self.respond = respond

    async def __call__(self, request):
        self.requests.append(request)
        if isinstance(self.respond, Exception):
            raise self.respond
        request_body = json.loads(request.content)
        result = self.respond(request_body) if self.respond else None
        result = await result if inspect.isawaitable(result) else result
        if isinstance(result, httpx.Response):
            return result
        return httpx.Response(
            200, content=json.dumps(result or wire_formats.build_response_body(self.provider, request_body))
        )


class InProcessGateway:
    def __init__(self, app, client, upstreams, router):
        self.app, self.client, self.upstreams, self.router = app, client, upstreams, router

    def __getitem__(self, provider):
        return self.upstreams[provider]

    @property
    def call_counts(self):
        return {name: upstream.call_count for name, upstream in self.upstreams.items() if upstream.call_count}

    async def post(self, dialect, body=None, key=None, path=None, headers=None):
        body = wire_formats.build_request_body(dialect) if body is None else body
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        request_headers = {"content-type": "application/json", **build_auth_headers(key), **(headers or {})}
        return await self.client.post(path or wire_formats.PATHS[dialect], content=content, headers=request_headers)

    def get_metric(self, name, **labels):
        self.app.pipeline.update_metrics()
        samples = [
            sample for family in self.app.pipeline.services.metrics.registry.collect() for sample in family.samples
        ]
        return sum(
            sample.value
            for sample in samples
            if sample.name == f"probity_{name}" and labels.items() <= sample.labels.items()
        )


@asynccontextmanager
async def start_gateway_in_process(
    models, log_descriptor=_NULL_DESCRIPTOR, log_format="text", transport=None, **settings
):
    router = respx.Router(assert_all_called=False)
    upstreams = {name: MockUpstream(name) for name in wire_formats.DIALECTS}
    for name, upstream in upstreams.items():
        router.post(path=wire_formats.PATHS[name]).mock(side_effect=upstream.__call__)
    transport = transport or httpx.MockTransport(router.async_handler)
    async with (
        open_app(
            load_config(build_config(models, **settings)), log_descriptor, log_format, HttpxTransport(transport)
        ) as app,
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client,
    ):
        yield InProcessGateway(app, client, upstreams, router)
