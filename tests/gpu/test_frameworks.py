"""Each framework's arrays are used in place, after the work that produces them.

An ordering test runs twice: once as a user would, and once following an idle stream instead. The
second run must see the stale value, or the first would prove nothing.
"""

import os
from types import SimpleNamespace

import anyio
import numpy as np
import pytest

from gpusched import ArgumentError, Kernel, ValidationCode

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

STALE, FRESH = 0.0, 7.0
with_and_without_the_wait = pytest.mark.parametrize(
    ("waits", "expected"), [(True, FRESH), (False, STALE)], ids=["ordered", "control"]
)

COPY = Kernel("__global__ void copy_one(const float* x, float* y) { *y = *x; }", "copy_one")
DOUBLE_BFLOAT16 = Kernel(
    """#include <cuda_bf16.h>
    __global__ void twice(const __nv_bfloat16* x, __nv_bfloat16* y) {
        y[threadIdx.x] = __float2bfloat16(2 * __bfloat162float(x[threadIdx.x]));
    }""",
    "twice",
)

# One kernel both waits and writes. Streams share hardware queues, and a second kernel waiting in
# one could hold up the control's launch too.
SLOW_FILL = r"""
extern "C" __global__ void slow_fill(float* x, float value, unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < nanoseconds);
    *x = value;
}"""


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    yield cupy
    cupy.cuda.Device().synchronize()


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    yield torch
    # Tasks that leave their `with` blocks out of order restore one another's streams.
    torch.cuda.set_stream(torch.cuda.default_stream())


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plugin")
    return jax


@pytest.fixture
async def rig(sched, cupy):
    """Everything is loaded and allocated first, since doing that waits for running kernels."""
    kernel = cupy.RawKernel(SLOW_FILL, "slow_fill")
    out = await sched.zeros(1, "f4")

    def slow_fill(address, stream, seconds=0.3):
        args = (np.uint64(address), np.float32(FRESH), np.uint64(seconds * 1e9))
        with stream:
            kernel((1,), (1,), args)

    async def seen(x, **options):
        await sched.launch(COPY, x, out, grid=1, block=1, **options)
        return (await sched.to_host(out))[0]

    busy, idle = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    x, scratch = cupy.zeros(1, "f4"), cupy.zeros(1, "f4")
    slow_fill(scratch.data.ptr, busy, 0)
    await seen(scratch, stream=busy)
    cupy.cuda.Device().synchronize()
    yield SimpleNamespace(x=x, busy=busy, idle=idle, slow_fill=slow_fill, seen=seen)
    cupy.cuda.Device().synchronize()


class OnlyInterface:
    def __init__(self, array, stream):
        self.array = array
        self.__cuda_array_interface__ = {
            **array.__cuda_array_interface__,
            "version": 3,
            "stream": stream.ptr,
        }


class OnlyDlpack:
    def __init__(self, array, stream):
        self.array, self.stream = array, stream

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        with self.stream:
            return self.array.__dlpack__(**options)


def as_cupy_stream(cupy, torch_stream):
    handle = SimpleNamespace(__cuda_stream__=lambda: (0, torch_stream.cuda_stream))
    return cupy.cuda.Stream.from_external(handle)


@with_and_without_the_wait
@pytest.mark.parametrize("side", [True, False], ids=["side stream", "default stream"])
async def test_a_launch_follows_cupys_current_stream(rig, cupy, side, waits, expected):
    stream = rig.busy if side else cupy.cuda.Stream.null
    rig.slow_fill(rig.x.data.ptr, stream)
    with stream:
        assert await rig.seen(rig.x, **({} if waits else {"stream": rig.idle})) == expected


@pytest.mark.parametrize("way", ["current", "handle", "interface", "control"])
async def test_a_launch_follows_the_per_thread_default_stream(rig, cupy, way):
    """Its handle names another stream on the pump's thread, so the legacy one must stand in."""
    per_thread = cupy.cuda.Stream.ptds
    x = OnlyInterface(rig.x, per_thread) if way == "interface" else rig.x
    options = {"handle": {"stream": 2}, "control": {"stream": rig.idle}}.get(way, {})
    rig.slow_fill(rig.x.data.ptr, per_thread)
    with per_thread if way in ("current", "control") else rig.idle:
        assert await rig.seen(x, **options) == (STALE if way == "control" else FRESH)


@with_and_without_the_wait
async def test_a_launch_follows_pytorchs_side_stream(rig, cupy, torch, waits, expected):
    x, side = torch.zeros(1, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    rig.slow_fill(x.data_ptr(), as_cupy_stream(cupy, side))
    with torch.cuda.stream(side):
        assert await rig.seen(x, **({} if waits else {"stream": rig.idle})) == expected


@with_and_without_the_wait
@pytest.mark.parametrize("wrap", [OnlyInterface, OnlyDlpack])
async def test_a_launch_follows_the_stream_that_a_protocol_gives(rig, wrap, waits, expected):
    x = wrap(rig.x, rig.busy if waits else rig.idle)
    rig.slow_fill(rig.x.data.ptr, rig.busy)
    assert await rig.seen(x) == expected


@with_and_without_the_wait
@pytest.mark.parametrize("name", [lambda s: s, lambda s: s.ptr], ids=["object", "handle"])
async def test_the_caller_can_name_a_producer_that_is_not_current(rig, name, waits, expected):
    rig.slow_fill(rig.x.data.ptr, rig.busy)
    assert await rig.seen(rig.x, stream=name(rig.busy if waits else rig.idle)) == expected


@with_and_without_the_wait
@pytest.mark.parametrize("delays", [(0.2, 0.4), (0.4, 0.2)])
async def test_two_tasks_each_follow_their_own_stream(
    sched, rig, cupy, torch, delays, waits, expected
):
    """Whichever task has the slower stream would read too early if it followed the other's."""
    data = torch.zeros(2, 2, 64, device="cuda")
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    torch.cuda.synchronize()
    options = {} if waits else {"stream": rig.idle}

    async def task(x, y, stream, delay):
        rig.slow_fill(x.data_ptr(), as_cupy_stream(cupy, stream), delay)
        with torch.cuda.stream(stream):
            await sched.launch(COPY, x, y, grid=1, block=1, **options)

    async with anyio.create_task_group() as tasks:
        for (x, y), stream, delay in zip(data, streams, delays, strict=True):
            tasks.start_soon(task, x, y, stream, delay)
    torch.cuda.synchronize()
    assert data[:, 1, 0].tolist() == [expected, expected]


async def test_a_capturing_stream_is_refused_and_its_capture_survives(rig):
    with rig.busy:
        rig.busy.begin_capture()
        try:
            rig.slow_fill(rig.x.data.ptr, rig.busy, 0)
            with pytest.raises(ArgumentError) as caught:
                await rig.seen(rig.x)
        finally:
            graph = rig.busy.end_capture()
    assert caught.value.code is ValidationCode.STREAM
    graph.launch(rig.busy)
    assert await rig.seen(rig.x, stream=rig.busy) == FRESH


@pytest.mark.parametrize("device", ["cuda", "cpu"])
async def test_bfloat16_tensors_and_parameters(sched, torch, device):
    weights = torch.nn.Parameter(torch.arange(4, dtype=torch.bfloat16, device=device))
    y = torch.zeros_like(weights)
    for _ in range(2):  # a kernel's first launch takes another path
        y.zero_()
        await sched.launch(DOUBLE_BFLOAT16, weights, y, grid=1, block=4)
        assert y.tolist() == [0, 2, 4, 6]

    with pytest.raises(ArgumentError, match="detach"):
        await sched.launch(DOUBLE_BFLOAT16, y, weights, grid=1, block=4)
    with pytest.raises(ArgumentError, match="holds float16"):
        await sched.launch(DOUBLE_BFLOAT16, y.half(), y, grid=1, block=4)
    await sched.launch(DOUBLE_BFLOAT16, y, weights.detach(), grid=1, block=4)
    assert weights.tolist() == [0, 4, 8, 12]


async def test_managed_cupy_memory_is_used_in_place(rig, cupy):
    x = cupy.ndarray(1, "f4", cupy.cuda.malloc_managed(4))
    x.fill(FRESH)
    assert await rig.seen(x) == FRESH


async def test_a_ready_jax_array_is_read_and_never_written(sched, rig, jax):
    x = jax.numpy.full(1, FRESH, "float32").block_until_ready()
    assert await rig.seen(x) == FRESH
    with pytest.raises(ArgumentError) as caught:
        await sched.launch(COPY, rig.x, x, grid=1, block=1)
    assert caught.value.code is ValidationCode.ARRAY_READ_ONLY


async def test_a_launch_follows_a_pending_jax_array(rig, jax):
    """JAX keeps its stream to itself, so the control is that the array is seen to be pending."""

    @jax.jit
    def count_up(x, identity):
        for _ in range(30):
            x = x @ identity + 1
        return x

    identity = jax.numpy.eye(8192, dtype="float32")
    warm, start = (jax.numpy.full_like(identity, value) for value in (100, 200))
    jax.block_until_ready((count_up(warm, identity), start))

    x = count_up(start, identity)
    assert not x.is_ready()
    assert await rig.seen(x) == 230


@with_and_without_the_wait
async def test_an_interface_with_no_stream_follows_the_default_one(rig, cupy, waits, expected):
    x = OnlyInterface(rig.x, SimpleNamespace(ptr=None))
    rig.slow_fill(rig.x.data.ptr, cupy.cuda.Stream.null)
    assert await rig.seen(x, **({} if waits else {"stream": rig.idle})) == expected


async def test_a_stream_of_pytorchs_general_kind_can_be_named(rig, cupy, torch):
    side = torch.cuda.Stream()
    with side:
        current = torch.accelerator.current_stream()
    rig.slow_fill(rig.x.data.ptr, as_cupy_stream(cupy, side))
    assert await rig.seen(rig.x, stream=current) == FRESH
    with pytest.raises(ArgumentError, match="not a CUDA stream"):
        await rig.seen(rig.x, stream=torch.Stream(device="cpu"))


async def test_a_green_context_is_followed_on_its_own_stream_and_not_on_the_default_one(
    rig, cupy, torch
):
    green = pytest.importorskip("torch.cuda.green_contexts").GreenContext.create(num_sms=16)
    x, side = torch.zeros(1, device="cuda"), green.Stream()
    assert await rig.seen(x) == STALE
    green.set_context()
    try:
        torch.cuda.set_stream(torch.cuda.default_stream())
        with pytest.raises(ArgumentError, match="green context"):
            await rig.seen(x)
        with torch.cuda.stream(side):
            torch.cuda._sleep(300_000_000)
            x.fill_(FRESH)
            assert await rig.seen(x) == FRESH
    finally:
        green.pop_context()


async def test_a_stream_of_another_context_is_refused(rig):
    from cuda.bindings import driver

    parameters = (None,) if driver.CUDA_VERSION >= 13000 else ()
    _, context = driver.cuCtxCreate(*parameters, 0, 0)
    _, stream = driver.cuStreamCreate(1)
    driver.cuCtxPopCurrent()
    try:
        with pytest.raises(ArgumentError, match="another CUDA context"):
            await rig.seen(rig.x, stream=int(stream))
    finally:
        driver.cuCtxDestroy(context)
