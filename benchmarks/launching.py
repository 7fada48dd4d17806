"""What a launch costs the thread that makes it, and how fast a run of them finishes."""

import ctypes
from time import perf_counter

import anyio
import cupy
import numpy as np
import torch
import triton
import triton.language as tl
from cuda import core
from cuda.bindings import driver
from workload import (
    BLOCK,
    GRID,
    REPEATS,
    SOURCE,
    N,
    add,
    add_arguments,
    c_loop,
    median_of,
    operands,
    pointers_to,
    raw_add,
    raw_spin,
    record_medians,
    spin,
    verify,
)

import gpusched

BURST = 256  # well short of the 1,022 pending launches at which the driver blocks
BURSTS = 16


@triton.jit
def triton_add(a, b, c, n, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(c + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


def peers(a, b, c):
    """Functions that launch `count` times, each with all that it can prepare made ready."""
    stream, n = cupy.cuda.Stream(non_blocking=True), np.int32(N)
    x, y, z = map(torch.from_dlpack, (a, b, c))
    values = add_arguments((a, b, c))
    pointers = pointers_to(values)
    function, handle = driver.CUfunction(raw_add.kernel.ptr), driver.CUstream(stream.ptr)

    device = core.Device()
    device.set_current()
    core_stream, config = device.create_stream(), core.LaunchConfig(grid=GRID, block=BLOCK)
    options = core.ProgramOptions(arch=f"sm_{device.arch}")
    core_add = core.Program(SOURCE, "c++", options).compile("cubin").get_kernel("add")

    def cuda_python(count, keep=values):
        address = ctypes.addressof(pointers)
        for _ in range(count):
            driver.cuLaunchKernel(function, GRID, 1, 1, BLOCK, 1, 1, 0, handle, address, 0)

    def cuda_core(count):
        pa, pb, pc = a.data.ptr, b.data.ptr, c.data.ptr
        for _ in range(count):
            core.launch(core_stream, config, core_add, pa, pb, pc, n)

    def raw_kernel(count):
        with stream:
            for _ in range(count):
                raw_add((GRID,), (BLOCK,), (a, b, c, n))

    def triton_kernel(count):
        launch = triton_add[(GRID,)]
        for _ in range(count):
            launch(x, y, z, N, BLOCK)

    def torch_add(count):
        for _ in range(count):
            torch.add(x, y, out=z)

    return {
        "cuda-python": cuda_python,
        "cuda.core": cuda_core,
        "CuPy RawKernel": raw_kernel,
        "Triton": triton_kernel,
        "torch.add(out=)": torch_add,
    }


def submitter(sched, a, b, c):
    def submit(count):
        for _ in range(count):
            sched.submit_nowait(add, a, b, c, N, grid=GRID, block=BLOCK)

    return submit


def triton_submitter(sched, kernel, x, y, z):
    def submit(count):
        for _ in range(count):
            sched.submit_nowait(kernel, x, y, z, N, grid=GRID)

    return submit


async def microseconds_a_call(launch, finish):
    seconds = 0
    for _ in range(BURSTS):
        start = perf_counter()
        launch(BURST)
        seconds += perf_counter() - start
        await finish()
    return seconds / (BURSTS * BURST) * 1e6


async def microseconds_until_done(run, count):
    async def measure():
        start = perf_counter()
        await run(count)
        return (perf_counter() - start) / count * 1e6

    return await median_of(measure)


async def call_costs(results):
    async def synchronize():
        cupy.cuda.Device().synchronize()

    triple = operands()
    async with gpusched.Scheduler("driver") as sched:
        await sched.load(add)
        contestants = {name: (launch, synchronize) for name, launch in peers(*triple).items()}
        contestants["gpusched"] = submitter(sched, *triple), sched.drain
        tensors = list(map(torch.from_dlpack, triple))
        contestants["gpusched, PyTorch tensors"] = submitter(sched, *tensors), sched.drain
        kernel = gpusched.Kernel.from_triton(triton_add, SIZE=BLOCK)
        await sched.load(kernel, *tensors, N)
        submit = triton_submitter(sched, kernel, *tensors)
        contestants["gpusched, Triton kernel"] = submit, sched.drain
        figures = []
        for _ in range(2 * REPEATS):
            for name, (launch, finish) in contestants.items():
                triple[2].fill(cupy.nan)
                await synchronize()
                launch(1)
                await finish()
                cost = await microseconds_a_call(launch, finish)
                figures.append(("caller's time a launch, µs", name, cost))
                verify(triple)
    record_medians(results, figures)


def as_async(function):
    async def run(count):
        function(count)

    return run


async def runs_of_launches(results):
    row, stream = results["dependent adds until done, µs each"], cupy.cuda.Stream(non_blocking=True)
    triple = operands()
    from_c = c_loop(raw_add, GRID, BLOCK, add_arguments(triple), stream)
    row["C loop"] = await microseconds_until_done(as_async(from_c), 20_000)
    verify(triple)

    async with gpusched.Scheduler("driver", max_queued=1024) as sched:
        await sched.load(add)
        triple = operands()
        batch, submit = gpusched.Batch(), submitter(sched, *triple)
        for _ in range(100):
            batch.launch(add, *triple, N, grid=GRID, block=BLOCK)

        async def batches(count):
            for _ in range(count // 100):
                await sched.launch(batch)

        async def bursts(count):
            previous = None
            for _ in range(count // 200):
                submit(199)
                last = sched.submit_nowait(add, *triple, N, grid=GRID, block=BLOCK)
                if previous is not None:
                    await previous
                previous = last
            await previous

        for name, run in ("gpusched", bursts), ("gpusched, Batch of 100", batches):
            triple[2].fill(cupy.nan)
            row[name] = await microseconds_until_done(run, 20_000)
            verify(triple)


async def device_throughput(results):
    row, stream = results["100 µs kernels until done, µs each"], cupy.cuda.Stream(non_blocking=True)
    from_c = c_loop(raw_spin, 1, 1, [ctypes.c_longlong(100_000)], stream)
    row["C loop"] = await microseconds_until_done(as_async(from_c), 1500)

    # On one stream, like the C loop. With more, these one-block kernels would overlap.
    async with gpusched.Scheduler("driver", streams=1) as sched:

        async def run(count):
            for _ in range(count):
                await sched.submit(spin, 100_000, grid=1, block=1)
            await sched.drain()

        row["gpusched"] = await microseconds_until_done(run, 1500)


async def queue_scaling(results):
    """The whole cost of a launch, from submission to retirement, behind a deep queue."""
    inputs = cupy.random.random((2, 100_000, 8), "float32")
    outputs = cupy.full((100_000, 8), cupy.nan, "float32")
    own = list(zip(*inputs, outputs, strict=True))
    shared = [(own[0][0], b, c) for _, b, c in own]

    async def cost(triples, depth):
        outputs.fill(cupy.nan)
        async with gpusched.Scheduler("driver", max_queued=depth) as sched:
            await sched.load(add)
            start = perf_counter()
            for first in range(0, len(triples), depth):
                for a, b, c in triples[first : first + depth]:
                    sched.submit_nowait(add, a, b, c, 8, grid=1, block=32)
                await sched.drain()
            seconds = perf_counter() - start
        verify((inputs[0] if triples is own else inputs[0, 0], inputs[1], outputs))
        return seconds / len(triples) * 1e6

    figures = [
        (f"{label}, µs a launch", f"{depth:,} queued", await cost(triples, depth))
        for _ in range(REPEATS)
        for label, triples in [("own arrays", own), ("one array read by all", shared)]
        for depth in (1_000, 100_000)
    ]
    record_medians(results, figures)


def measure(results):
    for part in call_costs, runs_of_launches, device_throughput, queue_scaling:
        anyio.run(part, results)
