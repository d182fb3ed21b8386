"""`Request.derived_cache` outlives its request, so its size must stay bounded for any sequence of requests."""

import gc
import json
import tracemalloc
from unittest import mock

import pytest

from probity.decision.derived_cache import MAX_CACHE_ENTRIES, DerivedCache
from probity.dialects.reader import RequestReader
from probity.dialects.registry import DIALECTS
from tests.support import wire_formats
from tests.support.harness import start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock

QUESTION_BYTES = 100_000


def test_cache_keeps_only_its_newest_entries():
    cache, compute = DerivedCache(), mock.Mock(side_effect=str)
    for index in range(3000):
        cache.get_or_compute(compute, index, variant=index)
    compute.reset_mock()
    oldest_index = 3000 - MAX_CACHE_ENTRIES
    for index in range(oldest_index, 3000):
        assert cache.get_or_compute(compute, index, variant=index) == str(index)
    compute.assert_not_called()
    cache.get_or_compute(compute, oldest_index - 1, variant=oldest_index - 1)
    compute.assert_called_once()


def test_each_function_has_its_own_entry():
    cache = DerivedCache()
    assert cache.get_or_compute(str, 1) == "1"
    assert cache.get_or_compute(float, 1) == 1.0


def test_falsy_value_is_cached():
    cache = DerivedCache()
    assert cache.get_or_compute(list) is cache.get_or_compute(list)


@pytest.mark.parametrize("dialect", [*wire_formats.DIALECTS, "ai-sdk"])
def test_every_request_has_a_bounded_cache(dialect):
    (request,) = (
        RequestReader().read(json.dumps(wire_formats.build_request_body(dialect)).encode(), DIALECTS[dialect]).requests
    )
    assert type(request.derived_cache) is DerivedCache
    assert type(request.select_questions([0]).derived_cache) is DerivedCache


def test_a_batch_has_a_bounded_cache():
    body, dialect = wire_formats.build_request_body("typesafe"), DIALECTS["typesafe"]
    body["states"] = [body.pop("state")] * 2
    requests = RequestReader().read(json.dumps(body).encode(), dialect, dialect.batch).requests
    assert {type(request.derived_cache) for request in requests} == {DerivedCache}


@pytest.mark.slow
@use_virtual_clock
async def test_model_names_of_a_pattern_alias_do_not_each_retain_a_body():
    body = wire_formats.build_request_body("ai-sdk", {"q": ("noul", "x" * QUESTION_BYTES, None)})
    del body["model"]
    async with start_gateway_in_process({"jev-*": {"targets": [{"upstream": "typesafe"}]}}) as gateway:

        async def measure_memory_after(indexes):
            for index in indexes:
                await gateway.post("ai-sdk", body, headers={"ai-model-id": f"jev-{index}"})
                assert gateway["typesafe"].bodies[-1]["model"] == f"jev-{index}"
                gateway["typesafe"].requests.clear()
                gateway.router.reset()
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        tracemalloc.start()
        try:
            before, after = await measure_memory_after(range(30)), await measure_memory_after(range(30, 130))
        finally:
            tracemalloc.stop()
    assert after - before < 20 * QUESTION_BYTES
