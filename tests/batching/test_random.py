"""Seeded crowds of requests, some bad, some cancelled, some late, among launches."""

import random

import anyio
import numpy as np
import pytest

import gpusched
from batching.support import POISON
from run.support import fill

pytestmark = pytest.mark.anyio

TASKS = 12
WRAPS = gpusched.graphed, lambda function: function


async def crowd(sched, seed, function, make, read, write=None, *, requests=12, wraps=WRAPS):
    """`function` doubles its stack. Every value is one request's own, so none can be mistaken.

    `make` turns a NumPy array into an item, `read` a row into a NumPy array, and `write` submits a
    launch that fills an item.
    """
    rng, answered = random.Random(seed), []
    batchers = [
        sched.batched(
            rng.choice(wraps)(function),
            max_size=rng.choice([1, 3, 8, 64]),
            max_wait=rng.choice([0, 0, 0.001]),
            to_host=rng.random() < 0.5,
        )
        for _ in range(2)
    ]

    async def ask(value):
        shape = rng.choice([(4,), (4,), (2, 3)])
        value = POISON if rng.random() < 0.04 else value
        is_written = write is not None and rng.random() < 0.15
        x = await make(np.full(shape, 0 if is_written else value, "uint32"), rng)
        if is_written:
            await write(x, value)
        options = {
            "priority": rng.choice([0, 0, 0, 1]),
            "tenant": rng.choice([None, "a", "b", value]),
            rng.choice(["queue_timeout", "finish_within"]): rng.choice([None] * 4 + [0.002, 60]),
        }
        with anyio.move_on_after(rng.choice([None] * 5 + [0, 0.001])):
            try:
                row = await rng.choice(batchers)(x, **options)
            except gpusched.QueueTimeout:
                assert 0.002 in options.values()
            except ValueError:
                assert value == POISON
            else:
                with anyio.CancelScope(shield=True):
                    assert np.array_equal(await read(row), np.full(shape, 2 * value))
                answered.append(value)

    async def client(first):
        for value in range(first, first + requests):
            await ask(value)

    async with anyio.create_task_group() as group:
        for task in range(TASKS):
            group.start_soon(client, 1000 + task * requests)
    await sched.drain()
    now = sched.statistics()
    assert (now.waiting, now.queued, now.in_flight) == (0, 0, 0)
    assert all((t.queued, t.in_flight) == (0, 0) for t in now.tenants.values())
    assert len(answered) > requests * TASKS / 3
    return answered


def double(stack):
    x = np.from_dlpack(stack)
    if (x == POISON).any():
        raise ValueError("poison")
    x *= 2
    return stack


@pytest.mark.parametrize("seed", range(6))
async def test_every_request_gets_its_own_row_or_its_own_error(open_scheduler, seed):
    limits = [{}, {"max_queued": 3}, {"max_queued_per_tenant": 1, "max_staged_bytes": 64}]
    sched = await open_scheduler(tenants={"a": gpusched.Share(weight=2)}, **limits[seed % 3])

    async def make(array, rng):
        return array if rng.random() < 0.5 else await sched.to_device(array)

    async def read(row):
        return row if isinstance(row, np.ndarray) else await sched.to_host(row)

    async def write(x, value):
        await sched.submit(fill, x, value, grid=x.size)

    assert POISON not in await crowd(sched, seed, double, make, read, write)
    assert set(sched.statistics().tenants) <= {None, "a"}


@pytest.mark.parametrize("seed", range(3))
async def test_the_same_where_the_device_is_shared_by_time(cpu, seed):
    async def as_it_is(array, rng=None):
        return await cpu.to_host(array) if isinstance(array, gpusched.DeviceArray) else array

    assert POISON not in await crowd(cpu, seed, double, as_it_is, as_it_is)


@pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": True})], ids=["uvloop"])
async def test_the_same_on_uvloop(cpu):
    await test_the_same_where_the_device_is_shared_by_time(cpu, 0)
