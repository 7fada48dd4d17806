"""The corpus gives the same results on a GPU, on the cpu backend and in NumPy."""

import pytest

import corpus
import gpusched

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]


@pytest.mark.parametrize("case", corpus.CASES, ids=str)
async def test_gpu_agrees_with_numpy_and_with_the_cpu_backend(sched, case):
    on_gpu = await case.run(sched)
    case.check(on_gpu)
    async with gpusched.Scheduler("cpu") as cpu:
        on_cpu = await case.run(cpu)
    case.check(on_cpu)
    case.check(on_cpu, against=on_gpu)
