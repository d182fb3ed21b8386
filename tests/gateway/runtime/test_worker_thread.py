import asyncio
import threading

from probity.gateway.runtime.worker_thread import run_in_worker_thread


def test_cancelled_job_blocks_the_next_job_until_it_finishes():
    has_started, can_finish, finished_jobs = threading.Event(), threading.Event(), []

    def run_first_job():
        has_started.set()
        can_finish.wait()
        finished_jobs.append("first")

    async def run():
        first_task = asyncio.create_task(run_in_worker_thread(run_first_job))
        await asyncio.to_thread(has_started.wait)
        first_task.cancel()
        second_task = asyncio.create_task(run_in_worker_thread(finished_jobs.append, "second"))
        await asyncio.wait([second_task], timeout=0.2)
        can_finish.set()
        await asyncio.wait([first_task, second_task])

    asyncio.run(run())
    assert finished_jobs == ["first", "second"]
