"""What it costs to await launches: rate, round trip, lateness, CPU and loop lag."""

import gc
import threading
from contextlib import asynccontextmanager
from time import perf_counter, process_time

import anyio
import cupy
import numpy as np
from ways import WAYS
from workload import MS, REPEATS, many_operands, operands, raw_spin, record_medians, verify

TASKS = 256
SECONDS_A_RUN = 0.12


async def seconds_each(run, few):
    """Warm up, and then time as many repeats as take about one run's time."""
    await run(few)
    count = few
    for share in 1 / 4, 1:
        count = max(few, round(count * share * SECONDS_A_RUN / await run(count)))
    return await run(count) / count


async def seconds_in_tasks(routine, tasks=TASKS):
    """The clock starts once the tasks exist, as a task costs as much as several launches."""
    go = anyio.Event()

    async def task(index):
        await go.wait()
        await routine(index)

    async with anyio.create_task_group() as group:
        for index in range(tasks):
            group.start_soon(task, index)
        await anyio.sleep(0.001)
        start = perf_counter()
        go.set()
    return perf_counter() - start


async def launches_a_second(way):
    triples = many_operands(TASKS)

    async def run(count):
        return await seconds_in_tasks(lambda index: way.adds(index, count, *triples[index]))

    seconds = await seconds_each(run, 2)
    verify(*triples)
    return TASKS / seconds


async def round_trip(way):
    triple = operands()

    async def run(count):
        start = perf_counter()
        await way.adds(0, count, *triple)
        return perf_counter() - start

    seconds = await seconds_each(run, 100)
    verify(triple)
    return seconds * 1e6


async def long_kernels(way):
    """How much longer than its 5 ms each await takes, and the process's CPU meanwhile."""
    await way.spins(8, 5 * MS)
    start, cpu = perf_counter(), process_time()
    await way.spins(30, 5 * MS)
    seconds = perf_counter() - start
    return (seconds / 30 - 0.005) * 1e6, 100 * (process_time() - cpu) / seconds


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
    triples = many_operands(64)
    memory, stream = cupy.cuda.runtime.malloc(1 << 20), cupy.cuda.Stream(non_blocking=True)

    def hold_driver():
        with stream:
            raw_spin((1,), (1,), (np.int64(300 * MS),))
        cupy.cuda.runtime.free(memory)

    gc.collect()  # a full collection, of what other parts have left, would pass for a stall
    async with heartbeat() as lags, anyio.create_task_group() as group:
        holder = threading.Thread(target=hold_driver)
        holder.start()
        for index, triple in enumerate(triples):
            await anyio.sleep(0.005)
            group.start_soon(way.adds, index, 1, *triple)
    holder.join()
    verify(*triples)
    return max(lags)


async def one_round(name, open_way, is_last):
    async with open_way() as way:
        figures = {
            "256 tasks, launches/s": await launches_a_second(way),
            "round trip, µs": await round_trip(way),
        }
        late, cpu = await long_kernels(way)
        figures |= {"5 ms kernel: late by, µs": late, "5 ms kernel: CPU, %": cpu}
        if is_last:
            figures["idle CPU, %"] = await idle_cpu()
        if is_last and name != "host function":  # it could deadlock: its callback needs the GIL
            figures["worst loop lag, driver held, ms"] = await lag_while_driver_is_held(way)
    return [(measure, name, figure) for measure, figure in figures.items()]


def measure(results):
    figures = []
    for index in range(REPEATS):
        for name, (open_way, loop) in WAYS.items():
            figures += anyio.run(one_round, name, open_way, index == REPEATS - 1, **loop)
    record_medians(results, figures)
