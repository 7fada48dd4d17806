"""A job can use Triton functions, which travel by name."""

import numpy as np
import pytest

import gpusched

triton = pytest.importorskip("triton")

from ray_pool.triton_jobs import kernel, tuned, twice  # noqa: E402

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "find",
    [
        lambda: kernel,
        lambda: gpusched.Kernel.from_triton(twice, BLOCK=32),
        lambda: gpusched.Kernel.from_triton(tuned.fn, **tuned.configs[0].kwargs),
    ],
    ids=["kernel", "jit", "autotuned"],
)
async def test_a_job_launches_one_that_it_refers_to(pool, find):
    async def job(sched, x):
        await sched.launch(find(), x, x.size, grid=lambda meta: 1)
        return x

    assert (await pool.run(job, np.arange(3, dtype="float32"))).tolist() == [0, 2, 4]


async def test_one_that_a_worker_could_not_find_is_refused_before_it_is_sent(pool):
    @triton.jit
    def local(x):
        pass

    async def job(sched, function): ...

    with pytest.raises(gpusched.ArgumentError, match="local travels by name"):
        await pool.run(job, local)


async def test_the_pools_own_launch_points_to_a_job(pool):
    with pytest.raises(gpusched.UnsupportedFeature, match=r"twice .* pool\.run"):
        await pool.launch(kernel, np.zeros(3, "float32"), 3, grid=1)
