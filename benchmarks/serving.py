"""Scheduling policy under load: urgency, overlap, fairness and pipelines."""

import ctypes
from collections import Counter
from time import perf_counter

import anyio
import cupy
import numpy as np
import watchdog
from awaiting import heartbeat
from workload import MS, add, c_loop, median_of, percentile, raw_add, raw_spin, spin

import gpusched

BACKLOG = 2000
FILLING_NS = 200_000
PIPELINE_ELEMENTS = 16 << 20  # 64 MiB
PIPELINE_REQUESTS = 16


def filling(device):
    """A geometry that takes every thread slot of the device."""
    return {"grid": device.sm_count * device.max_threads_per_sm // 1024, "block": 1024}


async def urgent_launches(results):
    latency, cost = (
        results["urgent launch behind a backlog: p99, ms"],
        results["backlog, µs a kernel"],
    )
    stream = cupy.cuda.Stream(non_blocking=True)
    async with gpusched.Scheduler("driver", max_queued=BACKLOG + 1) as sched:
        geometry = filling(sched.device_info)
        await sched.load(spin)

        # First come, first served: the urgent launch is the last of one stream.
        from_c = c_loop(raw_spin, *geometry.values(), [ctypes.c_longlong(FILLING_NS)], stream)
        from_c(10)
        start = perf_counter()
        from_c(BACKLOG)
        cost["one stream"] = (perf_counter() - start) / BACKLOG * 1e6
        with stream:
            raw_spin((1,), (1,), (np.int64(0),))
        stream.synchronize()
        latency["one stream"] = (perf_counter() - start) * 1e3

        async def keep_backlog_full():
            for _ in range(3 * BACKLOG):
                await sched.submit(spin, FILLING_NS, **geometry)
            filled.set()
            await sched.drain()
            cost["gpusched"] = (perf_counter() - start) / (4 * BACKLOG) * 1e6

        latencies, start = [], perf_counter()
        for _ in range(BACKLOG):
            await sched.submit(spin, FILLING_NS, **geometry)
        filled = anyio.Event()
        async with anyio.create_task_group() as group:
            group.start_soon(keep_backlog_full)
            while not filled.is_set():
                began = perf_counter()
                await sched.launch(spin, 0, grid=1, block=1, priority=1)
                latencies.append(perf_counter() - began)
                await anyio.sleep(0.003)
        latency["gpusched"] = percentile(latencies, 0.99) * 1e3


async def overlap(results):
    for name, streams in ("one stream", 1), ("gpusched", 8):
        async with gpusched.Scheduler("driver", streams=streams) as sched:
            await sched.load(spin)

            async def measure(sched=sched):
                start = perf_counter()
                for _ in range(8):
                    sched.submit_nowait(spin, MS, grid=1, block=1)
                await sched.drain()
                return (perf_counter() - start) * 1e3

            results["eight independent 1 ms kernels, ms"][name] = await median_of(measure)


async def fairness(results):
    served = Counter()
    async with gpusched.Scheduler("driver") as sched:
        geometry = filling(sched.device_info)
        await sched.load(spin)

        async def client(tenant):
            while True:
                await sched.launch(spin, FILLING_NS, **geometry, tenant=tenant)
                served[tenant] += 1

        async with anyio.create_task_group() as group:
            for tenant in ["heavy tenant"] * 640 + ["light tenant"] * 64:
                group.start_soon(client, tenant)
            await anyio.sleep(1)
            group.cancel_scope.cancel()
    for tenant, count in served.items():
        results["share of launches at 10:1 load, %"][tenant] = 100 * count / served.total()


async def pipeline(results, idle_seconds=0):
    row, n = results["64 MiB upload, kernel, download: ms a request"], PIPELINE_ELEMENTS
    source = np.random.default_rng(0).random(n, "float32")
    requests = [(source + index, np.ones(n, "float32")) for index in range(PIPELINE_REQUESTS)]

    def verify():
        for upload, download in requests:
            if not np.array_equal(download, 2 * upload):
                raise AssertionError("wrong output")
            download.fill(np.nan)

    async def timed(run):
        async def measure():
            start = perf_counter()
            await run()
            return (perf_counter() - start) / len(requests) * 1e3

        figure = await median_of(measure)
        verify()
        return figure

    x, y = cupy.empty(n, "float32"), cupy.empty(n, "float32")

    async def sequential():
        for upload, download in requests:
            x.set(upload)
            raw_add((n // 256,), (256,), (x, x, y, np.int32(n)))
            y.get(out=download)

    row["sequential CuPy"] = await timed(sequential)

    async with gpusched.Scheduler("driver") as sched:
        batches, lags = [], []
        for upload, download in requests:
            a, b = await sched.empty(n, "float32"), await sched.empty(n, "float32")
            batch = gpusched.Batch().copy(a, upload).launch(add, a, a, b, n, total_threads=n)
            batches.append(batch.copy(download, b))
        await sched.load(add)

        async def concurrent():
            async with heartbeat() as beats, anyio.create_task_group() as group:
                for batch in batches:
                    group.start_soon(sched.launch, batch)
            lags.append(max(beats))

        row["gpusched"] = await timed(concurrent)
        lag = results["worst loop lag in that pipeline, ms"]
        lag["gpusched"], lag["gpusched, first run"] = max(lags[1:]), lags[0]
        if idle_seconds:
            for _ in range(idle_seconds):
                watchdog.progress()
                await anyio.sleep(1)
            await concurrent()
            verify()
            lag[f"gpusched, after {idle_seconds} s idle"] = lags[-1]


def measure(results):
    for part in urgent_launches, overlap, fairness, pipeline:
        anyio.run(part, results)
