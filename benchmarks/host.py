"""Host data: small NumPy arguments, large uploads, and garbage collections."""

import asyncio
import gc
import statistics
from time import perf_counter

import cupy
import cupyx
import numpy as np
import watchdog
from cupy.cuda import runtime
from workload import record_medians

import gpusched

SOURCE = 'extern "C" __global__ void increment(int* x) { x[threadIdx.x]++; }'
increment, raw_increment = gpusched.Kernel(SOURCE, "increment"), cupy.RawKernel(SOURCE, "increment")

ELEMENTS = 32  # 128 bytes
UPLOAD_BYTES = 64 << 20
ROUNDS = 3
SECONDS = 0.1


async def by_hand(sched, array):
    """Each task has its own pinned buffer, device buffer, stream and event."""
    pinned, x = cupyx.empty_like_pinned(array), cupy.empty_like(array)
    stream, event = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Event(disable_timing=True)
    host, device, nbytes = pinned.ctypes.data, x.data.ptr, array.nbytes

    async def request():
        pinned[:] = array
        runtime.memcpyAsync(device, host, nbytes, runtime.memcpyHostToDevice, stream.ptr)
        raw_increment((1,), (ELEMENTS,), (x,), stream=stream)
        runtime.memcpyAsync(host, device, nbytes, runtime.memcpyDeviceToHost, stream.ptr)
        event.record(stream)
        while not event.done:  # noqa: ASYNC110
            await asyncio.sleep(0)
        array[:] = pinned

    return request


async def as_argument(sched, array):
    return lambda: sched.launch(increment, array, grid=1, block=ELEMENTS)


async def in_a_batch(sched, array):
    x = await sched.empty(ELEMENTS, "int32")
    batch = gpusched.Batch().copy(x, array).launch(increment, x, grid=1, block=ELEMENTS)
    batch.copy(array, x)
    return lambda: sched.launch(batch)


async def then_to_host(sched, array):
    x = await sched.to_device(array)

    async def request():
        await sched.submit(increment, x, grid=1, block=ELEMENTS)
        array[:] = await sched.to_host(x)

    return request


WAYS = {
    "pinned copies by hand": by_hand,
    "gpusched": as_argument,
    "gpusched, copies in a batch": in_a_batch,
    "gpusched, submit and to_host": then_to_host,
}


async def clients_of(way, sched, count):
    arrays = [np.zeros(ELEMENTS, "int32") for _ in range(count)]
    return [(array, await way(sched, array)) for array in arrays]


async def rate(clients, seconds):
    """Requests a second. Each array must have gone up by its number of requests."""
    watchdog.progress()

    async def client(array, request):
        count, first = 0, int(array[0])
        while perf_counter() < start + seconds:
            await request()
            count += 1
        if not (array == first + count).all():
            raise AssertionError("wrong output")
        return count

    start = perf_counter()
    return sum(await asyncio.gather(*(client(*each) for each in clients))) / (
        perf_counter() - start
    )


async def small_arguments(results):
    figures = []
    async with gpusched.Scheduler("driver") as sched:
        clients = {name: await clients_of(way, sched, 64) for name, way in WAYS.items()}
        for crowd in clients.values():
            await rate(crowd, SECONDS)
        for name, crowd in [*clients.items()] * ROUNDS:
            figures += [
                ("128-byte NumPy array, 64 tasks: a second", name, await rate(crowd, SECONDS)),
                ("128-byte NumPy array: round trip, µs", name, 1e6 / await rate(crowd[:1], 0.03)),
            ]
    record_medians(results, figures)


async def collections(results):
    """In a process that has imported PyTorch, as a service's has."""
    import torch  # noqa: F401

    pauses, began = [], 0.0

    def note(phase, info):
        nonlocal began
        if phase == "stop":
            pauses.append(perf_counter() - began)
        began = perf_counter()

    async with gpusched.Scheduler("driver") as sched:
        clients = await clients_of(as_argument, sched, 1000)
        gc.collect()
        gc.callbacks.append(note)
        try:
            figure = await rate(clients, 1.0)
        finally:
            gc.callbacks.remove(note)
    row = results["1,000 tasks on NumPy arrays, from the first request"]
    row["launches a second"], row["collections"] = figure, len(pauses)
    row["longest collection, ms"] = max(pauses, default=0) * 1e3


async def uploads(results):
    expected = np.random.default_rng(0).integers(0, 256, UPLOAD_BYTES, "uint8")
    x, stream = cupy.empty(UPLOAD_BYTES, "uint8"), cupy.cuda.Stream(non_blocking=True)

    async def with_cupy(x, source):
        x.set(source, stream)
        stream.synchronize()

    async with gpusched.Scheduler("driver") as sched:
        ours, theirs = await sched.pinned(UPLOAD_BYTES, "uint8"), cupyx.empty_like_pinned(expected)
        ours[:] = theirs[:] = expected
        for name, upload, source in (
            ("CuPy", with_cupy, theirs),
            ("gpusched, from sched.pinned", sched.copy, ours),
            ("gpusched, from CuPy's pinned array", sched.copy, theirs),
        ):
            watchdog.progress()
            x.fill(0)
            cupy.cuda.Device().synchronize()
            times = []
            for _ in range(30):
                start = perf_counter()
                await upload(x, source)
                times.append(perf_counter() - start)
            if not np.array_equal(x.get(), expected):
                raise AssertionError("wrong output")
            results["64 MiB upload from pinned memory, ms"][name] = statistics.median(times) * 1e3


def measure(results):
    for part in small_arguments, uploads, collections:
        asyncio.run(part(results))
