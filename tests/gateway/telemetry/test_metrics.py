"""Prometheus metrics: bounded labels, and the counts of a batch."""

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, start_gateway_in_process
from tests.support.processes import start_gateway_process
from tests.support.virtual_clock import use_virtual_clock


@use_virtual_clock
async def test_callers_cannot_add_label_values():
    async with start_gateway_in_process({"jev-*": {"targets": [{"upstream": "typesafe"}]}}) as gateway:
        for name in ("jev-zebra", "zebra"):
            await gateway.post("openai", wire_formats.build_request_body("openai", model=name))
        text = (await gateway.client.get("/metrics")).text
    assert "zebra" not in text
    assert 'probity_attempts_total{outcome="ok",target="typesafe/*"} 1.0' in text
    assert gateway.get_metric("tokens_total", direction="input") == 100
    assert gateway.get_metric("overhead_seconds_count") == 1


def test_each_state_of_a_batch_is_counted(tmp_path, simulator):
    body = {
        "model": "m",
        "states": ["a", "b", "c"],
        "questions": wire_formats.build_request_body("typesafe")["questions"],
    }
    with start_gateway_process(tmp_path, build_config({"m": build_alias("typesafe")}, simulator.url)) as gateway:
        gateway.post("/v1/systemone/batch", body)
        simulator.faults["typesafe"] = "bad-key"
        assert gateway.post("/v1/systemone/batch", body).status_code == 200
        for outcome in ("ok", "upstream_misconfigured"):
            assert gateway.get_metric(f'batch_states_total{{alias="m",key="",outcome="{outcome}"') == 3
        assert gateway.get_metric('requests_total{alias="m",code="upstream_misconfigured"') == 1
    assert "states=ok:3\n" in gateway.log
    assert "states=upstream_misconfigured:3 error=upstream_misconfigured\n" in gateway.log
