"""Child tasks, cancellation and cancel scopes. The clock is virtual."""

import asyncio
import gc
import weakref
from contextlib import suppress

import pytest

from probity.gateway.runtime.tasks import CancelScope, cancel_and_wait, run_concurrently
from tests.support.virtual_clock import use_virtual_clock, wait_forever


async def start_and_yield(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(1)
    return task


@use_virtual_clock
async def test_run_concurrently_accepts_no_arguments():
    assert await run_concurrently(wait_forever, []) is None


@use_virtual_clock
async def test_run_concurrently_ends_the_other_tasks_before_raising_an_error():
    async def run_child(index):
        if index == 1:
            raise KeyError(index)
        await wait_forever()

    with pytest.raises(KeyError):
        await run_concurrently(run_child, range(3))
    assert asyncio.all_tasks() == {asyncio.current_task()}


@use_virtual_clock
async def test_cancelled_children_leave_no_reference_cycle():
    class Body:
        pass

    async def run_parent(body):
        with suppress(asyncio.CancelledError):
            await run_concurrently(wait_forever, [body])

    gc.disable()
    try:
        reference = weakref.ref(body := Body())
        task = await start_and_yield(run_parent(body))
        del body
        await cancel_and_wait(task)
        assert reference() is None
    finally:
        gc.enable()


@use_virtual_clock
async def test_cancel_and_wait_reports_its_own_cancellation_after_the_task_ends():
    async def run_with_slow_cleanup():
        try:
            await wait_forever()
        finally:
            await asyncio.sleep(5)

    child = await start_and_yield(run_with_slow_cleanup())
    parent = await start_and_yield(cancel_and_wait(child))
    parent.cancel()
    assert await parent is True
    assert child.done()


async def wait_in_scope(scope):
    with scope:
        await wait_forever()
    return asyncio.current_task().cancelling()


@use_virtual_clock
async def test_task_continues_uncancelled_after_its_scope_is_cancelled():
    task = await start_and_yield(wait_in_scope(scope := CancelScope()))
    scope.cancel()
    assert await task == 0


@use_virtual_clock
async def test_scope_propagates_a_simultaneous_cancellation_of_its_task():
    task = await start_and_yield(wait_in_scope(scope := CancelScope()))
    scope.cancel()
    await cancel_and_wait(task)
    assert task.cancelled()
