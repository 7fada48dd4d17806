"""A crowd of tasks that keeps the device full, and what is measured beside it."""

import asyncio
from contextlib import asynccontextmanager
from time import perf_counter

import cupy
import numpy as np
from workload import percentile, raw_spin, spin

TASKS = 48
BLOCK = 256
BLOCK_NS = 40_000
WAVES = 100
"""A long kernel is this many waves of blocks: about 4 ms."""


class Work:
    """`waves` times as many blocks as the device holds, each of which spins for `ns`."""

    def __init__(self, device, waves, ns=BLOCK_NS):
        self.ns = ns
        self.grid = max(1, int(waves * device.sm_count * device.max_threads_per_sm // BLOCK))

    def on(self, sched, **options):
        return sched.launch(spin, self.ns, grid=self.grid, block=BLOCK, **options)

    def by_hand(self, stream):
        with stream:
            raw_spin((self.grid,), (BLOCK,), (np.int64(self.ns),))
        return stream.record(cupy.cuda.Event(disable_timing=True))

    def seconds(self, runs=10):
        """What one takes of an otherwise idle device."""
        stream = cupy.cuda.Stream(non_blocking=True)
        self.by_hand(stream)
        start = stream.record()
        for _ in range(runs):
            self.by_hand(stream)
        end = stream.record()
        end.synchronize()
        return cupy.cuda.get_elapsed_time(start, end) / runs / 1e3


class ByHand:
    """One stream behind a semaphore of two, whose events are polled."""

    def __init__(self, priority=0):
        self.stream = cupy.cuda.Stream(non_blocking=True, priority=priority)
        self.room = asyncio.Semaphore(2)

    async def run(self, work, patience=None):
        async with asyncio.timeout(patience):
            await self.room.acquire()
        try:
            event = work.by_hand(self.stream)
            while not event.done:  # noqa: ASYNC110 - polling is the quickest way by hand
                await asyncio.sleep(0)
        finally:
            self.room.release()


@asynccontextmanager
async def crowd(request, tasks=TASKS):
    """Each task awaits `request(its number)` over and over. Yields the times when they ended."""
    ends = []

    async def client(number):
        while True:
            await request(number)
            ends.append(perf_counter())

    clients = [asyncio.create_task(client(number)) for number in range(tasks)]
    try:
        await asyncio.sleep(0.05)
        yield ends
    finally:
        for task in clients:
            task.cancel()
        outcomes = await asyncio.gather(*clients, return_exceptions=True)
        cupy.cuda.Device().synchronize()
    for outcome in outcomes:
        if not isinstance(outcome, asyncio.CancelledError):
            raise outcome


def rate(ends):
    return (len(ends) - 1) / (ends[-1] - ends[0])


async def latencies(request, seconds, gap):
    """Milliseconds, for requests that arrive every `gap` whether or not the last is answered."""

    async def timed():
        start = perf_counter()
        await request()
        return (perf_counter() - start) * 1e3

    tasks, end = [], perf_counter() + seconds
    while perf_counter() < end:
        tasks.append(asyncio.create_task(timed()))
        await asyncio.sleep(gap)
    return await asyncio.gather(*tasks)


def p99(values):
    return percentile(values, 0.99)
