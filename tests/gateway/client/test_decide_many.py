"""`decide_many` of both clients, and the rest of `AsyncClient`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import probity
from probity.gateway.stores.rate_limiter import RateLimiter
from tests.support.embedding import build_request, read_spend_rows, write_client_config
from tests.support.journals import open_database
from tests.support.labels import list_labels
from tests.support.processes import wait_until


@pytest.fixture(params=["sync", "async"])
def decide_many(request, config_path):
    """Yield a function that returns a synchronous iterator over the results of either client."""
    if request.param == "sync":
        with probity.Client(config_path) as client:
            yield client.decide_many
        return

    def iter_results(requests, **options):
        results = async_client.decide_many(requests, **options)
        try:
            while (result := loop.run_until_complete(anext(results, None))) is not None:
                yield result
        finally:
            loop.run_until_complete(results.aclose())

    async_client = probity.AsyncClient(config_path)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        yield iter_results
        runner.run(async_client.close())


def build_calls(states):
    return (probity.Call(build_request(state), request_id=state) for state in states)


def test_results_keep_their_order_behind_a_slow_row_and_input_is_read_a_window_ahead(decide_many, upstream):
    states = ["hold", *map(str, range(20))]

    def release_after_window():
        wait_until(lambda: len(upstream.states) >= 8)
        upstream.release_event.set()

    def iter_states():
        for index, state in enumerate(states):
            assert index < 8 or upstream.release_event.is_set()
            yield state

    with ThreadPoolExecutor() as executor:
        executor.submit(release_after_window)
        assert [reply.request_id for reply in decide_many(build_calls(iter_states()), concurrency=2)] == states


def test_concurrency_limits_the_calls_in_flight(decide_many, upstream):
    with ThreadPoolExecutor() as executor:
        executor.submit(lambda: wait_until(lambda: upstream.in_flight_count >= 3) and upstream.release_event.set())
        list(decide_many([build_request("hold")] * 12, concurrency=3))
    assert upstream.max_in_flight_count == 3


def test_a_failed_row_is_yielded_in_its_position(decide_many):
    results = decide_many([build_request(), {"state": "a"}, None, build_request()])
    assert list(map(type, results)) == [probity.Reply, probity.DecisionError, probity.DecisionError, probity.Reply]


def test_an_input_error_is_raised_after_the_earlier_replies(decide_many):
    results = decide_many(build_request(str(1 / divisor)) for divisor in (2, 1, 0))
    assert [type(next(results)), type(next(results))] == [probity.Reply] * 2
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize(("retry", "result_type"), [(True, probity.Reply), (False, probity.DecisionError)])
def test_a_transient_failure_is_retried_on_request(decide_many, upstream, retry, result_type):
    upstream.error_statuses = [503]
    assert list(map(type, decide_many([build_request()], retry=retry))) == [result_type]


def test_after_a_permanent_failure_each_row_gets_its_own_error_without_a_call(decide_many, upstream):
    upstream.error_statuses = [401]
    errors = decide_many(build_calls("abc"), concurrency=1)
    assert [(error.request_id, error.code) for error in errors] == [(name, "upstream_misconfigured") for name in "abc"]
    assert upstream.states == ["a"]


def test_closing_the_iterator_cancels_the_calls_in_flight_and_starts_no_other(decide_many, upstream):
    results = decide_many(build_calls(f"hold-{index}" if index else "first" for index in count()), concurrency=2)
    next(results)
    wait_until(lambda: upstream.in_flight_count == 2)
    results.close()
    wait_until(lambda: not upstream.in_flight_count)
    assert sorted(upstream.states) == ["first", "hold-1", "hold-2"]


def test_closing_the_client_yields_the_finished_replies_behind_a_cancelled_row(client, upstream):
    with ThreadPoolExecutor() as executor:
        calls = build_calls(["hold-1", "finished", "hold-2", "queued"])
        future = executor.submit(list, client.decide_many(calls, concurrency=2))
        wait_until(lambda: upstream.in_flight_count == 2 and "hold-2" in upstream.states)
        client.close()
    assert [(result.request_id, getattr(result, "code", None)) for result in future.result()] == [
        ("hold-1", "cancelled"),
        ("finished", None),
        ("hold-2", "cancelled"),
        ("queued", "cancelled"),
    ]


def test_a_keys_rate_limit_delays_rows_instead_of_failing_them(tmp_path, upstream, monkeypatch):
    errors = [probity.DecisionError("rate_limited", "Over the limit.", retry_after=0.01)]

    async def admit(*_arguments):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(RateLimiter, "admit", admit)
    keys = {"batch": {"key": "sk-0123456789abcdefghijklmn", "requests_per_minute": 1}}
    with probity.Client(write_client_config(tmp_path, upstream.url, keys=keys), key_name="batch") as client:
        assert list(map(type, client.decide_many([build_request()]))) == [probity.Reply]


@pytest.mark.parametrize(
    ("requests", "options", "message"),
    [(build_request(), {}, "got one dict"), ([], {"concurrency": 0}, "concurrency"), ([], {"dialect": "x"}, "openai")],
)
def test_invalid_arguments_raise_before_iteration(client, requests, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        client.decide_many(requests, **options)


def test_an_asynchronous_input_may_wait_for_the_previous_reply(config_path):
    async def collect_request_ids():
        reply_queue = asyncio.Queue()

        async def iter_calls():
            for call in build_calls("ab"):
                yield call
                await reply_queue.get()

        async with probity.AsyncClient(config_path) as client:
            return [
                reply_queue.put_nowait(reply) or reply.request_id async for reply in client.decide_many(iter_calls())
            ]

    assert asyncio.run(collect_request_ids()) == ["a", "b"]


def test_an_async_client_works_across_event_loops_and_stores_feedback(tmp_path, upstream):
    client = probity.AsyncClient(config_path := write_client_config(tmp_path, upstream.url, journal={}))
    reply = asyncio.run(client.decide(build_request()))
    asyncio.run(client.send_feedback(reply.request_id, {"team": "sales"}))
    asyncio.run(client.close())
    with open_database(config_path) as database:
        assert list_labels(database) == [{1: 2}]


def test_cancelling_a_task_cancels_its_call_which_is_still_charged(config_path, upstream):
    async def cancel_call():
        async with probity.AsyncClient(config_path) as client:
            task = asyncio.create_task(client.decide(build_request("hold")))
            await asyncio.to_thread(wait_until, lambda: upstream.in_flight_count)
            task.cancel()
            await asyncio.to_thread(wait_until, lambda: not upstream.in_flight_count)

    asyncio.run(cancel_call())
    assert read_spend_rows(config_path.parent)[0]["usd"] > 0


def test_calls_beyond_max_in_flight_wait_for_a_slot(config_path, upstream):
    async def gather_replies():
        async with probity.AsyncClient(config_path, max_in_flight=2) as client:
            replies = asyncio.gather(*(client.decide(build_request("hold")) for _ in range(10)))
            await asyncio.to_thread(wait_until, lambda: upstream.in_flight_count >= 2)
            upstream.release_event.set()
            return await replies

    assert len(asyncio.run(gather_replies())) == 10
    assert upstream.max_in_flight_count == 2
