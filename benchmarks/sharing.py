"""Sharing a full device: tenants, priorities, loads, deadlines, weights and partitions."""

import asyncio
import gc
import random
import statistics
import uuid
from functools import partial
from time import perf_counter

import cupy
from crowd import BLOCK, BLOCK_NS, TASKS, WAVES, ByHand, Work, crowd, latencies, p99, rate
from workload import MS, spin

import gpusched

SECONDS = 2.0
OURS = "gpusched"
URGENT = "priority=1: p99, ms"


def scheduler(**settings):
    return gpusched.Scheduler("driver", **settings)


async def tenants(results, long, short):
    async def measure(name, run_long, run_short):
        async with crowd(lambda _: run_long()) as ends:
            waits = await latencies(run_short, SECONDS, 0.01)
        results["a short tenant: p99, ms"][name] = p99(waits)
        results["the long tenant meanwhile, kernels/s"][name] = rate(ends)

    async with scheduler() as sched:
        await sched.load(spin)
        await measure(
            OURS, partial(long.on, sched, tenant="long"), partial(short.on, sched, tenant="short")
        )
    await measure(
        "a stream and a semaphore each", partial(ByHand().run, long), partial(ByHand().run, short)
    )


async def priority(results, long, short):
    async def measure(name, background, urgent, tasks=TASKS):
        async with crowd(background, tasks):
            results[URGENT][name] = p99(await latencies(urgent, SECONDS / 2, 0.002))

    async with scheduler() as sched:
        await sched.load(spin)
        urgent = partial(short.on, sched, priority=1)
        await measure("behind independent kernels", lambda _: long.on(sched), urgent)

        arrays = [cupy.zeros(1) for _ in range(8)]
        await measure(
            "behind eight chains", lambda n: long.on(sched, touches=[arrays[n % 8]]), urgent
        )

        batch = gpusched.Batch()
        for _ in range(4096):
            batch.launch(spin, BLOCK_NS, grid=long.grid // WAVES, block=BLOCK)
        await sched.launch(batch)  # its first run validates each step, on the event loop
        await measure("behind a batch of 4,096", lambda _: sched.launch(batch), urgent, 1)
        await sched.drain()

        theirs = cupy.cuda.Stream(non_blocking=True)
        Work(sched.device_info, 0, 200 * MS).by_hand(theirs)
        for array in arrays:
            sched.submit_nowait(spin, 0, grid=1, block=1, touches=[array], stream=theirs)
        waits = await latencies(partial(short.on, sched), 0.15, 0.002)
        results["priority=0, worst, ms"]["beside eight that wait for a stream"] = max(waits)
    by_hand = partial(ByHand(priority=-1).run, short)
    slow = ByHand()
    await measure("by hand, on a priority stream", lambda _: slow.run(long), by_hand)


async def loading(results, long, short):
    worst = results["priority=1 while a module loads: worst, ms"]

    def fresh_kernel():
        number = uuid.uuid4().int % 10**9
        return gpusched.Kernel(f"__global__ void fresh(int* x) {{ *x = {number}; }}", "fresh")

    async def measure(sched, seconds):
        loads = asyncio.create_task(sched.load(fresh_kernel()))
        waits = await latencies(partial(short.on, sched, priority=1), seconds, 0.001)
        await loads
        return max(waits)

    async with scheduler() as sched:
        await sched.load(fresh_kernel())  # the compiler's own start is not what is measured
        await sched.load(spin)
        async with crowd(lambda _: long.on(sched)):
            worst["behind independent kernels"] = await measure(sched, 0.4)
        await sched.submit(spin, 1000 * MS, grid=1, block=1)
        worst["beside one kernel of 1 s"] = await measure(sched, 1.05)


async def overload(results, long, short):
    """Requests come at twice the rate that the device can serve, and are of use for ten kernels."""
    each = long.seconds()
    within = 10 * each

    async def measure(name, request):
        async def is_in_time():
            start = perf_counter()
            try:
                await request()
            except (TimeoutError, gpusched.QueueTimeout):
                return False
            return perf_counter() - start <= within

        tasks, start = [], perf_counter()
        while (elapsed := perf_counter() - start) < SECONDS / 2:
            while len(tasks) < 2 * elapsed / each:
                tasks.append(asyncio.create_task(is_in_time()))
            await asyncio.sleep(0.001)
        results["requests finished in time at twice capacity"][name] = sum(
            await asyncio.gather(*tasks)
        )

    async with scheduler() as sched:
        await sched.load(spin)
        await measure(OURS, partial(long.on, sched, finish_within=within))
    await measure("a semaphore with a timeout", partial(ByHand().run, long, within - 2.5 * each))


async def weights(results, long, short):
    """Device time here is kernels finished times their length, not the scheduler's own figure."""
    for heavy, light in (1, 1), (3, 1), (1, 3):
        shares = {"long": gpusched.Share(weight=heavy), "short": gpusched.Share(weight=light)}
        async with scheduler(tenants=shares) as sched:
            works = {"long": long, "short": Work(sched.device_info, WAVES / 100)}
            seconds = {tenant: work.seconds() for tenant, work in works.items()}
            await sched.load(spin)

            def busy(tenant, sched=sched, works=works):
                return crowd(lambda _: works[tenant].on(sched, tenant=tenant), TASKS // 2)

            async with busy("long") as long_ends, busy("short") as short_ends:
                long_ends.clear()
                short_ends.clear()
                await asyncio.sleep(SECONDS / 3)
                used = len(long_ends) * seconds["long"], len(short_ends) * seconds["short"]
        dues = heavy / (heavy + light), light / (heavy + light)
        name = f"long to short {heavy}:{light}"
        results["device time: furthest from its share, %"][name] = 100 * max(
            abs(time / sum(used) / due - 1) for time, due in zip(used, dues, strict=True)
        )
        results["device busy meanwhile, %"][name] = 100 * sum(used) / (SECONDS / 3)


async def partition(results, long, short):
    row = results["a short tenant beside 20 ms kernels of one wave: p99, ms"]
    for name, share in ("with its own part", {"multiprocessors": 8}), ("without", {}):
        async with scheduler(tenants={"short": gpusched.Share(**share)}) as sched:
            await sched.load(spin)
            hog = Work(sched.device_info, 1, 20 * MS)
            async with crowd(lambda _, sched=sched, hog=hog: hog.on(sched)):
                request = partial(short.on, sched, tenant="short")
                row[name] = p99(await latencies(request, SECONDS / 4, 0.002))


async def spinning(results, long, short):
    lengths = [random.Random(seed).randrange(MS, 9 * MS) for seed in range(int(30 * SECONDS))]

    async def measure(name, run):
        lates = []
        for ns in lengths:
            short.ns, start = ns, perf_counter()
            await run()
            lates.append((perf_counter() - start) * 1e6 - ns / 1e3)
        results["kernels of 1 to 9 ms: late by, µs"][name] = statistics.median(lates)

    for name, policy in (OURS, None), ('gpusched, sync_policy="spin"', "spin"):
        async with scheduler(sync_policy=policy) as sched:
            await sched.load(spin)
            await measure(name, partial(short.on, sched))
    await measure("event polling", partial(ByHand().run, short))


PARTS = (tenants, priority, loading, overload, weights, partition, spinning)


def measure(results, parts=PARTS):
    device = gpusched.list_devices("driver")[0]
    for part in parts:
        gc.collect()  # of the last part's tasks, which would stop this one's event loop
        asyncio.run(part(results, Work(device, WAVES), Work(device, 0, 5_000)))
