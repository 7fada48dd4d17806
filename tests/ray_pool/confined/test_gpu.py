"""A pool on a real GPU, whose fault ends its worker's process for good."""

import os

import anyio.to_thread
import numpy as np
import pytest

import gpusched
from gpusched.ray import Pool
from ray_pool import jobs

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]


async def identity(sched):
    return sched.backend_name, os.getpid()


async def saxpy_is_right(pool):
    x, y = np.arange(1000, dtype="float32"), np.ones(1000, "float32")
    await pool.launch(jobs.saxpy, 2.0, x, y, len(x), total_threads=len(x))
    return np.array_equal(y, 2 * x + 1)


async def test_a_worker_whose_gpu_faults_is_replaced():
    async with Pool() as pool:
        backend, first = await pool.run(identity)
        assert backend == "driver"
        assert await saxpy_is_right(pool)

        out = np.zeros(1, "int32")
        with pytest.raises(gpusched.DeviceFault, match=r"ILLEGAL_ADDRESS.*crash"):
            await pool.launch(jobs.crash, out, None, total_threads=1)
        assert out[0] == 0

        assert await saxpy_is_right(pool)
        assert (await pool.run(identity))[1] != first
        pool.check_health()


async def test_a_job_runs_library_work():
    pytest.importorskip("torch")
    pytest.importorskip("triton")

    async def job(sched):
        import torch

        from gpu.triton_add import triton_add

        x = await sched.call(lambda: torch.arange(8.0, device="cuda"))
        total = await sched.call(torch.empty_like, x)
        await sched.launch(gpusched.Kernel.from_triton(triton_add, n=8), x, total, 1.0, grid=1)

        double = gpusched.graphed(lambda rows: 2 * rows)
        for _ in range(5):
            doubled = await sched.call(double, total)
        row = await sched.batched(double, max_size=2, to_host=True)(doubled)

        blocking = gpusched.BlockingScheduler.over(sched)
        return row, await anyio.to_thread.run_sync(blocking.to_host, x)

    async with Pool() as pool:
        row, x = await pool.run(job)
    assert row.tolist() == (4 * (x + 1)).tolist() == list(range(4, 36, 4))
