"""An escalation ends within the client's timeout. The clock is virtual."""

import pytest

from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import (
    measure_duration,
    respond_after_delay,
    use_virtual_clock,
)


@pytest.mark.parametrize(
    ("caller", "timeout", "seconds", "escalated"),
    [("typesafe", None, 9, "0"), ("openrouter", None, 4.5, "0"), ("typesafe", 2, 3, "0"), ("openrouter", 30, 21, "2")],
)
@use_virtual_clock
async def test_escalation_is_cancelled_before_the_client_timeout(caller, timeout, seconds, escalated):
    models = {
        "m": build_alias("typesafe", escalate={"below": 0.8, "to": "n", "timeout": timeout}),
        "n": build_alias("gemini"),
    }
    async with start_gateway_in_process(models) as gateway:
        gateway["typesafe"].respond, gateway["gemini"].respond = respond_after_delay(1), respond_after_delay(20)
        response, duration = await measure_duration(gateway.post(caller))
    assert response.status_code == 200
    assert response.headers["x-probity-escalated"] == escalated
    assert duration == pytest.approx(seconds, abs=0.01)


@use_virtual_clock
async def test_escalation_with_no_time_to_finish_is_not_sent():
    async with start_gateway_in_process(
        {"m": build_alias("typesafe", escalate={"below": 0.8, "to": "n"}), "n": build_alias("gemini")}
    ) as gateway:
        gateway["typesafe"].respond = respond_after_delay(4.4)
        assert (await gateway.post("openrouter")).headers["x-probity-escalation-error"] == "timeout"
    assert gateway.call_counts == {"typesafe": 1}
