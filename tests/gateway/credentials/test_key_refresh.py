"""Keys from a file or a command, on a real process, against a host whose tokens expire."""

import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import serve_in_thread, start_gateway_process, wait_until

# The script logs each run to `runs`, prints its token to stderr too, and exits with 1 while the file `broken` exists.
TOKEN_SCRIPT = """
import json, os, sys, time
lifetime, is_json = float(sys.argv[1]), sys.argv[2] == "json"
with open("runs", "a") as runs:
    print("start", file=runs, flush=True)
    time.sleep(0.1)
    print("end", file=runs)
token = f"SECRET-{time.time() + lifetime}"
print(token, file=sys.stderr)
print(json.dumps({"access_token": token, "expires_in": lifetime}) if is_json else token)
sys.exit(os.path.exists("broken"))
"""
BODY = wire_formats.build_request_body("typesafe")


@pytest.fixture
def host():
    """Yield an upstream that rejects a token that is revoked, or whose embedded expiry time has passed."""
    upstream = SimpleNamespace(status_counts=Counter(), revoked_tokens=set())

    async def decide(request):
        token = request.headers.get("authorization", "Bearer SECRET-0").removeprefix("Bearer ")
        if token in upstream.revoked_tokens or float(token.removeprefix("SECRET-")) < time.time():
            upstream.status_counts[401] += 1
            return JSONResponse({"error": {"message": f"{token} has expired"}}, 401)
        if b"forbidden" in await request.body():
            return JSONResponse({"error": {"message": "No permission"}}, 403)
        upstream.status_counts[200] += 1
        return JSONResponse(wire_formats.build_response_body("typesafe", await request.json()))

    with serve_in_thread(Starlette(routes=[Route("/{path:path}", decide, methods=["POST"])])) as upstream.url:
        yield upstream


def build_upstream_config(url, provider="typesafe", **key):
    models = {"m": {"targets": [{"upstream": "host"}]}}
    return {"upstreams": {"host": {"provider": provider, "url": url, **key}}, "models": models, "journal": {}}


def write_token_command(tmp_path, lifetime, output_format):
    (tmp_path / "fetch.py").write_text(TOKEN_SCRIPT)
    return [sys.executable, "fetch.py", str(lifetime), output_format]


def count_command_runs(tmp_path):
    lines = (tmp_path / "runs").read_text().split()
    assert lines == (["start", "end"] * len(lines))[: len(lines)], "two runs overlapped"
    return lines.count("start")


def send_concurrent_requests(gateway, seconds):
    deadline = time.monotonic() + seconds

    def send_until_deadline(_):
        return Counter(
            gateway.post("/v1/systemone", BODY).status_code for _ in iter(lambda: time.monotonic() < deadline, False)
        )

    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(send_until_deadline, range(8)), Counter())


@pytest.mark.slow
@pytest.mark.parametrize(("output_format", "lifetime"), [("bare", 1), ("json", 3)])
def test_a_token_that_expires_under_load_fails_no_request_and_is_in_no_log(tmp_path, host, output_format, lifetime):
    with start_gateway_process(
        tmp_path,
        build_upstream_config(
            host.url, "azure-foundry", api_key_command=write_token_command(tmp_path, lifetime, output_format)
        ),
    ) as gateway:
        status_counts = send_concurrent_requests(gateway, 4)
        visible_text = (
            gateway.get("/metrics").text + gateway.get("/console/status").text + gateway.run_command("check").stdout
        )
    assert list(status_counts) == [200]
    assert status_counts[200] == host.status_counts[200]
    assert bool(host.status_counts[401]) == (output_format == "bare")
    assert 3 <= count_command_runs(tmp_path) <= 7
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".probity").iterdir())
    assert "SECRET" not in gateway.log + visible_text + stored.decode("latin-1")


def test_a_failed_refresh_keeps_the_old_token(tmp_path, host):
    key = {"api_key_command": write_token_command(tmp_path, 60, "bare"), "api_key_refresh": 0.2}
    with start_gateway_process(tmp_path, build_upstream_config(host.url, **key)) as gateway:
        assert gateway.post("/v1/systemone", BODY).is_success
        (tmp_path / "broken").touch()
        wait_until(lambda: "exited with status 1. Its last key stays in use" in gateway.log)
        assert gateway.post("/v1/systemone", BODY).is_success
    assert "SECRET" not in gateway.log


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["refused", "broken"])
def test_invalid_key_is_refetched_with_backoff_until_it_works(tmp_path, host, fault):
    (tmp_path / fault).touch()
    arguments = write_token_command(tmp_path, -1 if fault == "refused" else 60, "bare")
    with start_gateway_process(tmp_path, build_upstream_config(host.url, api_key_command=arguments)) as gateway:
        assert list(send_concurrent_requests(gateway, 1.5)) == [502]
        assert count_command_runs(tmp_path) <= 6
        assert ("no key" if fault == "broken" else "bad key") in gateway.run_command("check", "--live").stdout
        (tmp_path / fault).unlink()
        (tmp_path / "fetch.py").write_text(TOKEN_SCRIPT.replace("+ lifetime", "+ 60"))
        wait_until(lambda: gateway.post("/v1/systemone", BODY).is_success)


@pytest.mark.slow
def test_key_file_is_polled_and_reread_immediately_after_a_401(tmp_path, host):
    token_path, first_token = tmp_path / "token", f"SECRET-{time.time() + 600}"
    token_path.write_text(f"{first_token}\n")
    with start_gateway_process(tmp_path, build_upstream_config(host.url, api_key_file="token")) as gateway:
        assert gateway.post("/v1/systemone", BODY).is_success
        token_path.write_text("")
        wait_until(lambda: "api_key_file holds neither" in gateway.log)
        host.revoked_tokens.add(first_token)
        token_path.write_text(f"\ufeffSECRET-{time.time() + 60}\r\n")
        assert gateway.post("/v1/systemone", BODY).is_success
        token_path.write_text("SECRET-1")
        wait_until(lambda: gateway.post("/v1/systemone", BODY).status_code == 502)
    assert host.status_counts[401] > 0
    assert "SECRET" not in gateway.log


def test_hanging_command_does_not_delay_the_fallback(tmp_path, host, simulator):
    upstreams = {"host": {"provider": "typesafe", "url": host.url, "api_key_command": ["sleep", "5"]}}
    models = {"m": build_alias({"upstream": "host"}, "openai", attempt_timeout=0.2, timeout=3)}
    with start_gateway_process(tmp_path, build_config(models, simulator.url, upstreams)) as gateway:
        assert gateway.post("/v1/systemone", BODY).headers["x-probity-upstream"] == "openai"


def test_token_is_not_refreshed_by_a_reload_or_a_403(tmp_path, host):
    with start_gateway_process(
        tmp_path, build_upstream_config(host.url, api_key_command=write_token_command(tmp_path, 60, "bare"), max_wait=1)
    ) as gateway:
        assert gateway.post("/v1/systemone", BODY | {"state": "forbidden"}).status_code == 502
        gateway.config.write_text(gateway.config.read_text().replace("max_wait: 1", "max_wait: 2"))
        wait_until(lambda: "reloaded" in gateway.log)
        assert gateway.post("/v1/systemone", BODY).status_code == 200
        assert count_command_runs(tmp_path) == 1
