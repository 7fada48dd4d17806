"""Ways to launch a kernel and await it: gpusched, and the four that people write by hand."""

import asyncio
from contextlib import asynccontextmanager

import cupy
import numpy as np
from workload import BLOCK, GRID, N, add, raw_add, raw_spin, spin

import gpusched

STREAMS = 8


class ByHand:
    """CuPy launches on a pool of streams, with no checks. Each task keeps its event."""

    def __init__(self, wait, blocking=False):
        self._wait = wait
        self._blocking = blocking
        self._streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(STREAMS)]

    async def _repeat(self, index, count, kernel, grid, block, arguments):
        stream, wait = self._streams[index % STREAMS], self._wait
        event = cupy.cuda.Event(block=self._blocking, disable_timing=True)
        for _ in range(count):
            with stream:
                kernel(grid, block, arguments)
            await wait(stream, event)

    async def adds(self, index, count, a, b, c):
        await self._repeat(index, count, raw_add, (GRID,), (BLOCK,), (a, b, c, np.int32(N)))

    async def spins(self, count, ns):
        await self._repeat(0, count, raw_spin, (1,), (1,), (np.int64(ns),))


async def poll(stream, event):
    event.record(stream)
    while not event.done:  # noqa: ASYNC110  (this is the way being measured)
        await asyncio.sleep(0)


async def synchronize_in_thread(stream, event):
    await asyncio.to_thread(stream.synchronize)


async def block_in_thread(stream, event):
    event.record(stream)
    await asyncio.to_thread(event.synchronize)


async def host_function(stream, event):
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    stream.launch_host_func(lambda _: loop.call_soon_threadsafe(future.set_result, None), None)
    await future


class Scheduled:
    def __init__(self, sched):
        self._sched = sched

    async def adds(self, index, count, a, b, c):
        sched = self._sched
        for _ in range(count):
            await sched.launch(add, a, b, c, N, grid=GRID, block=BLOCK)

    async def spins(self, count, ns):
        for _ in range(count):
            await self._sched.launch(spin, ns, grid=1, block=1)


def by_hand(wait, blocking=False):
    @asynccontextmanager
    async def open_way():
        yield ByHand(wait, blocking)

    return open_way


def scheduled(make_backend):
    @asynccontextmanager
    async def open_way():
        async with gpusched.Scheduler(make_backend()) as sched:
            yield Scheduled(sched)

    return open_way


def driver(**options):
    from gpusched_driver import create_backend

    return lambda: create_backend(**options)


ASYNCIO = {"backend": "asyncio"}
UVLOOP = {"backend": "asyncio", "backend_options": {"use_uvloop": True}}
TRIO = {"backend": "trio"}

# Each way, and the event loop that it runs on.
WAYS = {
    "gpusched": (scheduled(driver(pump="native")), ASYNCIO),
    "gpusched, uvloop": (scheduled(driver(pump="native")), UVLOOP),
    "gpusched, trio": (scheduled(driver(pump="native")), TRIO),
    "gpusched, no folding": (scheduled(driver(pump="native", folding=False)), ASYNCIO),
    "gpusched, threaded pump": (scheduled(driver(pump="threaded")), ASYNCIO),
    "gpusched, cupy backend": (scheduled(lambda: "cupy"), ASYNCIO),
    "event polling": (by_hand(poll), ASYNCIO),
    "event polling, uvloop": (by_hand(poll), UVLOOP),
    "to_thread(synchronize)": (by_hand(synchronize_in_thread), ASYNCIO),
    "to_thread(blocking event)": (by_hand(block_in_thread, blocking=True), ASYNCIO),
    "host function": (by_hand(host_function), ASYNCIO),
}
