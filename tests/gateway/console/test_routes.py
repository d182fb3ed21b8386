"""The console's data routes, on gateway processes. tests/ui covers the rendered pages."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import find_free_port, http_client, start_gateway_process, start_redis_server, wait_until

KEYS = {"app": {"key": "app", "daily_budget_usd": 5}, "other": {"key": "other"}, "ops": {"key": "ops", "admin": True}}


def build_priced_target(upstream, **settings):
    return build_target(upstream, usd_per_million_input_tokens=10, **settings)


MODELS = {
    "m": build_alias(build_priced_target("typesafe")),
    "busy": build_alias(
        build_priced_target("typesafe"), shadow={"to": "second"}, escalate={"below": 1, "to": "careful"}
    ),
    "careful": build_alias(build_priced_target("openai")),
    "second": build_alias(build_priced_target("gemini")),
    "firewalled": build_alias(
        build_priced_target("typesafe", model="jev-latest+firewall"), build_priced_target("openai")
    ),
    "phantom": build_alias(build_priced_target("typesafe", model="jev-latest+phantom")),
}


def send_request(gateway, model="m", key="app", request_id="x"):
    body = wire_formats.build_request_body("typesafe", model=model)
    return gateway.post("/v1/systemone", body, key, **{"x-request-id": request_id})


def fetch_page(gateway, path, key="ops"):
    return gateway.get(f"/console/{path}", key).json()


def wait_for_status(gateway, request_count):
    return wait_until(lambda: (status := fetch_page(gateway, "status"))["requests"] == request_count and status)


@pytest.mark.slow
def test_totals_cover_all_workers_and_survive_a_restart(tmp_path, simulator, journal_config):
    config = build_config(MODELS, simulator.url, keys=KEYS, journal=journal_config)
    with start_gateway_process(tmp_path, config, "--workers", "2") as gateway:
        send_request(gateway, "phantom", request_id="the-502")
        for model in ["m"] * 60 + ["busy"] * 3 + ["firewalled"] * 4:
            send_request(gateway, model)
        wait_until(lambda: gateway.get_metric("shadow_calls_total", "ops") == 3)
    with start_gateway_process(tmp_path, config) as gateway:
        status = wait_for_status(gateway, 68)
        for range_name in ("24h", "7d", "30d"):
            assert fetch_page(gateway, f"status?range={range_name}")["requests"] == 68
        error_rows = fetch_page(gateway, "requests?outcome=error")["rows"]
        fallback_rows = fetch_page(gateway, "requests?outcome=fallback")["rows"]
        first_page = fetch_page(gateway, "requests?alias=m&key=app&model=jev-latest-simulated")
        second_page = fetch_page(gateway, f"requests?alias=m&before={first_page['older']}")
        sources = fetch_page(gateway, "questions?alias=busy")["questions"][0]["sources"]

    assert status["errors"] == 1
    assert status["fallbacks"] == 4
    assert sum(bucket["requests"] for bucket in status["series"]) == 68
    assert [alias["name"] for alias in status["aliases"][:3]] == ["m", "firewalled", "busy"]
    targets = {target["target"]: target for target in status["targets"]}
    assert targets["typesafe/jev-latest"]["calls"] == 63
    assert targets["openai/gpt-6-luna"]["calls"] == 7
    assert targets["gemini/gemini-decision-1"]["calls"] == 3
    assert targets["openai/gpt-6-luna"]["model"] == "gpt-6-luna-simulated"
    firewalled_target = targets["typesafe/jev-latest+firewall"]
    assert firewalled_target["health"] == "failing"
    assert firewalled_target["last_failure"] == "firewall"
    assert firewalled_target["breaker"] == "closed"
    assert sum(target["today_usd"] for target in targets.values()) == pytest.approx(status["cost_usd"])
    assert sum(key["today_usd"] for key in status["keys"]) == pytest.approx(status["cost_usd"])

    assert [row["request_id"] for row in error_rows] == ["the-502"]
    assert len(fallback_rows) == 4
    assert len(first_page["rows"]) == 50
    assert len(second_page["rows"]) == 10
    assert second_page["older"] is None

    assert [source["role"] for source in sources] == ["escalation", "shadow second"]
    assert [source["answers"] for source in sources] == [3, 3]
    assert [source["agreement"] for source in sources] == [None, 1]


@pytest.mark.parametrize("sections", [{"journal": {"content": True}}, {}], ids=["journal", "no journal"])
def test_non_admin_key_reads_only_its_own_requests(tmp_path, simulator, sections):
    paths = ["requests", "requests?key=other", "requests?alias=careful", "request?id=foreign", "questions", "status"]
    with start_gateway_process(tmp_path, build_config(MODELS, simulator.url, keys=KEYS, **sections)) as gateway:
        send_request(gateway, "careful", "other", "foreign")
        send_request(gateway, "m", "app", "own")
        wait_for_status(gateway, 2)
        for path in paths:
            text = gateway.get(f"/console/{path}", "app").text
            assert [value for value in ("foreign", "other", "careful", "gpt-6-luna") if value in text] == [], path
            assert gateway.get(f"/console/{path}").status_code == 401
        for key, expected_count in {"app": 1, "other": 0, "ops": 1}.items():
            assert len(fetch_page(gateway, "request?id=own", key).get("entries", [])) == expected_count, key


@pytest.mark.parametrize(("sections", "row_count"), [({"journal": {}}, 3), ({}, 1)], ids=["journal", "no journal"])
def test_batch_whose_states_all_fail_is_counted_as_errors(tmp_path, simulator, sections, row_count):
    body = wire_formats.build_request_body("typesafe", model="phantom")
    body["states"] = [body.pop("state")] * 3
    with start_gateway_process(tmp_path, build_config(MODELS, simulator.url, keys=KEYS, **sections)) as gateway:
        assert gateway.post("/v1/systemone/batch", body, "app").status_code == 200
        assert wait_for_status(gateway, row_count)["errors"] == row_count
        rows = fetch_page(gateway, "requests")["rows"]
    assert [row["result"] for row in rows] == ["upstream_protocol_error"] * row_count


@pytest.mark.slow
def test_spend_stored_only_in_redis_is_reported_before_any_request(tmp_path, simulator):
    redis_port = find_free_port()
    config = build_config(MODELS, simulator.url, keys=KEYS, redis_url=f"redis://127.0.0.1:{redis_port}")
    with start_redis_server(redis_port) as redis:
        with start_gateway_process(tmp_path, config | {"state_dir": "first"}) as gateway:
            cost_usd = send_request(gateway).json()["usage"]["input_tokens"] * 10 / 1e6
        with start_gateway_process(tmp_path, config | {"state_dir": "second"}) as gateway:
            key_spend = fetch_page(gateway, "status")["keys"][0]
            assert key_spend["today_usd"] == cost_usd
            assert key_spend["month_usd"] == cost_usd
            assert key_spend["daily_budget_usd"] == 5
            redis.kill()
            status = wait_until(lambda: (page := fetch_page(gateway, "status"))["keys"] is None and page)
            assert status["journal"] == "off"


def test_busy_target_whose_latest_attempt_failed_is_unsteady(tmp_path, simulator):
    with start_gateway_process(tmp_path, build_config(MODELS, simulator.url, keys=KEYS, journal={})) as gateway:
        for _ in range(30):
            send_request(gateway)
        assert wait_for_status(gateway, 30)["targets"][0]["health"] == "healthy"
        http_client.put(f"{simulator.url}/simulator/faults/typesafe/phantom").raise_for_status()
        send_request(gateway)
        assert wait_for_status(gateway, 31)["targets"][0]["health"] == "unsteady"


def test_unpriced_target_failed_shadow_and_removed_alias_are_reported(tmp_path, simulator):
    models = {
        "free": build_alias(build_target("openai", model="unlisted"), shadow={"to": "phantom"}),
        "phantom": MODELS["phantom"],
    }
    config = build_config(models, simulator.url, keys={"ops": KEYS["ops"]}, journal={})
    with start_gateway_process(tmp_path, config) as gateway:

        def find_shadow_sources():
            questions = fetch_page(gateway, "questions")["questions"]
            return next(filter(None, (question["sources"][1:] for question in questions)), None)

        send_request(gateway, "free", "ops")
        (shadow_source,) = wait_until(find_shadow_sources)
        usd_by_target = {target["target"]: target["today_usd"] for target in fetch_page(gateway, "status")["targets"]}
    with start_gateway_process(tmp_path, config | {"models": {"phantom": MODELS["phantom"]}}) as gateway:
        removed_alias = fetch_page(gateway, "status")["aliases"][0]
    assert shadow_source["role"] == "shadow phantom"
    assert shadow_source["has_failed"] is True
    assert shadow_source["answers"] == 1
    assert usd_by_target["openai/unlisted"] is None
    assert usd_by_target["typesafe/jev-latest+phantom"] > 0
    assert removed_alias["name"] == "free"
    assert removed_alias["policies"] is None
    assert removed_alias["requests"] == 1
