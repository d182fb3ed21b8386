"""`POST /v1/feedback`: its responses, its isolation of keys, and its durability."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

from probity.gateway.api.feedback import MAX_BODY_BYTES
from probity.gateway.journal import writer
from probity.gateway.pipeline import feedback
from probity.gateway.stores.connection import StoreUnavailableError
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, start_gateway_in_process
from tests.support.journal_fixtures import journal_config, postgres_server, postgres_url  # noqa: F401
from tests.support.journals import open_database
from tests.support.labels import build_ticket_row, list_labels
from tests.support.processes import build_auth_headers, start_gateway_process

MODELS = {"m": build_alias("typesafe")}
APP_KEY, OTHER_KEY, ADMIN_KEY, LIMITED_KEY = (
    f"{name}-0123456789abcdef" for name in ("app", "other", "admin", "limited")
)
KEYS = {
    "app": {"key": APP_KEY},
    "other": {"key": OTHER_KEY},
    "admin": {"key": ADMIN_KEY, "admin": True},
    "limited": {"key": LIMITED_KEY, "requests_per_minute": 1},
}
FEEDBACK = {"request_id": "order", "labels": {"refund": True, "team": "billing", "urgency": 2}}
STORED_LABELS = {0: 1, 1: 1, 2: 2}


@pytest.fixture
def start_gateway(tmp_path, monkeypatch):
    """Yields a gateway whose journal has the entry "order" of the key "app". Its retries do not wait."""
    monkeypatch.setattr(feedback, "_RETRY_DELAYS_SECONDS", (0,))

    @asynccontextmanager
    async def start():
        async with start_gateway_in_process(MODELS, keys=KEYS, journal={}, state_dir=str(tmp_path)) as gateway:
            get_journal(gateway).database.write([build_ticket_row("order", 9)])
            yield gateway

    return start


def get_journal(gateway):
    return gateway.app.pipeline.services.journal


async def post_feedback(gateway, body, key=APP_KEY, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return await gateway.post("openai", content, key, "/v1/feedback", headers)


@pytest.mark.anyio
async def test_one_object_is_stored(start_gateway):
    async with start_gateway() as gateway:
        response = await post_feedback(
            gateway, gzip.compress(json.dumps(FEEDBACK).encode()), **{"content-encoding": "gzip"}
        )
        assert response.json() == {"request_id": "order", "status": 200}
        assert list_labels(get_journal(gateway).database) == [STORED_LABELS]


@pytest.mark.anyio
async def test_an_array_has_a_result_for_each_item(start_gateway):
    invalid_items = [
        7,
        {"request_id": "order"},
        FEEDBACK | {"state": 0},
        FEEDBACK | {"index": True},
        *(FEEDBACK | {"labels": labels} for labels in ({}, {"urgency": 3}, {"refund": 0.5}, {"team": ["sales"]})),
    ]
    items = [FEEDBACK, *invalid_items, FEEDBACK | {"request_id": "x"}, FEEDBACK | {"labels": {"refund": None}}]
    async with start_gateway() as gateway:
        results = (await post_feedback(gateway, items)).json()["results"]
        assert [result["status"] for result in results] == [200, *[400] * len(invalid_items), 404, 200]
        assert list_labels(get_journal(gateway).database) == [{1: 1, 2: 2}]


@pytest.mark.anyio
async def test_an_unknown_option_is_a_400_that_lists_the_options(start_gateway):
    async with start_gateway() as gateway:
        response = await post_feedback(gateway, FEEDBACK | {"labels": {"team": "legal"}})
    assert response.status_code == 400
    assert "technical, billing, sales" in response.json()["error"]["message"]


@pytest.mark.anyio
async def test_a_key_can_neither_read_nor_label_the_entry_of_another(start_gateway):
    async with start_gateway() as gateway:
        assert (await post_feedback(gateway, FEEDBACK, ADMIN_KEY)).status_code == 200
        unknown = await post_feedback(gateway, FEEDBACK | {"request_id": "x"}, OTHER_KEY)
        assert unknown.status_code == 404
        for fields in ({"labels": {"refund": None}}, {"labels": {"x": 1}}, {"index": 0}, {"key": "app"}):
            assert (await post_feedback(gateway, FEEDBACK | fields, OTHER_KEY)).content == unknown.content
        assert (await gateway.client.get("/v1/journal/order", headers=build_auth_headers(OTHER_KEY))).status_code == 404
        assert (await post_feedback(gateway, FEEDBACK, None)).status_code == 401
        assert list_labels(get_journal(gateway).database) == [STORED_LABELS]


@pytest.mark.anyio
async def test_limits_are_enforced(start_gateway):
    async with start_gateway() as gateway:
        assert (await post_feedback(gateway, [FEEDBACK] * 1000)).status_code == 200
        assert (await post_feedback(gateway, [FEEDBACK] * 1001)).status_code == 400
        assert (await post_feedback(gateway, b" " * (MAX_BODY_BYTES + 1))).status_code == 413
        assert (await post_feedback(gateway, b'{"request_id": "a", "request_id": "b"}')).status_code == 400
        assert (await post_feedback(gateway, FEEDBACK, **{"content-type": "text/plain"})).status_code == 415
        assert [(await post_feedback(gateway, [], LIMITED_KEY)).status_code for _ in range(2)] == [200, 429]
        assert (await gateway.client.get("/v1/feedback")).headers["allow"] == "POST"


@pytest.mark.anyio
async def test_without_a_journal_the_error_says_so():
    async with start_gateway_in_process(MODELS) as gateway:
        response = await post_feedback(gateway, [FEEDBACK])
    assert (response.status_code, response.headers["x-probity-error"]) == (409, "journal_disabled")


@pytest.mark.anyio
async def test_a_failed_journal_is_a_503(start_gateway, tmp_path):
    async with start_gateway() as gateway:
        get_journal(gateway).close()
        (tmp_path / "journal.db").write_bytes(b"x" * 8192)
        response = await post_feedback(gateway, [FEEDBACK])
    assert (response.status_code, response.headers["x-probity-error"]) == (503, "journal_unavailable")


@pytest.mark.anyio
async def test_an_entry_that_cannot_leave_the_queue_is_a_503_and_not_a_404(start_gateway, monkeypatch):
    def fail_write(*_arguments):
        raise StoreUnavailableError("simulated")

    monkeypatch.setattr(writer.JournalWriter, "_write_batch", fail_write)
    async with start_gateway() as gateway:
        await gateway.post("typesafe", key=APP_KEY, headers={"x-request-id": "queued"})
        assert (await post_feedback(gateway, FEEDBACK | {"request_id": "queued"})).status_code == 503


@pytest.mark.anyio
async def test_a_batch_state_is_labelled_straight_after_its_reply(tmp_path):
    body = wire_formats.build_request_body("typesafe")
    body["states"] = [body.pop("state")] * 2
    async with start_gateway_in_process(MODELS, journal={}, state_dir=str(tmp_path)) as gateway:
        await gateway.post("typesafe", body, path="/v1/systemone/batch", headers={"x-request-id": "order"})
        assert (await post_feedback(gateway, FEEDBACK | {"index": 1})).status_code == 200
        assert list_labels(get_journal(gateway).database) == [{}, STORED_LABELS]


def decide_and_label(deciding_gateway, labelling_gateway, request_ids):
    """Return the status of the feedback for each of `request_ids`. Each request has its own connection."""

    def send_both(request_id):
        body = wire_formats.build_request_body("typesafe")
        deciding_gateway.post("/v1/systemone", body, **{"x-request-id": request_id}).raise_for_status()
        return labelling_gateway.post("/v1/feedback", FEEDBACK | {"request_id": request_id}).status_code

    with ThreadPoolExecutor(20) as executor:
        return list(executor.map(send_both, request_ids))


@pytest.mark.slow
def test_a_label_is_accepted_by_another_replica_and_survives_sigkill(tmp_path, simulator, journal_config):  # noqa: F811
    config = build_config(MODELS, simulator.url, journal=journal_config)
    with start_gateway_process(tmp_path, config) as first, start_gateway_process(tmp_path, config) as second:
        statuses = decide_and_label(first, second, [f"order-{index}" for index in range(60)])
        for gateway in (second, first):
            gateway.process.kill()
    assert statuses == [200] * 60
    with open_database(second.config) as database:
        assert list_labels(database) == [STORED_LABELS] * 60


@pytest.mark.slow
def test_a_label_is_accepted_by_either_worker(tmp_path, simulator):
    config = build_config(MODELS, simulator.url, journal={}, server={"workers": 2})
    with start_gateway_process(tmp_path, config) as gateway:
        assert decide_and_label(gateway, gateway, [f"order-{index}" for index in range(60)]) == [200] * 60
