"""Large requests through a running gateway, and the entries that its journal keeps."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.journals import list_request_ids, measure_stored_bytes, open_database
from tests.support.processes import start_gateway_process, wait_until

pytestmark = pytest.mark.slow

PATH = wire_formats.PATHS["typesafe"]
MODELS = {"m": build_alias(build_target("typesafe", usd_per_million_input_tokens=1000))}


def test_forty_concurrent_requests_of_2_mb_each_have_an_entry(tmp_path, simulator):
    body = wire_formats.build_request_body("typesafe", content="c" * 2_000_000)
    config = build_config(MODELS, simulator.url, journal={"content": True})
    with start_gateway_process(tmp_path, config) as gateway, ThreadPoolExecutor(40) as pool:
        request_ids = list(pool.map(lambda _: gateway.post(PATH, body).headers["x-request-id"], range(40)))
    with open_database(gateway.config) as database:
        assert sorted(list_request_ids(database)) == sorted(request_ids)


def test_a_key_past_its_budget_cannot_evict_the_entries_of_another(tmp_path, simulator):
    keys = {"app": {"key": "app", "requests_per_minute": 1000}, "spent": {"key": "spent", "daily_budget_usd": 0.001}}
    config = build_config(MODELS, simulator.url, keys=keys, journal={"questions": True, "max_bytes": 2**20})
    with start_gateway_process(tmp_path, config) as gateway, open_database(gateway.config) as database:
        for key in ["app"] * 50 + ["spent"]:
            assert gateway.post(PATH, wire_formats.build_request_body("typesafe"), key).status_code == 200
        for index in range(40):
            body = wire_formats.build_request_body("typesafe", {"q": ("noul", f"{index} " + "q" * 50_000, None)})
            assert gateway.post(PATH, body, "spent", **{"x-request-id": str(index)}).status_code == 402
        wait_until(lambda: "39" in list_request_ids(database) and len(list_request_ids(database, "spent")) <= 10)
    with open_database(gateway.config) as database:
        assert len(list_request_ids(database, "app")) == 50
        assert measure_stored_bytes(database) > 0.85 * 2**20
