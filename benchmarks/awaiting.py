"""What it costs to await launches: rate, round trip, lateness, CPU and loop lag."""

import statistics
import threading
from contextlib import asynccontextmanager
from time import perf_counter, process_time

import anyio
import cupy
import numpy as np
from ways import WAYS
from workload import MS, median_of, operands, raw_spin, verify

TASKS = 256
SECONDS_A_RUN = 0.15


async def repeats_to_fill(run, first):
    """How many repeats of `run` take about one run's time, so slow ways do not take long."""
    await run(first)
    start = perf_counter()
    await run(first)
    return max(first, round(first * SECONDS_A_RUN / (perf_counter() - start)))


async def seconds_each(run, first):
    count = await repeats_to_fill(run, first)

    async def measure():
        start = perf_counter()
        await run(count)
        return (perf_counter() - start) / count

    return await median_of(measure)


async def launches_a_second(way):
    triples = [operands() for _ in range(TASKS)]

    async def run(count):
        async with anyio.create_task_group() as group:
            for index, triple in enumerate(triples):
                group.start_soon(way.adds, index, count, *triple)

    seconds = await seconds_each(run, 8)
    verify(*triples)
    return TASKS / seconds


async def round_trip(way):
    triple = operands()
    seconds = await seconds_each(lambda count: way.adds(0, count, *triple), 200)
    verify(triple)
    return seconds * 1e6


async def long_kernels(way):
    """How much longer than its 5 ms each await takes, and the process's CPU meanwhile."""
    await way.spins(8, 5 * MS)
    lateness, start, cpu = [], perf_counter(), process_time()
    for _ in range(12):
        began = perf_counter()
        await way.spins(10, 5 * MS)
        lateness.append((perf_counter() - began) / 10 - 0.005)
    return statistics.median(lateness) * 1e6, 100 * (process_time() - cpu) / (
        perf_counter() - start
    )


async def idle_cpu():
    await anyio.sleep(0.02)
    start, cpu = perf_counter(), process_time()
    await anyio.sleep(0.3)
    return 100 * (process_time() - cpu) / (perf_counter() - start)


@asynccontextmanager
async def heartbeat():
    """Yields a list of how late, in ms, each 1 ms sleep ended while the block ran."""
    lags = []

    async def beat():
        while True:
            start = perf_counter()
            await anyio.sleep(0.001)
            lags.append((perf_counter() - start - 0.001) * 1e3)

    async with anyio.create_task_group() as group:
        group.start_soon(beat)
        await anyio.sleep(0.003)
        yield lags
        await anyio.sleep(0.003)
        group.cancel_scope.cancel()


async def lag_while_driver_is_held(way):
    """A free waits for every running kernel, and stalls all launches while it does."""
    triples = [operands() for _ in range(64)]
    memory, stream = cupy.cuda.runtime.malloc(1 << 20), cupy.cuda.Stream(non_blocking=True)

    def hold_driver():
        with stream:
            raw_spin((1,), (1,), (np.int64(300 * MS),))
        cupy.cuda.runtime.free(memory)

    async with heartbeat() as lags, anyio.create_task_group() as group:
        holder = threading.Thread(target=hold_driver)
        holder.start()
        for index, triple in enumerate(triples):
            await anyio.sleep(0.005)
            group.start_soon(way.adds, index, 1, *triple)
    holder.join()
    verify(*triples)
    return max(lags)


def measure(results):
    async def run_all(name, open_way):
        async with open_way() as way:
            results["256 tasks, launches/s"][name] = await launches_a_second(way)
            results["round trip, µs"][name] = await round_trip(way)
            late, cpu = await long_kernels(way)
            results["5 ms kernel: late by, µs"][name] = late
            results["5 ms kernel: CPU, %"][name] = cpu
            results["idle CPU, %"][name] = await idle_cpu()
            if name != "host function":  # its callback needs the GIL inside the stalled driver
                results["worst loop lag, driver held, ms"][name] = await lag_while_driver_is_held(
                    way
                )

    for name, (open_way, loop) in WAYS.items():
        anyio.run(run_all, name, open_way, **loop)
