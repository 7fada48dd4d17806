"""What test_child_launches.py runs in processes of their own."""

import numpy as np
import pytest

from compile.projects import ONE, arch_option, result
from compile.samples import made_by_nvcc, write
from gpu.support import make_backend, mark_multiprocessor
from gpusched import CompileError, Kernel, Module, Scheduler, Share

FAMILY = """
__global__ void child(int* x) { __nanosleep(100000); atomicAdd(x, 1); }
__global__ void parent(int* x) { child<<<2, 3>>>(x); }
"""


async def count_children(compiler):
    """Of one launch, and then of bursts, which are folded into graphs but for the parent's."""
    async with Scheduler(make_backend()) as sched:
        with pytest.raises(CompileError, match=r'options=\["-rdc=true"\]'):
            await sched.load(Kernel(FAMILY, "parent", compiler=compiler))
        module = Module(FAMILY, options=["-rdc=true"], compiler=compiler)
        parent, child = module.kernel("parent"), module.kernel("child")
        first = await result(sched, parent, 0)

        x = await sched.zeros(1, "int32")
        for kernel in child, parent, child, parent:
            await sched.load(kernel)
            for _ in range(100):
                await sched.submit(kernel, x, **ONE)
        return first, (await sched.to_host(x))[0]


async def count_children_of_own_build(folder, suffix):
    async with Scheduler(make_backend()) as sched:
        (file,) = write(folder, {"family.cu": FAMILY})
        made = made_by_nvcc(file, suffix, arch_option(sched), "-rdc=true")
        return (await result(sched, Kernel.from_file(made, "parent"), 0),)


async def count_a_parts_multiprocessors():
    """Before such a kernel is loaded, and in a scheduler opened afterwards."""
    counts = []
    for _ in range(2):
        async with Scheduler(make_backend(), tenants={"own": Share(multiprocessors=16)}) as sched:
            seen = np.zeros(1024, "int32")
            await sched.launch(mark_multiprocessor, seen, grid=2000, tenant="own")
            counts.append(seen.sum())
            await result(sched, Kernel(FAMILY, "parent", options=["-rdc=true"]), 0)
    return *counts, sched.device_info.compute_capability[0]
