"""Launches from threads that have no event loop, each of which waits for its own."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from time import perf_counter

import anyio.from_thread
import cupy
import numpy as np
from workload import BLOCK, GRID, REPEATS, N, add, many_operands, raw_add, record_medians, verify

import gpusched

THREADS = 16
SECONDS_A_RUN = 0.1


@contextmanager
def by_hand():
    def launcher(a, b, c):
        stream, n = cupy.cuda.Stream(non_blocking=True), np.int32(N)
        stream.use()

        def launch():
            raw_add((GRID,), (BLOCK,), (a, b, c, n))
            stream.synchronize()

        return launch

    yield launcher


@contextmanager
def blocking(*, has_streams=False):
    def launcher(a, b, c):
        if has_streams:
            cupy.cuda.Stream(non_blocking=True).use()
        return partial(sched.launch, add, a, b, c, N, grid=GRID, block=BLOCK)

    with gpusched.BlockingScheduler("driver") as sched:
        yield launcher


@contextmanager
def through_a_portal():
    def launcher(a, b, c):
        return partial(portal.call, partial(sched.launch, add, a, b, c, N, grid=GRID, block=BLOCK))

    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(gpusched.Scheduler("driver")) as sched,
    ):
        yield launcher


WAYS = {
    "BlockingScheduler": blocking,
    "BlockingScheduler, a stream each": partial(blocking, has_streams=True),
    "anyio portal": through_a_portal,
    "CuPy, a stream each": by_hand,
}


def launches_a_second(launcher, threads):
    triples, barrier = many_operands(threads), threading.Barrier(threads)

    def work(triple):
        launch, count = launcher(*triple), 0
        for _ in range(50):
            launch()
        barrier.wait()
        start = perf_counter()
        while (now := perf_counter()) < start + SECONDS_A_RUN:
            launch()
            count += 1
        return count, start, now

    with ThreadPoolExecutor(threads) as pool:
        counts, starts, ends = zip(*pool.map(work, triples), strict=True)
    verify(*triples)
    return sum(counts) / (max(ends) - min(starts))


def rounds():
    for _ in range(REPEATS):
        for name, way in WAYS.items():
            with way() as launcher:
                yield f"{THREADS} threads, launches/s", name, launches_a_second(launcher, THREADS)
                yield "one thread, µs a launch", name, 1e6 / launches_a_second(launcher, 1)


def measure(results):
    record_medians(results, rounds())
