"""Launches as services make them: with options, fresh slices, changing sizes, or metrics."""

import itertools
import threading
from contextlib import contextmanager
from time import perf_counter

import anyio
import cupy
import numpy as np
import watchdog
from awaiting import TASKS, seconds_in_tasks
from prometheus_client import CollectorRegistry
from workload import BLOCK, GRID, REPEATS, N, add, many_operands, record_medians, verify

import gpusched
from gpusched.observers import PrometheusMetrics

LAUNCHES = 20  # by each task
ATTRIBUTES = gpusched.LaunchAttributes().cuda_priority(0)
TENANTS = [f"tenant {number}" for number in range(8)]

_sizes = itertools.count()


def plain(sched, index, a, b, c):
    return sched.launch(add, a, b, c, N, grid=GRID, block=BLOCK)


def sliced(sched, index, a, b, c):
    return sched.launch(add, a, b, c[:N], N, grid=GRID, block=BLOCK)


def touching(sched, index, a, b, c):
    return sched.launch(add, a, b, c, N, grid=GRID, block=BLOCK, touches=[c])


def with_attributes(sched, index, a, b, c):
    return sched.launch(add, a, b, c, N, grid=GRID, block=BLOCK, attrs=ATTRIBUTES)


def for_a_tenant(sched, index, a, b, c):
    return sched.launch(add, a, b, c, N, grid=GRID, block=BLOCK, tenant=TENANTS[index % 8])


def with_a_priority(sched, index, a, b, c):
    return sched.launch(add, a, b, c, N, grid=GRID, block=BLOCK, priority=1)


def with_three_priorities(sched, index, a, b, c):
    return sched.launch(add, a, b, c, N, grid=GRID, block=BLOCK, priority=index % 3)


def with_new_threads(sched, index, a, b, c):
    return sched.launch(add, a, b, c, N, total_threads=N + next(_sizes) * 7 % 65_536)


def with_a_new_grid(sched, index, a, b, c):
    return sched.launch(add, a, b, c, N, grid=GRID + next(_sizes) % 500, block=BLOCK)


VARIATIONS = {
    "plain": plain,
    "a fresh slice": sliced,
    "touches": touching,
    "attributes": with_attributes,
    "eight tenants": for_a_tenant,
    "a priority": with_a_priority,
    "three priorities": with_three_priorities,
    "changing total_threads": with_new_threads,
    "changing grid": with_a_new_grid,
}


class Operands:
    """`DeviceArray`s, a triple for each task."""

    async def make(self, sched):
        self.sched, self.values = sched, np.random.default_rng(0).random((2, TASKS, N), "float32")
        self.inputs = await sched.to_device(self.values)
        self.outputs = await sched.empty((TASKS, N), "float32")
        self.triples = [
            (self.inputs[0, n], self.inputs[1, n], self.outputs[n]) for n in range(TASKS)
        ]
        return self

    async def microseconds_each(self, launch):
        async def task(index):
            sched, (a, b, c) = self.sched, self.triples[index]
            for _ in range(LAUNCHES):
                await launch(sched, index, a, b, c)

        await self.sched.copy(self.outputs, np.zeros((TASKS, N), "float32"))
        seconds = await seconds_in_tasks(task)
        if not (await self.sched.to_host(self.outputs) == self.values.sum(0)).all():
            raise AssertionError("wrong output")
        watchdog.progress()
        return seconds / (TASKS * LAUNCHES) * 1e6


async def variations(results):
    metrics = PrometheusMetrics(CollectorRegistry())
    async with (
        gpusched.Scheduler("driver") as sched,
        gpusched.Scheduler("driver", plugins=[metrics]) as observed,
    ):
        usual, exported = await Operands().make(sched), await Operands().make(sched)
        cupy.asarray(exported.inputs), cupy.asarray(exported.outputs)
        contestants = {name: (usual, launch) for name, launch in VARIATIONS.items()}
        contestants["exported arrays"] = exported, plain
        contestants["Prometheus on"] = await Operands().make(observed), plain
        figures = [
            ("256 tasks, µs a launch", name, await operands.microseconds_each(launch))
            for _ in range(1 + REPEATS)
            for name, (operands, launch) in contestants.items()
        ]
    record_medians(results, figures[len(contestants) :])  # the first round warms up


@contextmanager
def hogged_gil():
    stop = threading.Event()

    def hog():
        while not stop.is_set():
            pass

    thread = threading.Thread(target=hog)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


async def beside_a_hog(results, backend, seconds=0.5):
    triples, launches = many_operands(64), 0

    async def task(index):
        nonlocal launches
        while True:
            await plain(sched, index, *triples[index])
            launches += 1
            if perf_counter() > end:
                return

    async with gpusched.Scheduler(backend) as sched:
        end = perf_counter() + 0.05
        await seconds_in_tasks(task, len(triples))
        launches, end = 0, perf_counter() + seconds
        with hogged_gil():
            seconds = await seconds_in_tasks(task, len(triples))
    verify(*triples)
    results["64 tasks beside a GIL hog, launches/s"][f"{backend} backend"] = launches / seconds


def measure(results):
    anyio.run(variations, results)
    for backend in "driver", "cupy":
        anyio.run(beside_a_hog, results, backend)
