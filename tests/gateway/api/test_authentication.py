"""Caller keys, the routes that each key may use, and the loopback-only mode without keys."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock

KEYS = {"app": {"key": "app-key", "models": ["m", "jev-1"]}, "ops": {"key": " ops-key\n", "admin": True}}
MODELS = {"m": build_alias("openai"), "other": build_alias("gemini"), "jev-*": {"targets": [{"upstream": "typesafe"}]}}


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ([("authorization", "Bearer app-key")], 200),
        ([("authorization", "bearer  ops-key")], 200),
        ([("x-goog-api-key", "app-key")], 200),
        ([("x-goog-api-key", "app-key"), ("authorization", "Bearer app-key")], 200),
        ([], 401),
        ([("authorization", "Bearer wrong")], 401),
        ([("authorization", "app-key")], 401),
        ([("x-goog-api-key", "ops-key"), ("authorization", "Bearer app-key")], 401),
        ([("authorization", "Bearer wrong"), ("authorization", "Bearer app-key")], 401),
    ],
)
@use_virtual_clock
async def test_key_headers_determine_the_status(headers, expected_status):
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        response = await gateway.client.post(
            "/v1/systemone", json=wire_formats.build_request_body("typesafe"), headers=headers
        )
    assert response.status_code == expected_status
    assert response.headers.get("www-authenticate") == ("Bearer" if expected_status == 401 else None)
    assert bool(gateway.call_counts) == (expected_status == 200)


@use_virtual_clock
async def test_a_key_can_call_and_list_only_its_aliases():
    async with start_gateway_in_process(MODELS, keys=KEYS, default_model="other") as gateway:
        names = ("m", "jev-1", "jev-2", "other", "none")
        statuses = [
            (await gateway.post("openai", wire_formats.build_request_body("openai", model=name), "app-key")).status_code
            for name in names
        ]
        body_without_model = {
            key: value for key, value in wire_formats.build_request_body("openai").items() if key != "model"
        }
        statuses += [
            (await gateway.post("openai", body_without_model, key)).status_code for key in ("app-key", "ops-key")
        ]
        model_list = (await gateway.client.get("/v1/models", headers={"x-goog-api-key": "app-key"})).json()
    assert statuses == [200, 200, 403, 403, 404, 403, 200]
    assert [model["id"] for model in model_list["data"]] == ["m", "jev-1"]


@pytest.mark.parametrize(
    ("paths", "expected_statuses"),
    [
        (["/healthz", "/health", "/v1/health", "/ready", "/v1/ready", "/openapi.json", "/console"], [200, 200, 200]),
        (
            ["/v1/models", "/v1beta/models", "/api/v1/models", "/v1/models/m", "/v1/decision-models", "/v1/info"],
            [401, 200, 200],
        ),
        (["/metrics", "/console/status"], [401, 403, 200]),
        (["/v1/models/other"], [401, 403, 200]),
        (["/v1/chat/completions", "/console/..%2Fapp.py"], [404, 404, 404]),
        (["/v1/decisions"], [405, 405, 405]),
    ],
)
@use_virtual_clock
async def test_each_route_requires_its_access_level(paths, expected_statuses):
    async with start_gateway_in_process(MODELS, keys=KEYS) as gateway:
        for path in paths:
            headers_by_caller = ({}, {"authorization": "Bearer app-key"}, {"authorization": "Bearer ops-key"})
            responses = [await gateway.client.get(path, headers=headers) for headers in headers_by_caller]
            assert [response.status_code for response in responses] == expected_statuses, path
            assert all(response.headers["x-request-id"] for response in responses)
            assert all(("x-probity-error" in response.headers) == response.is_error for response in responses)


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"host": "localhost:8080", "origin": "http://localhost:8080"}, 200),
        ({"host": "[::1]:8080"}, 200),
        ({"origin": "https://app.example"}, 200),
        ({"host": "rebound.example:8080"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:3000"}, 403),
        ({"origin": "null"}, 403),
    ],
)
@use_virtual_clock
async def test_without_keys_a_remote_host_or_origin_is_forbidden(headers, expected_status):
    async with start_gateway_in_process(MODELS, server={"cors_origins": ["https://app.example"]}) as gateway:
        assert (await gateway.post("openai", headers=headers)).status_code == expected_status


@use_virtual_clock
async def test_cors_is_for_the_configured_origins_only():
    async with start_gateway_in_process(MODELS, keys=KEYS, server={"cors_origins": ["https://app.example"]}) as gateway:
        for origin, expected_origin in (
            ("https://app.example", "https://app.example"),
            ("https://other.example", None),
        ):
            preflight_headers = {
                "origin": origin,
                "access-control-request-method": "POST",
                "access-control-request-headers": "authorization",
            }
            preflight = await gateway.client.options("/v1/decisions", headers=preflight_headers)
            response = await gateway.post("openai", key="app-key", headers={"origin": origin})
            assert preflight.headers.get("access-control-allow-origin") == expected_origin
            assert response.headers.get("access-control-allow-origin") == expected_origin
        assert "x-probity-upstream" in response.headers["access-control-expose-headers"]
