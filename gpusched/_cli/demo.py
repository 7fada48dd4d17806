"""`gpusched demo`: two small kernels, a call and a batcher, run from end to end and verified."""

from __future__ import annotations

import os
import sys
import textwrap
from argparse import ArgumentParser, Namespace

import anyio
import numpy as np
from numpy.typing import NDArray

from .. import (
    BackendUnavailable,
    DeviceArray,
    GpuSchedError,
    Kernel,
    Scheduler,
    current_stream,
    list_devices,
    ptx_header,
)
from .._compile import toolkit
from . import devices
from .outcome import Status

SUMMARY = "run two kernels, a call and a batcher, and verify their results"

SIZE = 1024
REQUESTS = 64

VECTOR_ADD = """
.visible .entry vector_add(.param .u64 a, .param .u64 b, .param .u64 sum, .param .u32 n)
{
    .reg .pred %beyond;
    .reg .u32  %block, %width, %thread, %i, %n;
    .reg .u64  %offset, %a, %b, %sum;
    .reg .f32  %x, %y;

    mov.u32       %block, %ctaid.x;
    mov.u32       %width, %ntid.x;
    mov.u32       %thread, %tid.x;
    mad.lo.u32    %i, %block, %width, %thread;
    ld.param.u32  %n, [n];
    setp.ge.u32   %beyond, %i, %n;
    @%beyond ret;

    ld.param.u64  %a, [a];
    ld.param.u64  %b, [b];
    ld.param.u64  %sum, [sum];
    mul.wide.u32  %offset, %i, 4;
    add.u64       %a, %a, %offset;
    add.u64       %b, %b, %offset;
    add.u64       %sum, %sum, %offset;

    ld.f32        %x, [%a];
    ld.f32        %y, [%b];
    add.f32       %x, %x, %y;
    st.f32        [%sum], %x;
    ret;
}
"""

SAXPY = """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def add_options(parser: ArgumentParser) -> None:
    devices.add_device_options(
        parser, "driver, cupy, cpu, gpu or auto (default: $GPUSCHED_BACKEND, or else auto)"
    )


def run(options: Namespace) -> Status:
    # A hit in the driver's cache would leave nothing to compile, and no log to show.
    os.environ.setdefault("CUDA_CACHE_DISABLE", "1")
    try:
        anyio.run(_demonstrate, options.backend, options.device)
    except BackendUnavailable as error:
        if _has_devices(options.backend) or not _has_devices("cpu"):
            raise
        raise BackendUnavailable(
            f"{error}\nTo see the demo without a GPU, run `gpusched demo --backend cpu`."
        ) from error
    return Status.OK


async def _demonstrate(backend: str | None, device: int) -> None:
    async with Scheduler(backend, device) as sched:
        print(f"Device {device}: {devices.in_words(devices.report_on(sched.device_info))}")

        vector_add = Kernel.from_ptx(
            ptx_header(sched.device_info) + VECTOR_ADD,
            "vector_add",
            signature="const float a[n], const float b[n], float sum[n], unsigned n",
        )
        print("\nPTX: vector_add")
        await _add_vectors(sched, vector_add)

        print("\nCUDA C++: saxpy")
        if reason := _why_no_compiler():
            print(f"  Left out. {reason}")
        else:
            await _scale_and_add(sched)

        print("\nA call: a function that queues its own work")
        await _call(sched, vector_add)

        print(f"\nA batcher: {REQUESTS} concurrent requests")
        await _batch(sched, vector_add)

        print(f"\nRan on the {sched.backend_name} backend.")
        if sched.backend_name == "cpu":
            print("No GPU was used. `gpusched info` shows the state of every backend.")


async def _add_vectors(sched: Scheduler, kernel: Kernel) -> None:
    log = (await sched.load(kernel)).log.strip()
    print("  JIT log:")
    print(textwrap.indent(log or "(the compiler gave none)", "    "))

    a, b = _operands()
    total = np.full(SIZE, np.nan, np.float32)
    await sched.launch(kernel, a, b, total, SIZE, grid=4, block=256)
    _verify(kernel.name, total, a + b)


async def _scale_and_add(sched: Scheduler) -> None:
    kernel = Kernel(SAXPY, "saxpy")
    info = await sched.load(kernel)
    print(f"  Compiled to {info.registers} registers a thread.")

    x, y = _operands()
    expected = 2 * x + y
    await sched.launch(kernel, 2.0, x, y, SIZE, total_threads=SIZE)
    _verify(kernel.name, y, expected)


async def _call(sched: Scheduler, vector_add: Kernel) -> None:
    def add_twice(a: DeviceArray, b: DeviceArray, once: DeviceArray, twice: DeviceArray) -> None:
        # A PyTorch model or a CuPy FFT would queue its work on this stream too.
        stream = current_stream()
        stream.launch(vector_add, a, b, once, SIZE, total_threads=SIZE)
        stream.launch(vector_add, once, b, twice, SIZE, total_threads=SIZE)

    a, b = _operands()
    twice = await sched.empty(SIZE, np.float32)
    once = await sched.empty(SIZE, np.float32)
    await sched.call(add_twice, await sched.to_device(a), await sched.to_device(b), once, twice)
    _verify("The call", await sched.to_host(twice), a + 2 * b)


async def _batch(sched: Scheduler, vector_add: Kernel) -> None:
    sizes = []

    def add(a: DeviceArray, b: DeviceArray, total: DeviceArray) -> DeviceArray:
        sizes.append(a.shape[0])
        current_stream().launch(vector_add, a, b, total, a.size, total_threads=a.size)
        return total

    batcher = sched.batched(add, max_size=16, to_host=True)
    a, b = (operand.reshape(REQUESTS, -1) for operand in _operands())
    total = np.full_like(a, np.nan)

    async def request(row: int) -> None:
        total[row] = await batcher(a[row], b[row], total[row])

    async with anyio.create_task_group() as requests:
        for row in range(REQUESTS):
            requests.start_soon(request, row)
    print(f"  They ran as {len(sizes)} batches.")
    _verify("The batcher", total.ravel(), (a + b).ravel())


def _operands() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Small whole numbers, so that the right results are exact on any device."""
    counting = np.arange(1, SIZE + 1, dtype=np.float32)
    return counting, counting * counting


def _verify(name: str, found: NDArray[np.float32], expected: NDArray[np.float32]) -> None:
    wrong = np.flatnonzero(found != expected)
    if wrong.size:
        first = wrong[0]
        raise GpuSchedError(
            f"{name} got {wrong.size:,} of {SIZE:,} elements wrong. Element {first} is "
            f"{found[first]}, and should be {expected[first]}."
        )
    print(f"  All {found.size:,} elements are correct.")


def _why_no_compiler() -> str | None:
    try:
        toolkit.find_nvrtc()
    except BackendUnavailable as error:
        if sys.platform == "darwin":  # where the error's hint to install it would mislead
            return "Compiling CUDA C++ needs NVRTC, which NVIDIA does not make for macOS."
        return str(error)
    return None


def _has_devices(backend: str | None) -> bool:
    try:
        return bool(list_devices(backend))
    except BackendUnavailable:
        return False
