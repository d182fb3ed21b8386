"""Completing an upstream's `url` with its provider's path."""

from starlette.applications import Starlette
from starlette.routing import Mount

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import serve_in_thread, start_gateway_process


def test_a_url_that_ends_at_a_version_gets_the_providers_last_path_part(tmp_path, simulator):
    with serve_in_thread(Starlette(routes=[Mount("/proxy", simulator.app)])) as url:
        config = build_config({"m": build_alias("openai")}, f"{url}/proxy/v1/")
        with start_gateway_process(tmp_path, config) as gateway:
            assert gateway.post("/v1/decisions", wire_formats.build_request_body("openai")).is_success
