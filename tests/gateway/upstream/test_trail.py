"""The trail in the response header and in the log. The clock is virtual."""

from probity.gateway.simulator.corruptions import CORRUPTIONS
from tests.support import wire_formats
from tests.support.harness import build_alias, build_target, start_gateway_in_process
from tests.support.trail import parse_trail
from tests.support.virtual_clock import (
    use_virtual_clock,
    wait_forever,
)

PRICE = {"usd_per_million_input_tokens": 100}  # a cent for a reply's 100 tokens


@use_virtual_clock
async def test_every_target_gets_an_attempt_by_default():
    upstreams = {name: {"provider": "typesafe", "url": "http://127.0.0.1:9"} for name in "abc"}
    async with start_gateway_in_process(
        {"m": build_alias(*({"upstream": name} for name in upstreams), "openai")}, upstreams=upstreams
    ) as gateway:
        gateway["typesafe"].fail(503)
        response = await gateway.post("typesafe")
    assert parse_trail(response) == ["a unavailable", "b unavailable", "c unavailable", "openai ok"]


@use_virtual_clock
async def test_trail_lists_skip_reasons_and_violated_rules(tmp_path):
    models = {
        "m": build_alias(
            "openai",
            build_target("gemini", **PRICE),
            "openrouter",
            "typesafe",
            on_invalid="fallback",
            attempt_timeout=1,
        )
    }
    with (tmp_path / "log").open("wb") as log_file:
        async with start_gateway_in_process(models, log_file.fileno()) as gateway:
            gateway["gemini"].respond = wait_forever
            gateway["openrouter"].mutate_reply(CORRUPTIONS["phantom"])
            response = await gateway.post(
                "typesafe",
                wire_formats.build_request_body(
                    "typesafe", wire_formats.TICKET_QUESTIONS | wire_formats.build_yes_no_questions(400)
                ),
            )
    assert response.headers["x-probity-trail"].split(", ") == [
        "openai;outcome=skipped;ms=0;model=gpt-6-luna;reason=unsupported_max_questions",
        "gemini;outcome=overtaken;ms=1000;model=gemini-decision-1;cost=estimated",
        "openrouter;outcome=invalid;ms=0;model=typesafe/jev-1.14;rule=sum",
        "typesafe;outcome=ok;ms=0;model=jev-latest",
    ]
    assert (
        "attempts=3 trail=openai/gpt-6-luna:skipped:unsupported_max_questions,gemini/gemini-decision-1:overtaken,"
        "openrouter/typesafe/jev-1.14:sum,typesafe/jev-latest:ok "
    ) in (tmp_path / "log").read_text()
