"""A job can make library calls on its worker's scheduler."""

import os
import threading

import anyio.to_thread
import numpy as np
import pytest

import gpusched
from ray_pool import jobs

pytestmark = pytest.mark.anyio


async def test_a_call_is_ordered_with_the_jobs_launches(pool):
    def append_two(total):
        gpusched.current_stream().launch(jobs.append_digit, total, 2, grid=1)

    async def job(sched):
        total = await sched.zeros(1, "int64")
        await sched.submit(jobs.append_digit, total, 1, grid=1)
        await sched.submit_call(append_two, total)
        return await sched.call(lambda total: (np.from_dlpack(total).copy(), os.getpid()), total)

    total, pid = await pool.run(job)
    assert total.tolist() == [12]
    assert pid != os.getpid()


async def test_its_exception_keeps_its_type_and_harms_no_worker(pool):
    async def job(sched):
        await sched.call(divmod, 1, 0)

    before = {await pool.run(jobs.pid) for _ in range(2)}
    with pytest.raises(ZeroDivisionError):
        await pool.run(job)
    assert {await pool.run(jobs.pid) for _ in range(2)} == before


async def test_one_that_blocks_leaves_the_worker_answering(pool):
    async def job(sched):
        release = threading.Event()
        blocked = await sched.submit_call(release.wait, jobs.PATIENCE)
        await sched.launch(jobs.append_digit, np.zeros(1, "int64"), 1, grid=1)
        release.set()
        return (await blocked).result

    assert await pool.run(job) is True


async def test_a_job_may_share_its_scheduler_with_threads(pool):
    async def job(sched, x):
        blocking = gpusched.BlockingScheduler.over(sched)
        await anyio.to_thread.run_sync(lambda: blocking.launch(jobs.append_digit, x, 7, grid=1))
        return x

    assert (await pool.run(job, np.ones(1, "int64"))).tolist() == [17]


async def test_wait_for_follows_a_stream_where_the_backend_has_streams(pool):
    async def job(sched):
        from gpusched.backend import Capability
        from gpusched.testing import ScriptedBackend

        async with gpusched.Scheduler(ScriptedBackend(capabilities=[Capability.GPU])) as other:
            await other.wait_for(0xABC)
        await sched.wait_for(0xABC)

    with pytest.raises(gpusched.UnsupportedFeature, match="the cpu backend"):
        await pool.run(job)


async def test_a_result_that_is_on_the_device_is_refused_with_the_way_out(pool):
    async def job(sched):
        return await sched.call(lambda x: x, await sched.zeros(1, "int64"))

    with pytest.raises(gpusched.GpuSchedError, match="to_host"):
        await pool.run(job)
