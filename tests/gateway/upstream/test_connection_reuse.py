"""Keep-alive against a loopback upstream."""

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.processes import start_gateway_process, wait_until
from tests.support.socket_upstream import serve_upstream

PATH, BODY = wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe")


def test_three_resets_leave_keep_alive_on(tmp_path):
    with (
        serve_upstream(idle_timeout=None, should_reset=lambda call_number, _: call_number in (20, 50, 80)) as upstream,
        start_gateway_process(tmp_path, build_config({"m": build_alias("typesafe")}, upstream.url)) as gateway,
    ):
        assert {gateway.post(PATH, BODY).status_code for _ in range(150)} == {200}
    assert len(upstream.connections) < 15
    assert "Keep-alive is disabled" not in gateway.log


def test_turning_keep_alive_off_is_logged(tmp_path):
    with (
        serve_upstream(idle_timeout=None, should_reset=lambda _, is_reused: is_reused) as upstream,
        start_gateway_process(tmp_path, build_config({"m": build_alias("typesafe")}, upstream.url)) as gateway,
    ):
        assert {gateway.post(PATH, BODY).status_code for _ in range(20)} == {200}
        wait_until(lambda: "Keep-alive is disabled for upstream typesafe" in gateway.log)
